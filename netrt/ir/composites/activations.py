"""Smooth activations. Each has a slope of its own, which stays exact in the tails."""

import math
from collections.abc import Callable

from netrt.devices import Array, Arrays
from netrt.ir import primitives as p
from netrt.ir.control import custom_gradient

# Hendrycks and Gimpel, 2016: the normal CDF is close to sigmoid(_LINEAR * x + _CUBIC * x ** 3).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def with_slope(xp: Arrays, x: Array, y: Array, slope: Callable[[], Array]) -> Array:
    return custom_gradient(xp, [x], [y], lambda g: [g[0] * slope()])[0]


def sign(xp: Arrays, x: Array) -> Array:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def softplus(xp: Arrays, x: Array) -> Array:
    y = xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))
    return with_slope(xp, x, y, lambda: xp.sigmoid(x))


def silu(xp: Arrays, x: Array) -> Array:
    gate = xp.sigmoid(x)
    return with_slope(xp, x, x * gate, lambda: silu_slope(x, gate))


def silu_slope(x: Array, gate: Array) -> Array:
    return gate * (1 + x * (1 - gate))


def mish(xp: Arrays, x: Array) -> Array:
    return with_slope(xp, x, x * xp.tanh(softplus(xp, x)), lambda: mish_slope(xp, x))


def mish_slope(xp: Arrays, x: Array) -> Array:
    gate = xp.tanh(softplus(xp, x))
    return gate + x * (1 - gate * gate) * xp.sigmoid(x)


def gelu(xp: Arrays, x: Array, approximate: bool) -> Array:
    gate = gelu_gate(xp, x, approximate)
    return with_slope(xp, x, x * gate, lambda: gelu_slope(xp, x, gate, approximate))


def gelu_gate(xp: Arrays, x: Array, approximate: bool) -> Array:
    if approximate:
        return xp.sigmoid(x * (_LINEAR + _CUBIC * x * x))
    return 0.5 * p.erfc(xp, x * -math.sqrt(0.5))


def gelu_slope(xp: Arrays, x: Array, gate: Array, approximate: bool) -> Array:
    if approximate:
        return gate + x * gate * (1 - gate) * (_LINEAR + 3 * _CUBIC * x * x)
    return gate + x * xp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)

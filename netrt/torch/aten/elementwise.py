"""Functions of single elements. Those with a kink are in `decompositions`."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from netrt.devices import Array, Arrays
from netrt.ir import primitives as p
from netrt.ir.composites import activations
from netrt.ir.composites.activations import with_slope
from netrt.ir.control import custom_gradient
from netrt.ir.tracing.traced import Traced
from netrt.torch.aten.table import RULES, Operand, Operation, lowers
from netrt.torch.tensors import numpy_type, torch_type, working_type


def _rounding(function: Callable[[Arrays, Array], Array]) -> Callable[[Arrays, Array], Array]:
    return lambda xp, x: function(xp, x) if x.dtype.kind == "f" else x


def _trunc(xp: Arrays, x: Array) -> Array:
    return xp.where(x < 0, -xp.floor(-x), xp.floor(x))


def _odd(xp: Arrays, x: Array, size: Array) -> Array:
    return xp.where(x < 0, -size, size)


def _half_exp(xp: Arrays, x: Array) -> Array:
    """exp(|x|) / 2, which overflows only where the result does."""
    root = xp.exp(xp.abs(x) / 2)
    return root / 2 * root


def _cosh(xp: Arrays, x: Array) -> Array:
    half = _half_exp(xp, x)
    return half + 0.25 / half


def _sinh(xp: Arrays, x: Array) -> Array:
    return _odd(xp, x, _half_exp(xp, x) * -p.expm1(xp, -2 * xp.abs(x)))


def _asinh(xp: Arrays, x: Array) -> Array:
    size = xp.abs(x)
    near = xp.log1p(size + size * size / (1 + xp.sqrt(1 + size * size)))
    y = _odd(xp, x, xp.where(size > 1e9, xp.log(size) + math.log(2), near))
    return with_slope(xp, x, y, lambda: 1 / xp.sqrt(x * x + 1))


def _acosh(xp: Arrays, x: Array) -> Array:
    near = xp.log1p((x - 1) + xp.sqrt(x - 1) * xp.sqrt(x + 1))
    y = xp.where(x > 1e9, xp.log(x) + math.log(2), near)
    return with_slope(xp, x, y, lambda: 1 / xp.sqrt(x * x - 1))


def _other_side(xp: Arrays, x: Array) -> Array:
    return xp.sqrt((1 - x) * (1 + x))


def _hypot(xp: Arrays, x: Array, y: Array) -> Array:
    low, high = xp.minimum(xp.abs(x), xp.abs(y)), xp.maximum(xp.abs(x), xp.abs(y))
    ratio = xp.where(low == high, 1, low / high)
    is_infinite = (xp.abs(x) == math.inf) | (xp.abs(y) == math.inf)
    z = xp.where(is_infinite, math.inf, high * xp.sqrt(1 + ratio * ratio))
    return custom_gradient(xp, [x, y], [z], lambda g: [g[0] * (x / z), g[0] * (y / z)])[0]


def _logaddexp(xp: Arrays, x: Array, y: Array) -> Array:
    z = xp.maximum(x, y) + xp.log1p(xp.exp(xp.where(x == y, 0, -xp.abs(x - y))))
    return custom_gradient(
        xp, [x, y], [z], lambda g: [g[0] * xp.sigmoid(x - y), g[0] * xp.sigmoid(y - x)]
    )[0]


def _sloped(
    function: Callable[[Arrays, Array], Array], slope: Callable[[Arrays, Array], Array]
) -> Callable[[Arrays, Array], Array]:
    return lambda xp, x: with_slope(xp, x, function(xp, x), lambda: slope(xp, x))


# Their operands get the result's type and shape.
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(p, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "erf", "erfc")},
    **{name: getattr(p, name) for name in ("sin", "cos", "atan2", "tanh", "sigmoid", "neg", "mul")},
    **{name: getattr(activations, name) for name in ("silu", "mish", "sign")},
    "sgn": activations.sign,
    "abs": p.abs_,
    "maximum": p.maximum,
    "minimum": p.minimum,
    "detach": p.stop_gradient,
    "relu": lambda xp, x: xp.where(x <= 0, 0, x),
    "log_sigmoid_forward": lambda xp, x: -activations.softplus(xp, -x),
    "reciprocal": lambda xp, x: 1 / x,
    "rsqrt": lambda xp, x: 1 / xp.sqrt(x),
    "floor": _rounding(p.floor),
    "ceil": _rounding(lambda xp, x: -xp.floor(-x)),
    "round.default": _rounding(p.round_),
    "trunc": _rounding(_trunc),
    "exp2": lambda xp, x: xp.power(2, x),
    "log2": lambda xp, x: xp.log(x) / math.log(2),
    "log10": lambda xp, x: xp.log(x) / math.log(10),
    "tan": lambda xp, x: p.sin(xp, x) / p.cos(xp, x),
    "atan": _sloped(lambda xp, x: p.atan2(xp, x, 1), lambda xp, x: 1 / (1 + x * x)),
    "asin": _sloped(
        lambda xp, x: p.atan2(xp, x, _other_side(xp, x)), lambda xp, x: 1 / _other_side(xp, x)
    ),
    "acos": _sloped(
        lambda xp, x: p.atan2(xp, _other_side(xp, x), x), lambda xp, x: -1 / _other_side(xp, x)
    ),
    "sinh": _sloped(_sinh, _cosh),
    "cosh": _sloped(_cosh, _sinh),
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda xp, x: (xp.log1p(x) - xp.log1p(-x)) / 2,
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    **dict.fromkeys(["logical_not", "bitwise_not"], p.not_),
    **dict.fromkeys(["logical_and", "bitwise_and"], p.and_),
    **dict.fromkeys(["logical_or", "bitwise_or"], p.or_),
    **dict.fromkeys(["logical_xor", "bitwise_xor"], p.xor),
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], p.shift_left),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__"], p.shift_right),
}


def _applying(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda op, *operands: function(
        op.xp, *(op.xp.broadcast_to(op.cast(x), op.shape) for x in operands)
    )


def _comparing(compare: Callable[[Array, Array], Any]) -> Callable[..., Any]:
    def rule(op: Operation, *operands: Operand) -> Any:
        dtype = numpy_type(working_type(torch.result_type(*map(_type_example, operands))))
        return compare(*(op.array(x, dtype) for x in operands))

    return rule


def _type_example(x: Operand) -> Any:
    if isinstance(x, Traced):
        return torch.empty([0] * x.ndim, dtype=torch_type(x.dtype))
    return x if isinstance(x, torch.Tensor | int | float) else 0


RULES |= {name: _applying(function) for name, function in _FUNCTIONS.items()}
RULES |= {
    name: _comparing(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def scaled(op: Operation, x: Operand, factor: Operand) -> Array:
    return op.cast(x) if isinstance(factor, int) and factor == 1 else op.cast(x) * op.cast(factor)


@lowers("add")
def _add(op: Operation, x: Operand, y: Operand, alpha: Operand = 1) -> Array:
    return op.cast(x) + scaled(op, y, alpha)


@lowers("sub")
def _subtract(op: Operation, x: Operand, y: Operand, alpha: Operand = 1) -> Array:
    return op.cast(x) - scaled(op, y, alpha)


@lowers("rsub")
def _subtract_from(op: Operation, x: Operand, y: Operand, alpha: Operand = 1) -> Array:
    return _subtract(op, y, x, alpha)


def _divisor(op: Operation, y: Operand) -> Array:
    if op.dtype.kind != "f" and not (isinstance(y, int) and y):
        op.require(op.cast(y) != 0, "an integer is divided by zero")
    return op.cast(y)


@lowers("div")
def _divide(op: Operation, x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Array:
    a, b = op.cast(x), _divisor(op, y)
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor":
        return a // b
    return _trunc(op.xp, a / b) if op.dtype.kind == "f" else (a - _fmod(op, x, y)) // b


@lowers("floor_divide")
def _floor_divide(op: Operation, x: Operand, y: Operand) -> Array:
    return _divide(op, x, y, rounding_mode="floor")


@lowers("remainder")
def _remainder(op: Operation, x: Operand, y: Operand) -> Array:
    return op.cast(x) % _divisor(op, y)


@lowers("fmod")
def _fmod(op: Operation, x: Operand, y: Operand) -> Array:
    a, b = op.cast(x), _divisor(op, y)
    if op.dtype.kind == "f":
        return p.fmod(op.xp, a, b)
    return op.xp.where((a % b != 0) & ((a < 0) != (b < 0)), a % b - b, a % b)


_POWERS: dict[float, Callable[[Arrays, Array], Array]] = {
    1: lambda xp, x: x,
    2: lambda xp, x: x * x,
    3: lambda xp, x: x * x * x,
    0.5: p.sqrt,
    -0.5: _FUNCTIONS["rsqrt"],
    -1: _FUNCTIONS["reciprocal"],
}


@lowers("pow")
def _power(op: Operation, x: Operand, y: Operand) -> Array:
    if isinstance(y, int | float) and y in _POWERS:
        return _POWERS[y](op.xp, op.cast(x))
    return op.xp.power(op.cast(x), op.cast(y))


@lowers("where")
def _where(op: Operation, condition: Operand, x: Operand, y: Operand) -> Array:
    return op.xp.where(op.array(condition, bool), op.cast(x), op.cast(y))


@lowers("copysign")
def _copysign(op: Operation, x: Operand, y: Operand) -> Array:
    size = op.xp.abs(op.cast(x))
    return op.xp.where(p.has_minus_sign(op.cast(y)), -size, size)


@lowers("signbit")
def _signbit(op: Operation, x: Operand) -> Array:
    return p.has_minus_sign(op.array(x, np.float64))


@lowers("gelu")
def _gelu(op: Operation, x: Operand, *, approximate: str = "none") -> Array:
    return activations.gelu(op.xp, op.cast(x), approximate == "tanh")


@lowers("softplus")
def _softplus(op: Operation, x: Operand, beta: float = 1, threshold: float = 20) -> Array:
    z = scaled(op, x, beta)
    return op.xp.where(z > threshold, op.cast(x), activations.softplus(op.xp, z) / beta)


def rounded_to(xp: Arrays, x: Array, dtype: torch.dtype) -> Array:
    """float32 with no more digits than a type of half precision has."""
    y = x.astype(np.float16)
    if dtype == torch.bfloat16:  # Veltkamp's split keeps the first eight bits
        wide = x.astype(np.float64)
        spread = wide * (2.0**45 + 1)
        y = xp.where(xp.abs(wide) == math.inf, wide, spread - (spread - wide))
    return custom_gradient(xp, [x], [y.astype(x.dtype)], lambda g: g)[0]

"""Special functions. Most decompose into polynomials, so no back end needs code for them."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import chebyshev

from netrt.devices import Array, Arrays
from netrt.ir.primitives.base import FLOATS, Cotangents
from netrt.ir.primitives.elementwise import Elementwise

_FARTHEST = 26.0  # erfc is below 1e-295 from here on
_LEAST_T = 2 / (2 + _FARTHEST)
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _horner(x: Array, coefficients: Sequence[float]) -> Array:
    """The lowest power's comes first."""
    *lower, second, highest = coefficients
    total = highest * x + second
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total


@functools.cache
def _fitted(function: Callable[[float], float], degree: int) -> list[float]:
    """A polynomial that is close to a smooth function from -1 to 1."""
    series = chebyshev.chebinterpolate(np.vectorize(function), degree)
    return [*map(float, chebyshev.cheb2poly(series))]


def _scaled_erfc(u: float) -> float:
    """erfc(z) * exp(z * z) / t is smooth in t = 2 / (2 + z), which is mapped onto -1 to 1."""
    t = _LEAST_T + (u + 1) / 2 * (1 - _LEAST_T)
    z = 2 / t - 2
    return math.erfc(z) * math.exp(z * z) / t


def _erfc(xp: Arrays, x: Array) -> Array:
    t = 2 / (2 + xp.minimum(xp.abs(x), _FARTHEST))
    u = (t - _LEAST_T) * (2 / (1 - _LEAST_T)) - 1
    polynomial = _horner(u, _fitted(_scaled_erfc, 22 if x.dtype == np.float64 else 10))
    tail = t * polynomial * xp.exp(-x * x)
    return xp.where(x < 0, 2 - tail, tail)


def _erf(xp: Arrays, x: Array) -> Array:
    """Near zero, where 1 - erfc would lose digits, by its series."""
    terms = range(10 if x.dtype == np.float64 else 5)
    series = _horner(x * x, [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in terms])
    size = 1 - _erfc(xp, xp.abs(x))
    return xp.where(xp.abs(x) < 0.25, x * series * _ERF_SLOPE, xp.where(x < 0, -size, size))


def _log1p(xp: Arrays, x: Array) -> Array:
    rounded = 1 + x  # the quotient makes up for what this loses
    corrected = xp.log(rounded) * (x / (rounded - 1))
    return xp.where((rounded == 1) | (x == math.inf), x, corrected)


def _expm1(xp: Arrays, x: Array) -> Array:
    rounded = xp.exp(x)  # likewise
    corrected = (rounded - 1) * (x / xp.log(rounded))
    return xp.where(rounded == 1, x, xp.where(xp.abs(x) < 1, corrected, rounded - 1))


def _cbrt(xp: Arrays, x: Array) -> Array:
    root = xp.power(xp.abs(x), 1 / 3)
    return xp.where(x < 0, -root, root)


def _scaled_atan(u: float) -> float:
    """atan(r) / r is smooth in r * r, which is mapped onto -1 to 1."""
    r = math.sqrt((u + 1) / 2)
    return math.atan(r) / r


def _atan2(xp: Arrays, y: Array, x: Array) -> Array:
    height, width = xp.abs(y), xp.abs(x)
    low, high = xp.minimum(height, width), xp.maximum(height, width)
    r = xp.where(low == high, (high != 0).astype(x.dtype), low / high)
    angle = r * _horner(2 * r * r - 1, _fitted(_scaled_atan, 21 if x.dtype == np.float64 else 9))
    angle = xp.where(height > width, math.pi / 2 - angle, angle)
    angle = xp.where(has_minus_sign(x), math.pi - angle, angle)
    return xp.where(has_minus_sign(y), -angle, angle)


def _atan2_derivative(xp: Arrays, g: Array, angle: Array, y: Array, x: Array) -> Cotangents:
    square = x * x + y * y
    scale = xp.where(square == 0, 0, g / square)
    return [x * scale, -y * scale]


def has_minus_sign(x: Array) -> Array:
    """As -0.0 has."""
    return (x < 0) | (1 / x < 0)


sin: Elementwise = Elementwise(
    "sin", 1, FLOATS, "sin", lambda xp, g, y, x: [g * cos(xp, x)], cycles=30
)
cos: Elementwise = Elementwise(
    "cos", 1, FLOATS, "cos", lambda xp, g, y, x: [-g * sin(xp, x)], cycles=30
)
cbrt = Elementwise("cbrt", 1, FLOATS, "cbrt", lambda xp, g, y, x: [g / (3 * y * y)], _cbrt, 300)
atan2 = Elementwise("atan2", 2, FLOATS, "arctan2", _atan2_derivative, _atan2, 40)
log1p = Elementwise("log1p", 1, FLOATS, "log1p", lambda xp, g, y, x: [g / (x + 1)], _log1p, 24)
expm1 = Elementwise("expm1", 1, FLOATS, "expm1", lambda xp, g, y, x: [g * (y + 1)], _expm1, 36)
erf = Elementwise(
    "erf", 1, FLOATS, None, lambda xp, g, y, x: [g * _ERF_SLOPE * xp.exp(-x * x)], _erf, 40
)
erfc = Elementwise(
    "erfc", 1, FLOATS, None, lambda xp, g, y, x: [g * -_ERF_SLOPE * xp.exp(-x * x)], _erfc, 36
)

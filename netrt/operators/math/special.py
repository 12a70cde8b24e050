"""Functions that the array protocol lacks, as polynomials, so that every back end has them."""

import functools
import math

import numpy as np

from netrt.devices import Array, Arrays

_FARTHEST = 26.0  # erfc is below 1e-295 from here on
_LEAST_T = 2 / (2 + _FARTHEST)
# The first two are so short that their multiples are exact.
_PARTS_OF_PI = (3.141592502593994, 1.5099578831723193e-07, 1.0780605716316238e-14)


def sine(angle: Array, degree: int = 15) -> Array:
    """For angles from -pi / 2 to pi / 2, where the default series is right to 1e-11."""
    square = angle * angle
    series = 1 - square / ((degree - 1) * degree)
    for k in range(degree - 3, 0, -2):
        series = 1 - series * square / (k * (k + 1))
    return angle * series


def wave(xp: Arrays, x: Array, phase: float) -> Array:
    """sin(x + phase * pi), with all digits while x is below 1e8."""
    angle = x.astype(np.float64)
    half_turns = xp.floor(angle / math.pi + (phase + 0.5))
    for part in _PARTS_OF_PI:
        angle = angle - (half_turns - phase) * part
    sign = 1 - 2 * (half_turns - 2 * xp.floor(half_turns / 2))
    within = xp.minimum(xp.maximum(angle, -2), 2)  # rounding leaves a huge x far outside
    return (sign * sine(within, 21 if x.dtype == np.float64 else 13)).astype(x.dtype)


@functools.cache
def _erfc_coefficients(degree: int) -> list[float]:
    """erfc(z) * exp(z * z) / t is smooth in t = 2 / (2 + z), which is mapped onto -1 to 1."""

    def scaled(u: float) -> float:
        t = _LEAST_T + (u + 1) / 2 * (1 - _LEAST_T)
        z = 2 / t - 2
        return math.erfc(z) * math.exp(z * z) / t

    chebyshev = np.polynomial.chebyshev
    return list(
        map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(scaled), degree)))
    )


def normal_cdf(xp: Arrays, x: Array) -> Array:
    """The probability that a standard normal number is below x."""
    z = xp.minimum(xp.abs(x) * math.sqrt(0.5), _FARTHEST)
    t = 2 / (2 + z)
    u = (t - _LEAST_T) * (2 / (1 - _LEAST_T)) - 1
    *lower, highest = _erfc_coefficients(22 if x.dtype == np.float64 else 10)
    polynomial = highest * u + lower.pop()
    for coefficient in reversed(lower):
        polynomial = polynomial * u + coefficient
    tail = 0.5 * t * polynomial * xp.exp(-0.5 * x * x)
    return xp.where(x < 0, tail, 1 - tail)


def erf(xp: Arrays, x: Array) -> Array:
    """Near zero, where the normal CDF would lose digits, by its series."""
    terms = range(9 if x.dtype == np.float64 else 4, -1, -1)
    highest, *lower = ((-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in terms)
    series = highest * x * x + lower.pop(0)
    for coefficient in lower:
        series = series * x * x + coefficient
    elsewhere = 2 * normal_cdf(xp, x * math.sqrt(2)) - 1
    return xp.where(xp.abs(x) < 0.25, x * series * (2 / math.sqrt(math.pi)), elsewhere)

"""Functions that the array protocol lacks, as polynomials, so that every back end has them."""

import functools
import math

import numpy as np

from netrt.devices import Array, Arrays

__all__: list[str] = []

_FARTHEST = 26.0  # erfc is below 1e-295 from here on
_LEAST_T = 2 / (2 + _FARTHEST)


def sine(angle: Array) -> Array:
    """For angles from -pi / 2 to pi / 2, where a short series is right to 1e-11."""
    square = angle * angle
    series = 1 - square / (14 * 15)
    for k in range(12, 0, -2):
        series = 1 - series * square / (k * (k + 1))
    return angle * series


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

"""The discrete Fourier transform, as matmuls. A long one is split (Cooley and Tukey, 1965)."""

import math

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.memory import check_allocation
from netrt.ir.composites.linalg import transposed

_LONGEST_DIRECT = 128


def dft(
    xp: Arrays, real: Array, imaginary: Array | None, inverse: bool, count: int
) -> tuple[Array, Array]:
    """The first `count` bins, along the last axis. The inverse divides by its length."""
    size = int(real.shape[-1])
    parts = _unscaled(xp, real, imaginary, 1 if inverse else -1, count)
    return (parts[0] / size, parts[1] / size) if inverse else parts


def _unscaled(
    xp: Arrays, real: Array, imaginary: Array | None, sign: int, count: int
) -> tuple[Array, Array]:
    *batch, size = real.shape

    def roots(rows: int, columns: int) -> tuple[Array, Array]:
        check_allocation((2, rows, columns), np.float64)
        angles = sign * math.tau / size * (np.outer(np.arange(rows), np.arange(columns)) % size)
        return xp.constant(np.cos(angles), real.dtype), xp.constant(np.sin(angles), real.dtype)

    short = next((n for n in range(math.isqrt(size), 1, -1) if size % n == 0), 1)
    if size <= _LONGEST_DIRECT or short == 1:
        cos, sin = roots(size, count)
        if imaginary is None:
            return real @ cos, real @ sin
        return real @ cos - imaginary @ sin, real @ sin + imaginary @ cos
    long = size // short
    real = transposed(real.reshape((*batch, long, short)))
    if imaginary is not None:
        imaginary = transposed(imaginary.reshape((*batch, long, short)))
    (a, b), (cos, sin) = _unscaled(xp, real, imaginary, sign, long), roots(short, long)
    parts = _unscaled(xp, transposed(a * cos - b * sin), transposed(a * sin + b * cos), sign, short)
    first, second = (transposed(x).reshape((*batch, size))[..., :count] for x in parts)
    return first, second

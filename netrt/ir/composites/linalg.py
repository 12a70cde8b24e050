"""Small linear systems, for any batch of matrices. The code grows with their size."""

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.control import custom_gradient

LARGEST = 32


def transposed(a: Array) -> Array:
    return p.move_axis(a, a.ndim - 1, a.ndim - 2)


def identity(xp: Arrays, like: Array) -> Array:
    places = xp.arange(like.shape[-1], np.int32)
    return xp.broadcast_to((places[:, None] == places).astype(like.dtype), like.shape)


def solve(xp: Arrays, a: Array, b: Array) -> tuple[Array, Array]:
    """The x with `a @ x == b`, for equal batches, and for each matrix whether it is singular."""
    x, pivots, _ = _eliminate(xp, a, b)

    def pullback(g: list[Array]) -> p.Cotangents:
        db, _, _ = _eliminate(xp, transposed(a), g[0])
        return [-(db @ transposed(x)), db]

    return custom_gradient(xp, [a, b], [x], pullback)[0], xp.max(pivots == 0, -1)


def determinant(xp: Arrays, a: Array) -> tuple[Array, Array]:
    """Its sign, and the logarithm of its size."""
    inverse, pivots, flips = _eliminate(xp, a, identity(xp, a))
    is_singular = xp.max(pivots == 0, -1)
    odd = xp.sum((pivots < 0).astype(np.int64) + flips, -1) % 2
    size = xp.where(is_singular, -np.inf, xp.sum(xp.log(xp.abs(pivots)), -1))
    [size] = custom_gradient(
        xp, [a], [size], lambda g: [g[0][..., None, None] * transposed(inverse)]
    )
    return xp.where(is_singular, 0, 1 - 2 * odd).astype(a.dtype), size


def _eliminate(xp: Arrays, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Gauss-Jordan with partial pivoting. Gives x, the pivots, and where rows were swapped."""
    size = _size(a)
    places = xp.arange(size, np.int32)[:, None]
    system, pivots, flips = xp.concatenate([a, b], -1), [], []
    for k in range(size):  # each turn drops the column that it has cleared
        sizes = xp.where(places >= k, xp.abs(system[..., :1]), -1)
        is_best = (sizes == xp.max(sizes, -2, keepdims=True)) | (sizes != sizes)
        best = xp.min(xp.where(is_best, places, size), -2, keepdims=True)
        row = xp.sum(xp.where(places == best, system, 0), -2, keepdims=True)
        system = xp.where(places == best, system[..., k : k + 1, :], system)
        scaled = row[..., 1:] / row[..., :1]
        system = xp.where(places == k, scaled, system[..., 1:] - system[..., :1] * scaled)
        pivots.append(row[..., 0, :1])
        flips.append(best[..., 0] != k)
    return system, xp.concatenate(pivots, -1), xp.concatenate(flips, -1)


def solve_triangular(xp: Arrays, a: Array, b: Array, upper: bool, unit: bool = False) -> Array:
    """The other triangle of `a` is not read, nor with `unit` its diagonal."""
    size = _size(a)
    places = xp.arange(size, np.int32)[:, None]
    for k in reversed(range(size)) if upper else range(size):
        row = b[..., k : k + 1, :] if unit else b[..., k : k + 1, :] / a[..., k : k + 1, k : k + 1]
        pending = places < k if upper else places > k
        column = xp.where(pending, a[..., k : k + 1], 0)
        b = xp.where(places == k, row, xp.where(pending, b - column * row, b))
    return b


def cholesky(xp: Arrays, a: Array) -> tuple[Array, Array]:
    """The lower factor, from a's lower triangle, and for each matrix whether that has failed.

    The gradient is symmetric.
    """
    size = _size(a)
    places = xp.arange(size, np.int32)[:, None]
    rest, columns, pivots = a, [], []
    for k in range(size):
        pivots.append(pivot := rest[..., k : k + 1, :1])
        columns.append(column := xp.where(places >= k, rest[..., :1] / xp.sqrt(pivot), 0))
        rest = rest[..., 1:] - column * transposed(column[..., k + 1 :, :])
    factor = xp.concatenate(columns, -1)

    def pullback(g: list[Array]) -> p.Cotangents:
        lower = xp.where(places >= places[:, 0], transposed(factor) @ g[0], 0)
        middle = 0.5 * (lower + transposed(xp.where(places > places[:, 0], lower, 0)))
        half = solve_triangular(xp, transposed(factor), middle, upper=True)
        return [solve_triangular(xp, transposed(factor), transposed(half), upper=True)]

    failed = ~xp.min(xp.concatenate(pivots, -1) > 0, (-2, -1))
    return custom_gradient(xp, [a], [factor], pullback)[0], failed


def _size(a: Array) -> int:
    if not 0 < (size := int(a.shape[-1])) <= LARGEST:
        raise Error(f"expected a matrix of 1 to {LARGEST} rows, got {size}")
    return size

"""What a decoder selects with: the best entries, one of two rows, and a copy per hypothesis."""

import math

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir.primitives import Gather
from netrt.operators.backward import Backward
from netrt.operators.dtypes import as_scalar, expect_kind
from netrt.operators.math.logic import selection_rule, where
from netrt.operators.registry import gradient, operator
from netrt.operators.shapes import canonical_axis, expect_shape
from netrt.operators.tensor.concat_split import padded, sliced, with_extent


def _number(xp: Arrays, name: str, blob: Array | None, argument: int | None) -> int:
    """An integer that comes as an input, or else as an argument."""
    if blob is not None:
        return xp.to_extents(as_scalar(f"`{name}`", blob))[0]
    if argument is None:
        raise Error(f"expected `{name}` as an argument or as an input")
    return argument


def _flat_positions(xp: Arrays, x: Array, axis: int, indices: Array) -> Array:
    """Where in the flattened X the entries lie that `indices` pick along `axis`."""
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    rows = xp.arange(before, np.int64)[:, None, None] * x.shape[axis]
    picked = rows + indices.astype(np.int64).reshape((before, indices.shape[axis], after))
    return (picked * after + xp.arange(after, np.int64)).reshape(indices.shape)


@operator("TopK", outputs=(2, 3), any_device=(1,))
def top_k(
    xp: Arrays, x: Array, count: Array | None = None, *, k: int | None = None, axis: int = -1
) -> tuple[Array, Array, Array]:
    """The k largest entries along `axis`, their indices there, and those in the flattened X.

    The largest comes first, and of equal ones the earliest; NaN ranks as infinity. Where the axis
    is shorter than k, values are padded with 0 and indices with -1.
    """
    expect_kind("numbers", x)
    k = _number(xp, "k", count if k is None else None, k)
    if k < 1:
        raise Error(f"expected a `k` of at least 1, got {k}")
    axis = canonical_axis(axis, x.ndim)
    if x.size == 0:
        missing = xp.full(with_extent(x.shape, axis, k), -1, np.int64)
        return xp.full(missing.shape, 0, x.dtype), missing, missing.reshape((missing.size,))
    found = min(k, x.shape[axis])
    axis_last = [*range(axis), *range(axis + 1, x.ndim), axis]
    indices = xp.top_k(x.transpose(axis_last), found).transpose(np.argsort(axis_last).tolist())
    positions = _flat_positions(xp, x, axis, indices)
    values = padded(xp, Gather(axis)(xp, x, indices), axis, 0, k - found)
    indices, positions = (padded(xp, i + 1, axis, 0, k - found) - 1 for i in (indices, positions))
    return values, indices, positions.reshape((positions.size,))


@gradient("TopK")
def _(g: Backward) -> None:
    if g.output_gradients[0] is not None:
        g.emit_like("TopKGradient", [g.dy(), g.y[1], g.x[0]], [g.dx()])


@operator("TopKGradient", ignores=("k",))
def top_k_gradient(xp: Arrays, dy: Array, indices: Array, x: Array, *, axis: int = -1) -> Array:
    """Zeros like X, with dY at the entries that TopK picked."""
    expect_kind("integers", indices, what="indices")
    axis = canonical_axis(axis, x.ndim)
    k = dy.shape[canonical_axis(axis, dy.ndim)]
    expect_shape("a gradient", dy, with_extent(x.shape, axis, k))
    expect_shape("indices", indices, dy.shape)
    dy, indices = (sliced(array, axis, 0, x.shape[axis]) for array in (dy, indices))  # no padding
    xp.require((indices >= 0) & (indices < x.shape[axis]), "expected indices within the axis")
    positions = _flat_positions(xp, x, axis, indices).reshape((dy.size,))
    dx = xp.scatter_add(xp.full((x.size,), 0, dy.dtype), positions, dy.reshape((dy.size,)))
    return dx.reshape(x.shape)


def _tiling(
    xp: Arrays, x: Array, inputs: tuple[Array, ...], tiles: int | None, axis: int | None
) -> tuple[int, int]:
    given = [*inputs, None, None]
    tiles = _number(xp, "tiles", given[0], tiles)
    if tiles < 0:
        raise Error(f"expected a `tiles` that is not negative, got {tiles}")
    return tiles, canonical_axis(_number(xp, "axis", given[1], axis), x.ndim)


@operator("Tile", inputs=(1, 3), any_device=(1, 2))
def tile(
    xp: Arrays, x: Array, *inputs: Array, tiles: int | None = None, axis: int | None = None
) -> Array:
    """`tiles` copies of X, one after the other along `axis`. Inputs may give those two instead."""
    tiles, axis = _tiling(xp, x, inputs, tiles, axis)
    before, after = x.shape[:axis], x.shape[axis:]
    copies = xp.broadcast_to(x.reshape((*before, 1, *after)), (*before, tiles, *after))
    return copies.reshape(with_extent(x.shape, axis, tiles * x.shape[axis]))


@gradient("Tile")
def _(g: Backward) -> None:
    g.emit_like("TileGradient", [g.dy(), *g.x[1:]], [g.dx()])


@operator("TileGradient", inputs=(1, 3), any_device=(1, 2))
def tile_gradient(
    xp: Arrays, dy: Array, *inputs: Array, tiles: int | None = None, axis: int | None = None
) -> Array:
    """The sum of dY's `tiles` pieces along `axis`."""
    tiles, axis = _tiling(xp, dy, inputs, tiles, axis)
    if tiles == 0 or dy.shape[axis] % tiles != 0:
        raise Error(f"expected {tiles} equal tiles on axis {axis}, got shape {list(dy.shape)}")
    pieces = (*dy.shape[:axis], tiles, dy.shape[axis] // tiles, *dy.shape[axis + 1 :])
    return xp.sum(dy.reshape(pieces), axis)


@operator("Conditional")
def conditional(xp: Arrays, condition: Array, x: Array, y: Array) -> Array:
    """Row i of X where `condition[i]` holds, else row i of Y."""
    return where(xp, condition, x, y, broadcast_on_rows=True)


gradient("Conditional")(selection_rule)

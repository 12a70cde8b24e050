"""Gathers and scatters. Known indices that are evenly spaced become views and concatenations."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.onnx.reading.sizes import Sizes
from netrt.onnx.reading.table import (
    Ints,
    Operation,
    Value,
    along,
    axis_of,
    choice,
    positions,
    rule,
)

_REDUCTIONS = {"none": None, "add": p.Reduction.SUM, "max": p.Reduction.MAX, "min": p.Reduction.MIN}


def _wrapped(op: Operation, indices: Array, dim: int) -> Array:
    """From the start of the axis, and checked."""
    if indices.dtype.kind not in p.INTEGERS:
        raise Error(f"expected integer indices, got {indices.dtype}")
    indices = indices.astype(np.int64)
    op.xp.require((indices >= -dim) & (indices < dim), f"an index of {op.node} is out of range")
    return op.xp.where(indices < 0, indices + dim, indices)


def take_along(xp: Arrays, x: Array, axis: int, indices: Array) -> Array:
    """NumPy's `take`, for indices that are in range."""
    moved = p.move_axis(x, axis, 0)
    rows = p.Take()(xp, p.as_table(moved), indices.reshape((indices.size,)))
    rows, count = rows.reshape((*indices.shape, *moved.shape[1:])), indices.ndim
    return rows.transpose(
        [*range(count, count + axis), *range(count), *range(count + axis, rows.ndim)]
    )


@rule("Gather", rearranges=True)
def gather(op: Operation, x: Array, indices: Value, *, axis: int = 0) -> Array:
    axis = axis_of(x, axis)
    view = None
    if isinstance(indices, Sizes) and indices.size == 1:
        view = x[(*[slice(None)] * axis, indices.items.item())]
    elif isinstance(indices, np.ndarray) and indices.size and indices.dtype.kind == "i":
        view = _strided(op.xp, x, axis, indices)
    if view is not None:
        return view.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    return take_along(op.xp, x, axis, _wrapped(op, op.array(indices), x.shape[axis]))


def _strided(xp: Arrays, x: Array, axis: int, indices: NDArray[np.int64]) -> Array | None:
    """A slice, or windows such as those of PyTorch's `unfold`, if the indices spell one."""
    grid = np.atleast_1d(np.squeeze(indices)).astype(np.int64)
    first, last, dim = int(grid.flat[0]), int(grid.flat[-1]), x.shape[axis]
    if (
        grid.ndim > 2
        or (first < 0) != (last < 0)
        or not all(-dim <= i < dim for i in (first, last))
    ):
        return None
    steps = [int(np.diff(grid, axis=i).flat[0]) if grid.size > 1 else 1 for i in range(grid.ndim)]
    if not np.array_equal(grid, first + np.tensordot(steps, np.indices(grid.shape), 1)):
        return None
    start = first + dim if first < 0 else first
    if grid.ndim == 1:
        return p.narrow(xp, x, axis, start, grid.size, steps[0]) if steps[0] else None
    if min(steps) <= 0:
        return None
    return p.Unfold(axis, grid.shape[1], *steps)(xp, p.narrow(xp, x, axis, start, last - first + 1))


def _cropped_to(x: Array, indices: Array, axis: int) -> Array:
    if x.ndim != indices.ndim:
        raise Error(f"expected indices with {x.ndim} axes")
    return x[tuple(slice(None) if i == axis else slice(n) for i, n in enumerate(indices.shape))]


@rule("GatherElements")
def gather_elements(op: Operation, x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = axis_of(x, axis)
    return p.Gather(axis)(
        op.xp, _cropped_to(x, indices, axis), _wrapped(op, indices, x.shape[axis])
    )


def _flat(op: Operation, indices: Array, dims: Sequence[int], first: Array | None = None) -> Array:
    """Tuples of indices, on the last axis, as the numbers of rows."""
    rows = op.xp.full(indices.shape[:-1], 0, np.int64)
    rows = rows if first is None else rows + first
    for number, dim in enumerate(dims):
        rows = rows * dim + _wrapped(op, indices[..., number], dim)
    return rows.reshape((rows.size,))


def _as_rows(x: Array, count: int) -> Array:
    """With its first `count` axes as one, and the others as another."""
    if count > x.ndim:
        raise Error(f"expected tuples of {x.ndim} indices at most")
    return x.reshape((math.prod(x.shape[:count]), math.prod(x.shape[count:])))


@rule("GatherND")
def gather_nd(op: Operation, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    end, batch = batch_dims + int(indices.shape[-1]), x.shape[:batch_dims]
    if indices.shape[:batch_dims] != batch:
        raise Error(f"expected indices for a batch of {list(batch)}")
    items = op.xp.arange(math.prod(batch), np.int64)
    items = items.reshape((*batch, *[1] * (indices.ndim - 1 - batch_dims)))
    rows = p.Take()(op.xp, _as_rows(x, end), _flat(op, indices, x.shape[batch_dims:end], items))
    return rows.reshape((*indices.shape[:-1], *x.shape[end:]))


def _scattered(op: Operation, table: Array, rows: Array, updates: Array, reduction: str) -> Array:
    xp = op.xp
    if table.dtype != updates.dtype:
        raise Error("expected updates of the data's type")
    if reduction == "mul":
        product = op.on_host(table).copy()
        np.multiply.at(product, op.on_host(rows), op.on_host(updates))
        return op.array(product)
    if combine := choice(_REDUCTIONS, reduction, "the reduction"):
        wide = np.uint8 if table.dtype == bool else table.dtype
        result = p.ScatterRows(combine)(xp, table.astype(wide), rows, updates.astype(wide))
        return result.astype(table.dtype)
    # Of several updates to one row, the last stands.
    none, numbers = xp.full((table.shape[0], 1), -1, np.int64), xp.arange(rows.size, np.int64)
    last = p.ScatterRows(p.Reduction.MAX)(xp, none, rows, numbers[:, None])
    return xp.where(last >= 0, p.Take()(xp, updates, xp.maximum(last[:, 0], 0)), table)


@rule("ScatterND")
def scatter_nd(
    op: Operation, x: Array, indices: Value, updates: Array, *, reduction: str = "none"
) -> Array:
    count = int(indices.shape[-1])
    if updates.shape != (*indices.shape[:-1], *x.shape[count:]):
        raise Error("expected an update for each tuple of indices")
    if reduction == "none" and (box := _box(indices, x.shape[:count])):
        return _with_block(op.xp, x, updates.reshape((*box[1], *x.shape[count:])), box[0])
    table, rows = _as_rows(x, count), _flat(op, op.array(indices), x.shape[:count])
    flat = updates.reshape((rows.size, table.shape[1]))
    return _scattered(op, table, rows, flat, reduction).reshape(x.shape)


def _box(indices: Value, dims: Sequence[int]) -> tuple[list[int], list[int]] | None:
    """The corner and the shape of the block that known indices go through in order."""
    if not isinstance(indices, np.ndarray) or not indices.size or indices.dtype.kind != "i":
        return None
    tuples = indices.reshape(-1, indices.shape[-1])
    corner, shape = tuples[0].tolist(), (tuples[-1] - tuples[0] + 1).tolist()
    if min(*corner, *shape, 1) < 0 or math.prod(shape) != len(tuples):
        return None
    inside = all(a + n <= dim for a, n, dim in zip(corner, shape, dims, strict=True))
    grid = np.indices(shape).reshape(len(shape), -1).T + corner
    return (corner, shape) if inside and np.array_equal(tuples, grid) else None


def _with_block(xp: Arrays, x: Array, block: Array, corner: Sequence[int], axis: int = 0) -> Array:
    if axis == len(corner):
        return block
    start, end = corner[axis], corner[axis] + block.shape[axis]
    middle = _with_block(xp, p.narrow(xp, x, axis, start, end - start), block, corner, axis + 1)
    parts = p.narrow(xp, x, axis, 0, start), middle, p.narrow(xp, x, axis, end, x.shape[axis] - end)
    return p.Concat(axis)(xp, *(part for part in parts if part is middle or part.shape[axis] != 0))


@rule("ScatterElements", "Scatter")
def scatter_elements(
    op: Operation,
    x: Array,
    indices: Array,
    updates: Array,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Array:
    axis, xp = axis_of(x, axis), op.xp
    if updates.shape != indices.shape or indices.ndim != x.ndim:
        raise Error("expected an update for each index")
    places = xp.full(indices.shape, 0, np.int64)
    for i, dim in enumerate(x.shape):
        if i != axis and indices.shape[i] > dim:
            raise Error(f"expected at most {dim} indices along the axis {i}")
        places = places * dim + (
            _wrapped(op, indices, dim) if i == axis else positions(xp, indices, i)
        )
    table, column = (each.reshape((each.size, 1)) for each in (x, updates))
    return _scattered(op, table, places.reshape((places.size,)), column, reduction).reshape(x.shape)


@rule("TensorScatter")
def tensor_scatter(
    op: Operation,
    cache: Array,
    update: Array,
    starts: Array | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    axis, xp = axis_of(cache, axis), op.xp
    length, count = cache.shape[axis], update.shape[axis]
    first = xp.full((), 0, np.int64) if starts is None else along(starts, 0, cache.ndim)
    source = positions(xp, cache, axis) - first
    if choice({"linear": False, "circular": True}, mode, "the mode"):
        source = source % length
    else:
        xp.require((first >= 0) & (first + count <= length), f"{op.node} writes past its cache")
    is_new = (source >= 0) & (source < count)
    places = xp.broadcast_to(xp.where(is_new, source, 0), cache.shape)
    return xp.where(is_new, p.Gather(axis)(xp, update, places), cache)


@rule("OneHot")
def one_hot(op: Operation, indices: Array, depth: Ints, values: Array, *, axis: int = -1) -> Array:
    (count,), indices = depth, indices.astype(np.int64)
    is_hot = op.xp.where(indices < 0, indices + count, indices)[..., None]
    y = op.xp.where(is_hot == op.xp.arange(count, np.int64), values[1], values[0])
    return p.move_axis(y, y.ndim - 1, axis_of(y, axis))


@rule("ReverseSequence")
def reverse_sequence(
    op: Operation, x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0
) -> Array:
    xp, lengths = op.xp, along(lengths.astype(np.int64), batch_axis, x.ndim)
    xp.require((lengths >= 0) & (lengths <= x.shape[time_axis]), f"a length of {op.node} is wrong")
    t = positions(xp, x, time_axis)
    places = xp.broadcast_to(xp.where(t < lengths, lengths - 1 - t, t), x.shape)
    return p.Gather(time_axis)(xp, x, places)

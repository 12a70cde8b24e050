"""Picking and placing elements by index, and sorting. Every index is checked."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.torch.aten.table import Operand, Operation, lowers, places, with_axis

_REDUCTIONS = {"sum": p.Reduction.SUM, "amax": p.Reduction.MAX, "amin": p.Reduction.MIN}


def _checked(op: Operation, index: Operand, count: int, wraps: bool = False) -> Array:
    at = op.array(index, np.int64)
    op.require((at >= (-count if wraps else 0)) & (at < count), "an index is out of range")
    return op.xp.where(at < 0, at + count, at) if wraps else at


def _rows(xp: Arrays, x: Array, at: Array) -> Array:
    return p.Take()(xp, p.as_table(x), at.reshape((at.size,))).reshape((*at.shape, *x.shape[1:]))


@lowers("index_select")
def _index_select(op: Operation, x: Operand, dim: int, index: Operand) -> Array:
    array, axis = with_axis(op.array(x), dim)
    at = _checked(op, index, array.shape[axis])
    return p.move_axis(_rows(op.xp, p.move_axis(array, axis, 0), at.reshape((at.size,))), 0, axis)


@lowers("embedding")
def _embedding(
    op: Operation, table: Operand, ids: Operand, padding: int = -1, scaled: bool = False, *_: Any
) -> Array:
    if scaled:
        raise Error("scale_grad_by_freq is set")
    at = _checked(op, ids, table.shape[0])
    rows = _rows(op.xp, op.array(table), at)
    if padding < 0:
        return rows
    return op.xp.where((at == padding)[..., None], p.stop_gradient(op.xp, rows), rows)


class _Indexed(NamedTuple):
    """`x[indices]`, as rows of x once the indexed axes are one, and come first."""

    order: list[int]  # of x's axes
    table: Array
    at: Array
    place: int  # of the indices' axes in the result

    @classmethod
    def of(cls, op: Operation, x: Array, indices: Sequence[Operand]) -> "_Indexed":
        used = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(op.array(index).dtype.kind != "i" for index in used.values()):
            raise Error("it has a mask among several indices, or takes several values for one")
        at = op.xp.full((), 0, np.int64)
        for axis, index in used.items():
            at = at * x.shape[axis] + _checked(op, index, x.shape[axis], wraps=True)
        others = [axis for axis in range(x.ndim) if axis not in used]
        shape = (math.prod(x.shape[axis] for axis in used), *(x.shape[axis] for axis in others))
        is_adjacent = max(used) - min(used) < len(used)
        order = [*used, *others]
        return cls(order, x.transpose(order).reshape(shape), at, min(used) if is_adjacent else 0)

    @property
    def result_axes(self) -> list[int]:
        """The order of the rows' axes in the result."""
        count, end = self.at.ndim, self.at.ndim + self.table.ndim - 1
        return [*range(count, count + self.place), *range(count), *range(count + self.place, end)]


@lowers("index", "_unsafe_index")
def _index(op: Operation, x: Operand, indices: Sequence[Operand]) -> Array:
    indexed = _Indexed.of(op, op.array(x), indices)
    return _rows(op.xp, indexed.table, indexed.at).transpose(indexed.result_axes)


@lowers("index_put", "_unsafe_index_put")
def _index_put(
    op: Operation, x: Operand, indices: Sequence[Operand], values: Operand, add: bool = False
) -> Array:
    xp, (order, table, at, _) = op.xp, (indexed := _Indexed.of(op, op.cast(x), indices))
    shape, axes = (*at.shape, *table.shape[1:]), indexed.result_axes
    given = op.cast(values)
    given = given.reshape(given.shape[max(given.ndim - len(axes), 0) :])
    given = xp.broadcast_to(given, [shape[axis] for axis in axes]).transpose(_inverse(axes))
    flat, at = p.as_table(table), at.reshape((at.size,))
    updates = given.reshape((at.size, flat.shape[1]))
    if add:
        flat = p.ScatterRows(p.Reduction.SUM)(xp, flat, at, updates)
    else:
        last = _last_writers(
            xp, p.ScatterRows(p.Reduction.MAX), (flat.shape[0], 1), at, at[:, None], 0
        )
        flat = xp.where(last < 0, flat, p.Take()(xp, updates, xp.maximum(last[:, 0], 0)))
    return flat.reshape([op.shape[axis] for axis in order]).transpose(_inverse(order))


def _inverse(axes: Sequence[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def _last_writers(
    xp: Arrays, scatter_max: Callable[..., Array], shape: Shape, at: Array, like: Array, axis: int
) -> Array:
    """For each place, the number of the last update that it gets, or -1."""
    numbers = xp.broadcast_to(places(xp, like, axis), like.shape)
    return scatter_max(xp, xp.full(shape, -1, np.int64), at, numbers)


def _corner(xp: Arrays, x: Array, shape: Shape, but: int | None = None) -> Array:
    """An index may be smaller than the arrays that it goes with."""
    starts = (0,) * x.ndim
    wanted = shape if but is None else p.replaced(shape, but, x.shape[but])
    return p.Slice(starts, (1,) * x.ndim, tuple(wanted))(xp, x)


@lowers("gather")
def _gather(op: Operation, x: Operand, dim: int, index: Operand, **_: Any) -> Array:
    array, axis = with_axis(op.array(x), dim)
    at, _axis = with_axis(_checked(op, index, array.shape[axis]), dim)
    return p.Gather(axis)(op.xp, _corner(op.xp, array, at.shape, axis), at)


def _scattering(
    op: Operation, x: Operand, dim: int, index: Operand, source: Operand
) -> tuple[Array, int, Array, Array]:
    """The array, the axis, the index and the updates, with the array's dims on the other axes."""
    xp, (array, axis) = op.xp, with_axis(op.cast(x), dim)
    at, updates = with_axis(_checked(op, index, array.shape[axis]), dim)[0], op.cast(source)
    updates = _corner(xp, updates, at.shape) if updates.ndim else xp.broadcast_to(updates, at.shape)
    zeros = (0,) * array.ndim
    missing = p.replaced([n - m for n, m in zip(array.shape, at.shape, strict=True)], axis, 0)
    if any(missing):  # an index of -1 writes nothing
        at, updates = (
            p.Pad(zeros, missing, zeros, -1)(xp, at),
            p.Pad(zeros, missing, zeros, 0)(xp, updates),
        )
    return array, axis, at, updates


@lowers("scatter.src", "scatter.value")
def _scatter(op: Operation, *arguments: Operand) -> Array:
    xp, (array, axis, at, updates) = op.xp, _scattering(op, *arguments)
    if p.is_one(at.shape[axis]):  # as for a one-hot row, it then fuses
        return xp.where(places(xp, array, axis) == at, updates, array)
    last = _last_writers(xp, p.Scatter(p.Reduction.MAX, axis), array.shape, at, at, axis)
    return xp.where(last < 0, array, p.Gather(axis)(xp, updates, xp.maximum(last, 0)))


@lowers("scatter_add", "scatter_reduce")
def _scatter_reduce(op: Operation, *arguments: Operand, include_self: bool = True) -> Array:
    xp, (array, axis, at, updates) = op.xp, _scattering(op, *arguments[:4])
    if (kind := (*arguments, "sum")[4]) == "prod":
        raise Error("it multiplies")
    reduction, ones = _REDUCTIONS.get(kind, p.Reduction.SUM), xp.full(at.shape, 1, np.int64)
    counts = p.Scatter(p.Reduction.SUM, axis)(xp, xp.full(array.shape, 0, np.int64), at, ones)
    if not include_self:
        array = xp.where(counts > 0, reduction.identity(array.dtype), array)
    y = p.Scatter(reduction, axis)(xp, array, at, updates)
    if kind != "mean":
        return y
    divisor = xp.maximum(counts + int(include_self), 1).astype(y.dtype)
    return y / divisor if y.dtype.kind == "f" else y // divisor


def ranked(op: Operation, x: Array, dim: int, count: int, descending: bool) -> list[Array]:
    array, axis = with_axis(x, dim)
    rows = p.move_axis(array, axis, array.ndim - 1)
    at = p.ArgSort(count, bool(descending))(op.xp, rows)
    values = p.Gather(rows.ndim - 1)(op.xp, rows, at)
    return [p.move_axis(y, y.ndim - 1, axis) for y in (values, at)]


@lowers("sort")
def _sort(op: Operation, x: Operand, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    return ranked(op, op.array(x), dim, x.shape[dim] if x.ndim else 1, descending)


@lowers("topk")
def _topk(op: Operation, x: Operand, k: int, dim: int = -1, largest: bool = True, *_: Any) -> Any:
    return ranked(op, op.array(x), dim, k, largest)

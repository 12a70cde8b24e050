"""Reductions, running sums, and finding the largest."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.composites import normalization
from netrt.onnx.reading.table import Ints, Operation, axis_of, positions, rule


def _sum(xp: Arrays, x: Array, axes: Shape) -> Array:
    return xp.sum(x, axes, keepdims=True)


def _mean(xp: Arrays, x: Array, axes: Shape) -> Array:
    return normalization.mean(xp, _floats(x), axes)


def _floats(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float64)


# Each keeps the axes.
_REDUCTIONS: dict[str, Callable[[Arrays, Array, Shape], Array]] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceMax": lambda xp, x, axes: xp.max(x, axes, keepdims=True),
    "ReduceMin": lambda xp, x, axes: xp.min(x, axes, keepdims=True),
    "ReduceProd": lambda xp, x, axes: p.Reduce(p.Reduction.PROD, axes)(xp, x),
    "ReduceL1": lambda xp, x, axes: _sum(xp, xp.abs(x), axes),
    "ReduceL2": lambda xp, x, axes: xp.sqrt(_floats(_sum(xp, x * x, axes))),
    "ReduceSumSquare": lambda xp, x, axes: _sum(xp, x * x, axes),
    "ReduceLogSum": lambda xp, x, axes: xp.log(_floats(_sum(xp, x, axes))),
    "ReduceLogSumExp": lambda xp, x, axes: normalization.logsumexp(xp, _floats(x), axes),
}


@rule(*_REDUCTIONS, widens=True)
def reduce(
    op: Operation,
    x: Array,
    axes: Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    every = () if noop_with_empty_axes else range(x.ndim)
    chosen = tuple(sorted({*normalize_axis_tuple(axes or every, x.ndim, allow_duplicate=True)}))
    y = _REDUCTIONS[op.node.type](op.xp, x, chosen).astype(x.dtype)
    return y if keepdims else y.reshape([n for i, n in enumerate(y.shape) if i not in chosen])


@rule("GlobalAveragePool", "GlobalMaxPool", widens=True)
def global_pool(op: Operation, x: Array) -> Array:
    reduction = _REDUCTIONS["ReduceMax" if "Max" in op.node.type else "ReduceMean"]
    return reduction(op.xp, x, tuple(range(2, x.ndim)))


def norm(xp: Arrays, x: Array, order: int, total: Callable[[Array], Array]) -> Array:
    if order in (1, 2):
        return total(xp.abs(x)) if order == 1 else xp.sqrt(total(x * x))
    return xp.power(total(xp.power(xp.abs(x), order)), 1 / order)


@rule("GlobalLpPool", widens=True)
def global_lp_pool(op: Operation, x: Array, *, p: int = 2) -> Array:
    return norm(op.xp, x, p, lambda y: _sum(op.xp, y, tuple(range(2, x.ndim))))


@rule("LpNormalization", widens=True)
def lp_normalization(op: Operation, x: Array, *, axis: int = -1, p: int = 2) -> Array:
    size = norm(op.xp, x, p, lambda y: _sum(op.xp, y, (axis_of(x, axis),)))
    return op.xp.where(size == 0, 0, x / size)


@rule("ArgMax", "ArgMin")
def arg_extreme(
    op: Operation, x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Array:
    axis, xp = axis_of(x, axis), op.xp
    if x.shape[axis] == 0:
        raise Error("expected an axis that is not empty")
    best = (xp.min if op.node.type == "ArgMin" else xp.max)(x, axis, keepdims=True)
    places, wins = positions(xp, x, axis), (x == best) | (x != x)
    if select_last_index:
        return xp.max(xp.where(wins, places, -1), axis, bool(keepdims))
    return xp.min(xp.where(wins, places, x.shape[axis]), axis, bool(keepdims))


@rule("TopK")
def top_k(
    op: Operation, x: Array, k: Ints, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Array]:
    axis, last = axis_of(x, axis), x.ndim - 1
    (count,), rows = [k] if isinstance(k, int) else k, p.move_axis(x, axis, last)
    order = p.ArgSort(count, bool(largest))(op.xp, rows)
    return [p.move_axis(y, last, axis) for y in (p.Gather(last)(op.xp, rows, order), order)]


@rule("CumSum", "CumProd")
def cumulative(
    op: Operation, x: Array, axis: Ints, *, exclusive: int = 0, reverse: int = 0
) -> Array:
    xp, along = op.xp, axis_of(x, *axis)
    reduction = p.Reduction.SUM if op.node.type == "CumSum" else p.Reduction.PROD
    flip = (*[slice(None)] * along, slice(None, None, -1 if reverse else None))
    x, none = x[flip], (0,) * x.ndim
    if exclusive:
        shifted = p.pad(xp, x, p.replaced(none, along, 1), none, reduction.identity(x.dtype))
        x = p.narrow(xp, shifted, along, 0, x.shape[along])
    return p.Cumulative(reduction, along)(xp, x)[flip]


@rule("Softmax", "LogSoftmax", "Hardmax", widens=True)
def softmax(op: Operation, x: Array, *, axis: int | None = None) -> Array:
    """Before opset 13 it was over all axes from `axis` on."""
    is_old = op.node.version < 13
    axis = axis_of(x, (1 if is_old else -1) if axis is None else axis)
    axes = tuple(range(axis, x.ndim)) if is_old else (axis,)
    if op.node.type == "Softmax":
        return normalization.softmax(op.xp, x, axes)
    if op.node.type == "LogSoftmax":
        return normalization.log_softmax(op.xp, x, axes)
    rows = x.reshape((*x.shape[:axis], math.prod(x.shape[axis:]))) if is_old else x
    is_first = positions(op.xp, rows, axis) == arg_extreme(op, rows, axis=axis)
    return is_first.astype(x.dtype).reshape(x.shape)

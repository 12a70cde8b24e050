"""Copies, fills, views and pieces."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netrt.devices import Array
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.tracing.traced import Traced
from netrt.torch.aten.table import Operand, Operation, lowers, places


@lowers("alias", "clone", "expand", "_to_copy", "convert_element_type", "lift_fresh_copy")
@lowers("scalar_tensor")
def _same(op: Operation, x: Operand, *_: Any, **__: Any) -> Array:
    return op.xp.broadcast_to(op.cast(x), op.shape)


@lowers("copy", "fill", "full", "full_like")
def _second(op: Operation, like: Any, value: Operand, *_: Any, **__: Any) -> Array:
    return _same(op, value)


@lowers("empty", "empty_like", "empty_permuted", "empty_strided")
def _empty(op: Operation, *_: Any, **__: Any) -> Array:
    return _same(op, 0)


@lowers("arange")
def _arange(op: Operation, *bounds: Operand, **_: Any) -> Array:
    start, _end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    wide = np.float64 if op.dtype.kind == "f" else np.int64
    return op.array(start, wide) + op.xp.arange(op.shape[0], wide) * op.array(step, wide)


@lowers("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(op: Operation, x: Operand, *_: Any) -> Array:
    if (array := op.array(x)).dtype != op.dtype:
        raise Error("it reads the bits as another type")
    return array.reshape(op.shape)


@lowers("permute")
def _permute(op: Operation, x: Operand, axes: Sequence[int]) -> Array:
    return op.array(x).transpose([axis % len(axes) for axis in axes])


@lowers("t", "transpose")
def _transpose(op: Operation, x: Operand, first: int = 0, second: int = -1) -> Array:
    if axes := list(range(len(op.shape))):
        axes[first], axes[second] = axes[second], axes[first]
    return op.array(x).transpose(axes)


@lowers("flip")
def _flip(op: Operation, x: Operand, dims: Sequence[int]) -> Array:
    array = op.array(x)
    for axis in (dim % array.ndim for dim in dims if array.ndim):
        array = p.narrow(op.xp, array, axis, array.shape[axis] - 1, array.shape[axis], -1)
    return array


@lowers("cat")
def _concatenate(op: Operation, pieces: Sequence[Operand], dim: int = 0) -> Array:
    parts = [op.cast(x) for x in pieces if x.ndim == len(op.shape)]
    return parts[0] if len(parts) == 1 else op.xp.concatenate(parts, dim % len(op.shape))


@lowers("split_with_sizes")
def _split(op: Operation, x: Operand, sizes: Sequence[int], dim: int = 0) -> list[Array]:
    pieces = zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    return [p.narrow(op.xp, op.array(x), dim % x.ndim, start, size) for start, size in pieces]


def _first(start: Any, dim: int) -> int:
    start = 0 if start is None else start + dim if start < 0 else start
    return min(max(start, 0), dim)


@lowers("slice")
def _slice(
    op: Operation, x: Operand, dim: int = 0, start: Any = None, _: Any = None, step: int = 1
) -> Array:
    first = _first(start, x.shape[dim])
    return p.narrow(op.xp, op.array(x), dim % x.ndim, first, op.shape[dim], int(step))


@lowers("select")
def _select(op: Operation, x: Operand, dim: int, index: int) -> Array:
    return p.narrow(op.xp, op.array(x), dim % x.ndim, _first(index, x.shape[dim]), 1)


@lowers("slice_scatter")
def _slice_scatter(
    op: Operation, x: Operand, part: Operand, dim: int = 0, start: Any = None, *rest: Any
) -> Array:
    xp, whole, part, axis = op.xp, op.cast(x), op.cast(part), dim % x.ndim
    first, step = _first(start, x.shape[axis]), int(rest[1]) if rest[1:] else 1
    if part.shape[axis] == 0:
        return whole
    end = first + (part.shape[axis] - 1) * step + 1
    if step > 1:
        zeros = (0,) * x.ndim
        spread = p.Pad(zeros, zeros, p.replaced(zeros, axis, step - 1), 0)(xp, part)
        kept = p.narrow(xp, whole, axis, first, end - first)
        part = xp.where(places(xp, kept, axis) % step == 0, spread, kept)
    before, after = (
        p.narrow(xp, whole, axis, 0, first),
        p.narrow(xp, whole, axis, end, x.shape[axis] - end),
    )
    return xp.concatenate([before, part, after], axis)


@lowers("select_scatter")
def _select_scatter(op: Operation, x: Operand, part: Operand, dim: int, index: int) -> Array:
    row = op.cast(part).reshape(p.replaced(x.shape, dim % x.ndim, 1))
    if isinstance(index, Traced):
        return op.xp.where(places(op.xp, op.cast(x), dim % x.ndim) == index, row, op.cast(x))
    return _slice_scatter(op, x, row, dim, index)


@lowers("constant_pad_nd")
def _pad(op: Operation, x: Operand, widths: Sequence[int], value: Operand = 0) -> Array:
    xp, array = op.xp, op.array(x)
    for axis, before, after in zip(
        reversed(range(x.ndim)), widths[::2], widths[1::2], strict=False
    ):
        cut = max(-before, 0)
        array = p.narrow(xp, array, axis, cut, array.shape[axis] - cut - max(-after, 0))
        shapes = [p.replaced(array.shape, axis, max(count, 0)) for count in (before, after)]
        first, last = (xp.broadcast_to(op.cast(value), shape) for shape in shapes)
        array = xp.concatenate([first, array, last], axis)
    return array

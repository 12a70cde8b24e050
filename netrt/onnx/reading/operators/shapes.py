"""Operators that make shapes, and that rearrange elements by them."""

import math
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.memory import check_shape
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.onnx.reading.sizes import Sizes, sizes_or_array
from netrt.onnx.reading.table import (
    Ints,
    Operation,
    Value,
    axis_of,
    choice,
    dtype_of,
    plain,
    positions,
    rule,
)

_ENDLESS = 10**9  # exporters write this, or more, for "up to the end"


@rule("Shape")
def shape(op: Operation, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    dims = x.shape[start:end]
    return sizes_or_array(dims, [len(dims)])


@rule("Size")
def size(op: Operation, x: Value) -> Value:
    return sizes_or_array([x.size], [])


@rule("Reshape", rearranges=True)
def reshape(op: Operation, x: Array, shape: Ints, *, allowzero: int = 0) -> Array:
    dims = [x.shape[i] if not allowzero and dim == 0 else dim for i, dim in enumerate(shape)]
    if sum(dim < 0 for dim in dims) > 1 or any(dim < -1 for dim in dims):
        raise Error(f"expected a shape with one -1 at most, got {shape}")
    return x.reshape(dims)


@rule("Flatten", rearranges=True)
def flatten(op: Operation, x: Array, *, axis: int = 1) -> Array:
    axis = axis if axis == x.ndim else axis_of(x, axis)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@rule("Squeeze", rearranges=True)
def squeeze(op: Operation, x: Array, axes: Ints | None = None) -> Array:
    ones = {axis_of(x, axis) for axis in axes or (i for i, n in enumerate(x.shape) if n == 1)}
    if any(x.shape[axis] != 1 for axis in ones):
        raise Error(f"expected the axes {axes} to have size 1")
    return x.reshape([dim for axis, dim in enumerate(x.shape) if axis not in ones])


@rule("Unsqueeze", rearranges=True)
def unsqueeze(op: Operation, x: Array, axes: Ints) -> Array:
    ndim = x.ndim + len(axes)
    ones, dims = np.lib.array_utils.normalize_axis_tuple(axes, ndim), iter(x.shape)
    return x.reshape([1 if axis in ones else next(dims) for axis in range(ndim)])


@rule("Transpose", rearranges=True)
def transpose(op: Operation, x: Array, *, perm: list[int] | None = None) -> Array:
    return x.transpose(range(x.ndim)[::-1] if perm is None else perm)


@rule("Concat", rearranges=True)
def concat(op: Operation, *parts: Array, axis: int) -> Array:
    return p.Concat(axis_of(parts[0], axis))(op.xp, *parts)


@rule("Split", rearranges=True)
def split(
    op: Operation, x: Array, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Array]:
    axis, count = axis_of(x, axis), len(op.node.outputs)
    if not split:
        each = (x.shape[axis] + count - 1) // count
        split = [each] * (count - 1) + [x.shape[axis] - each * (count - 1)]
    return pieces(op.xp, x, axis, split)


def pieces(xp: Arrays, x: Array, axis: int, lengths: Ints) -> list[Array]:
    if sum(lengths) != x.shape[axis]:
        raise Error(f"expected parts that add up to {x.shape[axis]}, got {lengths}")
    return [p.narrow(xp, x, axis, sum(lengths[:i]), n) for i, n in enumerate(lengths)]


@rule("Slice", rearranges=True)
def slice_(
    op: Operation,
    x: Array,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> Array:
    index: list[Any] = [slice(None)] * x.ndim
    columns = starts, ends, axes or range(len(starts)), steps or [1] * len(starts)
    for start, end, axis, step in zip(*columns, strict=True):
        axis, step = axis_of(x, axis), int(step)
        is_symbolic = not isinstance(x.shape[axis], int)
        runs_out = is_symbolic and isinstance(end, int) and (end if step > 0 else -end) >= _ENDLESS
        if step < 0 and start < -x.shape[axis]:  # unlike Python's, it is clamped to the first
            start = 0
        index[axis] = slice(start, None if runs_out else end, step)
    return x[tuple(index)]


@rule("Expand", rearranges=True)
def expand(op: Operation, x: Array, shape: Ints) -> Array:
    x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape)
    dims = p.broadcast_shape([x.shape, shape])
    if any(not p.is_one(a) and a != b for a, b in zip(shape[::-1], dims[::-1], strict=False)):
        raise Error(f"cannot broadcast it with {shape}")
    return op.xp.broadcast_to(x, dims)


@rule("Tile", rearranges=True)
def tile(op: Operation, x: Array, repeats: Ints) -> Array:
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = x.reshape([n for dim in x.shape for n in (1, dim)])
    copies = op.xp.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return copies.reshape([count * dim for count, dim in pairs])


@rule("ConstantOfShape")
def constant_of_shape(op: Operation, shape: Ints, *, value: Value = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return op.xp.broadcast_to(op.array(fill), shape)


@rule("Range")
def range_(
    op: Operation, start: Value, limit: Value, delta: Value, *, stash_type: int = 1
) -> Array:
    dtype = plain(start.dtype)
    if dtype.kind == "f":
        first, end, step = (op.known(x).item() for x in (start, limit, delta))
        count = max(math.ceil((end - first) / step), 0)
    else:
        (first,), (end,), (step,) = map(op.ints, (start, limit, delta))
        step = int(step)
        span = end - first if step > 0 else first - end
        count = (span + abs(step) - 1) // abs(step) if span > 0 else 0
    numbers: Array = op.xp.arange(count, p.FLOAT32 if dtype == np.float16 else dtype) * step + first
    return numbers.astype(dtype)


@rule("EyeLike")
def eye_like(op: Operation, x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    (_, _), xp = x.shape, op.xp
    diagonal = positions(xp, x, 1) - positions(xp, x, 0) == k
    return diagonal.astype(x.dtype if dtype is None else dtype_of(dtype))


@rule("Trilu")
def trilu(op: Operation, x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    offset = positions(op.xp, x, axis_of(x, -1)) - positions(op.xp, x, axis_of(x, -2))
    bound = 0 if k is None else k.reshape(())
    return op.xp.where(offset >= bound if upper else offset <= bound, x, op.xp.full((), 0, x.dtype))


@rule("Pad")
def pad(
    op: Operation,
    x: Array,
    pads: Ints,
    value: Value = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
) -> Array:
    xp, chosen = op.xp, [axis_of(x, axis) for axis in axes or range(x.ndim)]
    if len(pads) != 2 * len(chosen):
        raise Error(f"expected {2 * len(chosen)} pads, got {pads}")
    for axis, before, after in zip(chosen, pads, pads[len(chosen) :], strict=False):
        cropped = [-n if n < 0 else 0 for n in (before, after)]
        if any(cropped):
            x = p.narrow(xp, x, axis, cropped[0], x.shape[axis] - sum(cropped))
        before, after = before + cropped[0], after + cropped[1]
        if before != 0 or after != 0:
            grown = p.replaced(x.shape, axis, before + x.shape[axis] + after)
            check_shape([dim if isinstance(dim, int) else 1 for dim in grown], x.dtype)
            x = _padded(op, x, axis, before, after, mode, 0 if value is None else value)
    return x


def _padded(
    op: Operation, x: Array, axis: int, before: int, after: int, mode: str, value: Value
) -> Array:
    xp, dim = op.xp, x.shape[axis]

    def repeated(entry: Array, count: int) -> Array:
        return xp.broadcast_to(entry, p.replaced(x.shape, axis, count))

    if choice(dict.fromkeys(["reflect", "edge", "wrap"], False) | {"constant": True}, mode, "mode"):
        is_number = isinstance(value, int | float)
        fill = xp.full((), value, x.dtype) if is_number else op.array(value).reshape(())
        margins = [repeated(fill.astype(x.dtype), count) for count in (before, after)]
    elif mode == "edge":
        ends = [p.narrow(xp, x, axis, place, 1) for place in (0, dim - 1)]
        margins = [*map(repeated, ends, (before, after))]
    elif mode == "reflect" and before < dim and after < dim:
        margins = [
            p.narrow(xp, x, axis, *each, -1) for each in ((before, before), (dim - 2, after))
        ]
    else:
        places = xp.arange(before + dim + after, np.int64) - before
        if mode == "reflect":
            period = max(2 * dim - 2, 1)
            places = xp.minimum(places % period, period - places % period)
        return p.move_axis(xp.take(p.move_axis(x, axis, 0), places % dim), 0, axis)
    return xp.concatenate([y for y in (margins[0], x, margins[1]) if y.shape[axis] != 0], axis)


@rule("DepthToSpace")
def depth_to_space(op: Operation, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    if choice({"DCR": True, "CRD": False}, mode, "the mode"):
        y = x.reshape((batch, *block, depth, height, width)).transpose((0, 3, 4, 1, 5, 2))
    else:
        y = x.reshape((batch, depth, *block, height, width)).transpose((0, 1, 4, 2, 5, 3))
    return y.reshape((batch, depth, height * blocksize, width * blocksize))


@rule("SpaceToDepth")
def space_to_depth(op: Operation, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    height, width = height // blocksize, width // blocksize
    order = choice({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode, "the mode")
    y = x.reshape((batch, channels, height, blocksize, width, blocksize)).transpose(order)
    return y.reshape((batch, channels * blocksize**2, height, width))


def is_all(value: Value, number: int) -> bool:
    """Whether integers are known to equal a dim."""
    if isinstance(value, Sizes):
        return all(item == number for item in value.items.flat)
    return isinstance(value, np.ndarray) and all(item == number for item in value.ravel().tolist())

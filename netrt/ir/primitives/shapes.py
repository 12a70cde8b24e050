"""Primitives that rearrange elements."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from netrt.devices import Array, Arrays
from netrt.devices.eager import EagerArrays
from netrt.errors import Error
from netrt.ir.dims import Dims, product
from netrt.ir.primitives.base import (
    ArrayType,
    Cotangents,
    Primitive,
    Typed,
    at_least,
    expect,
    expect_axis,
    ints,
    is_one,
    primitive,
    replaced,
)


def _expect_sizes(shape: Dims) -> None:
    if not all(at_least(dim, 0) for dim in shape):
        raise Error(f"expected a shape without negative dims, got {list(shape)}")


@primitive
class Reshape(Primitive):
    shape: Dims
    is_view = True

    def result_type(self, x: Typed) -> ArrayType:
        if product(self.shape) != product(x.shape):
            raise Error(f"cannot reshape {list(x.shape)} to {list(self.shape)}")
        _expect_sizes(self.shape)
        return ArrayType(self.shape, x.dtype)

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        return x.reshape(self.shape)

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        return [g.reshape(x.shape)]


@primitive
class Transpose(Primitive):
    axes: tuple[int, ...]
    is_view = True

    def result_type(self, x: Typed) -> ArrayType:
        if sorted(self.axes) != list(range(len(x.shape))):
            raise Error(f"expected a permutation of {len(x.shape)} axes, got {list(self.axes)}")
        return ArrayType(tuple(x.shape[axis] for axis in self.axes), x.dtype)

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        return x.transpose(self.axes)

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        return [g.transpose([self.axes.index(axis) for axis in range(x.ndim)])]


@primitive
class Broadcast(Primitive):
    """x repeated along its axes of size 1. The number of axes stays."""

    shape: Dims
    is_view = True

    def result_type(self, x: Typed) -> ArrayType:
        pairs = zip(x.shape, self.shape, strict=False)
        if len(x.shape) != len(self.shape) or not all(is_one(a) or a == b for a, b in pairs):
            raise Error(f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        _expect_sizes(self.shape)
        return ArrayType(self.shape, x.dtype)

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        return xp.broadcast_to(x, ints(self.shape))

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        axes = [axis for axis in range(x.ndim) if x.shape[axis] != y.shape[axis]]
        return [xp.sum(g, axes, keepdims=True)]


@primitive
class Slice(Primitive):
    """Along each axis, the elements start, start + step, ..., as many as `shape` says."""

    starts: Dims
    steps: tuple[int, ...]
    shape: Dims
    is_view = True

    def result_type(self, x: Typed) -> ArrayType:
        ranks = {len(each) for each in (self.starts, self.steps, self.shape, x.shape)}
        expect(len(ranks) == 1 and all(self.steps), "a start, step and count for each axis", x)
        _expect_sizes(self.shape)
        for (start, step, count), dim in zip(self._ranges(), x.shape, strict=True):
            first, last = sorted([0, 1], reverse=step < 0)
            ends = start, start + (count - 1) * step
            if not (count == 0 or (at_least(ends[first], 0) and at_least(dim - 1, ends[last]))):
                raise Error(f"the elements {ends[0]} to {ends[1]} are not all within {dim}")
        return ArrayType(self.shape, x.dtype)

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        index = [
            slice(start, stop if (stop := start + count * step) >= 0 else None, step)
            if count
            else slice(0, 0)
            for start, step, count in self._ranges()
        ]
        return x[(*index, ...)]

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        if 0 in self.shape:
            return [None]
        before, after = [], []
        for axis, (start, step, count) in enumerate(self._ranges()):
            last = start + (count - 1) * step
            if step < 0:
                g, start, last = narrow(xp, g, axis, count - 1, count, -1), last, start
            before.append(start)
            after.append(x.shape[axis] - 1 - last)
        between = tuple(abs(step) - 1 for step in self.steps)
        return [Pad(tuple(before), tuple(after), between, 0)(xp, g)]

    def _ranges(self) -> Iterator[tuple[int, int, int]]:
        return zip(ints(self.starts), self.steps, ints(self.shape), strict=True)


def narrow(xp: Arrays, x: Array, axis: int, start: int, count: int, step: int = 1) -> Array:
    """A slice of one axis. Unlike Python's, it is not clamped, so it asks nothing about dims."""
    starts, steps = replaced([0] * x.ndim, axis, start), replaced([1] * x.ndim, axis, step)
    return Slice(starts, steps, replaced(x.shape, axis, count))(xp, x)


@primitive
class Unfold(Primitive):
    """The windows along an axis, which becomes two: their positions, and their elements."""

    axis: int
    kernel: int
    stride: int
    dilation: int
    is_view = True

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def result_type(self, x: Typed) -> ArrayType:
        expect_axis(self.axis, x)
        expect(min(self.kernel, self.stride, self.dilation) > 0, "a proper window")
        expect(at_least(dim := x.shape[self.axis], self.span), "room for the window", x)
        windows = (dim - self.span) // self.stride + 1, self.kernel
        return ArrayType((*x.shape[: self.axis], *windows, *x.shape[self.axis + 1 :]), x.dtype)

    def strides(self, old: Sequence[Any]) -> tuple[Any, ...]:
        steps = old[self.axis] * self.stride, old[self.axis] * self.dilation
        return (*old[: self.axis], *steps, *old[self.axis + 1 :])

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        shape = self.result_type(x).shape
        return xp.library.lib.stride_tricks.as_strided(x, shape, self.strides(x.strides))

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        shape = replaced(x.shape, self.axis, y.shape[self.axis])
        steps, total = replaced([1] * x.ndim, self.axis, self.stride), None
        for k in range(self.kernel):
            tap = Slice(replaced([0] * x.ndim, self.axis, k * self.dilation), steps, shape)
            share = narrow(xp, g, self.axis + 1, k, 1).reshape(shape)
            (part,) = tap.vjp(xp, share, share, x)
            total = part if total is None or part is None else total + part
        return [total]


@primitive
class Concat(Primitive):
    axis: int

    def result_type(self, first: Typed, *others: Typed) -> ArrayType:
        expect_axis(self.axis, first)
        length = first.shape[self.axis]
        for x in others:
            if replaced(x.shape, self.axis, 0) != replaced(first.shape, self.axis, 0):
                raise Error(f"cannot concatenate {list(first.shape)} and {list(x.shape)}")
            expect(x.dtype == first.dtype and len(x.shape) > self.axis, "equal types", first, x)
            length = length + x.shape[self.axis]
        return ArrayType(replaced(first.shape, self.axis, length), first.dtype)

    def evaluate(self, xp: EagerArrays, *parts: Any) -> Any:
        return xp.concatenate(parts, self.axis)

    def vjp(self, xp: Arrays, g: Array, y: Array, *parts: Array) -> Cotangents:
        pieces, start = [], 0
        for x in parts:
            pieces.append(narrow(xp, g, self.axis, start, x.shape[self.axis]))
            start = start + x.shape[self.axis]
        return pieces


@primitive
class Pad(Primitive):
    """Along each axis, so many copies of `value` before, after and between the elements."""

    before: Dims
    after: Dims
    between: tuple[int, ...]
    value: float

    def result_type(self, x: Typed) -> ArrayType:
        ranks = {len(each) for each in (self.before, self.after, self.between, x.shape)}
        expect(len(ranks) == 1, "padding for each axis", x)
        amounts = (*self.before, *self.after, *self.between)
        expect(all(at_least(n, 0) for n in amounts), "padding that is not negative")
        shape = tuple(
            before + _spread(dim, between) + after
            for (before, after, between), dim in zip(self._amounts(), x.shape, strict=True)
        )
        return ArrayType(shape, x.dtype)

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        y = xp.full(ints(self.result_type(x).shape), self.value, x.dtype)
        places = zip(self._amounts(), x.shape, strict=True)
        y[(*(slice(a, a + _spread(n, gap), gap + 1) for (a, _, gap), n in places), ...)] = x
        return y

    def decompose(self, xp: Arrays, x: Array) -> Array:
        for axis, (before, after, between) in enumerate(self._amounts()):
            if between and (count := x.shape[axis]) != 0:
                outer, inner = x.shape[:axis], x.shape[axis + 1 :]
                x = self._framed(xp, x.reshape((*outer, count, 1, *inner)), axis + 1, 0, between)
                x = x.reshape((*outer, count * (between + 1), *inner))
                x = narrow(xp, x, axis, 0, _spread(count, between))
            x = self._framed(xp, x, axis, before, after)
        return x

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        return [Slice(self.before, tuple(gap + 1 for gap in self.between), x.shape)(xp, g)]

    def _amounts(self) -> Iterator[tuple[int, int, int]]:
        return zip(ints(self.before), ints(self.after), self.between, strict=True)

    def _framed(self, xp: Arrays, x: Array, axis: int, before: int, after: int) -> Array:
        def margin(count: int) -> list[Array]:
            shape = replaced(x.shape, axis, count)
            return [xp.full(shape, self.value, x.dtype)] if count != 0 else []

        parts = [*margin(before), x, *margin(after)]
        return xp.concatenate(parts, axis) if len(parts) > 1 else x


def _spread(count: Any, between: int) -> Any:
    """The room that so many elements take."""
    return count + (count - 1) * between if between and count != 0 else count


def pad(
    xp: Arrays, x: Array, before: Sequence[int], after: Sequence[int], value: float = 0
) -> Array:
    return Pad(tuple(before), tuple(after), (0,) * x.ndim, value)(xp, x)


def move_axis(x: Array, source: int, target: int) -> Array:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(target, source)
    return x.transpose(order)


def as_table(x: Array) -> Array:
    """A matrix with a row for each entry of the first axis."""
    return x.reshape((x.shape[0], math.prod(x.shape[1:])))

"""Convolution and pooling, of images [N, C, *dims].

They decompose into views of the padded images, and matmuls. There the channels come last, so that
they are the rows' elements.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.devices.eager import EagerArrays
from netrt.devices.windows import Window
from netrt.errors import Error
from netrt.ir.dims import Dims
from netrt.ir.primitives.base import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    ArrayType,
    Cotangents,
    Primitive,
    Typed,
    at_least,
    expect,
    ints,
    primitive,
    replaced,
)
from netrt.ir.primitives.matmul import Matmul
from netrt.ir.primitives.shapes import Pad, Slice, Unfold, move_axis, narrow, pad

_MOST_THIN = 3  # filters
_MOST_TAPS = 64  # that are written out: each takes a few nodes


class Sliding(Primitive):
    """A primitive with a window for each axis after the channels."""

    windows: tuple[Window, ...]

    @property
    def window_size(self) -> int:
        return math.prod(self.kernel)

    @property
    def unrolled(self) -> int:
        """For how many parts its decomposition has nodes."""
        return 1

    @property
    def kernel(self) -> Shape:
        return tuple(window.kernel for window in self.windows)

    def positions(self, dims: Sequence[Any]) -> tuple[Any, ...]:
        """How many times the window fits along each axis."""
        counts = []
        for window, dim in zip(self.windows, dims, strict=True):
            room = window.before + dim + window.after - window.span
            if not at_least(room, 0):
                size = room + window.span
                raise Error(f"expected a padded dim of {window.span} or more, got {size}")
            counts.append(room // window.stride + 1)
        return tuple(counts)

    def _expect_images(self, *operands: Typed, or_type: Any = None) -> None:
        for kernel, stride, dilation, before, after in self.windows:
            expect(min(kernel, stride, dilation) > 0 <= min(before, after), "a proper window")
        for x in operands:
            fits = len(x.shape) == 2 + len(self.windows) and x.dtype == operands[0].dtype
            fits = fits and (x.dtype.kind in FLOATS or x.dtype.type is or_type)
            expect(fits, f"{len(self.windows)}-D images", *operands)

    def _expect_groups(self, groups: int, *channels: Any) -> None:
        fits = groups > 0 and all(count // groups * groups == count for count in channels)
        expect(fits, f"channels in {groups} equal groups")

    def taps(self, xp: Arrays, x: Array, fill: float = 0) -> list[Array]:
        """For each element of the kernel, the pixels that it meets: [N, *positions, C]."""
        return _views(xp, self._padded(xp, x, fill), self.windows, self.positions(x.shape[2:]))

    def patches(self, xp: Arrays, x: Array, groups: int) -> Array:
        """A matrix for each group, with a row for each window: [groups, windows, kernel * C]."""
        x, count = self.unfolded(xp, x), len(self.windows)
        x = x.reshape((*x.shape[:-1], groups, x.shape[-1] // groups))
        last = 2 * count + 1
        x = x.transpose((last, 0, *range(1, last, 2), *range(2, last, 2), last + 1))
        rows, depth = x.shape[1 : count + 2], x.shape[count + 2 :]
        return x.reshape((groups, math.prod(rows), math.prod(depth)))

    def unfolded(self, xp: Arrays, x: Array, fill: float = 0) -> Array:
        """[N, positions, kernel, positions, kernel, ..., C]."""
        x = self._padded(xp, x, fill)
        for axis, window in reversed(list(enumerate(self.windows, start=1))):
            x = Unfold(axis, *window[:3])(xp, x)
        return x

    def _padded(self, xp: Arrays, x: Array, fill: float) -> Array:
        before, after = ([0, *(w[side] for w in self.windows), 0] for side in (-2, -1))
        return pad(xp, _channels_last(x), before, after, fill)

    def reverse_taps(self, xp: Arrays, y: Array, dims: Shape) -> list[Array]:
        """For each element of the kernel, y at the position from which it meets each pixel, or 0.

        These are the taps, in reverse and with a stride of 1, of y spaced out by the stride.
        """
        windows = self.windows
        before = (0, *(w.span - 1 for w in windows), 0)
        after = (0, *(w.stride - 1 + w.span - 1 + w.before for w in windows), 0)
        y = Pad(before, after, (0, *(w.stride - 1 for w in windows), 0), 0)(xp, _channels_last(y))
        for axis, (window, dim) in enumerate(zip(windows, dims, strict=True), start=1):
            y = narrow(xp, y, axis, window.before, dim + window.span - 1)
        return _views(xp, y, [window._replace(stride=1) for window in windows], dims)[::-1]

    def overlaid(self, xp: Arrays, shares: Sequence[Array], dims: Shape) -> Array:
        """The transpose of `taps`: images with each share added to what its element meets."""
        channels = shares[0].shape[-1]
        joined = _channels_first(xp.concatenate(shares, shares[0].ndim - 1))
        taps = self.reverse_taps(xp, joined, dims)
        return _total(
            [narrow(xp, x, x.ndim - 1, k * channels, channels) for k, x in enumerate(taps)]
        )


@primitive
class Convolve(Sliding):
    """Images [N, C, *dims] under filters [M, C / groups, *kernel]: [N, M, *positions].

    Besides floats it takes int16, and then gives int32.
    """

    windows: tuple[Window, ...]
    groups: int

    def result_type(self, x: Typed, w: Typed) -> ArrayType:
        self._expect_images(x, w, or_type=np.int16)
        self._expect_groups(self.groups, w.shape[0])
        fits = x.shape[1] == w.shape[1] * self.groups and w.shape[2:] == self.kernel
        expect(fits, "filters for these channels and windows", x, w)
        dtype = x.dtype if x.dtype.kind == "f" else INT32
        return ArrayType((x.shape[0], w.shape[0], *self.positions(x.shape[2:])), dtype)

    def evaluate(self, xp: EagerArrays, x: Any, w: Any) -> Any:
        if x.dtype.kind == "f":
            return xp.convolve(x, w, self.windows, self.groups)
        return self.evaluate(xp, x.astype(FLOAT64), w.astype(FLOAT64)).astype(INT64).astype(INT32)

    def decompose(self, xp: Arrays, x: Array, w: Array) -> Array:
        shape, dtype = self.result_type(x, w)
        if trimmed := self._without_idle_taps(xp, x, w):
            return trimmed[0](xp, x, trimmed[1])
        wide = FLOAT32 if dtype == np.float16 else dtype
        if self.groups > 1 and w.shape[1] == 1 and self.window_size <= _MOST_TAPS:
            y = self._depthwise(xp, x.astype(wide), w.astype(wide))
        elif self._is_thin(w):
            return self._thin(xp, x.astype(wide), w.astype(wide)).astype(dtype)
        else:
            filters = _filters(w, self.groups).transpose(_SWAP)
            y = Matmul(wide)(xp, self.patches(xp, x, self.groups), filters).transpose((1, 0, 2))
        return _channels_first(y.reshape(ints((shape[0], *shape[2:], shape[1])))).astype(dtype)

    def _depthwise(self, xp: Arrays, x: Array, w: Array) -> Array:
        """Each channel's filters meet only that channel, so the channels fill the vectors."""
        filters = w.reshape((self.groups, w.shape[0] // self.groups, self.window_size))
        terms = [tap[..., None] * filters[..., k] for k, tap in enumerate(self.taps(xp, x))]
        return functools.reduce(operator.add, terms)

    def _is_thin(self, w: Array) -> bool:
        is_dense = self.groups == 1 and all(window.stride == 1 for window in self.windows)
        has_few = w.dtype.kind == "f" and at_least(_MOST_THIN, w.shape[0])
        return (
            is_dense and has_few and 1 < self.window_size <= _MOST_TAPS and at_least(w.shape[1], 8)
        )

    def _thin(self, xp: Arrays, x: Array, w: Array) -> Array:
        """So few filters would fill no vector. Each tap meets all pixels, and is shifted after."""
        pixels = move_axis(self._padded(xp, x, 0), x.ndim - 1, 0)
        taps = w.transpose((*range(2, w.ndim), 0, 1)).reshape((-1, w.shape[1]))
        shares = taps @ pixels.reshape((w.shape[1], math.prod(pixels.shape[1:])))
        shares = shares.reshape((self.window_size, w.shape[0], *pixels.shape[1:]))
        terms, positions = [], self.positions(x.shape[2:])
        for number, tap in enumerate(np.ndindex(self.kernel)):
            starts = (0, 0, *(k * x.dilation for k, x in zip(tap, self.windows, strict=True)))
            shape = (w.shape[0], x.shape[0], *positions)
            terms.append(Slice(starts, (1,) * x.ndim, shape)(xp, shares[number]))
        return move_axis(functools.reduce(operator.add, terms), 0, 1)

    def _without_idle_taps(self, xp: Arrays, x: Array, w: Array) -> "tuple[Convolve, Array] | None":
        """On a short axis, some elements of the kernel meet nothing but padding."""
        for axis, (window, dim) in enumerate(zip(self.windows, x.shape[2:], strict=True)):
            if isinstance(dim, int):
                kernel, stride, dilation, before, after = window
                farthest = (window.positions(dim) - 1) * stride
                first = max(-((farthest - before) // dilation), 0)
                last = min((before + dim - 1) // dilation, kernel - 1)
                before, after = before - first * dilation, after - (kernel - 1 - last) * dilation
                if 0 < last - first + 1 < kernel and min(before, after) >= 0:
                    window = Window(last - first + 1, stride, dilation, before, after)
                    op = Convolve(replaced(self.windows, axis, window), self.groups)
                    return op, narrow(xp, w, axis + 2, first, window.kernel)
        return None

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array, w: Array) -> Cotangents:
        dx = ConvolveTransposed(self.windows, self.groups, x.shape[2:])(xp, g, w)
        return [dx, ConvolveFilters(self.windows, self.groups)(xp, x, g)]


@primitive
class ConvolveTransposed(Sliding):
    """From `(dy, w)`, the gradient of `Convolve`'s images, whose last axes have the dims `size`."""

    windows: tuple[Window, ...]
    groups: int
    size: Dims

    def result_type(self, dy: Typed, w: Typed) -> ArrayType:
        self._expect_images(dy, w)
        x = ArrayType((dy.shape[0], w.shape[1] * self.groups, *self.size), dy.dtype)
        y = Convolve(self.windows, self.groups).result_type(x, w)
        expect(y.shape == dy.shape, f"a gradient of shape {list(y.shape)}", dy)
        return x

    def evaluate(self, xp: EagerArrays, dy: Any, w: Any) -> Any:
        return xp.convolve_image_gradient(dy, w, ints(self.size), self.windows, self.groups)

    def decompose(self, xp: Arrays, dy: Array, w: Array) -> Array:
        """The pixels a stride apart, a phase, are one plain convolution of dy. None adds zeros."""
        channels, depth = w.shape[0] // self.groups, w.shape[1]
        flipped = move_axis(w.reshape((self.groups, channels, depth, *self.kernel)), 2, 1)
        flipped = flipped.reshape((self.groups * depth, channels, *self.kernel))
        if self._has_equal_phases:
            return self._all_phases(xp, dy, flipped)
        rounds = [-(-dim // x.stride) for dim, x in zip(ints(self.size), self.windows, strict=True)]

        def interleaved(phases: tuple[int, ...]) -> Array:
            """[N, rounds, phases, rounds, phases, ..., C], with one phase on the first axes."""
            if len(phases) == len(rounds):
                y = _channels_last(self._phase(xp, dy, flipped, phases, rounds))
                return y.reshape((y.shape[0], *(n for x in rounds for n in (x, 1)), y.shape[-1]))
            stride = self.windows[len(phases)].stride
            parts = [interleaved((*phases, phase)) for phase in range(stride)]
            return xp.concatenate(parts, 2 * len(phases) + 2)

        x = interleaved(())
        whole = [count * window.stride for count, window in zip(rounds, self.windows, strict=True)]
        x = x.reshape((x.shape[0], *whole, x.shape[-1]))
        shape = (x.shape[0], *self.size, x.shape[-1])
        return _channels_first(Slice((0,) * x.ndim, (1,) * x.ndim, shape)(xp, x))

    @property
    def _has_equal_phases(self) -> bool:
        return all(
            x.stride == 1 or (x.dilation, x.kernel % x.stride) == (1, 0) for x in self.windows
        )

    @property
    def unrolled(self) -> int:
        return 1 if self._has_equal_phases else math.prod(x.stride for x in self.windows)

    def _all_phases(self, xp: Arrays, dy: Array, w: Array) -> Array:
        """One convolution, which has the channels of every phase."""
        count, strides = len(self.windows), [x.stride for x in self.windows]
        windows = tuple(Window(x.kernel // x.stride, 1, x.dilation) for x in self.windows)
        pairs = [n for x, stride in zip(windows, strides, strict=True) for n in (x.kernel, stride)]
        w = w.reshape((self.groups, w.shape[0] // self.groups, w.shape[1], *pairs))
        w = w[(..., *[slice(None, None, -1), slice(None)] * count)]
        w = w.transpose((0, *range(4, w.ndim, 2), 1, 2, *range(3, w.ndim, 2)))
        depth, dy = w.shape[count + 1], _channels_last(dy)
        w = w.reshape((math.prod(w.shape[: count + 2]), *w.shape[count + 2 :]))
        axes = zip(self.windows, windows, ints(self.size), strict=True)
        for axis, (given, window, dim) in enumerate(axes, start=1):
            first, offset = divmod(given.before, given.stride)
            needed = -(-(offset + dim) // given.stride)
            dy = _stretch(
                xp, dy, axis, first - window.span + 1, needed + window.span - 1, given.span
            )
        x = _channels_last(Convolve(windows, self.groups)(xp, _channels_first(dy), w))
        rounds, x = x.shape[1:-1], x.reshape((*x.shape[:-1], self.groups, *strides, depth))
        order = [axis for i in range(1, count + 1) for axis in (i, count + 1 + i)]
        x = x.transpose((0, *order, count + 1, x.ndim - 1))
        x = x.reshape((x.shape[0], *map(operator.mul, rounds, strides), self.groups * depth))
        starts = (0, *(x.before % x.stride for x in self.windows), 0)
        shape = (x.shape[0], *self.size, x.shape[-1])
        return _channels_first(Slice(starts, (1,) * x.ndim, shape)(xp, x))

    def _phase(
        self, xp: Arrays, dy: Array, w: Array, phases: Sequence[int], rounds: Sequence[int]
    ) -> Array:
        shape, dy, windows = (dy.shape[0], w.shape[0], *rounds), _channels_last(dy), []
        axes = enumerate(zip(self.windows, phases, rounds, strict=True), start=1)
        for axis, ((kernel, stride, dilation, before, _), phase, count) in axes:
            taps = [k for k in range(kernel) if (phase + before - k * dilation) % stride == 0]
            if not taps:
                return xp.full(shape, 0, dy.dtype)
            common = math.gcd(stride, dilation)
            w = narrow(xp, w, axis + 1, taps[-1], len(taps), -stride // common)
            windows.append(Window(len(taps), 1, dilation // common))
            first = (phase + before - taps[-1] * dilation) // stride
            dy = _stretch(xp, dy, axis, first, count + windows[-1].span - 1, kernel * dilation)
        return Convolve(tuple(windows), self.groups)(xp, _channels_first(dy), w)

    def vjp(self, xp: Arrays, g: Array, y: Array, dy: Array, w: Array) -> Cotangents:
        by_dy = Convolve(self.windows, self.groups)(xp, g, w)
        return [by_dy, ConvolveFilters(self.windows, self.groups)(xp, g, dy)]


@primitive
class ConvolveFilters(Sliding):
    """From `(x, dy)`, the gradient of `Convolve`'s filters."""

    windows: tuple[Window, ...]
    groups: int

    def result_type(self, x: Typed, dy: Typed) -> ArrayType:
        self._expect_images(x, dy)
        self._expect_groups(self.groups, x.shape[1])
        w = ArrayType((dy.shape[1], x.shape[1] // self.groups, *self.kernel), x.dtype)
        y = Convolve(self.windows, self.groups).result_type(x, w)
        expect(y.shape == dy.shape, f"a gradient of shape {list(y.shape)}", dy)
        return w

    def evaluate(self, xp: EagerArrays, x: Any, dy: Any) -> Any:
        return xp.convolve_filter_gradient(x, dy, self.windows, self.groups)

    def decompose(self, xp: Arrays, x: Array, dy: Array) -> Array:
        rows = _by_group(_channels_last(dy), self.groups).transpose(_SWAP)
        dw = rows @ self.patches(xp, x, self.groups)
        return _channels_first(dw.reshape((dy.shape[1], *self.kernel, x.shape[1] // self.groups)))

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array, dy: Array) -> Cotangents:
        dx = ConvolveTransposed(self.windows, self.groups, x.shape[2:])(xp, dy, g)
        return [dx, Convolve(self.windows, self.groups)(xp, x, g)]


class _Pool(Sliding):
    def result_type(self, x: Typed) -> ArrayType:
        self._expect_images(x)
        return ArrayType((*x.shape[:2], *self.positions(x.shape[2:])), x.dtype)


@primitive
class MaxPool(_Pool):
    """Padding takes no part. The first maximum of a window gets its gradient."""

    windows: tuple[Window, ...]

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        return xp.max_pool(x, self.windows)

    def decompose(self, xp: Arrays, x: Array) -> Array:
        if self.window_size > _MOST_TAPS:
            return _channels_first(
                xp.max(self.unfolded(xp, x, -math.inf), range(2, 2 * x.ndim - 3, 2))
            )
        return _channels_first(functools.reduce(xp.maximum, self.taps(xp, x, -math.inf)))

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        peak, left, shares = _channels_last(y), _channels_last(g), []
        real = self.taps(xp, xp.full((1, 1, *x.shape[2:]), True, bool), False)
        for tap, is_real in zip(self.taps(xp, x), real, strict=True):
            wins = is_real & ((tap == peak) | (tap != tap))
            shares.append(xp.where(wins, left, 0))
            left = xp.where(wins, 0, left)
        return [self.overlaid(xp, shares, x.shape[2:])]

    def gradient_to_all_ties(self, xp: Arrays, x: Array, y: Array, dy: Array) -> Array:
        """For each pixel, the sum of dy over the windows whose maximum it equals, as in Caffe2."""
        axes = [*zip(self.windows, y.shape[2:], x.shape[2:], strict=True)]
        if all(w == Window(w.kernel, w.kernel) and n * w.kernel == dim for w, n, dim in axes):
            tiles = (
                x.shape[0],
                *(n for w, count, _ in axes for n in (count, w.kernel)),
                x.shape[1],
            )
            each = (x.shape[0], *(n for _, count, _ in axes for n in (count, 1)), x.shape[1])
            peak, share = (_channels_last(z).reshape(each) for z in (y, dy))
            dx = xp.where(_channels_last(x).reshape(tiles) == peak, share, 0)
            return _channels_first(dx.reshape(_channels_last(x).shape))
        peaks, shares = (self.reverse_taps(xp, each, x.shape[2:]) for each in (y, dy))
        pairs = zip(peaks, shares, strict=True)
        return _total([xp.where(_channels_last(x) == peak, share, 0) for peak, share in pairs])


@primitive
class SumPool(_Pool):
    windows: tuple[Window, ...]

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        return xp.sum_pool(x, self.windows)

    def decompose(self, xp: Arrays, x: Array) -> Array:
        if self.window_size > _MOST_TAPS:
            return _channels_first(xp.sum(self.unfolded(xp, x), range(2, 2 * x.ndim - 3, 2)))
        return _total(self.taps(xp, x))

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        return [self.transposed(xp, g, x.shape[2:])]

    def transposed(self, xp: Arrays, dy: Array, dims: Shape) -> Array:
        return _total(self.reverse_taps(xp, dy, dims))


_SWAP = (0, 2, 1)


def _channels_last(x: Array) -> Array:
    return move_axis(x, 1, x.ndim - 1)


def _channels_first(x: Array) -> Array:
    return move_axis(x, x.ndim - 1, 1)


def _total(taps: Sequence[Array]) -> Array:
    return _channels_first(functools.reduce(operator.add, taps))


def _by_group(x: Array, groups: int) -> Array:
    """[..., channels] as [groups, all other axes, channels of the group]."""
    shape = math.prod(x.shape[:-1]), groups, x.shape[-1] // groups
    return x.reshape(shape).transpose((1, 0, 2))


def _filters(w: Array, groups: int) -> Array:
    return _channels_last(w).reshape((groups, w.shape[0] // groups, math.prod(w.shape[1:])))


def _stretch(xp: Arrays, x: Array, axis: int, first: int, count: int, reach: int) -> Array:
    """Along an axis, `count` entries from `first` on, with zeros for up to `reach` beyond it."""
    beyond = first + count - x.shape[axis]
    after = max(beyond, 0) if isinstance(beyond, int) else reach + 1 + max(first, 0)
    before, none = max(-first, 0), (0,) * x.ndim
    x = pad(xp, x, replaced(none, axis, before), replaced(none, axis, after))
    return narrow(xp, x, axis, first + before, count)


def _views(xp: Arrays, padded: Array, windows: Sequence[Window], positions: Shape) -> list[Array]:
    steps = (1, *(window.stride for window in windows), 1)
    shape = (padded.shape[0], *positions, padded.shape[-1])
    corners = itertools.product(*(range(0, w.span, w.dilation) for w in windows))
    return [Slice((0, *corner, 0), steps, shape)(xp, padded) for corner in corners]

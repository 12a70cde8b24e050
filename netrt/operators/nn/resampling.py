"""Operators that only move an image's elements: padding, resizing and shuffling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.devices.device import HOST, moved
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.tracing.traced import Traced, Untraceable
from netrt.operators.backward import Backward
from netrt.operators.dtypes import converted, expect_kind, widened
from netrt.operators.nn.images import Geometry, ImageOrder
from netrt.operators.registry import gradient, operator
from netrt.operators.shapes import expect_room


def _images(x: Array, order: ImageOrder) -> Array:
    if x.ndim != 4:
        raise Error(f"expected images with 4 axes, got shape {list(x.shape)}")
    return order.to_channels_first(x)


def _picked(xp: Arrays, x: Array, sources: Callable[[int], Array]) -> Array:
    """`sources(axis)` has the pixel that each new one copies."""
    for axis in 2, 3:
        x = p.move_axis(xp.take(p.move_axis(x, axis, 0), sources(axis)), 0, axis)
    return x


def _returned(xp: Arrays, dy: Array, dims: Shape, sources: Callable[[int], Array]) -> Array:
    """The gradient of `_picked`, for images of these dims."""
    sums = widened(dy)
    for axis in 2, 3:
        rows = p.move_axis(sums, axis, 0)
        zeros = xp.full((dims[axis - 2], *rows.shape[1:]), 0, rows.dtype)
        sums = p.move_axis(xp.scatter_add(zeros, sources(axis), rows), 0, axis)
    return converted(sums, dy)


@dataclass(frozen=True)
class Padding(Geometry):
    """A negative pad crops."""

    mode: Literal["constant", "reflect", "edge"] = "constant"
    value: float = 0.0

    def margins(self, axis: int) -> Shape:
        return self.measure("pad", "tlbr", (0,) * 4, least=-(1 << 31))[axis - 2 :: 2]

    def sources(self, xp: Arrays, axis: int, count: int) -> Array:
        """In the mode `constant`, the padding is the pixel `count`."""
        before, after = self.margins(axis)
        if count < 1 or count + before + after < 0:
            raise Error(f"expected an image with more pixels than are cropped, got {count}")
        if self.mode == "reflect" and max(before, after) >= count:
            raise Error(f"expected less padding than the {count} pixels that it reflects")
        places = xp.arange(count + before + after, np.int64) - before
        if self.mode == "constant":
            return xp.where((places >= 0) & (places < count), places, count)
        if self.mode == "edge":
            return xp.minimum(xp.maximum(places, 0), count - 1)
        return (count - 1) - xp.abs((count - 1) - xp.abs(places))


@operator("PadImage")
def pad_image(xp: Arrays, x: Array, *, padding: Padding) -> Array:
    """Images with margins of `value`, of their reflection, or of their edges."""
    x = _images(x, padding)
    dims = [n + sum(padding.margins(axis)) for axis, n in enumerate(x.shape[2:], 2)]
    expect_room((*x.shape[:2], *(max(n, 0) for n in dims)), x)
    source = (
        p.pad(xp, x, (0,) * 4, (0, 0, 1, 1), padding.value) if padding.mode == "constant" else x
    )
    y = _picked(xp, source, lambda axis: padding.sources(xp, axis, x.shape[axis]))
    return padding.from_channels_first(y)


@gradient("PadImage")
def _(g: Backward) -> None:
    g.emit_like("PadImageGradient", [g.dy()], [g.dx()])


@operator("PadImageGradient")
def pad_image_gradient(xp: Arrays, dy: Array, *, padding: Padding) -> Array:
    """The gradient of PadImage's input."""
    dy = _images(dy, padding)
    height, width = dims = [dy.shape[axis] - sum(padding.margins(axis)) for axis in (2, 3)]
    expect_room((*dy.shape[:2], *(max(n, 0) for n in dims)), dy)
    dx = _returned(
        xp, dy, (height + 1, width + 1), lambda at: padding.sources(xp, at, dims[at - 2])
    )
    return padding.from_channels_first(dx[:, :, :height, :width])


@dataclass(frozen=True)
class Scaling(ImageOrder):
    """An input `scales`, of the height's and the width's, overrides the arguments."""

    height_scale: float = 1.0
    width_scale: float = 1.0

    def factors(self, scales: Array | None) -> list[float]:
        factors = [self.height_scale, self.width_scale]
        if scales is not None:
            if isinstance(scales, Traced):
                raise Untraceable("its scales are an input")
            expect_kind("floats", scales, what="scales")
            factors = moved(scales, HOST).ravel().tolist()
        if len(factors) != 2 or not all(0 < factor < 1 << 31 for factor in factors):
            raise Error(f"expected two positive scales, got {factors}")
        return factors


def _scaled(count: int, factor: float) -> int:
    return count * int(factor) if factor % 1 == 0 else int(np.float32(int(count)) * factor)


def _nearest(xp: Arrays, count: int, factor: float) -> Array:
    places = xp.arange(_scaled(count, factor), np.float32) / factor
    return xp.minimum(places.astype(np.int64), count - 1)


@operator("ResizeNearest", mixed_floats=True, any_device=(1,))
def resize_nearest(xp: Arrays, x: Array, scales: Array | None = None, *, scaling: Scaling) -> Array:
    """Images that are so many times as large, whose pixel i is the old one at floor(i / scale)."""
    x, factors = _images(x, scaling), scaling.factors(scales)
    expect_room((*x.shape[:2], *map(_scaled, x.shape[2:], factors)), x)
    y = _picked(xp, x, lambda axis: _nearest(xp, x.shape[axis], factors[axis - 2]))
    return scaling.from_channels_first(y)


@gradient("ResizeNearest")
def _(g: Backward) -> None:
    g.emit_like("ResizeNearestGradient", [g.dy(), *g.x], [g.dx()])


@operator("ResizeNearestGradient", mixed_floats=True, any_device=(2,))
def resize_nearest_gradient(
    xp: Arrays, dy: Array, x: Array, scales: Array | None = None, *, scaling: Scaling
) -> Array:
    """The gradient of ResizeNearest's images."""
    x, factors = _images(x, scaling), scaling.factors(scales)
    dy = scaling.expect("a gradient", dy, (*x.shape[:2], *map(_scaled, x.shape[2:], factors)))
    dx = _returned(xp, dy, x.shape[2:], lambda at: _nearest(xp, x.shape[at], factors[at - 2]))
    return scaling.from_channels_first(dx)


def _shuffled(x: Array, group: int, order: ImageOrder, undoes: bool) -> Array:
    batch, channels, *dims = (x := order.to_channels_first(x)).shape
    if group < 1 or channels % group != 0:
        raise Error(f"expected a group that divides the {channels} channels, got {group}")
    grid = (channels // group, group) if undoes else (group, channels // group)
    return order.from_channels_first(
        p.move_axis(x.reshape((batch, *grid, *dims)), 1, 2).reshape(x.shape)
    )


@operator("ChannelShuffle", ignores=("kernel",))
def channel_shuffle(xp: Arrays, x: Array, *, group: int = 1, layout: ImageOrder) -> Array:
    """Images whose channels take turns among the `group` equal runs of X's."""
    return _shuffled(x, group, layout, undoes=False)


@gradient("ChannelShuffle")
def _(g: Backward) -> None:
    g.emit_like("ChannelShuffleGradient", [g.dy()], [g.dx()])


@operator("ChannelShuffleGradient", ignores=("kernel",))
def channel_shuffle_gradient(xp: Arrays, dy: Array, *, group: int = 1, layout: ImageOrder) -> Array:
    """The gradient of ChannelShuffle's input."""
    return _shuffled(dy, group, layout, undoes=True)

"""What operators on images share: the place of the channels, and the arguments of a window."""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.devices.memory import check_shape
from netrt.devices.windows import Window
from netrt.errors import Error
from netrt.operators.dtypes import expect_kind
from netrt.operators.shapes import expect_shape

_EXPLICIT, _VALID, _SAME, _CAFFE_POOLING = range(4)


def _with_channels(x: Array) -> Array:
    if x.ndim < 2:
        raise Error(f"expected a batch and channels, got shape {list(x.shape)}")
    return x


def channels_first(x: Array) -> Array:
    return _with_channels(x).transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))


def channels_last(x: Array) -> Array:
    return _with_channels(x).transpose((0, *range(2, x.ndim), 1))


def per_channel(what: str, values: Array, x: Array) -> Array:
    """A vector of floats, lined up with the second axis of x."""
    expect_kind("floats", values, what=what)
    expect_shape(what, values, x.shape[1:2])
    return values.reshape(values.shape + (1,) * (x.ndim - 2))


def sum_per_channel(xp: Arrays, x: Array) -> Array:
    return xp.sum(x, (0, *range(2, x.ndim)))


@dataclass(frozen=True)
class ImageOrder:
    """Images are [N, C, *dims] or, with `order="NHWC"`, [N, *dims, C]."""

    order: Literal["NCHW", "NHWC"] = "NCHW"

    def to_channels_first(self, x: Array) -> Array:
        return _with_channels(x) if self.order == "NCHW" else channels_first(x)

    def from_channels_first(self, x: Array) -> Array:
        return x if self.order == "NCHW" else channels_last(x)

    def expect(self, what: str, x: Array, shape: Shape) -> Array:
        """x with channels first, where it must have this shape."""
        expect_kind("floats", x, what=what)
        expect_shape(what, x, shape if self.order == "NCHW" else (shape[0], *shape[2:], shape[1]))
        return self.to_channels_first(x)


@dataclass(frozen=True)
class Geometry(ImageOrder):
    """Each measure is given once for all axes, as a list, or by height and width.

    `pads` lists what goes before each axis, then what goes after. `legacy_pad` is 1 for no padding,
    2 for ceil(dim / stride) positions, and 3 for Caffe's rule, which rounds the count up.
    """

    kernel: int | None = None
    kernels: Shape = ()
    kernel_h: int | None = None
    kernel_w: int | None = None
    stride: int | None = None
    strides: Shape = ()
    stride_h: int | None = None
    stride_w: int | None = None
    dilation: int | None = None
    dilations: Shape = ()
    dilation_h: int | None = None
    dilation_w: int | None = None
    pad: int | None = None
    pads: Shape = ()
    pad_t: int | None = None
    pad_l: int | None = None
    pad_b: int | None = None
    pad_r: int | None = None
    legacy_pad: Literal[0, 1, 2, 3] = 0

    def windows(self, dims: Shape, kernel: Shape) -> list[Window]:
        """One for each spatial axis. `kernel` holds the dims to use if none are given."""
        windows = _as_given(self, tuple(map(int, kernel)))
        return list(map(self._with_legacy_padding, windows, dims) if self.legacy_pad else windows)

    def measure(self, name: str, suffixes: str, default: Shape, least: int) -> Shape:
        single, listed = getattr(self, name), getattr(self, f"{name}s")
        apart = [getattr(self, f"{name}_{suffix}") for suffix in suffixes]
        values: Shape = listed or default
        if single is not None:
            values = (single,) * len(default)
        elif None not in apart:
            values = tuple(apart)
        elif any(value is not None for value in apart):
            raise Error(f"expected all of {', '.join(f'{name}_{s}' for s in suffixes)}, or none")
        if len(values) != len(default) or min(values) < least:
            raise Error(f"expected {len(default)} {name}s of {least} or more, got {list(values)}")
        return values

    def _with_legacy_padding(self, window: Window, dim: int) -> Window:
        stride, span = window.stride, window.span
        if self.legacy_pad == _SAME:
            total = max((dim - 1) // stride * stride + span - dim, 0)
            return window._replace(before=total // 2, after=total - total // 2)
        if self.legacy_pad == _CAFFE_POOLING:
            last = (dim + 2 * window.before - span + stride - 1) // stride * stride
            if window.before and last >= dim + window.before:
                last -= stride
            return window._replace(after=max(last + span - dim - window.before, 0))
        return window


@functools.lru_cache(maxsize=1024)
def _as_given(geometry: Geometry, kernel: Shape) -> tuple[Window, ...]:
    count = len(kernel)
    kernels = geometry.measure("kernel", "hw", kernel, least=1)
    strides = geometry.measure("stride", "hw", (1,) * count, least=1)
    dilations = geometry.measure("dilation", "hw", (1,) * count, least=1)
    pads = geometry.measure("pad", "tlbr", (0,) * 2 * count, least=0)
    if any(pads) and geometry.legacy_pad in (_VALID, _SAME):
        raise Error(f"expected no explicit padding along with legacy_pad={geometry.legacy_pad}")
    check_shape(kernels, np.float32)  # pooling visits each element, even of an empty batch
    return tuple(map(Window, kernels, strides, dilations, pads[:count], pads[count:]))

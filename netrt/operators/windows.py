"""The geometry of a window that slides over the spatial axes of images."""

import itertools
from dataclasses import dataclass
from typing import Literal, NamedTuple

from netrt.devices import Array
from netrt.devices.arrays import Shape
from netrt.errors import Error

__all__: list[str] = []

_EXPLICIT, _VALID, _SAME, _CAFFE_POOLING = range(4)


class Sweep(NamedTuple):
    """How a window moves along one axis, which is padded `before` and `after`."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def positions(self, extent: int) -> int:
        """How many times the window fits."""
        room = self.before + extent + self.after - self.span
        if room < 0:
            raise Error(f"expected a padded extent of {self.span} or more, got {room + self.span}")
        return room // self.stride + 1


def taps(x: Array, sweeps: list[Sweep], positions: Shape) -> list[Array]:
    """For each element of the kernel, what it meets in x, padded and of shape [N, *spatial, C]."""
    per_axis = [
        [
            slice(first, first + (count - 1) * sweep.stride + 1, sweep.stride)
            for first in range(0, sweep.span, sweep.dilation)
        ]
        for sweep, count in zip(sweeps, positions, strict=True)
    ]
    return [x[(slice(None), *index)] for index in itertools.product(*per_axis)]


@dataclass(frozen=True)
class Window:
    """Each measure is given once for all axes, as a list, or by height and width.

    `pads` lists what goes before each axis, then what goes after. `legacy_pad` is 1 for no padding,
    2 for ceil(extent / stride) positions, and 3 for Caffe's rule, which rounds the count up.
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
    order: Literal["NCHW", "NHWC"] = "NCHW"

    def to_channels_last(self, x: Array) -> Array:
        return x if self.order == "NHWC" else x.transpose((0, *range(2, x.ndim), 1))

    def from_channels_last(self, x: Array) -> Array:
        return x if self.order == "NHWC" else x.transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))

    def sweeps(self, extents: Shape, kernel: Shape) -> list[Sweep]:
        """One for each spatial axis. `kernel` holds the extents to use if none are given."""
        count = len(extents)
        kernels = self._measure("kernel", "hw", kernel, least=1)
        strides = self._measure("stride", "hw", (1,) * count, least=1)
        dilations = self._measure("dilation", "hw", (1,) * count, least=1)
        pads = self._measure("pad", "tlbr", (0,) * 2 * count, least=0)
        if any(pads) and self.legacy_pad in (_VALID, _SAME):
            raise Error(f"expected no explicit padding along with legacy_pad={self.legacy_pad}")
        sweeps = map(Sweep, kernels, strides, dilations, pads[:count], pads[count:])
        return list(map(self._with_legacy_padding, sweeps, extents))

    def _measure(self, name: str, suffixes: str, default: Shape, least: int) -> Shape:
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

    def _with_legacy_padding(self, sweep: Sweep, extent: int) -> Sweep:
        stride, span = sweep.stride, sweep.span
        if self.legacy_pad == _SAME:
            total = max((extent - 1) // stride * stride + span - extent, 0)
            return sweep._replace(before=total // 2, after=total - total // 2)
        if self.legacy_pad == _CAFFE_POOLING:
            last = (extent + 2 * sweep.before - span + stride - 1) // stride * stride
            if sweep.before and last >= extent + sweep.before:
                last -= stride
            return sweep._replace(after=max(last + span - extent - sweep.before, 0))
        return sweep

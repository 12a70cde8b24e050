"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.windows import Window
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.onnx.reading.operators.reductions import norm
from netrt.onnx.reading.table import Operation, along, choice, positions, rule


class Geometry(NamedTuple):
    """The attributes that all these operators have."""

    kernel_shape: Sequence[int] = ()
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    pads: Sequence[int] = ()
    auto_pad: str = "NOTSET"
    ceil_mode: int = 0

    def unpadded(self, kernel: Sequence[int]) -> list[Window]:
        ones = [1] * len(kernel)
        columns = zip(kernel, self.strides or ones, self.dilations or ones, strict=True)
        return [Window(*map(int, column)) for column in columns]

    def padding(self, axis: int, total: int) -> tuple[int, int]:
        """Before and after an axis. `total` is what the modes "SAME" would need."""
        half, count = total // 2, len(self.pads) // 2
        modes = {
            "NOTSET": (self.pads[axis], self.pads[axis + count]) if count else (0, 0),
            "VALID": (0, 0),
            "SAME_UPPER": (half, total - half),
            "SAME_LOWER": (total - half, half),
        }
        return choice(modes, self.auto_pad or "NOTSET", "auto_pad")

    def windows(self, x: Array, kernel: Sequence[int]) -> tuple[Window, ...]:
        windows = []
        for axis, (window, dim) in enumerate(zip(self.unpadded(kernel), x.shape[2:], strict=True)):
            total = 0
            if self.auto_pad.startswith("SAME"):
                total = max(window.span - 1 - int((dim - 1) % window.stride), 0)
            before, after = self.padding(axis, total)
            windows.append(window._replace(before=before, after=after))
        return tuple(windows)

    def pools(self, x: Array) -> tuple[Window, ...]:
        """With `ceil_mode`, padded further for a last window, if that starts within the image."""
        windows = self.windows(x, self.kernel_shape)
        if not self.ceil_mode or self.auto_pad != "NOTSET":
            return windows
        grown = []
        for window, dim in zip(windows, x.shape[2:], strict=True):
            room = window.before + dim + window.after - window.span
            last = (room + window.stride - 1) // window.stride * window.stride
            extra = int(last - room) if last < window.before + dim else 0
            grown.append(window._replace(after=window.after + extra))
        return tuple(grown)


def _biased(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + along(bias, 1, y.ndim)


def convolved(xp: Arrays, x: Array, w: Array, group: int, geometry: Geometry) -> Array:
    return p.Convolve(geometry.windows(x, w.shape[2:]), group)(xp, x, w)


@rule("Conv", widens=True, attributes=Geometry._fields)
def conv(
    op: Operation, x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **others: Any
) -> Array:
    return _biased(convolved(op.xp, x, w, group, Geometry(**others)), bias)


@rule("ConvTranspose", widens=True, attributes=Geometry._fields)
def conv_transpose(
    op: Operation,
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **others: Any,
) -> Array:
    geometry, windows, sizes, margins = Geometry(**others), [], [], [0, 0]
    for axis, window in enumerate(geometry.unpadded(w.shape[2:])):
        dim, extra = x.shape[2 + axis], output_padding[axis] if output_padding else 0
        whole = (dim - 1) * window.stride + window.span
        if output_shape:
            total = int(whole + extra - output_shape[axis - (x.ndim - 2)])
            mode = "SAME_UPPER" if geometry.auto_pad == "SAME_UPPER" else "SAME_LOWER"
            before, after = (
                Geometry(auto_pad=mode).padding(axis, total) if total > 0 else (0, total)
            )
        else:
            before, after = geometry.padding(axis, max(window.span + extra - window.stride, 0))
        # What lies past the last window is zero. A window has room for less than a stride of it.
        beyond = max(extra - after - window.stride + 1, 0)
        windows.append(window._replace(before=before, after=max(after - extra, 0)))
        sizes.append(whole + extra - before - after - beyond)
        margins.append(beyond)
    y = p.ConvolveTransposed(tuple(windows), group, tuple(sizes))(op.xp, x, w)
    if any(margins):
        y = p.pad(op.xp, y, [0] * y.ndim, margins)
    return _biased(y, bias)


@rule("MaxPool", attributes=Geometry._fields)
def max_pool(op: Operation, x: Array, *, storage_order: int = 0, **others: Any) -> list[Array]:
    xp, pool = op.xp, p.MaxPool(Geometry(**others).pools(x))
    floats = x if x.dtype.kind == "f" else x.astype(np.float32)
    y = pool(xp, floats)
    if not any(op.node.outputs[1:]):
        return [y.astype(x.dtype)]
    places, spatial = xp.full((), 0, np.int64), range(2, x.ndim)
    for axis in (0, 1, *(reversed(spatial) if storage_order else spatial)):
        places = places * x.shape[axis] + positions(xp, x, axis)
    peak = p.move_axis(y, 1, x.ndim - 1)
    first = xp.full(peak.shape, -1, np.int64)
    taps = zip(pool.taps(xp, floats, -math.inf), pool.taps(xp, places, -1), strict=True)
    for tap, place in reversed(list(taps)):
        first = xp.where(((tap == peak) | (tap != tap)) & (place >= 0), place, first)
    return [y.astype(x.dtype), p.move_axis(first, x.ndim - 1, 1)]


@rule("AveragePool", widens=True, attributes=Geometry._fields)
def average_pool(op: Operation, x: Array, *, count_include_pad: int = 0, **others: Any) -> Array:
    xp, geometry = op.xp, Geometry(**others)
    windows, stated = geometry.pools(x), geometry.windows(x, geometry.kernel_shape)
    y = p.SumPool(windows)(xp, x)
    counts = xp.full((), 1, x.dtype)
    for axis, (window, padded) in enumerate(zip(windows, stated, strict=True), start=2):
        dim = x.shape[axis]
        if count_include_pad:  # but not what `ceil_mode` adds, as in PyTorch and ONNX Runtime
            if window.dilation > 1 and window != padded:
                raise Error("runtimes disagree on the divisor of a dilated window that overhangs")
            dim = dim + padded.before + padded.after
            window = window._replace(before=0, after=window.after - padded.after)
        if window.before or window.after:
            real = p.SumPool((window,))(xp, xp.full((1, 1, dim), 1, x.dtype))
            counts = counts * along(real, axis, x.ndim)
        else:
            counts = counts * window.kernel
    return y / counts


@rule("LpPool", widens=True, attributes=Geometry._fields)
def lp_pool(op: Operation, x: Array, *, p: int = 2, **others: Any) -> Array:
    return norm(op.xp, x, p, lambda y: op.xp.sum_pool(y, Geometry(**others).pools(x)))

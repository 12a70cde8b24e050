"""Convolution and pooling for the tracer, composed of slices, concatenations and products.

`Arrays` documents the methods. Inside, channels come last, so that they are the rows' elements.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from netrt.devices.arrays import Shape
from netrt.devices.windows import Sweeps, positions_in
from netrt.ir.tracing.traced import Untraceable

__all__: list[str] = []

_WIDEST_WINDOW = 1 << 14  # each of its elements takes a few nodes


class ComposedSliding:
    """A part of the tracer, which is the `xp` of these methods."""

    widest_window = 0  # in elements, of those traced so far

    def convolve(self, x: Any, w: Any, sweeps: Sweeps, groups: int) -> Any:
        filters = _channels_last(w).reshape((groups, w.shape[0] // groups, math.prod(w.shape[1:])))
        y = _patches(self, _taps(self, x, sweeps), groups) @ filters.transpose((0, 2, 1))
        return _as_images(y, (x.shape[0], *positions_in(x.shape[2:], sweeps), w.shape[0]))

    def convolve_image_gradient(
        self, dy: Any, w: Any, dims: Shape, sweeps: Sweeps, groups: int
    ) -> Any:
        count, depth, size = w.shape[0] // groups, w.shape[1], math.prod(w.shape[2:])
        filters = _channels_last(w).reshape((groups, count, size * depth))
        patches = _by_group(_channels_last(dy), groups) @ filters
        patches = patches.reshape((*patches.shape[:2], size, depth)).transpose((1, 2, 0, 3))
        channels = groups * depth
        patches = patches.reshape((dy.shape[0], *dy.shape[2:], size * channels))
        taps = _reverse_taps(self, _channels_first(patches), dims, sweeps)
        return _total([tap[..., k * channels : (k + 1) * channels] for k, tap in enumerate(taps)])

    def convolve_filter_gradient(self, x: Any, dy: Any, sweeps: Sweeps, groups: int) -> Any:
        rows = _by_group(_channels_last(dy), groups).transpose((0, 2, 1))
        dw = rows @ _patches(self, _taps(self, x, sweeps), groups)
        kernel = [sweep.kernel for sweep in sweeps]
        return _channels_first(dw.reshape((dy.shape[1], *kernel, x.shape[1] // groups)))

    def max_pool(self: Any, x: Any, sweeps: Sweeps) -> Any:
        return _channels_first(functools.reduce(self.maximum, _taps(self, x, sweeps, -math.inf)))

    def max_pool_gradient(self: Any, x: Any, y: Any, dy: Any, sweeps: Sweeps) -> Any:
        peaks, shares = (_reverse_taps(self, each, x.shape[2:], sweeps) for each in (y, dy))
        pairs = zip(peaks, shares, strict=True)
        return _total([self.where(_channels_last(x) == peak, share, 0) for peak, share in pairs])

    def sum_pool(self, x: Any, sweeps: Sweeps) -> Any:
        return _total(_taps(self, x, sweeps))

    def sum_pool_gradient(self, dy: Any, dims: Shape, sweeps: Sweeps) -> Any:
        return _total(_reverse_taps(self, dy, dims, sweeps))


def _channels_last(x: Any) -> Any:
    return x.transpose((0, *range(2, x.ndim), 1))


def _channels_first(x: Any) -> Any:
    return x.transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))


def _total(taps: Sequence[Any]) -> Any:
    return _channels_first(functools.reduce(operator.add, taps))


def _by_group(x: Any, groups: int) -> Any:
    """[..., channels] as [groups, all other axes, channels of the group]."""
    shape = math.prod(x.shape[:-1]), groups, x.shape[-1] // groups
    return x.reshape(shape).transpose((1, 0, 2))


def _as_images(by_group: Any, shape: Shape) -> Any:
    return _channels_first(by_group.transpose((1, 0, 2)).reshape(shape))


def _patches(xp: Any, taps: Sequence[Any], groups: int) -> Any:
    return xp.concatenate([_by_group(tap, groups) for tap in taps], 2)


def _padded(xp: Any, x: Any, axis: int, before: int, after: int, fill: float = 0) -> Any:
    def margin(count: int) -> list[Any]:
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return [xp.full(shape, fill, x.dtype)] if count != 0 else []

    parts = [*margin(before), x, *margin(after)]
    return xp.concatenate(parts, axis) if len(parts) > 1 else x


def _views(xp: Any, padded: Any, sweeps: Sweeps, positions: Shape) -> list[Any]:
    window = math.prod(int(sweep.kernel) for sweep in sweeps)
    if window > _WIDEST_WINDOW:
        raise Untraceable(f"its window has {window:,} elements, over {_WIDEST_WINDOW:,}")
    xp.widest_window = max(xp.widest_window, window)
    per_axis = [sweep.taps(count) for sweep, count in zip(sweeps, positions, strict=True)]
    return [padded[:, *index] for index in itertools.product(*per_axis)]


def _taps(xp: Any, x: Any, sweeps: Sweeps, fill: float = 0) -> list[Any]:
    """For each element of the kernel, the pixels that it meets: [N, *positions, C]."""
    padded = _channels_last(x)
    for axis, sweep in enumerate(sweeps, start=1):
        padded = _padded(xp, padded, axis, sweep.before, sweep.after, fill)
    return _views(xp, padded, sweeps, positions_in(x.shape[2:], sweeps))


def _reverse_taps(xp: Any, y: Any, dims: Shape, sweeps: Sweeps) -> list[Any]:
    """For each element of the kernel, y at the position from which it meets each pixel, or zero.

    These are the taps, in reverse and with a stride of 1, of y spaced out by the stride.
    """
    y = _channels_last(y)
    for axis, (sweep, dim) in enumerate(zip(sweeps, dims, strict=True), start=1):
        outer, count, inner = y.shape[:axis], y.shape[axis], y.shape[axis + 1 :]
        y = _padded(xp, y.reshape((*outer, count, 1, *inner)), axis + 1, 0, sweep.stride - 1)
        reach = sweep.span - 1
        y = y.reshape((*outer, count * sweep.stride, *inner))
        y = _padded(xp, y, axis, reach, reach + sweep.before)
        y = y[(slice(None),) * axis + (slice(sweep.before, sweep.before + dim + reach),)]
    return _views(xp, y, [sweep._replace(stride=1) for sweep in sweeps], dims)[::-1]

"""Convolution and pooling for NumPy and CuPy. `Arrays` documents the public methods.

The work is done on images laid out [C, *extents, N]. With the batch last, a convolution is one
product for all images, and copies run along whole rows of all images however narrow each one is.
Results are views of that layout, which element-wise operators keep, so the next layer finds it.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from netrt.devices.arrays import Shape
from netrt.devices.memory import check_allocation
from netrt.devices.windows import Windows, positions_in


class EagerSliding:
    library: Any
    where: Callable[..., Any]
    # Patches are made a few rows at a time, so that the product finds them in the cache.
    _patch_bytes = 1 << 20

    def convolve(self, x: Any, w: Any, sweeps: Windows, groups: int) -> Any:
        windows = self._windows(self._padded(widened_half(x), sweeps), sweeps)
        filters = _by_group(widened_half(w), groups)
        y = self._empty((len(w), *windows.shape[1 + len(sweeps) :]), filters.dtype)
        for band, columns in self._bands(windows, w):
            out = _by_group(y, groups)[..., columns]
            self.library.matmul(filters, _as_patches(band, groups), out=out)
        return _batch_first(y).astype(x.dtype, copy=False)

    def convolve_image_gradient(
        self, dy: Any, w: Any, extents: Shape, sweeps: Windows, groups: int
    ) -> Any:
        filters = _by_group(widened_half(w), groups).transpose((0, 2, 1))
        rows = _by_group(_batch_last(widened_half(dy)), groups)
        dx = self._canvas((len(dy), groups * w.shape[1], *extents), sweeps, 0, rows.dtype)
        for band, columns in self._bands(self._windows(dx, sweeps), w):
            patches = (filters @ rows[..., columns]).reshape(band.shape)
            for target, share in zip(_taps(band), _taps(patches), strict=True):
                target += share
        return _batch_first(_interior(dx, sweeps)).astype(dy.dtype, copy=False)

    def convolve_filter_gradient(self, x: Any, dy: Any, sweeps: Windows, groups: int) -> Any:
        rows = _by_group(_batch_last(widened_half(dy)), groups)
        shape = (dy.shape[1], x.shape[1] // groups, *(sweep.kernel for sweep in sweeps))
        dw = self.library.zeros(shape, rows.dtype)
        windows = self._windows(self._padded(widened_half(x), sweeps), sweeps)
        for band, columns in self._bands(windows, dw):
            patches = _as_patches(band, groups).transpose((0, 2, 1))
            dw += (rows[..., columns] @ patches).reshape(shape)
        return dw.astype(x.dtype, copy=False)

    def max_pool(self, x: Any, sweeps: Windows) -> Any:
        return _pooled(self.library.maximum, self._padded(x, sweeps, -math.inf), sweeps)

    def max_pool_gradient(self, x: Any, y: Any, dy: Any, sweeps: Windows) -> Any:
        peaks, dy = (self.library.ascontiguousarray(_batch_last(each)) for each in (y, dy))
        taps = _taps(self._windows(self._padded(x, sweeps), sweeps))
        shares = (self.where(tap == peaks, dy, 0) for tap in taps)
        return self._overlaid(shares, x.shape, sweeps, dy.dtype)

    def sum_pool(self, x: Any, sweeps: Windows) -> Any:
        return _pooled(self.library.add, self._padded(x, sweeps), sweeps)

    def sum_pool_gradient(self, dy: Any, extents: Shape, sweeps: Windows) -> Any:
        shares = itertools.repeat(self.library.ascontiguousarray(_batch_last(dy)))
        return self._overlaid(shares, (*dy.shape[:2], *extents), sweeps, dy.dtype)

    def _overlaid(self, shares: Iterator[Any], shape: Shape, sweeps: Windows, dtype: Any) -> Any:
        """Images of zeros, with one share added to what each element of the kernel meets."""
        total = self._canvas(shape, sweeps, 0, dtype)
        for target, share in zip(_taps(self._windows(total, sweeps)), shares, strict=False):
            target += share
        return _batch_first(_interior(total, sweeps))

    def _empty(self, shape: Sequence[int], dtype: Any) -> Any:
        check_allocation(shape, dtype)
        return self.library.empty(shape, dtype)

    def _canvas(self, shape: Shape, sweeps: Windows, fill: float, dtype: Any) -> Any:
        """Room for padded images, batch last."""
        batch, channels, *extents = shape
        extents = [s.before + n + s.after for s, n in zip(sweeps, extents, strict=True)]
        canvas = self._empty((channels, *extents, batch), dtype)
        canvas.fill(fill)
        return canvas

    def _padded(self, x: Any, sweeps: Windows, fill: float = 0) -> Any:
        """The images, padded, contiguous and batch last."""
        if not any(sweep.before or sweep.after for sweep in sweeps):
            return self.library.ascontiguousarray(_batch_last(x))
        canvas = self._canvas(x.shape, sweeps, fill, x.dtype)
        _interior(canvas, sweeps)[...] = _batch_last(x)
        return canvas

    def _windows(self, padded: Any, sweeps: Windows) -> Any:
        """A view [C, *kernel, *positions, N]."""
        channels, *extents, batch = padded.shape
        per_channel, *steps, per_image = padded.strides
        positions = positions_in(extents, [s._replace(before=0, after=0) for s in sweeps])
        within = [step * sweep.dilation for step, sweep in zip(steps, sweeps, strict=True)]
        between = [step * sweep.stride for step, sweep in zip(steps, sweeps, strict=True)]
        shape = (channels, *(sweep.kernel for sweep in sweeps), *positions, batch)
        strides = (per_channel, *within, *between, per_image)
        return self.library.lib.stride_tricks.as_strided(padded, shape, strides)

    def _bands(self, windows: Any, filters: Any) -> Iterator[tuple[Any, slice]]:
        """The windows at some rows of positions, and which columns of the product those are."""
        axis = windows.ndim // 2
        rows, per_row = windows.shape[axis], math.prod(windows.shape[axis + 1 :])
        # Each band costs a pass over the filters, and windows that are a plain view cost nothing.
        size = max(self._patch_bytes, filters.nbytes)
        count = 1 if windows.flags.c_contiguous else max(-(-windows.nbytes // size), 1)
        height = -(-rows // count)
        for top in range(0, rows, height):
            band = windows[(slice(None),) * axis + (slice(top, top + height),)]
            check_allocation(band.shape, band.dtype)
            yield band, slice(top * per_row, (top + height) * per_row)


def widened_half(x: Any) -> Any:
    """BLAS has no float16, and sums need more bits than it has."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _batch_last(x: Any) -> Any:
    return x.transpose((*range(1, x.ndim), 0))


def _batch_first(x: Any) -> Any:
    return x.transpose((x.ndim - 1, *range(x.ndim - 1)))


def _interior(padded: Any, sweeps: Windows) -> Any:
    pairs = zip(sweeps, padded.shape[1:-1], strict=True)
    return padded[:, *(slice(sweep.before, extent - sweep.after) for sweep, extent in pairs)]


def _by_group(x: Any, groups: int) -> Any:
    """[channels, ...] as one matrix for each group, with a row for each of its channels."""
    return x.reshape((groups, len(x) // groups, math.prod(x.shape[1:])))


def _as_patches(windows: Any, groups: int) -> Any:
    """One matrix for each group, with a column for each position in each image."""
    axis = windows.ndim // 2
    depth, count = math.prod(windows.shape[:axis]), math.prod(windows.shape[axis:])
    return windows.reshape((groups, depth // groups, count))


def _taps(windows: Any) -> Iterator[Any]:
    """For each element of the kernel, a view [C, *positions, N]."""
    return (windows[:, *tap] for tap in np.ndindex(windows.shape[1 : windows.ndim // 2]))


def _pooled(combine: Callable[..., Any], padded: Any, sweeps: Windows) -> Any:
    """One axis at a time: a window of k by k then takes 2k steps, not k * k."""
    for axis, sweep in enumerate(sweeps, start=1):
        taps = sweep.taps(sweep._replace(before=0, after=0).positions(padded.shape[axis]))
        first, *others = (padded[(slice(None),) * axis + (tap,)] for tap in taps)
        padded = combine(first, others[0]) if others else first
        for other in others[1:]:
            combine(padded, other, out=padded)
    return _batch_first(padded)

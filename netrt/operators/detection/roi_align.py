"""Cropping regions out of feature maps, at one size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.device import HOST, moved
from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.detection.boxes import Floats, images_of, matrix
from netrt.operators.dtypes import converted, widened
from netrt.operators.nn.images import ImageOrder
from netrt.operators.registry import gradient, operator

_MOST_SAMPLES = 1 << 16  # along one axis of a region


@dataclass(frozen=True)
class Bins(ImageOrder):
    """A bin has `sampling_ratio` samples along each axis, or by default one for each pixel.

    With `aligned`, a pixel's centre is at a half, and a region may be smaller than a pixel.
    """

    spatial_scale: float = 1.0
    pooled_h: int = 1
    pooled_w: int = 1
    sampling_ratio: int = -1
    aligned: bool = False

    def shape(self, x: Array, rois: Array) -> tuple[int, ...]:
        """Of the result, for images with channels first."""
        if x.ndim != 4 or min(self.pooled_h, self.pooled_w, *x.shape[2:]) < 1 or rois.ndim != 2:
            raise Error("expected images with 4 axes and some pixels, regions, and 1 or more bins")
        check_allocation(
            shape := (rois.shape[0], x.shape[1], self.pooled_h, self.pooled_w), x.dtype
        )
        return shape

    def crops(self, xp: Arrays, x: Array, rois: Array) -> Iterator[tuple[Any, Array, Array]]:
        """For each region: the part of x that it reads, and its weights of rows and of columns."""
        regions = matrix("rois", moved(rois, HOST), 4, 5)
        boxes = regions[:, -4:] * regions.dtype.type(self.spatial_scale) - 0.5 * self.aligned
        for image, (left, top, right, bottom) in zip(
            images_of(regions, x.shape[0]), boxes, strict=True
        ):
            rows, down = self._weights(top, bottom, self.pooled_h, x.shape[2])
            columns, across = self._weights(left, right, self.pooled_w, x.shape[3])
            part = int(image), slice(None), rows, columns
            yield part, xp.constant(down, x.dtype), xp.constant(across, x.dtype)

    def _weights(self, start: Any, end: Any, bins: int, pixels: int) -> tuple[slice, Floats]:
        """Bilinear samples are separable: a bin's mean is one row of weights on each axis."""
        width = (end - start if self.aligned else max(end - start, 1)) / bins
        if not (0 <= width * bins < _MOST_SAMPLES and self.sampling_ratio * bins < _MOST_SAMPLES):
            raise Error(f"expected a region of 0 to {_MOST_SAMPLES} pixels and samples on a side")
        samples = self.sampling_ratio if self.sampling_ratio > 0 else max(math.ceil(width), 1)
        places = start + (np.arange(bins * samples) + 0.5) * width / samples
        counts = (places >= -1) & (places <= pixels) & (self.sampling_ratio > 0 or width > 0)
        places = places.clip(0, pixels - 1)
        read = np.arange(math.floor(places[0]), math.ceil(places[-1]) + 1)
        shares = np.maximum(1 - np.abs(places[:, None] - read), 0) * counts[:, None]
        return slice(read[0], read[-1] + 1), shares.reshape(bins, samples, -1).mean(1)


@operator("RoIAlign", traceable=False, any_device=(1,))
def roi_align(xp: Arrays, x: Array, rois: Array, *, bins: Bins) -> Array:
    """Each region of `rois` [R, 5], whose image's index is first, averaged into a grid of bins."""
    images = widened(bins.to_channels_first(x))
    y: Any = xp.full(bins.shape(images, rois), 0, images.dtype)
    for number, (part, down, across) in enumerate(bins.crops(xp, images, rois)):
        y[number] = down @ images[part] @ across.T
    return bins.from_channels_first(converted(y, x))


@gradient("RoIAlign")
def _(g: Backward) -> None:
    g.emit_like("RoIAlignGradient", [g.x[0], g.x[1], g.dy()], [g.dx()])


@operator("RoIAlignGradient", traceable=False, any_device=(1,))
def roi_align_gradient(xp: Arrays, x: Array, rois: Array, dy: Array, *, bins: Bins) -> Array:
    """The gradient of RoIAlign's images."""
    images = widened(bins.to_channels_first(x))
    dy = widened(bins.expect("a gradient", dy, bins.shape(images, rois)))
    dx: Any = xp.full(images.shape, 0, images.dtype)
    for number, (part, down, across) in enumerate(bins.crops(xp, images, rois)):
        dx[part] += down.T @ dy[number] @ across
    return bins.from_channels_first(converted(dx, x))

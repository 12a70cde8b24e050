"""Arithmetic on boxes `[..., 4]` of x1, y1, x2 and y2. How many survive depends on their values."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.errors import Error
from netrt.operators.dtypes import expect_kind
from netrt.operators.registry import MANY

Floats = NDArray[Any]

ON_HOST: dict[str, Any] = {"traceable": False, "on_host": True, "moves": range(MANY)}
_LARGEST_LOG_GROWTH = math.log(1000 / 16)


@dataclass(frozen=True)
class Boxes:
    """With `legacy_plus_one`, x2 and y2 are a box's last pixels and not its edges."""

    legacy_plus_one: bool = True

    def sides(self, boxes: Floats) -> Floats:
        return boxes[..., 2:] - boxes[..., :2] + int(self.legacy_plus_one)

    def areas(self, boxes: Floats) -> Floats:
        return np.prod(self.sides(boxes), -1)

    def moved(self, boxes: Floats, deltas: Floats) -> Floats:
        """A delta is a shift in units of the sides, and the logarithms of their growth."""
        sides = self.sides(boxes)
        centres = deltas[..., :2] * sides + (boxes[..., :2] + sides / 2)
        halves = np.exp(np.minimum(deltas[..., 2:], _LARGEST_LOG_GROWTH)) * sides / 2
        return np.concatenate([centres - halves, centres + halves - int(self.legacy_plus_one)], -1)

    def clipped(self, boxes: Floats, height: Any, width: Any) -> Floats:
        """The sizes broadcast against the boxes' leading axes."""
        most = np.trunc(np.stack([width, height] * 2, -1)) - int(self.legacy_plus_one)
        return np.maximum(np.minimum(boxes, most), 0)

    def overlaps(self, box: Floats, others: Floats) -> Floats:
        """Intersection over union."""
        corners = [np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:])]
        common = np.prod(np.maximum(self.sides(np.concatenate(corners, 1)), 0), 1)
        return common / (self.areas(box) + self.areas(others) - common)

    def distinct(self, boxes: Floats, threshold: float, most: int) -> NDArray[np.intp]:
        """Non-maximum suppression of boxes that come best first. `most` counts if positive."""
        kept, waiting = list[int](), np.arange(len(boxes))
        while len(waiting) and not 0 < most <= len(kept):
            kept.append(best := waiting[0])
            waiting = waiting[1:][self.overlaps(boxes[best], boxes[waiting[1:]]) <= threshold]
        return np.array(kept, np.intp)


@dataclass(frozen=True)
class Rotation:
    """A rotated box is its centre, its sides and an angle in degrees.

    With `angle_bound_on` that is wrapped into the bounds. Only a box within `clip_angle_thresh` of
    upright is clipped to the image.
    """

    rotated: bool = False
    angle_bound_on: bool = True
    angle_bound_lo: int = -90
    angle_bound_hi: int = 90
    clip_angle_thresh: float = 1.0

    def moved(self, boxes: Floats, deltas: Floats) -> Floats:
        """The delta of the angle is in radians."""
        centres = deltas[..., :2] * boxes[..., 2:4] + boxes[..., :2]
        sides = np.exp(np.minimum(deltas[..., 2:4], _LARGEST_LOG_GROWTH)) * boxes[..., 2:4]
        angles = boxes[..., 4:] + np.degrees(deltas[..., 4:])
        low, high = self.angle_bound_lo, self.angle_bound_hi
        if self.angle_bound_on:
            angles = np.where(angles < low, angles + (high - low), angles)
            angles = np.where(angles > high, angles - (high - low), angles)
        return np.concatenate([centres, sides, angles], -1)

    def clipped(self, style: Boxes, boxes: Floats, height: Any, width: Any) -> Floats:
        centres, halves = boxes[..., :2], (boxes[..., 2:4] - int(style.legacy_plus_one)) / 2
        ends = style.clipped(
            np.concatenate([centres - halves, centres + halves], -1), height, width
        )
        parts = (ends[..., :2] + ends[..., 2:]) / 2, style.sides(ends), boxes[..., 4:]
        is_upright = np.abs(boxes[..., 4:]) <= self.clip_angle_thresh
        return np.where(is_upright, np.concatenate(parts, -1), boxes)


def best_first(scores: Floats) -> NDArray[np.intp]:
    """Of equal ones, the earliest."""
    return np.argsort(-scores, kind="stable")


def matrix(what: str, x: Any, *widths: int) -> Floats:
    """Floats that are fit to compute with."""
    expect_kind("floats", x, what=what)
    if x.ndim != 2 or x.shape[1] not in widths:
        shapes = " or ".join(f"[N, {width}]" for width in widths)
        raise Error(f"expected {what} of shape {shapes}, got {list(x.shape)}")
    return x.astype(np.promote_types(x.dtype, np.float32))


def images_of(rois: Floats, count: int, width: int = 4) -> NDArray[np.intp]:
    """The index of each region's image: a column before the box's own, or 0."""
    images = rois[:, 0] if rois.shape[1] > width else np.zeros(len(rois))
    if not ((images >= 0) & (images < count)).all():
        raise Error(f"expected regions of the images 0 to {count - 1}")
    return images.astype(np.intp)

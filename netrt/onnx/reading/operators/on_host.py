"""Operators that NumPy runs between the compiled parts. Mostly their shapes depend on values."""

import numpy as np

from netrt.errors import Error
from netrt.onnx.reading.table import OnHost, Operation, Value, axis_of, dtype_of, rule


@rule("NonZero")
def non_zero(op: Operation, x: OnHost) -> Value:
    return np.argwhere(x).T.astype(np.int64, order="C")


@rule("Compress")
def compress(op: Operation, x: OnHost, condition: OnHost, *, axis: int | None = None) -> Value:
    return np.compress(condition, x, axis)


@rule("Unique")
def unique(op: Operation, x: OnHost, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    along = None if axis is None else axis_of(x, axis)
    values, firsts, inverse, counts = np.unique(x, True, True, True, along)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    numbers = firsts[order], np.argsort(order)[inverse.ravel()], counts[order]
    return [values.take(order, along or 0), *(each.astype(np.int64) for each in numbers)]


@rule("BitCast")
def bit_cast(op: Operation, x: OnHost, *, to: int) -> Value:
    if dtype_of(to).itemsize != x.itemsize:
        raise Error("expected a type of the same width")
    return x.view(dtype_of(to))


@rule("NonMaxSuppression")
def non_max_suppression(
    op: Operation,
    boxes: OnHost,
    scores: OnHost,
    most: OnHost | None = None,
    iou_threshold: OnHost | None = None,
    score_threshold: OnHost | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    areas, chosen = np.prod(highs - lows, -1), []
    for image, kind in np.ndindex(scores.shape[:2]):
        low, high, area, own = lows[image], highs[image], areas[image], scores[image, kind]
        left = np.argsort(-own, kind="stable")
        left = left if score_threshold is None else left[own[left] > score_threshold.item()]
        for _ in range(0 if most is None else min(most.item(), len(left))):
            if not len(left):
                break
            best, left = left[0], left[1:]
            chosen.append((image, kind, best))
            sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
            shared = np.prod(np.maximum(sides, 0), -1)
            overlap = shared / (area[best] + area[left] - shared)
            left = left[~(overlap > (0 if iou_threshold is None else iou_threshold.reshape(())))]
    return np.array(chosen, np.int64).reshape(-1, 3)

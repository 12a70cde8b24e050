"""Choosing the detections among the boxes of all classes."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from netrt.devices import Arrays
from netrt.errors import Error
from netrt.operators.detection.boxes import ON_HOST, Boxes, Floats, best_first, matrix
from netrt.operators.registry import no_gradient, operator


@dataclass(frozen=True)
class Suppression(Boxes):
    """A box that overlaps a better one by over `nms` is dropped, or its score decays."""

    score_thresh: float = 0.05
    nms: float = 0.3
    detections_per_im: int = 100
    soft_nms_enabled: bool = False
    soft_nms_method: Literal["linear", "gaussian"] = "linear"
    soft_nms_sigma: float = 0.5
    soft_nms_min_score_thres: float = 0.001

    def survivors(self, boxes: Floats, scores: Floats) -> list[tuple[int, float]]:
        """The index and the score of each, best first."""
        waiting = np.flatnonzero(scores > self.score_thresh)
        if not self.soft_nms_enabled:
            waiting = waiting[best_first(scores[waiting])]
            kept = waiting[self.distinct(boxes[waiting], self.nms, self.detections_per_im)]
            return [*zip(kept, scores[kept], strict=True)]
        found, scores = [], scores.copy()
        while len(waiting):
            best = waiting[scores[waiting].argmax()]
            found.append((best, scores[best]))
            waiting = waiting[waiting != best]
            scores[waiting] *= self._decay(self.overlaps(boxes[best], boxes[waiting]))
            waiting = waiting[scores[waiting] >= self.soft_nms_min_score_thres]
        return found

    def _decay(self, overlaps: Floats) -> Floats:
        if self.soft_nms_method == "linear":
            return np.where(overlaps > self.nms, 1 - overlaps, 1)
        return np.exp(-overlaps * overlaps / self.soft_nms_sigma)


@operator("BoxWithNMSLimit", outputs=(3, 6), **ON_HOST)
def box_with_nms_limit(
    xp: Arrays,
    scores: Any,
    boxes: Any,
    batch_splits: Any = None,
    *,
    cls_agnostic_bbox_reg: bool = False,
    input_boxes_include_bg_cls: bool = True,
    output_classes_include_bg_cls: bool = True,
    rotated: Literal[0] = 0,
    suppression: Suppression,
) -> tuple[Any, ...]:
    """The scores, boxes and classes of the best `detections_per_im` distinct boxes of each image.

    `scores` is [R, K] and `boxes` [R, 4 K], where class 0 is the background. `batch_splits` has
    each image's count of rows. The further outputs are each image's count of detections, each
    one's row within its image, and their counts by image and class.
    """
    dtype, first = scores.dtype, int(input_boxes_include_bg_cls)
    scores, boxes = (x[..., 0, 0] if x.shape[2:] == (1, 1) else x for x in (scores, boxes))
    classes = scores.shape[-1] if scores.ndim else 0
    columns = 1 if cls_agnostic_bbox_reg else first + classes - 1
    scores, boxes = matrix("scores", scores, classes), matrix("boxes", boxes, 4 * columns)
    counts = np.array([len(scores)] if batch_splits is None else batch_splits.ravel())
    if not (counts.sum() == len(scores) == len(boxes) and (counts >= 0).all()):
        raise Error(f"expected {len(scores)} rows of boxes, and batch_splits that sum to that")
    boxes, ends = boxes.reshape(len(boxes), columns, 4), np.cumsum(counts.astype(np.intp))
    sizes, found = np.zeros((len(counts), classes), np.int32), []
    for image, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        own = []
        for label in range(1, classes):
            its = boxes[start:end, 0 if cls_agnostic_bbox_reg else first + label - 1]
            kept = suppression.survivors(its, scores[start:end, label - 1 + first])
            own += [(score, its[row], label, row) for row, score in kept]
        if 0 < (most := suppression.detections_per_im) < len(own):
            own = [own[i] for i in sorted(best_first(np.array([x[0] for x in own]))[:most])]
        np.add.at(sizes[image], [label for _, _, label, _ in own], 1)
        found += own
    kept_scores, kept_boxes, labels, rows = ([x[i] for x in found] for i in range(4))
    return (
        np.array(kept_scores, dtype),
        np.array(kept_boxes, dtype).reshape(-1, 4),
        np.array(labels, dtype) - (not output_classes_include_bg_cls),
        sizes.sum(1).astype(dtype),
        np.array(rows, np.int32),
        sizes,
    )


no_gradient("BoxWithNMSLimit")

"""Boxes from anchors or regions, and the deltas that a net has predicted for them."""

from typing import Any

import numpy as np

from netrt.devices import Arrays
from netrt.errors import Error
from netrt.operators.detection.boxes import ON_HOST, Boxes, Rotation, best_first, images_of, matrix
from netrt.operators.dtypes import expect_kind
from netrt.operators.registry import no_gradient, operator
from netrt.operators.shapes import expect_shape

# Detectron's files have these, which Caffe2 does not read.
_UNREAD = "correct_transform_coords", "nms_thres"
_ANGLES = "angle_bound_on", "angle_bound_lo", "angle_bound_hi", "clip_angle_thresh"


@operator("GenerateProposals", outputs=2, ignores=(*_UNREAD, *_ANGLES), **ON_HOST)
def generate_proposals(
    xp: Arrays,
    scores: Any,
    deltas: Any,
    im_info: Any,
    anchors: Any,
    *,
    spatial_scale: float = 1 / 16,
    pre_nms_topN: int = 6000,
    post_nms_topN: int = 300,
    nms_thresh: float = 0.7,
    min_size: float = 16.0,
    style: Boxes,
) -> tuple[Any, Any]:
    """The best distinct regions [R, 5], each with its image's index first, and their scores.

    `scores` is [N, A, H, W] and `deltas` [N, 4 A, H, W], for `anchors` [A, 4] at each position.
    `im_info` has each image's height, width and scale.
    """
    anchors, im_info = matrix("anchors", anchors, 4), matrix("im_info", im_info, 3)
    expect_kind("floats", scores, deltas)
    if scores.ndim != 4 or not spatial_scale > 0:
        raise Error("expected scores of [N, A, H, W], and a positive spatial_scale")
    count, kinds, (height, width) = len(im_info), len(anchors), scores.shape[2:]
    expect_shape("scores", scores, (count, kinds, height, width))
    expect_shape("deltas", deltas, (count, 4 * kinds, height, width))
    rois, kept_scores = [np.empty((0, 5))], [np.empty(0)]
    for image, (image_height, image_width, scale) in enumerate(im_info):
        flat = scores[image].ravel()
        best = best_first(flat)[: pre_nms_topN if pre_nms_topN > 0 else None]
        kind, y, x = np.unravel_index(best, scores.shape[1:])
        shifts = (np.stack([x, y] * 2, 1) / spatial_scale).astype(anchors.dtype)
        chosen = deltas[image].reshape(kinds, 4, height, width)[kind, :, y, x]
        boxes = style.moved(anchors[kind] + shifts, chosen.astype(anchors.dtype))
        boxes = style.clipped(boxes, image_height, image_width)
        sides = style.sides(boxes)
        is_inside = boxes[:, :2] + sides / 2 < [image_width, image_height]
        fits = ((sides >= min_size * scale) & is_inside).all(1)
        kept = style.distinct(boxes[fits], nms_thresh, post_nms_topN)
        rois.append(np.insert(boxes[fits][kept], 0, image, axis=1))
        kept_scores.append(flat[best[fits][kept]])
    return np.concatenate(rois, dtype=scores.dtype), np.concatenate(kept_scores, dtype=scores.dtype)


@operator("BBoxTransform", outputs=(1, 2), ignores=_UNREAD, **ON_HOST)
def bbox_transform(
    xp: Arrays,
    rois: Any,
    deltas: Any,
    im_info: Any,
    *,
    weights: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0),
    apply_scale: bool = True,
    rotation: Rotation,
    style: Boxes,
) -> tuple[Any, Any]:
    """Each region moved by each class's `deltas` [R, 4 K] over `weights`; and each image's count.

    The boxes are in the pixels of the original image, or with `apply_scale` of the scaled one.
    """
    size = 5 if rotation.rotated else 4
    regions, im_info = matrix("rois", rois, size, size + 1), matrix("im_info", im_info, 3)
    if deltas.ndim != 2 or deltas.shape[1] % size or len(deltas) != len(rois) or len(weights) != 4:
        expected = f"[{len(rois)}, {size} K]"
        raise Error(f"expected 4 weights, and deltas of {expected}, got {[*deltas.shape]}")
    images = images_of(regions, len(im_info), size)
    if (np.diff(images) < 0).any():
        raise Error("expected the regions in the order of their images")
    height, width, scale = im_info[images].T[..., None]
    scales = np.where(np.arange(size) < 4, scale[..., None], 1)
    shape = len(rois), deltas.shape[1] // size, size
    steps = matrix("deltas", deltas, deltas.shape[1]).reshape(shape)
    given = regions[:, None, -size:] / scales, steps / np.array([*weights, 1], "f")[:size]
    limits = height / scale + 0.5, width / scale + 0.5
    if rotation.rotated:
        boxes = rotation.clipped(style, rotation.moved(*given), *limits)
    else:
        boxes = style.clipped(style.moved(*given), *limits)
    boxes = boxes * scales if apply_scale else boxes
    counts = np.bincount(images, minlength=len(im_info))
    return boxes.reshape(deltas.shape).astype(rois.dtype), counts.astype(rois.dtype)


no_gradient("GenerateProposals", "BBoxTransform")

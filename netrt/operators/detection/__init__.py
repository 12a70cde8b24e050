"""The operators of Faster R-CNN, Mask R-CNN and feature pyramids."""

from netrt.operators.detection import proposals, pyramids, roi_align, selection  # noqa: F401

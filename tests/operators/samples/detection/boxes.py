"""Few boxes, whose results can be worked out by hand."""

import itertools

import numpy as np

from tests.operators.sample import int32, normal, sample
from tests.operators.samples.nn.images import in_layout

BOXES = np.array([[0, 0, 9, 9], [1, 0, 10, 9], [20, 20, 29, 39]], float)  # the first two overlap
ROIS = np.array([[1, 0.5, 1, 6, 5], [0, -4, 2, 3, 11], [0, 2, 2, 2.5, 2.5]])


def aligned(x):
    """Two samples along each axis of 2 by 3 bins, at half the scale."""
    y, (height, width) = np.zeros((len(ROIS), x.shape[1], 2, 3)), x.shape[2:]
    for number, (image, *corners) in enumerate(ROIS):
        left, top, right, bottom = np.array(corners) / 2
        for i, j, channel in itertools.product(range(4), range(6), range(x.shape[1])):
            row = top + (i + 0.5) / 4 * max(bottom - top, 1)
            column = left + (j + 0.5) / 6 * max(right - left, 1)
            if -1 <= row <= height and -1 <= column <= width:
                across = [np.interp(column, range(width), each) for each in x[int(image), channel]]
                y[number, channel, i // 2, j // 2] += np.interp(row, range(height), across) / 4
    return y


def given(name, inputs, *results, **arguments):
    results = tuple(x if isinstance(x, np.ndarray) else np.array(x, float) for x in results)
    inputs = [np.array(x, float) for x in inputs]
    return sample(name, inputs, lambda *_: results, outputs=len(results), wrt=(), **arguments)


def samples():
    bins = {"pooled_h": 2, "pooled_w": 3, "sampling_ratio": 2, "spatial_scale": 0.5, "wrt": [0]}
    for order in "NCHW", "NHWC":
        yield in_layout(
            order, "RoIAlign", [normal(2, 2, 4, 3), ROIS], lambda x, _: aligned(x), **bins
        )
    yield sample("BatchPermutation", [normal(3, 2), int32(2, 0, 1)], lambda x, order: x[order])

    scores = np.reshape([0.5, 0.75, 0.25], (1, 3, 1, 1))
    inputs = [scores, np.zeros((1, 12, 1, 1)), [[32, 32, 1]], BOXES]
    rois = [[0, 1, 0, 10, 9], [0, 20, 20, 29, 31]]
    yield given("GenerateProposals", inputs, rois, [0.75, 0.25], min_size=4.0)

    inputs = [[[0, 0, 0, 18, 18]], [[5, 0, 0, 0, 0, -2.5, 0, 0]], [[28, 24, 2]]]
    moved = [[5, 0, 11, 9, 0, 0, 9, 6.5]]
    yield given("BBoxTransform", inputs, moved, [1], weights=[10.0] * 4, apply_scale=0)
    inputs = [[[8, 8, 4, 2, 120]], [[0.5, 1, 0, 0, 0]], [[99, 99, 1]]]
    yield given("BBoxTransform", inputs, [[10, 10, 4, 2, -60]], rotated=1)

    inputs = [[[0, 0.5, 0], [0, 0.75, 0.125], [0, 0.25, 0]], np.tile(BOXES, 3)]
    found = [0.75, 0.25, 0.125], BOXES[[1, 2, 1]], [1, 1, 2], [3], int32(1, 2, 1), int32([0, 2, 1])
    yield given("BoxWithNMSLimit", inputs, *found)
    yield given("BoxWithNMSLimit", inputs, *(x[:2] for x in found[:3]), detections_per_im=2)
    softly = [0.75, 0.25, 0.5 * 20 / 110, 0.125], BOXES[[1, 2, 0, 1]], [1, 1, 1, 2]
    yield given("BoxWithNMSLimit", inputs, *softly, soft_nms_enabled=1)

    small, large, worst = ([0, 0, 0, side, side] for side in (100, 300, 7))
    inputs, best = [[worst, small], [large], [0.125, 0.5], [0.75]], [large, small]
    collection = {"rpn_max_level": 3, "rpn_post_nms_topN": 2}
    distribution, dealt = {"roi_min_level": 3, "roi_max_level": 4}, ([small], [large], int32(1, 0))
    yield given("CollectRpnProposals", inputs, best, **collection)
    yield given("DistributeFpnProposals", [best], *dealt, **distribution)
    both = collection | distribution
    yield given("CollectAndDistributeFpnRpnProposals", inputs, best, *dealt, **both)

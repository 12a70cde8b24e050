"""Gathering the proposals of a feature pyramid's levels, and dealing them out again by size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.detection.boxes import ON_HOST, Boxes, best_first, matrix
from netrt.operators.registry import MANY, gradient, no_gradient, operator
from netrt.operators.sequence.ragged import expect_vector
from netrt.operators.shapes import expect_rows

_MOST_LEVELS = 64


@dataclass(frozen=True)
class Collection:
    rpn_min_level: int = 2
    rpn_max_level: int = 6
    rpn_post_nms_topN: int = 2000


@dataclass(frozen=True)
class Distribution(Boxes):
    """A region of the canonical scale goes to the canonical level, and one up for each doubling."""

    roi_min_level: int = 2
    roi_max_level: int = 5
    roi_canonical_scale: int = 224
    roi_canonical_level: int = 4


@operator("CollectRpnProposals", inputs=(2, MANY), **ON_HOST)
def collect(xp: Arrays, *parts: Any, collection: Collection) -> Any:
    """The best `rpn_post_nms_topN` regions. The inputs are each level's, and then their scores."""
    levels = collection.rpn_max_level - collection.rpn_min_level + 1
    if len(parts) != 2 * levels:
        raise Error(f"expected regions and scores for {levels} levels, got {len(parts)} inputs")
    rois: Any = np.concatenate([matrix("rois", x, 5) for x in parts[:levels]], dtype=parts[0].dtype)
    scores = np.concatenate([x.ravel() for x in parts[levels:]])
    expect_rows("rois", rois, len(scores))
    return rois[best_first(scores)[: max(collection.rpn_post_nms_topN, 0) or None]]


@operator("DistributeFpnProposals", outputs=(2, MANY), **ON_HOST)
def distribute(xp: Arrays, rois: Any, *, distribution: Distribution) -> tuple[Any, ...]:
    """The regions of each level, and the indices that bring those back into the given order."""
    low, high = distribution.roi_min_level, distribution.roi_max_level
    if not 0 <= high - low < _MOST_LEVELS:
        raise Error(f"expected 1 to {_MOST_LEVELS} levels, got those from {low} to {high}")
    sizes = np.sqrt(distribution.areas(matrix("rois", rois, 5)[:, 1:]))
    octaves = np.log2(sizes / distribution.roi_canonical_scale + 1e-6)
    levels = np.fmin(np.fmax(np.floor(distribution.roi_canonical_level + octaves), low), high)
    restoring = np.argsort(levels, kind="stable").argsort().astype(np.int32)
    return *(rois[levels == level] for level in range(low, high + 1)), restoring


@operator("CollectAndDistributeFpnRpnProposals", inputs=(2, MANY), outputs=(3, MANY), **ON_HOST)
def collect_and_distribute(
    xp: Arrays, *parts: Any, collection: Collection, distribution: Distribution
) -> tuple[Any, ...]:
    """The output of CollectRpnProposals, and then those of DistributeFpnProposals for it."""
    rois = collect(xp, *parts, collection=collection)
    return rois, *distribute(xp, rois, distribution=distribution)


no_gradient("CollectRpnProposals", "DistributeFpnProposals", "CollectAndDistributeFpnRpnProposals")


@operator("BatchPermutation", moves=(1,))
def batch_permutation(xp: Arrays, x: Array, indices: Array) -> Array:
    """X's rows in the order of a permutation."""
    expect_vector("indices", indices)
    expect_rows("X", x, indices.size)
    return xp.take(x, indices)


@gradient("BatchPermutation")
def _(g: Backward) -> None:
    g.emit_like("BatchPermutationGradient", [g.x[1], g.dy()], [g.dx()])


@operator("BatchPermutationGradient", moves=(0,))
def batch_permutation_gradient(xp: Arrays, indices: Array, dy: Array) -> Array:
    """The gradient of BatchPermutation's X."""
    expect_vector("indices", indices)
    expect_rows("a gradient", dy, indices.size)
    return xp.scatter_add(xp.full(dy.shape, 0, dy.dtype), indices, dy)

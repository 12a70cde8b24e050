"""Losses."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.ir.composites.activations import softplus
from netrt.ir.composites.normalization import exponentials
from netrt.operators.backward import Backward
from netrt.operators.dtypes import as_scalar, converted, expect_kind, widened, widened_integers
from netrt.operators.math.reductions import mean_over, sum_elements, sum_elements_gradient
from netrt.operators.nn.images import channels_first, channels_last
from netrt.operators.nn.normalization import feature_axes
from netrt.operators.registry import gradient, operator
from netrt.operators.shapes import expect_shape

# A smaller probability counts as this one, so that its logarithm is finite.
_LEAST_PROBABILITY = 1e-20
_IGNORED_LABEL = -1


def _per_row(what: str, values: Array, x: Array, axes: Shape) -> Array:
    """One value for each row of x, lined up with it. A row spans the last `axes`."""
    rows = x.shape[: x.ndim - len(axes)]
    if values.size != math.prod(rows):
        raise Error(f"expected {math.prod(rows)} {what}, one for each row, got {values.size}")
    return values.reshape(rows + (1,) * len(axes))


def one_hot(xp: Arrays, labels: Array, x: Array, axes: Shape) -> Array:
    """Which element of each row of x is its label."""
    expect_kind("integers", labels, what="labels")
    labels = _per_row("labels", widened_integers(labels), x, axes)
    classes = x.shape[x.ndim - len(axes) :]
    count = math.prod(classes)
    xp.require((labels >= 0) & (labels < count), "expected labels from 0 to the last class")
    return labels == xp.arange(count, labels.dtype).reshape(classes)


@dataclass(frozen=True)
class SoftmaxLoss:
    """A row has the axes from `axis` on. With `label_prob`, labels are distributions like it."""

    axis: int = 1
    scale: float = 1.0
    label_prob: bool = False
    average_by_batch_size: bool = False
    order: Literal["NCHW"] = "NCHW"

    def weighted_mean(
        self, xp: Arrays, terms: Array, weights: Array | None, axes: Shape
    ) -> tuple[Array, Array | float]:
        """Each row's terms times its weight, and what to divide their sum by."""
        rows = max(math.prod(terms.shape[: axes[0]]), 1)
        if weights is None:
            return terms, rows
        weights = _per_row("weights", converted(weights, terms), terms, axes)
        total = xp.sum(weights)
        weighted = xp.where(weights != 0, terms * weights, 0)
        return weighted, rows if self.average_by_batch_size else xp.where(total != 0, total, 1)


def _distributions(xp: Arrays, labels: Array, x: Array, axes: Shape) -> Array:
    if labels.size != x.size:
        raise Error(f"expected {x.size} label probabilities, got {labels.size}")
    tolerance = max(1e-4, float(np.finfo(np.float16).eps) if labels.dtype == np.float16 else 0)
    labels = widened(labels).reshape(x.shape)
    xp.require(labels >= 0, "expected label probabilities that are not negative")
    xp.require(xp.abs(xp.sum(labels, axes) - 1) < tolerance, "expected labels that sum to 1")
    return labels


@operator("SoftmaxWithLoss", outputs=2, ignores=("only_loss",))
def softmax_with_loss(
    xp: Arrays, x: Array, labels: Array, weights: Array | None = None, *, loss: SoftmaxLoss
) -> tuple[Array, Array]:
    """The softmax of X, and `scale` times the mean cross-entropy of its rows.

    The mean is over the weights' sum, or over the rows with `average_by_batch_size`.
    """
    axes = feature_axes(x, loss.axis)
    _, shifted, powers, total = exponentials(xp, widened(x), axes, masks_rows=True)
    p = powers * (1 / total)
    if loss.label_prob:
        terms = _distributions(xp, labels, x, axes) * xp.log(xp.maximum(p, _LEAST_PROBABILITY))
        entropy = -xp.sum(terms, axes, keepdims=True)
    else:
        chosen = xp.where(one_hot(xp, labels, x, axes), shifted, 0)
        entropy = xp.log(total) - xp.sum(chosen, axes, keepdims=True)
    entropy, divisor = loss.weighted_mean(xp, entropy, weights, axes)
    return converted(p, x), converted(xp.sum(entropy) * loss.scale / divisor, x)


@gradient("SoftmaxWithLoss")
def _(g: Backward) -> None:
    inputs = [*g.x, g.y[0], g.dy(1)]
    if g.output_gradients[0] is None:
        g.emit_like("SoftmaxWithLossGradient", inputs, [g.dx()])
        return
    parts = [g.scratch("loss"), g.scratch("softmax")]
    g.emit_like("SoftmaxWithLossGradient", inputs, parts[:1])
    g.emit("SoftmaxGradient", [g.y[0], g.dy(0)], parts[1:], axis=g.argument("axis", 1))
    g.emit("Sum", parts, [g.dx()])


@operator("SoftmaxWithLossGradient", inputs=(4, 5), ignores=("only_loss",))
def softmax_with_loss_gradient(
    xp: Arrays, x: Array, labels: Array, *rest: Array, loss: SoftmaxLoss
) -> Array:
    """The gradient of SoftmaxWithLoss's X, from its inputs, the softmax and the loss's gradient."""
    *weights, p, dloss = rest
    expect_shape("a softmax", p, x.shape)
    axes, p = feature_axes(x, loss.axis), widened(p)
    target = (_distributions if loss.label_prob else one_hot)(xp, labels, x, axes)
    errors = p - converted(target, p)
    errors, divisor = loss.weighted_mean(xp, errors, weights[0] if weights else None, axes)
    factor = as_scalar("the loss's gradient", widened(dloss)) * loss.scale / divisor
    return converted(errors * factor, x)


@dataclass(frozen=True)
class SpatialLoss:
    scale: float = 1.0
    order: Literal["NCHW"] = "NCHW"


def _per_pixel(
    xp: Arrays, x: Array, labels: Array, weights: Array | None, loss: SpatialLoss
) -> tuple[Array, Array, SoftmaxLoss]:
    """The labels, weights and arguments of SoftmaxWithLoss, for images with the classes last."""
    expect_kind("integers", labels, what="labels")
    ignored = labels == _IGNORED_LABEL
    if weights is None:
        weights = xp.full(labels.shape, 1, x.dtype)
    elif weights.size != labels.size:
        raise Error(f"expected {labels.size} weights, one for each label, got {weights.size}")
    weights = xp.where(ignored, 0, weights.reshape(labels.shape))
    return xp.where(ignored, 0, labels), weights, SoftmaxLoss(x.ndim - 1, loss.scale)


@operator("SpatialSoftmaxWithLoss", outputs=2, ignores=("only_loss",))
def spatial_softmax_with_loss(
    xp: Arrays, x: Array, labels: Array, weights: Array | None = None, *, loss: SpatialLoss
) -> tuple[Array, Array]:
    """SoftmaxWithLoss over the channels of each pixel. Pixels with the label -1 do not count."""
    labels, weights, rule = _per_pixel(xp, x, labels, weights, loss)
    p, total = softmax_with_loss(xp, channels_last(x), labels, weights, loss=rule)
    return channels_first(p), total


@operator("SpatialSoftmaxWithLossGradient", inputs=(4, 5), ignores=("only_loss",))
def spatial_softmax_with_loss_gradient(
    xp: Arrays, x: Array, labels: Array, *rest: Array, loss: SpatialLoss
) -> Array:
    """The gradient of SpatialSoftmaxWithLoss's X."""
    *given, p, dloss = rest
    labels, weights, rule = _per_pixel(xp, x, labels, given[0] if given else None, loss)
    inputs = channels_last(x), labels, weights, channels_last(p), dloss
    return channels_first(softmax_with_loss_gradient(xp, *inputs, loss=rule))


@gradient("SpatialSoftmaxWithLoss")
def _(g: Backward) -> None:
    if g.output_gradients[0] is not None:
        raise Error(f"SpatialSoftmaxWithLoss has no gradient through its softmax {g.y[0]!r}")
    g.emit_like("SpatialSoftmaxWithLossGradient", [*g.x, g.y[0], g.dy(1)], [g.dx()])


def _as_rows(x: Array) -> tuple[Array, Shape]:
    """Probabilities with the rows on the first axis, and the other axes. A vector is one row."""
    rows = widened(x) if x.ndim > 1 else widened(x).reshape((1, x.size))
    return rows, tuple(range(1, rows.ndim))


def _label_probability(xp: Arrays, rows: Array, chosen: Array, axes: Shape) -> Array:
    picked = xp.sum(xp.where(chosen, rows, 0), axes, keepdims=True)
    return xp.maximum(picked, _LEAST_PROBABILITY)


@operator("LabelCrossEntropy")
def label_cross_entropy(xp: Arrays, x: Array, labels: Array) -> Array:
    """For each row of probabilities, -log of its label's."""
    rows, axes = _as_rows(x)
    probability = _label_probability(xp, rows, one_hot(xp, labels, rows, axes), axes)
    return converted(-xp.log(probability), x).reshape(rows.shape[:1])


@operator("LabelCrossEntropyGradient")
def label_cross_entropy_gradient(xp: Arrays, x: Array, labels: Array, dy: Array) -> Array:
    """The gradient of LabelCrossEntropy's probabilities."""
    rows, axes = _as_rows(x)
    chosen = one_hot(xp, labels, rows, axes)
    slope = -_per_row("gradients", widened(dy), rows, axes)
    slope = slope / _label_probability(xp, rows, chosen, axes)
    return converted(xp.where(chosen, slope, 0), x).reshape(x.shape)


@operator("CrossEntropy")
def cross_entropy(xp: Arrays, x: Array, labels: Array) -> Array:
    """For each row of probabilities, -sum(labels * log(X))."""
    expect_shape("labels", labels, x.shape)
    rows, axes = _as_rows(x)
    terms = _as_rows(labels)[0] * xp.log(xp.maximum(rows, _LEAST_PROBABILITY))
    return converted(-xp.sum(terms, axes), x)


@operator("CrossEntropyGradient")
def cross_entropy_gradient(xp: Arrays, x: Array, labels: Array, dy: Array) -> Array:
    """The gradient of CrossEntropy's probabilities."""
    expect_shape("labels", labels, x.shape)
    rows, axes = _as_rows(x)
    slope = -_per_row("gradients", widened(dy), rows, axes) * _as_rows(labels)[0]
    return converted(slope / xp.maximum(rows, _LEAST_PROBABILITY), x).reshape(x.shape)


@gradient("CrossEntropy", "LabelCrossEntropy")
def _(g: Backward) -> None:
    g.emit_like(f"{g.op.type}Gradient", [*g.x, g.dy()], [g.dx()])


@dataclass(frozen=True)
class LogisticLoss:
    """Binary cross-entropy; or a GAN generator's variant; or that for unjoined examples."""

    log_D_trick: bool = False
    unjoined_lr_loss: bool = False

    def check(self, logits: Array, targets: Array) -> None:
        if self.log_D_trick and self.unjoined_lr_loss:
            raise Error("expected log_D_trick or unjoined_lr_loss, got both")
        if logits.ndim == 0:
            raise Error("expected logits with an axis of classes, got a scalar")
        expect_kind("floats", logits, targets)
        expect_shape("targets", targets, logits.shape)


def _binary_cross_entropy(xp: Arrays, logits: Array, targets: Array) -> Array:
    return xp.maximum(logits, 0) - targets * logits + xp.log1p(xp.exp(-xp.abs(logits)))


@operator("SigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(xp: Arrays, x: Array, targets: Array, *, loss: LogisticLoss) -> Array:
    """The cross-entropy of sigmoid(X) against the targets, averaged over the last axis."""
    loss.check(x, targets)
    if loss.log_D_trick:
        terms = (2 * targets - 1) * softplus(xp, -x)
    elif loss.unjoined_lr_loss:
        terms = (1 - targets) * softplus(xp, x) - targets * x
    else:
        terms = _binary_cross_entropy(xp, x, targets)
    return mean_over(xp, terms, (x.ndim - 1,)).reshape(x.shape[:-1])


@operator("WeightedSigmoidCrossEntropyWithLogits")
def weighted_sigmoid_cross_entropy(xp: Arrays, x: Array, targets: Array, weights: Array) -> Array:
    """SigmoidCrossEntropyWithLogits, with a weight for each term."""
    LogisticLoss().check(x, targets)
    expect_shape("weights", weights, x.shape)
    terms = weights * _binary_cross_entropy(xp, x, targets)
    return mean_over(xp, terms, (x.ndim - 1,)).reshape(x.shape[:-1])


@gradient("SigmoidCrossEntropyWithLogits", "WeightedSigmoidCrossEntropyWithLogits")
def _(g: Backward) -> None:
    g.emit_like(f"{g.op.type}Gradient", [g.dy(), *g.x], [g.dx()])


@operator("SigmoidCrossEntropyWithLogitsGradient")
def sigmoid_cross_entropy_gradient(
    xp: Arrays, dy: Array, x: Array, targets: Array, *, loss: LogisticLoss
) -> Array:
    """The gradient of SigmoidCrossEntropyWithLogits' logits."""
    loss.check(x, targets)
    if loss.log_D_trick:
        slope = (1 - 2 * targets) * xp.sigmoid(-x)
    elif loss.unjoined_lr_loss:
        slope = (1 - targets) * xp.sigmoid(x) - targets
    else:
        slope = xp.sigmoid(x) - targets
    return slope * (_per_row("gradients", dy, x, (x.ndim - 1,)) / x.shape[-1])


@operator("WeightedSigmoidCrossEntropyWithLogitsGradient")
def weighted_sigmoid_cross_entropy_gradient(
    xp: Arrays, dy: Array, x: Array, targets: Array, weights: Array
) -> Array:
    """The gradient of WeightedSigmoidCrossEntropyWithLogits' logits."""
    expect_shape("weights", weights, x.shape)
    return weights * sigmoid_cross_entropy_gradient(xp, dy, x, targets, loss=LogisticLoss())


def _paired_axes(x: Array, y: Array) -> Shape:
    """All axes but the first, of two float arrays of one shape."""
    expect_kind("floats", x, y)
    expect_shape("Y", y, x.shape)
    return tuple(range(1, x.ndim))


@operator("SquaredL2Distance")
def squared_distance(xp: Arrays, x: Array, y: Array) -> Array:
    """For each index on the first axis, sum((X - Y) ** 2) / 2."""
    axes = _paired_axes(x, y)
    difference = x - y
    return (0.5 * xp.sum(difference * difference, axes)).reshape(x.shape[:1] or (1,))


@operator("SquaredL2DistanceGradient", outputs=2)
def squared_distance_gradient(xp: Arrays, x: Array, y: Array, dz: Array) -> tuple[Array, Array]:
    """The gradients of SquaredL2Distance's X and Y."""
    dx = _per_row("gradients", dz, x, _paired_axes(x, y)) * (x - y)
    return dx, -dx


@operator("DotProduct")
def dot_product(xp: Arrays, x: Array, y: Array) -> Array:
    """For each index on the first axis, sum(X * Y)."""
    axes = _paired_axes(x, y)
    return xp.sum(x * y, axes).reshape(x.shape[:1] or (1,))


@operator("DotProductGradient", outputs=2)
def dot_product_gradient(xp: Arrays, x: Array, y: Array, dz: Array) -> tuple[Array, Array]:
    """The gradients of DotProduct's X and Y."""
    dz = _per_row("gradients", dz, x, _paired_axes(x, y))
    return dz * y, dz * x


@gradient("DotProduct", "SquaredL2Distance")
def _(g: Backward) -> None:
    g.emit_like(f"{g.op.type}Gradient", [*g.x, g.dy()], [g.dx(0), g.dx(1)])


@operator("AveragedLoss")
def averaged_loss(xp: Arrays, x: Array) -> Array:
    """The mean of all elements, as a scalar."""
    return sum_elements(xp, x, average=True)


@gradient("AveragedLoss")
def _(g: Backward) -> None:
    g.emit_like("AveragedLossGradient", [g.x[0], g.dy()], [g.dx()])


@operator("AveragedLossGradient")
def averaged_loss_gradient(xp: Arrays, x: Array, dy: Array) -> Array:
    """The gradient of AveragedLoss's input."""
    return sum_elements_gradient(xp, x, dy, average=True)

"""Softmax, layer normalization, per-feature scaling and dropout."""

import math

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.ir.composites import normalization
from netrt.operators.backward import Backward, refuse_gradients_of_statistics
from netrt.operators.context import Context
from netrt.operators.dtypes import converted, expect_kind, widened
from netrt.operators.registry import gradient, operator
from netrt.operators.shapes import canonical_axis, expect_shape


def feature_axes(x: Array, axis: int) -> Shape:
    """The axes from `axis` on. Reducing over them keeps the step and batch axes apart."""
    return tuple(range(canonical_axis(axis, x.ndim), x.ndim))


@operator("Softmax")
def softmax(xp: Arrays, x: Array, *, axis: int = 1) -> Array:
    """exp(X), scaled to sum to 1 over the axes from `axis` on. A row of only -inf gives zeros."""
    return converted(
        normalization.softmax(xp, widened(x), feature_axes(x, axis), masks_rows=True), x
    )


@gradient("Softmax")
def _(g: Backward) -> None:
    g.emit_like("SoftmaxGradient", [g.y[0], g.dy()], [g.dx()])


@operator("SoftmaxGradient")
def softmax_gradient(xp: Arrays, y: Array, dy: Array, *, axis: int = 1) -> Array:
    """The gradient of Softmax's input."""
    expect_kind("floats", y, dy)
    expect_shape("a gradient", dy, y.shape)
    return normalization.softmax_gradient(xp, y, dy, feature_axes(y, axis))


def _spread(what: str, values: Array, shape: Shape) -> Array:
    expect_kind("floats", values, what=what)
    if values.size != math.prod(shape):
        raise Error(f"expected {math.prod(shape)} elements as {what}, got {values.size}")
    return values.reshape(shape)


@operator("ElementwiseLinear")
def elementwise_linear(xp: Arrays, x: Array, w: Array, b: Array, *, axis: int = 1) -> Array:
    """X * w + b, with one w and b for each element of the axes from `axis` on."""
    expect_kind("floats", x)
    features = x.shape[canonical_axis(axis, x.ndim) :]
    return x * _spread("the scale", w, features) + _spread("the bias", b, features)


@gradient("ElementwiseLinear")
def _(g: Backward) -> None:
    inputs = [g.dy(), g.x[0], g.x[1]]
    g.emit_like("ElementwiseLinearGradient", inputs, [g.dx(0), g.dx(1), g.dx(2)])


@operator("ElementwiseLinearGradient", outputs=3)
def elementwise_linear_gradient(
    xp: Arrays, dy: Array, x: Array, w: Array, *, axis: int = 1
) -> tuple[Array, Array, Array]:
    """The gradients of ElementwiseLinear's X, w and b."""
    expect_shape("a gradient", dy, x.shape)
    rows = tuple(range(canonical_axis(axis, x.ndim)))
    dx = dy * _spread("the scale", w, x.shape[len(rows) :])
    return dx, xp.sum(dy * x, rows).reshape(w.shape), xp.sum(dy, rows).reshape(w.shape)


@operator("LayerNorm", outputs=3)
def layer_norm(
    xp: Arrays,
    x: Array,
    gamma: Array | None = None,
    beta: Array | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    elementwise_affine: bool = False,
) -> tuple[Array, Array, Array]:
    """(X - mean) / std over the axes from `axis` on, the mean, and std = sqrt(variance + epsilon).

    With `elementwise_affine`, and only then, the result is scaled by gamma and shifted by beta.
    """
    axes = feature_axes(x, axis)
    y, mean, std = normalization.standardize(xp, widened(x), axes, epsilon)
    y = converted(y, x)
    if elementwise_affine:
        if gamma is None or beta is None:
            raise Error("expected the inputs gamma and beta, since elementwise_affine is 1")
        y = elementwise_linear(xp, y, gamma, beta, axis=axis)
    per_row = (*x.shape[: axes[0]], 1)
    return y, converted(mean.reshape(per_row), x), converted(std.reshape(per_row), x)


@gradient("LayerNorm")
def _(g: Backward) -> None:
    refuse_gradients_of_statistics(g)
    affine = bool(g.argument("elementwise_affine")) and len(g.x) == 3
    inputs = [g.dy(), *g.y, g.x[0], *([g.x[1]] if affine else [])]
    g.emit_like("LayerNormGradient", inputs, [g.dx(index) for index in range(3 if affine else 1)])


@operator("LayerNormGradient", outputs=(1, 3), ignores=("epsilon",))
def layer_norm_gradient(
    xp: Arrays,
    dy: Array,
    y: Array,
    mean: Array,
    std: Array,
    x: Array,
    gamma: Array | None = None,
    *,
    axis: int = 1,
    elementwise_affine: bool = False,
) -> tuple[Array, ...]:
    """The gradients of LayerNorm's X and, with `elementwise_affine`, of gamma and beta."""
    expect_shape("a gradient", dy, x.shape)
    axes, dy = feature_axes(x, axis), widened(dy)
    per_row = x.shape[: axes[0]] + (1,) * len(axes)
    scale = 1 / _spread("the deviations", widened(std), per_row)
    normalized = (widened(x) - _spread("the means", widened(mean), per_row)) * scale
    dparameters: list[Array] = []
    if elementwise_affine:
        if gamma is None:
            raise Error("expected the input gamma, since elementwise_affine is 1")
        dy, *dparameters = elementwise_linear_gradient(
            xp, dy, normalized, widened(gamma), axis=axis
        )
    dx = normalization.standardize_gradient(xp, normalized, scale, dy, axes)
    return tuple(converted(result, x) for result in (dx, *dparameters))


def _survivors(xp: Arrays, x: Array, mask: Array, ratio: float) -> Array:
    expect_kind("floats", x)
    if not 0 <= ratio < 1:
        raise Error(f"expected a ratio from 0 to below 1, got {ratio}")
    return xp.where(mask, x * (1 / (1 - ratio)), 0)


@operator("Dropout", outputs=(1, 2), random=True)
def dropout(
    xp: Arrays, x: Array, *, ratio: float = 0.5, is_test: bool = False, context: Context
) -> tuple[Array, Array]:
    """X with a share `ratio` of zeros and the rest scaled up, and the mask of what was kept.

    With `is_test`, all is kept.
    """
    if is_test:
        return x, xp.full(x.shape, True, np.bool_)
    mask = context.uniform(x.shape, np.float32) >= ratio
    return _survivors(xp, x, mask, ratio), mask


@gradient("Dropout")
def _(g: Backward) -> None:
    if g.output_gradients[0] is not None:
        mask = [] if g.argument("is_test") else g.y[1:]
        g.emit_like("DropoutGrad", [g.dy(), *mask], [g.dx()])


@operator("DropoutGrad")
def dropout_gradient(
    xp: Arrays, dy: Array, mask: Array | None = None, *, ratio: float = 0.5, is_test: bool = False
) -> Array:
    """The gradient of Dropout's input."""
    if is_test:
        return dy
    if mask is None:
        raise Error("expected the mask, Dropout's second output, since is_test is 0")
    expect_kind("booleans", mask, what="the mask")
    expect_shape("a mask", mask, dy.shape)
    return _survivors(xp, dy, mask, ratio)

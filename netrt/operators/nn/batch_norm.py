"""Operators along the channels of images: normalizations, PRelu and the switches of layout."""

import math
from dataclasses import dataclass

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.operators.backward import Backward, refuse_gradients_of_statistics
from netrt.operators.dtypes import converted, expect_kind, widened
from netrt.operators.math.reductions import mean_over
from netrt.operators.nn.images import (
    ImageOrder,
    channels_first,
    channels_last,
    per_channel,
    sum_per_channel,
)
from netrt.operators.registry import gradient, no_gradient, operator
from netrt.operators.shapes import expect_shape
from netrt.operators.tensor.concat_split import padded


@operator("NCHW2NHWC")
def to_channels_last(xp: Arrays, x: Array) -> Array:
    """X with its second axis moved to the end."""
    return channels_last(x)


@operator("NHWC2NCHW")
def to_channels_first(xp: Arrays, x: Array) -> Array:
    """X with its last axis moved to second place."""
    return channels_first(x)


@gradient("NCHW2NHWC", "NHWC2NCHW")
def _(g: Backward) -> None:
    g.emit("NHWC2NCHW" if g.op.type == "NCHW2NHWC" else "NCHW2NHWC", [g.dy()], [g.dx()])


def _terms_per_channel(x: Array) -> int:
    return x.shape[0] * math.prod(x.shape[2:])


def _statistics(x: Array, named: dict[str, Array]) -> list[Array]:
    """Vectors of any float type, lined up with x's channels and in its type."""
    return [converted(per_channel(what, values, x), x) for what, values in named.items()]


def _affine(x: Array, gain: Array, shift: Array) -> Array:
    y = x * gain
    y += shift  # y is new, so NumPy may reuse its memory
    return y


@dataclass(frozen=True)
class BatchNorm(ImageOrder):
    """With `num_batches` above 1, the sums over that many such batches come as two more inputs."""

    is_test: bool = False
    epsilon: float = 1e-5
    momentum: float = 0.9
    num_batches: int = 1

    def shared_sums(self, x: Array, sums: tuple[Array, ...]) -> list[Array]:
        if len(sums) != (2 if self.num_batches > 1 else 0):
            raise Error("expected two sums as the last inputs if, and only if, num_batches > 1")
        return [converted(per_channel("sums", each, x), x) for each in sums]


@operator("SpatialBN", inputs=(5, 7), outputs=(1, 5), mixed_floats=True)
def batch_norm(
    xp: Arrays,
    x: Array,
    scale: Array,
    bias: Array,
    running_mean: Array,
    running_variance: Array,
    *sums: Array,
    norm: BatchNorm,
) -> tuple[Array, ...]:
    """Each channel at mean 0 and variance 1, then scaled and shifted.

    With `is_test` the running statistics are used. Otherwise the batch's are, and the outputs go on
    with the new running mean and (unbiased) variance, the batch's mean and its 1 / deviation.
    """
    wide = norm.to_channels_first(widened(x))
    named = {"a scale": scale, "a bias": bias, "means": running_mean, "variances": running_variance}
    gain, shift, old_mean, old_variance = _statistics(wide, named)
    if norm.is_test:
        gain = gain / xp.sqrt(old_variance + norm.epsilon)
        y = _affine(wide, gain, shift - old_mean * gain)
        return (norm.from_channels_first(converted(y, x)),)
    count = _terms_per_channel(wide) * norm.num_batches
    if count == 0:
        zeros = xp.full(scale.shape, 0, scale.dtype)
        return x, running_mean, running_variance, zeros, zeros
    if shared := norm.shared_sums(wide, sums):
        mean = shared[0] / count
        centered, variance = wide - mean, shared[1] / count - mean * mean
    else:
        mean = sum_per_channel(xp, wide).reshape(gain.shape) / count
        centered = wide - mean
        variance = sum_per_channel(xp, centered * centered).reshape(gain.shape) / count
    inverse = 1 / xp.sqrt(variance + norm.epsilon)
    unbiased = variance * count / (count - 1) if count > 1 else variance
    statistics = [
        (norm.momentum * old_mean + (1 - norm.momentum) * mean, running_mean),
        (norm.momentum * old_variance + (1 - norm.momentum) * unbiased, running_variance),
        (mean, scale),
        (inverse, scale),
    ]
    y = norm.from_channels_first(converted(_affine(centered, gain * inverse, shift), x))
    return y, *(converted(new, like).reshape(like.shape) for new, like in statistics)


@gradient("SpatialBN")
def _(g: Backward) -> None:
    refuse_gradients_of_statistics(g)
    statistics = g.x[3:5] if g.argument("is_test") else g.y[3:5]
    if len(statistics) != 2:
        raise Error("the gradient of SpatialBN needs all five outputs, since is_test is 0")
    inputs, outputs = [g.x[0], g.x[1], g.dy(), *statistics], [g.dx(index) for index in range(3)]
    shared = outputs[1:] if g.argument("num_batches", 1) > 1 and not g.argument("is_test") else []
    g.emit_like("SpatialBNGradient", inputs + shared, outputs)


@operator("SpatialBNGradient", inputs=(5, 7), outputs=3, mixed_floats=True)
def batch_norm_gradient(
    xp: Arrays,
    x: Array,
    scale: Array,
    dy: Array,
    mean: Array,
    spread: Array,
    *sums: Array,
    norm: BatchNorm,
) -> tuple[Array, ...]:
    """The gradients of SpatialBN's X, scale and bias.

    The fifth input is the batch's 1 / deviation or, with `is_test`, the running variance.
    """
    wide = norm.to_channels_first(widened(x))
    dy = converted(norm.expect("a gradient", dy, wide.shape), wide)
    gain, mean, spread = _statistics(wide, {"a scale": scale, "means": mean, "spreads": spread})
    inverse = 1 / xp.sqrt(spread + norm.epsilon) if norm.is_test else spread
    normalized = (wide - mean) * inverse
    count = _terms_per_channel(wide)
    if not norm.is_test and count != 0 and (shared := norm.shared_sums(wide, sums)):
        dscale, dbias = (total / norm.num_batches for total in shared)
    else:
        dscale, dbias = (sum_per_channel(xp, t).reshape(gain.shape) for t in (dy * normalized, dy))
    if not norm.is_test and count != 0:
        dy = dy - _affine(normalized, dscale / count, dbias / count)
    dx = norm.from_channels_first(converted(dy * (gain * inverse), x))
    return dx, *(converted(each, scale).reshape(scale.shape) for each in (dscale, dbias))


@operator("ChannelStats", outputs=2)
def channel_statistics(xp: Arrays, x: Array, *, layout: ImageOrder) -> tuple[Array, Array]:
    """Each channel's sum and sum of squares, never in float16: a share of SpatialBN's sums."""
    x = layout.to_channels_first(widened(x))
    return sum_per_channel(xp, x), sum_per_channel(xp, x * x)


@operator("ChannelBackpropStats", outputs=2, mixed_floats=True)
def channel_gradient_statistics(
    xp: Arrays, x: Array, mean: Array, inverse: Array, dy: Array, *, layout: ImageOrder
) -> tuple[Array, Array]:
    """One batch's share of SpatialBNGradient's last inputs."""
    x = layout.to_channels_first(widened(x))
    dy = layout.expect("a gradient", widened(dy), x.shape)
    mean, inverse = _statistics(x, {"means": mean, "inverse deviations": inverse})
    return sum_per_channel(xp, dy * (x - mean) * inverse), sum_per_channel(xp, dy)


no_gradient("ChannelBackpropStats", "ChannelStats")


def _standardized(xp: Arrays, x: Array, epsilon: float) -> tuple[Array, Array, Array]:
    """Each image's channels at mean 0 and variance 1, their means, and their 1 / deviations."""
    pixels = tuple(range(2, x.ndim))
    mean = mean_over(xp, x, pixels)
    centered = x - mean
    inverse = 1 / xp.sqrt(mean_over(xp, centered * centered, pixels) + epsilon)
    return centered * inverse, mean, inverse


@operator("InstanceNorm", outputs=(1, 3), ignores=("is_test",))
def instance_norm(
    xp: Arrays, x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5, layout: ImageOrder
) -> tuple[Array, ...]:
    """SpatialBN with each image's own statistics, and those: [N, C] means and 1 / deviations."""
    wide = layout.to_channels_first(widened(x))
    gain, shift = _statistics(wide, {"a scale": scale, "a bias": bias})
    normalized, *statistics = _standardized(xp, wide, epsilon)
    y = layout.from_channels_first(converted(_affine(normalized, gain, shift), x))
    return y, *(converted(each, x).reshape(wide.shape[:2]) for each in statistics)


@gradient("InstanceNorm")
def _(g: Backward) -> None:
    refuse_gradients_of_statistics(g)
    outputs = [g.dx(index) for index in range(3)]
    g.emit_like("InstanceNormGradient", [*g.x, g.dy(), *g.y[1:]], outputs)


@operator("InstanceNormGradient", inputs=(4, 6), outputs=3, ignores=("is_test",))
def instance_norm_gradient(
    xp: Arrays,
    x: Array,
    scale: Array,
    bias: Array,
    dy: Array,
    *statistics: Array,
    epsilon: float = 1e-5,
    layout: ImageOrder,
) -> tuple[Array, ...]:
    """The gradients of InstanceNorm's X, scale and bias. The statistics are computed anew."""
    wide = layout.to_channels_first(widened(x))
    dy, pixels = layout.expect("a gradient", widened(dy), wide.shape), tuple(range(2, x.ndim))
    (gain,) = _statistics(wide, {"a scale": scale})
    normalized, _, inverse = _standardized(xp, wide, epsilon)
    aligned = dy * normalized
    dx = dy - mean_over(xp, dy, pixels) - normalized * mean_over(xp, aligned, pixels)
    dx = layout.from_channels_first(dx * (gain * inverse))
    results = dx, sum_per_channel(xp, aligned), sum_per_channel(xp, dy)
    return tuple(converted(result, x) for result in results)


@dataclass(frozen=True)
class ResponseNorm(ImageOrder):
    size: int = 0
    alpha: float = 0.0
    beta: float = 0.0
    bias: float = 1.0

    def nearby(self, xp: Arrays, x: Array) -> Array:
        """alpha times the mean over the `size` channels around each."""
        if self.size < 1 or self.size % 2 == 0:
            raise Error(f"expected an odd and positive size, got {self.size}")
        channels = x.shape[1]
        reach = min(self.size // 2, channels)
        x = padded(xp, x, 1, reach, reach)
        total = x[:, :channels]
        for first in range(1, 2 * reach + 1):
            total = total + x[:, first : first + channels]
        return total * (self.alpha / self.size)

    def divisor(self, xp: Arrays, x: Array) -> Array:
        return self.bias + self.nearby(xp, x * x)


@operator("LRN", outputs=(1, 2))
def response_norm(xp: Arrays, x: Array, *, norm: ResponseNorm) -> tuple[Array, Array]:
    """X / S ** beta, and S = bias + alpha * the mean square over `size` neighbouring channels."""
    wide = norm.to_channels_first(widened(x))
    divisor = norm.divisor(xp, wide)
    y = wide * xp.power(divisor, -norm.beta)
    return norm.from_channels_first(converted(y, x)), norm.from_channels_first(
        converted(divisor, x)
    )


@gradient("LRN")
def _(g: Backward) -> None:
    refuse_gradients_of_statistics(g)
    g.emit_like("LRNGradient", [g.x[0], g.y[0], g.dy()], [g.dx()])


@operator("LRNGradient")
def response_norm_gradient(
    xp: Arrays, x: Array, y: Array, dy: Array, *, norm: ResponseNorm
) -> Array:
    """The gradient of LRN's input."""
    wide = norm.to_channels_first(widened(x))
    y, dy = (norm.expect("Y and its gradient", widened(each), wide.shape) for each in (y, dy))
    divisor = norm.divisor(xp, wide)
    dx = dy * xp.power(divisor, -norm.beta) - 2 * norm.beta * wide * norm.nearby(
        xp, dy * y / divisor
    )
    return norm.from_channels_first(converted(dx, x))


def _slopes(slope: Array, x: Array, layout: ImageOrder) -> Array:
    """The slopes with as many axes as x."""
    expect_kind("floats", x, slope)
    if slope.size == 1:
        return slope.reshape((1,) * x.ndim)
    return layout.from_channels_first(
        per_channel("slopes", slope, layout.to_channels_first(x))[None]
    )


@operator("PRelu", ignores=("alpha",))
def parametric_relu(xp: Arrays, x: Array, slope: Array, *, layout: ImageOrder) -> Array:
    """X, or slope * X where X is negative; with one slope, or one for each channel."""
    return xp.where(x > 0, x, _slopes(slope, x, layout) * x)


@gradient("PRelu")
def _(g: Backward) -> None:
    g.emit_like("PReluGradient", [g.y[0], g.dy(), *g.x], [g.dx(0), g.dx(1)])


@operator("PReluGradient", outputs=2, ignores=("alpha",))
def parametric_relu_gradient(
    xp: Arrays, y: Array, dy: Array, x: Array, slope: Array, *, layout: ImageOrder
) -> tuple[Array, Array]:
    """The gradients of PRelu's X and slope."""
    expect_shape("a gradient", dy, x.shape)
    slopes = _slopes(slope, x, layout)
    dslope = xp.sum(xp.where(x > 0, 0, dy * x), [i for i, n in enumerate(slopes.shape) if n == 1])
    return xp.where(x > 0, dy, slopes * dy), dslope.reshape(slope.shape)

"""Scaling each channel, or each vector to a length of 1; and encoding positions."""

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.operators.backward import Backward
from netrt.operators.dtypes import converted, expect_kind, widened
from netrt.operators.nn.images import ImageOrder, per_channel, sum_per_channel
from netrt.operators.registry import gradient, no_gradient, operator
from netrt.operators.shapes import canonical_axis, expect_room, expect_shape

_SHORTEST = 1e-12  # of the lengths that are divided by


@operator("AffineChannel", ignores=("is_learnable",))
def affine_channel(xp: Arrays, x: Array, scale: Array, bias: Array, *, layout: ImageOrder) -> Array:
    """Images times a scale, plus a bias, for each channel. `is_learnable` trains those."""
    expect_kind("floats", x := layout.to_channels_first(x))
    y = x * per_channel("a scale", scale, x) + per_channel("a bias", bias, x)
    return layout.from_channels_first(y)


@gradient("AffineChannel")
def _(g: Backward) -> None:
    if g.argument("is_learnable"):
        g.emit_like("AffineChannelGradient", [g.dy(), *g.x[:2]], [*map(g.dx, range(3))])
    else:
        g.emit_like("AffineChannelGradient", [g.dy(), g.x[1]], [g.dx()])


@operator("AffineChannelGradient", inputs=(2, 3), outputs=(1, 3), ignores=("is_learnable",))
def affine_channel_gradient(
    xp: Arrays, dy: Array, *others: Array, layout: ImageOrder
) -> tuple[Array, ...]:
    """From dY, perhaps X, and the scale: the gradient of X, and with X those of the others."""
    expect_kind("floats", dy, *others)
    *given, scale = others
    for x in given:
        expect_shape("a gradient", dy, x.shape)
    dy = layout.to_channels_first(dy)
    gradients = [layout.from_channels_first(dy * per_channel("a scale", scale, dy))]
    for x in given:
        gradients += sum_per_channel(xp, dy * layout.to_channels_first(x)), sum_per_channel(xp, dy)
    return tuple(gradients)


def _length(xp: Arrays, x: Array, axis: int) -> Array:
    squares = xp.sum(x * x, canonical_axis(axis, x.ndim), keepdims=True)
    return xp.maximum(xp.sqrt(squares), _SHORTEST)


@operator("Normalize")
def normalize(xp: Arrays, x: Array, *, axis: int = -1) -> Array:
    """X over its Euclidean length along an axis. Zeros stay."""
    return converted(widened(x) / _length(xp, widened(x), axis), x)


@gradient("Normalize")
def _(g: Backward) -> None:
    g.emit_like("NormalizeGradient", [g.x[0], g.dy()], [g.dx()])


@operator("NormalizeGradient")
def normalize_gradient(xp: Arrays, x: Array, dy: Array, *, axis: int = -1) -> Array:
    """The gradient of Normalize's input."""
    expect_shape("a gradient", dy, x.shape)
    y, wide = widened(x) / (length := _length(xp, widened(x), axis)), widened(dy)
    along = xp.sum(y * wide, canonical_axis(axis, x.ndim), keepdims=True)
    return converted((wide - y * along) / length, x)


@operator("NormalizeL1")
def normalize_l1(xp: Arrays, x: Array, *, axis: int = -1) -> Array:
    """X over the sum of its magnitudes along an axis. Zeros stay."""
    total = xp.sum(xp.abs(widened(x)), canonical_axis(axis, x.ndim), keepdims=True)
    return converted(widened(x) / xp.where(total == 0, 1, total), x)


@operator("SinusoidPositionEncoding")
def sinusoid_position_encoding(
    xp: Arrays,
    positions: Array,
    *,
    embedding_size: int = 100,
    alpha: float = 10000.0,
    amplitude: float = 1.0,
) -> Array:
    """For integers [T, N], float32 vectors: at i the sine of `position / alpha ** (i / size)`.

    At an odd i it is the cosine. Each is multiplied by `amplitude`. As in Caffe2, the first
    position of a step stands for all N.
    """
    expect_kind("integers", positions)
    if positions.ndim != 2:
        raise Error(f"expected positions of [T, N], got {list(positions.shape)}")
    if embedding_size < 1 or not alpha > 0:
        raise Error(f"expected a positive embedding_size and alpha, got {embedding_size}, {alpha}")
    expect_room((*positions.shape, 2, embedding_size), positions)
    places = np.arange(embedding_size)
    rates = xp.constant(alpha ** (-places / embedding_size), np.float32)
    angles = positions[:, :1, None].astype(np.float32) * rates
    is_odd = xp.constant(places % 2, np.bool_)
    waves = amplitude * xp.where(is_odd, p.cos(xp, angles), p.sin(xp, angles))
    return xp.broadcast_to(waves, (*positions.shape, embedding_size))


no_gradient("SinusoidPositionEncoding")

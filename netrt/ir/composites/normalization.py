"""Softmax and its kin, and standardizing over some axes."""

import math
from typing import NamedTuple

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.ir import primitives as p
from netrt.ir.control import custom_gradient


def mean(xp: Arrays, x: Array, axes: Shape) -> Array:
    """The axes stay."""
    count = math.prod(x.shape[axis] for axis in axes)
    return xp.sum(x, axes, keepdims=True) / xp.full((), count, x.dtype)


class Exponentials(NamedTuple):
    """Of logits from which their maximum is taken, so that none overflows."""

    peak: Array
    shifted: Array
    powers: Array
    total: Array


def exponentials(xp: Arrays, x: Array, axes: Shape, masks_rows: bool = False) -> Exponentials:
    """With `masks_rows`, a row of only -inf has powers of zero and a total of one, and no NaN."""
    peak = p.stop_gradient(xp, xp.max(x, axes, keepdims=True))
    is_masked = peak == -math.inf
    shifted = x - (xp.where(is_masked, 0, peak) if masks_rows else peak)
    powers = xp.exp(shifted)
    total = xp.sum(powers, axes, keepdims=True)
    return Exponentials(
        peak, shifted, powers, xp.where(is_masked, 1, total) if masks_rows else total
    )


def softmax(xp: Arrays, x: Array, axes: Shape, masks_rows: bool = False) -> Array:
    _, _, powers, total = exponentials(xp, x, axes, masks_rows)
    return custom_gradient(
        xp, [x], [y := powers * (1 / total)], lambda g: [softmax_gradient(xp, y, g[0], axes)]
    )[0]


def softmax_gradient(xp: Arrays, y: Array, dy: Array, axes: Shape) -> Array:
    return y * (dy - xp.sum(y * dy, axes, keepdims=True))


def log_softmax(xp: Arrays, x: Array, axes: Shape) -> Array:
    _, shifted, _, total = exponentials(xp, x, axes)
    return shifted - xp.log(total)


def logsumexp(xp: Arrays, x: Array, axes: Shape) -> Array:
    """The axes stay."""
    peak = p.stop_gradient(xp, xp.max(x, axes, keepdims=True))
    peak = xp.where(xp.abs(peak) == math.inf, 0, peak)
    y = xp.log(xp.sum(xp.exp(x - peak), axes, keepdims=True)) + peak
    return custom_gradient(xp, [x], [y], lambda g: [g[0] * xp.exp(x - y)])[0]


class Standardized(NamedTuple):
    """Only y has a gradient."""

    y: Array
    mean: Array
    std: Array


def standardize(xp: Arrays, x: Array, axes: Shape, epsilon: float) -> Standardized:
    """The heart of layer, group, instance and batch norm: (x - mean) / sqrt(variance + epsilon)."""
    center = mean(xp, x, axes)
    centered = x - center
    std = xp.sqrt(mean(xp, centered * centered, axes) + epsilon)
    scale = 1 / std
    y = centered * scale
    [z] = custom_gradient(xp, [x], [y], lambda g: [standardize_gradient(xp, y, scale, g[0], axes)])
    return Standardized(z, p.stop_gradient(xp, center), p.stop_gradient(xp, std))


def standardize_gradient(xp: Arrays, y: Array, scale: Array, dy: Array, axes: Shape) -> Array:
    return (dy - mean(xp, dy, axes) - y * mean(xp, dy * y, axes)) * scale

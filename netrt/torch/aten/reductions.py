"""Reductions, running totals and normalizations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from netrt.devices import Array, Arrays
from netrt.ir import primitives as p
from netrt.ir.composites import normalization
from netrt.ir.control import custom_gradient
from netrt.torch.aten.table import (
    RULES,
    Axes,
    Operand,
    Operation,
    axes_of,
    lowers,
    places,
    with_axis,
)

SUM, PROD, MAX, MIN = p.Reduction


def _reducing(function: Callable[[Arrays, Array, tuple[int, ...]], Array]) -> Callable[..., Array]:
    def rule(op: Operation, x: Operand, dims: Axes = None, *_: Any, **__: Any) -> Array:
        return function(op.xp, array := op.cast(x), axes_of(array, dims))

    return rule


def _by(reduction: p.Reduction) -> Callable[..., Array]:
    return _reducing(lambda xp, x, axes: p.Reduce(reduction, axes)(xp, x))


RULES |= {"sum": _by(SUM), "prod": _by(PROD), "mean": _reducing(normalization.mean)}
RULES |= dict.fromkeys(["amax", "max.default"], _by(MAX))
RULES |= dict.fromkeys(["amin", "min.default"], _by(MIN))
RULES |= {"logsumexp": _reducing(normalization.logsumexp)}
RULES |= {"_softmax": _reducing(normalization.softmax)}
RULES |= {"_safe_softmax": _reducing(functools.partial(normalization.softmax, masks_rows=True))}
RULES |= {"_log_softmax": _reducing(normalization.log_softmax)}


@lowers("any")
def _any(op: Operation, x: Operand, dims: Axes = None, *_: Any) -> Array:
    flags = op.array(x, bool)
    return flags if dims == [] else op.xp.max(flags, axes_of(flags, dims))


@lowers("linalg_vector_norm")
def _length(
    op: Operation, x: Operand, order: float = 2, dims: Axes = None, *_: Any, **__: Any
) -> Array:
    """`decompositions` has the other orders."""
    xp, array = op.xp, op.cast(x)
    y = xp.sqrt(xp.sum(array * array, axes_of(array, dims), keepdims=True))
    return custom_gradient(xp, [array], [y], lambda g: [array * xp.where(y == 0, 0, g[0] / y)])[0]


def first_extreme(xp: Arrays, reduction: p.Reduction, x: Array, axis: int) -> list[Array]:
    """It and its place, with the axis kept. Of equal ones the first gets the gradient."""
    y, numbers = p.Reduce(reduction, (axis,))(xp, x), places(xp, x, axis)
    at = xp.min(xp.where((x == y) | (x != x), numbers, x.shape[axis]), axis, keepdims=True)
    if x.dtype.kind == "f":
        [y] = custom_gradient(xp, [x], [y], lambda g: [xp.where(numbers == at, g[0], 0)])
    return [y, at]


def _extremes(reduction: p.Reduction, name: str) -> None:
    @lowers(f"{name}.dim")
    def both(op: Operation, x: Operand, dim: int | None = None, *_: Any) -> list[Array]:
        array = op.array(x)
        array = array.reshape((array.size,)) if dim is None else array
        return first_extreme(op.xp, reduction, *with_axis(array, dim or 0))

    RULES[f"arg{name}"] = lambda *arguments: both(*arguments)[1]

    @lowers(f"cum{name}")
    def running(op: Operation, x: Operand, dim: int) -> list[Array]:
        xp, (array, axis) = op.xp, with_axis(op.array(x), dim)
        y = p.Cumulative(reduction, axis)(xp, array)
        latest = xp.where((array == y) | (array != array), places(xp, array, axis), 0)
        return [y, p.Cumulative(MAX, axis)(xp, latest)]


_extremes(MAX, "max")
_extremes(MIN, "min")


def _running(reduction: p.Reduction) -> Callable[..., Array]:
    def rule(op: Operation, x: Operand, dim: int, **_: Any) -> Array:
        array, axis = with_axis(op.cast(x), dim)
        return p.Cumulative(reduction, axis)(op.xp, array)

    return rule


RULES |= {"cumsum": _running(SUM), "cumprod": _running(PROD)}


def _normalized(
    op: Operation, x: Array, axes: Sequence[int], eps: float, shape: Sequence[int], *affine: Operand
) -> list[Array]:
    """The scale and the shift get this `shape`, and apply to the result's."""
    y = normalization.standardize(op.xp, x, tuple(axes), eps).y.reshape(op.shape)
    for term, combine in zip(affine, (p.mul, p.add), strict=True):
        y = y if term is None else combine(op.xp, y, op.cast(term).reshape(shape))
    return [y]


def _per_channel(x: Operand) -> list[int]:
    return [x.shape[1], *[1] * (x.ndim - 2)]


@lowers("native_layer_norm")
def _layer_norm(
    op: Operation, x: Operand, shape: list[int], weight: Operand, bias: Operand, eps: float
) -> list[Array]:
    return _normalized(op, op.cast(x), range(x.ndim - len(shape), x.ndim), eps, shape, weight, bias)


@lowers("native_group_norm")
def _group_norm(
    op: Operation, x: Operand, weight: Operand, bias: Operand, *rest: Any
) -> list[Array]:
    rows, channels, area, groups, eps = rest
    grouped = op.cast(x).reshape((rows, groups, channels // groups * area))
    return _normalized(op, grouped, [2], eps, _per_channel(x), weight, bias)


@lowers("_native_batch_norm_legit.no_stats")
def _batch_norm(
    op: Operation, x: Operand, weight: Operand, bias: Operand, *rest: Any
) -> list[Array]:
    axes = [0, *range(2, x.ndim)]
    return _normalized(op, op.cast(x), axes, rest[-1], _per_channel(x), weight, bias)

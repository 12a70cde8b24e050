"""Between scores and classes: the best class, one-hot rows, and accuracy."""

from collections.abc import Callable

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.dtypes import as_scalar, expect_kind
from netrt.operators.nn.losses import one_hot
from netrt.operators.registry import gradient, no_gradient, operator
from netrt.operators.shapes import canonical_axis


def _register_position(
    name: str, noun: str, extreme: Callable[[Arrays], Callable[..., Array]]
) -> None:
    def position(xp: Arrays, x: Array, *, axis: int = -1, keepdims: bool = True) -> Array:
        expect_kind("numbers", x)
        axis = canonical_axis(axis, x.ndim)
        count = x.shape[axis]
        if count == 0:
            raise Error(f"expected elements on axis {axis}, got shape {list(x.shape)}")
        places = xp.arange(count, np.int64).reshape((count,) + (1,) * (x.ndim - axis - 1))
        found = (x == extreme(xp)(x, axis, keepdims=True)) | (x != x)
        return xp.min(xp.where(found, places, count), axis, keepdims)

    position.__doc__ = f"Where the first {noun}, or NaN, is on `axis`, as int64."
    operator(name)(position)


_register_position("ArgMax", "maximum", lambda xp: xp.max)
_register_position("ArgMin", "minimum", lambda xp: xp.min)


@operator("OneHot", any_device=(1,))
def one_hot_rows(xp: Arrays, indices: Array, size: Array) -> Array:
    """For each index, a float32 row of `size` zeros but for a 1 at that index."""
    (count,) = xp.to_extents(as_scalar("the size", size))
    zeros = xp.full((indices.size, count), 0, np.float32)
    return xp.where(one_hot(xp, indices, zeros, (1,)), 1, zeros)


@operator("Accuracy")
def accuracy(xp: Arrays, scores: Array, labels: Array, *, top_k: int = 1) -> Array:
    """The share of rows whose label is among the `top_k` scores, as a float32 scalar.

    Among equal scores the earlier class wins.
    """
    expect_kind("floats", scores)
    if scores.ndim != 2:
        raise Error(f"expected a matrix of scores, got shape {list(scores.shape)}")
    rows, classes = scores.shape
    own = xp.sum(xp.where(one_hot(xp, labels, scores, (1,)), scores, 0), 1, keepdims=True)
    earlier = xp.arange(classes, np.int64) < labels.reshape((rows, 1))
    ahead = xp.sum((~((scores < own) | ((scores == own) & ~earlier))).astype(np.int32), 1)
    return xp.sum((ahead < top_k).astype(np.float32)) / max(rows, 1)


no_gradient("Accuracy", "ArgMax", "ArgMin", "OneHot")


@operator("MakeTwoClass")
def make_two_class(xp: Arrays, x: Array) -> Array:
    """1 - X and X, on a new last axis."""
    expect_kind("floats", x)
    return xp.concatenate([1 - x[..., None], x[..., None]], x.ndim)


@gradient("MakeTwoClass")
def _(g: Backward) -> None:
    g.emit("MakeTwoClassGradient", [g.dy()], [g.dx()])


@operator("MakeTwoClassGradient")
def make_two_class_gradient(xp: Arrays, dy: Array) -> Array:
    """The gradient of MakeTwoClass's input."""
    if dy.shape[-1:] != (2,):
        raise Error(f"expected a gradient whose last extent is 2, got shape {list(dy.shape)}")
    return dy[..., 1] - dy[..., 0]

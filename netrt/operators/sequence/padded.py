"""Operators on padded sequences."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.dtypes import as_lengths, expect_kind
from netrt.operators.registry import gradient, operator
from netrt.operators.shapes import canonical_axis


@operator("ReversePackedSegs", causal=False)
def reverse_packed_segments(xp: Arrays, x: Array, lengths: Array) -> Array:
    """X, of shape [T, N, ...], with each sequence reversed within its length."""
    if x.ndim < 2:
        raise Error(f"expected sequences of shape [T, N, ...], got {list(x.shape)}")
    steps, batch = x.shape[:2]
    lengths = as_lengths(xp, lengths, batch, most=steps).astype(np.int64)
    t = xp.arange(steps, np.int64)[:, None]
    source = xp.where(t < lengths, lengths - 1 - t, t) * batch + xp.arange(batch, np.int64)
    return xp.take(x.reshape((steps * batch, *x.shape[2:])), source)


@gradient("ReversePackedSegs")
def _(g: Backward) -> None:
    g.emit("ReversePackedSegs", [g.dy(), g.x[1]], [g.dx()])


# Whether the element at a row and column is masked.
_TRIANGLES: dict[str, Callable[[Array, Array], Array]] = {
    "upper": lambda row, column: column > row,
    "lower": lambda row, column: column < row,
    "upperdiag": lambda row, column: column >= row,
    "lowerdiag": lambda row, column: column <= row,
}


def _numbered(xp: Arrays, shape: Shape) -> Array:
    return xp.arange(math.prod(shape), np.int64).reshape(shape)


@operator("SequenceMask")
def sequence_mask(
    xp: Arrays,
    x: Array,
    per_row: Array | None = None,
    *,
    mode: Literal["sequence", "window", "upper", "lower", "upperdiag", "lowerdiag"],
    axis: int = 1,
    fill_val: float = -math.inf,
    radius: int = 10,
    batch: int | None = None,
    repeat_from_axis: int | None = None,
    grad: bool = False,
) -> Array:
    """X, seen as a matrix whose columns start at `axis`, with some elements set to `fill_val`.

    The mode "sequence" masks each row from its length on, "window" masks what is further than
    `radius` from each row's center, and the others mask a triangle. The mask repeats along the axes
    up to `batch`, and those from `repeat_from_axis` on. With `grad`, masked elements are zero.
    """
    expect_kind("floats", x)
    axis = canonical_axis(axis, x.ndim)
    first = 0 if batch is None else canonical_axis(batch, x.ndim) + 1
    stop = x.ndim if repeat_from_axis is None else canonical_axis(repeat_from_axis, x.ndim)
    if not first <= axis <= stop:
        raise Error(f"expected batch < axis <= repeat_from_axis, got {first - 1}, {axis}, {stop}")
    if (per_row is None) != (mode in _TRIANGLES):
        raise Error(f"expected {1 if mode in _TRIANGLES else 2} inputs in the mode {mode!r}")
    rows = x.shape[first:axis] + (1,) * (x.ndim - axis)
    column = _numbered(xp, x.shape[axis:stop] + (1,) * (x.ndim - stop))
    if per_row is None:
        masked = _TRIANGLES[mode](_numbered(xp, rows), column)
    elif mode == "sequence":
        masked = column >= as_lengths(xp, per_row, math.prod(rows)).reshape(rows)
    else:
        expect_kind("integers", per_row, what="centers")
        if per_row.size != math.prod(rows):
            raise Error(f"expected {math.prod(rows)} centers, got {per_row.size}")
        masked = xp.abs(column - per_row.reshape(rows)) > radius
    return xp.where(masked, 0 if grad else fill_val, x)


@gradient("SequenceMask")
def _(g: Backward) -> None:
    g.emit_like("SequenceMask", [g.dy(), *g.x[1:]], [g.dx()], grad=True)

"""What the sequence options are built from. A mask is `[T, N]`, and set where it is not zero."""

from typing import NamedTuple

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Step
from netrt.errors import Error
from netrt.ir.primitives import stop_gradient
from netrt.operators.backward import Backward
from netrt.operators.broadcasting import common_shape, sum_to
from netrt.operators.dtypes import as_lengths, of_one_type
from netrt.operators.registry import gradient, no_gradient, operator
from netrt.operators.shapes import expect_shape


def is_set(mask: Array) -> Array:
    if mask.dtype.kind not in "biuf":
        raise Error(f"expected booleans or numbers as a mask, got {mask.dtype}")
    return mask if mask.dtype.kind == "b" else mask != 0


def _steps_and_rows(sequence: Array) -> tuple[int, int]:
    if sequence.ndim < 2:
        raise Error(f"expected a sequence of shape [T, N, ...], got {list(sequence.shape)}")
    return sequence.shape[0], sequence.shape[1]


def _over_rows(mask: Array, x: Array) -> Array:
    """The mask, with an axis for each of x's further ones."""
    expect_shape("a mask", mask, x.shape[: mask.ndim])
    return is_set(mask).reshape(mask.shape + (1,) * (x.ndim - mask.ndim))


@operator("SelectRows", mixed_floats=True)
def select_rows(xp: Arrays, mask: Array, x: Array, y: Array | None = None) -> Array:
    """X where the mask is set, and elsewhere Y or zero. The mask covers the result's first axes.

    X and Y broadcast. Nothing of a row that is left out, NaN included, reaches the result.
    """
    if y is None:
        return xp.where(_over_rows(mask, x), x, xp.full((), 0, x.dtype))
    x, y = of_one_type(x, y)
    x = xp.broadcast_to(x, common_shape(x.shape, y.shape))
    return xp.where(_over_rows(mask, x), x, y)


@gradient("SelectRows")
def _(g: Backward) -> None:
    if len(g.x) == 2:
        g.emit("SelectRows", [g.x[0], g.dy()], [g.dx(1)])
    else:
        g.emit("SelectRowsGradient", [*g.x, g.dy()], [g.dx(1), g.dx(2)])


@operator("SelectRowsGradient", outputs=2, mixed_floats=True)
def select_rows_gradient(
    xp: Arrays, mask: Array, x: Array, y: Array, dz: Array
) -> tuple[Array, Array]:
    """The gradients of SelectRows' X and Y."""
    expect_shape("a gradient", dz, common_shape(x.shape, y.shape))
    chosen, zero = _over_rows(mask, dz), xp.full((), 0, dz.dtype)
    return (
        sum_to(xp, xp.where(chosen, dz, zero), x.shape),
        sum_to(xp, xp.where(chosen, zero, dz), y.shape),
    )


@operator("ValidSteps", inputs=(1, 3), outputs=(1, 2), mixed_floats=True)
def valid_steps(
    xp: Arrays, sequence: Array, *limits: Array, sequence_lengths: bool = False
) -> tuple[Array, Array]:
    """A boolean mask of the sequence's steps that count, and where each row's last one ends.

    The further inputs are the rows' lengths, if `sequence_lengths`, and then perhaps a mask.
    """
    steps, rows = _steps_and_rows(sequence)
    if len(limits) - sequence_lengths not in (0, 1):
        raise Error(f"expected lengths only with sequence_lengths, got {len(limits)} more inputs")
    t = xp.arange(steps, np.int32)[:, None]
    valid = xp.full((steps, rows), True, np.bool_)
    if sequence_lengths:
        valid = t < as_lengths(xp, limits[0], rows)
    for mask in limits[sequence_lengths:]:
        expect_shape("a mask", mask, (steps, rows))
        valid = valid & is_set(mask)
    return valid, xp.maximum(xp.max(xp.where(valid, t + 1, 0), 0), 0)


# A masked step's gradient is zero, but a NaN or an infinity in the step would survive that. These
# two keep them out. An extracted predictor has no use for them, and drops them.


@operator("FillPadding", mixed_floats=True)
def fill_padding(xp: Arrays, sequence: Array, mask: Array) -> Array:
    """The sequence with each row's first unmasked step at its masked ones, as a constant.

    It is for the input of a masked loop in training. A deployed net leaves it out.
    """
    chosen = _over_rows(mask, sequence)
    expect_shape("a mask", mask, _steps_and_rows(sequence))
    if 0 in sequence.shape:
        return sequence
    first = FirstSteps.of(xp, is_set(mask), backwards=False).inputs(sequence)
    return xp.where(chosen, sequence, first)


@gradient("FillPadding")
def _(g: Backward) -> None:
    g.emit("SelectRows", [g.x[1], g.dy()], [g.dx(0)])


@operator("CleanPadding")
def clean_padding(xp: Arrays, sequence: Array, lengths: Array) -> Array:
    """The sequence with zeros for what is not finite beyond the lengths.

    Like `FillPadding` it is for training, and a deployed net leaves it out.
    """
    if sequence.dtype.kind != "f" or sequence.shape[1:2] != (lengths.size,):
        return sequence
    within = xp.arange(sequence.shape[0], np.int32)[:, None] < lengths.reshape((lengths.size,))
    is_kept = _over_rows(within, sequence) | (xp.abs(sequence) < np.inf)
    return xp.where(is_kept, sequence, xp.full((), 0, sequence.dtype))


@gradient("CleanPadding")
def _(g: Backward) -> None:
    g.emit("Alias", [g.dy()], [g.dx(0)])


class FirstSteps(NamedTuple):
    """The first valid step of each row. A row without any borrows another's, or else has zeros."""

    xp: Arrays
    steps: Array
    rows: Array
    exist: Array

    @classmethod
    def of(cls, xp: Arrays, valid: Array, backwards: bool) -> "FirstSteps":
        count, rows = valid.shape
        t, numbers = xp.arange(count, np.int64)[:, None], xp.arange(rows, np.int64)
        if backwards:
            first = xp.max(xp.where(valid, t, 0), 0)
        else:
            first = xp.min(xp.where(valid, t, xp.full((), count - 1, np.int64)), 0)
        has_steps = xp.max(valid, 0)
        donors = xp.where(has_steps, numbers, xp.max(xp.where(has_steps, numbers, 0)))
        return cls(xp, xp.take(first, donors), donors, xp.max(has_steps))

    def inputs(self, sequence: Array) -> Array:
        count, rows, *rest = sequence.shape
        places = self.steps * self.xp.full((), rows, np.int64) + self.rows
        return self._picked(sequence.reshape((count * rows, *rest)), places)

    def states(self, initial: Array) -> Array:
        return self._picked(initial, self.rows)

    def _picked(self, x: Array, places: Array) -> Array:
        picked = self.xp.take(stop_gradient(self.xp, x), places)
        return self.xp.where(self.exist, picked, self.xp.full((), 0, x.dtype))


@operator("LastSteps", mixed_floats=True)
def last_steps(xp: Arrays, sequence: Array, ends: Array | None = None, *, count: int) -> Array:
    """A boolean mask, set from `count` steps before the sequence's end, or before each row's."""
    steps, rows = _steps_and_rows(sequence)
    ends = xp.full((rows,), steps, np.int64) if ends is None else as_lengths(xp, ends, rows)
    return ends - xp.arange(steps, np.int64)[:, None] <= count


@operator("SegmentEnds", loops=True, mixed_floats=True)
def segment_ends(xp: Arrays, starts: Array, valid: Array) -> Array:
    """A boolean mask of the valid steps whose next valid step is set in the mask `starts`."""
    steps, rows = _steps_and_rows(valid)
    expect_shape("a mask", starts, (steps, rows))
    starts, valid = is_set(starts), is_set(valid)
    if steps == 0:
        return valid

    def step(t: Array, carried: list[Array], current: list[Array]) -> Step:
        (upcoming,), (start, counts) = carried, current
        return Step([xp.where(counts, start, upcoming)], [upcoming & counts])

    nothing = xp.full((rows,), False, np.bool_)
    return xp.scan(step, steps, [nothing], [starts, valid], reverse=True).stacked[0]


@operator("CarriedState", stops_gradient=True, mixed_floats=True)
def carried_state(xp: Arrays, initial: Array, carried: Array) -> Array:
    """The second input, or while that is empty the first. No gradient reaches either."""
    return initial if carried.size == 0 else carried


no_gradient("ValidSteps", "LastSteps", "SegmentEnds", "CarriedState")

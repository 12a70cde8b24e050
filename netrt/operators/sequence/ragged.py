"""Lengths that cut the rows of an array into consecutive segments, and operators on them."""

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.context import Context
from netrt.operators.dtypes import as_int64, as_lengths, converted, expect_kind, widened_integers
from netrt.operators.registry import MANY, gradient, no_gradient, operator
from netrt.operators.tensor.concat_split import Seam, split_up


def expect_vector(what: str, x: Array) -> None:
    expect_kind("integers", x, what=what)
    if x.ndim != 1:
        raise Error(f"expected a vector of {what}, got shape {list(x.shape)}")


def segment_starts(xp: Arrays, lengths: Array) -> Array:
    """Each segment's first row, as int64."""
    expect_vector("lengths", lengths)
    lengths = as_lengths(xp, as_int64(lengths), lengths.size)
    return xp.running_total(lengths) - lengths


def checked_starts(xp: Arrays, lengths: Array, rows: int) -> Array:
    """`segment_starts` for lengths that must add up to `rows`."""
    starts = segment_starts(xp, lengths)
    complete = xp.sum(as_int64(lengths)) == rows
    xp.require(complete & (xp.max(lengths) <= rows), "expected lengths that add up to the rows")
    return starts


def segment_ids(xp: Arrays, lengths: Array, rows: int) -> Array:
    """The segment of each row, as int64."""
    starts = checked_starts(xp, lengths, rows)
    ones = xp.full(starts.shape, 1, np.int64)
    starting = xp.scatter_add(xp.full((rows + 1,), 0, np.int64), starts, ones)
    return xp.running_total(starting[:rows]) - 1


def row_count(x: Array) -> int:
    if x.ndim == 0:
        raise Error("expected data with rows, got a scalar")
    return x.shape[0]


def total_length(xp: Arrays, lengths: Array) -> int:
    """The lengths' sum, as an extent. An operator that needs it cannot be traced."""
    expect_vector("lengths", lengths)
    return sum(xp.to_extents(as_lengths(xp, as_int64(lengths), lengths.size)))


def places(xp: Arrays, lengths: Array, rows: int) -> tuple[Array, Array]:
    """The segment of each row, and how far into it the row is."""
    ids = segment_ids(xp, lengths, rows)
    return ids, xp.arange(rows, np.int64) - xp.take(segment_starts(xp, lengths), ids)


@operator("LengthsToRanges")
def lengths_to_ranges(xp: Arrays, lengths: Array) -> Array:
    """Each segment's first row and length."""
    starts = segment_starts(xp, lengths)
    lengths = widened_integers(lengths)
    starts = converted(starts, lengths)
    return xp.concatenate([starts[:, None], lengths[:, None]], 1)


@operator("LengthsToShape")
def lengths_to_shape(xp: Arrays, lengths: Array) -> Array:
    """How many segments there are, and the length that all of them must have."""
    expect_vector("lengths", lengths)
    lengths = widened_integers(lengths)
    longest = xp.maximum(xp.max(lengths, keepdims=True), 0)
    xp.require(lengths == longest, "expected lengths that are all equal, and not negative")
    return xp.concatenate([xp.from_extents([lengths.size], lengths.dtype), longest])


@operator("LengthsToSegmentIds", traceable=False)
def lengths_to_segment_ids(xp: Arrays, lengths: Array) -> Array:
    """The segment of each row, as int32."""
    return segment_ids(xp, lengths, total_length(xp, lengths)).astype(np.int32)


@operator("LengthsRangeFill", traceable=False)
def lengths_range_fill(xp: Arrays, lengths: Array) -> Array:
    """For each length, the int32 from 0 to below it."""
    return places(xp, lengths, total_length(xp, lengths))[1].astype(np.int32)


@operator("LengthsGather", traceable=False)
def lengths_gather(xp: Arrays, x: Array, lengths: Array, indices: Array) -> Array:
    """The rows of the segments `indices`."""
    expect_vector("indices", indices)
    starts = xp.take(checked_starts(xp, lengths, row_count(x)), indices)
    picked = xp.take(lengths, indices)
    ids, offsets = places(xp, picked, total_length(xp, picked))
    return xp.take(x, xp.take(starts, ids) + offsets)


no_gradient("LengthsRangeFill", "LengthsToRanges", "LengthsToSegmentIds", "LengthsToShape")


def row_numbers(g: Backward, x: str) -> str:
    """Emit the vector 0, 1, ... with an element for each row of a blob.

    Run on these, an operator that moves rows tells where each one's gradient goes.
    """
    count, numbers = g.scratch("count"), g.scratch("numbers")
    g.emit("Shape", [x], [count], axes=[0])
    g.emit("Range", [count], [numbers])
    return numbers


@gradient("LengthsGather")
def _(g: Backward) -> None:
    rows = g.scratch("rows")
    g.emit("LengthsGather", [row_numbers(g, g.x[0]), *g.x[1:]], [rows])
    g.emit("SparseToDense", [rows, g.dy(), g.x[0]], [g.dx()])


@operator("SplitByLengths", outputs=(1, MANY), traceable=False, moves=(1,))
def split_by_lengths(
    xp: Arrays,
    x: Array,
    lengths: Array,
    *,
    use_scaling_lengths: bool = False,
    seam: Seam,
    context: Context,
) -> tuple[Array, ...]:
    """X in one piece per output, each with equally many of the segments.

    With `use_scaling_lengths` the lengths are multiplied so that they add up to X's extent.
    """
    total, count = total_length(xp, lengths), len(context.op.output)
    if lengths.size % count:
        raise Error(f"expected a multiple of {count} lengths, got {lengths.size}")
    factor = x.shape[seam.axis_of(x.ndim)] // total if use_scaling_lengths and total else 1
    sizes = xp.sum(as_int64(lengths).reshape((count, lengths.size // count)), 1)
    return split_up(xp, x, sizes * factor, seam=seam, context=context)


@gradient("SplitByLengths")
def _(g: Backward) -> None:
    dx, seam = g.dx(), {name: g.argument(name) for name in ("axis", "add_axis", "order")}
    given = {name: value for name, value in seam.items() if value is not None}
    g.emit("Concat", [g.dy(index) for index in range(len(g.y))], [dx, f"_{dx}_dims"], **given)

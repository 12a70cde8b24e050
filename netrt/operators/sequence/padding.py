"""Padding sequences whose rows lie end to end: with rows around each, or to one length."""

import math
from dataclasses import dataclass

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.context import Context
from netrt.operators.dtypes import as_lengths, expect_kind, of_one_type, widened_integers
from netrt.operators.registry import gradient, operator
from netrt.operators.sequence.ragged import (
    checked_starts,
    expect_vector,
    places,
    row_count,
    row_numbers,
    segment_ids,
    total_length,
)
from netrt.proto import TensorProto


@dataclass(frozen=True)
class Margins:
    """How many rows go before each sequence, and after it if that differs."""

    padding_width: int = 1
    end_padding_width: int = -1

    def __post_init__(self) -> None:
        if self.padding_width < 0:
            raise Error(f"expected a padding_width of 0 or more, got {self.padding_width}")

    @property
    def before(self) -> int:
        return self.padding_width

    @property
    def after(self) -> int:
        return self.before if self.end_padding_width < 0 else self.end_padding_width

    @property
    def both(self) -> int:
        return self.before + self.after

    def without(self, xp: Arrays, lengths: Array) -> Array:
        xp.require(lengths >= self.both, "expected lengths that include the padding")
        return lengths - self.both


def _lengths_of(xp: Arrays, x: Array, lengths: Array | None) -> Array:
    """Without lengths, all rows are one sequence."""
    if lengths is None:
        return xp.from_extents([row_count(x)], np.int32)
    expect_vector("lengths", lengths)
    return widened_integers(lengths)


def _as_row(values: Array, x: Array) -> Array:
    if values.size != math.prod(x.shape[1:]):
        raise Error(f"expected padding of shape {list(x.shape[1:])}, got {list(values.shape)}")
    return values.reshape((1, *x.shape[1:]))


def _with_row_of(xp: Arrays, x: Array, value: float) -> Array:
    return xp.concatenate([x, xp.full((1, *x.shape[1:]), value, x.dtype)])


@operator("AddPadding", outputs=(1, 2))
def add_padding(
    xp: Arrays,
    x: Array,
    lengths: Array | None = None,
    first: Array | None = None,
    last: Array | None = None,
    *,
    margins: Margins,
) -> tuple[Array, Array]:
    """Each sequence between rows of zeros, or of the last two inputs, and the new lengths."""
    rows, lengths = row_count(x), _lengths_of(xp, x, lengths)
    starts = checked_starts(xp, lengths, rows)
    first = xp.full(x.shape[1:], 0, x.dtype) if first is None else first
    table = of_one_type(x, _as_row(first, x), _as_row(first if last is None else last, x))
    longer = lengths + margins.both
    ids, offsets = places(xp, longer, rows + lengths.size * margins.both)
    offsets = offsets - margins.before
    source = xp.where(offsets < xp.take(lengths, ids), xp.take(starts, ids) + offsets, rows + 1)
    return xp.take(xp.concatenate(table), xp.where(offsets < 0, rows, source)), longer


@operator("RemovePadding", outputs=(1, 2))
def remove_padding(
    xp: Arrays, x: Array, lengths: Array | None = None, *, margins: Margins
) -> tuple[Array, Array]:
    """Each sequence without its first and last rows, and the new lengths."""
    shorter = margins.without(xp, _lengths_of(xp, x, lengths))
    rows = row_count(x) - shorter.size * margins.both
    if rows < 0:
        raise Error(f"expected {shorter.size * margins.both} rows or more, got {x.shape[0]}")
    skipped = segment_ids(xp, shorter, rows) * margins.both + margins.before
    return xp.take(x, xp.arange(rows, np.int64) + skipped), shorter


@operator("GatherPadding", outputs=(1, 2))
def gather_padding(
    xp: Arrays, x: Array, lengths: Array | None = None, *, margins: Margins, context: Context
) -> tuple[Array, ...]:
    """The sum of the sequences' first rows and that of their last; with one output, of both."""
    expect_kind("numbers", x)
    lengths = _lengths_of(xp, x, lengths)
    starts = checked_starts(xp, lengths, row_count(x))
    ends = starts + margins.without(xp, lengths) + margins.before
    first, last = (
        xp.sum(xp.take(x, edges[:, None] + xp.arange(width, np.int64)), (0, 1))
        for edges, width in ((starts, margins.before), (ends, margins.after))
    )
    return (first, last) if len(context.op.output) == 2 else (first + last,)


@gradient("AddPadding", "RemovePadding")
def _(g: Backward) -> None:
    if g.output_gradients[0] is None:
        return
    lengths = g.y[1:] if len(g.x) > 1 else []
    if len(g.x) > 1 and not lengths:
        lengths = [g.scratch("lengths")]
        g.emit_like(g.op.type, g.x[:2], [g.scratch("again"), *lengths])
    inputs = [g.dy(), *lengths]
    if len(g.x) > 2:
        g.emit_like("GatherPadding", inputs, [g.dx(index) for index in range(2, len(g.x))])
    g.emit_like("RemovePadding" if g.op.type == "AddPadding" else "AddPadding", inputs, [g.dx()])


def _packed(xp: Arrays, x: Array, lengths: Array, steps: int, fill: float) -> tuple[Array, Array]:
    """[sequences, steps, ...], and which of those rows are X's."""
    rows = row_count(x)
    starts, times = checked_starts(xp, lengths, rows), xp.arange(steps, np.int64)
    check_allocation((lengths.size, steps, *x.shape[1:]), x.dtype)
    present = times < lengths[:, None]
    source = xp.where(present, starts[:, None] + times, rows)
    return xp.take(_with_row_of(xp, x, fill), source), present


def _longest(xp: Arrays, lengths: Array) -> int:
    expect_vector("lengths", lengths)
    return max(xp.to_extents(xp.max(lengths))[0], 0)


def _unpacked(xp: Arrays, x: Array, lengths: Array) -> Array:
    count, steps, *row = x.shape
    lengths = as_lengths(xp, lengths, count, most=steps)
    ids, offsets = places(xp, lengths, total_length(xp, lengths))
    return xp.take(x.reshape((count * steps, *row)), ids * steps + offsets)


def _swapped(x: Array) -> Array:
    return x.transpose((1, 0, *range(2, x.ndim)))


def _expect_packed(x: Array) -> Array:
    if x.ndim < 2:
        raise Error(f"expected axes of sequences and of steps, got shape {list(x.shape)}")
    return x


@operator("PackSegments", outputs=(1, 2), ignores=("return_presence_mask",), traceable=False)
def pack_segments(
    xp: Arrays, lengths: Array, x: Array, *, max_length: int = -1, pad_minf: bool = False
) -> tuple[Array, Array]:
    """The sequences as [N, T, ...], filled up with 0 or -inf, and the mask of real rows.

    T is the longest length, or `max_length`, beyond which rows are dropped.
    """
    steps = _longest(xp, lengths) if max_length < 0 else max_length
    return _packed(xp, x, lengths, steps, -math.inf if pad_minf and x.dtype.kind == "f" else 0)


@operator("UnpackSegments", traceable=False)
def unpack_segments(xp: Arrays, lengths: Array, x: Array, *, max_length: int = -1) -> Array:
    """The inverse of PackSegments."""
    expect_vector("lengths", lengths)
    kept = lengths if max_length < 0 else xp.minimum(widened_integers(lengths), max_length)
    return _unpacked(xp, _expect_packed(x), kept)


@operator("PackRNNSequence", traceable=False)
def pack_rnn_sequence(xp: Arrays, x: Array, lengths: Array) -> Array:
    """The sequences as [T, N, ...], filled up with zeros."""
    return _swapped(_packed(xp, x, lengths, _longest(xp, lengths), 0)[0])


@operator("UnpackRNNSequence", traceable=False)
def unpack_rnn_sequence(xp: Arrays, x: Array, lengths: Array) -> Array:
    """The inverse of PackRNNSequence."""
    return _unpacked(xp, _swapped(_expect_packed(x)), lengths)


@gradient("PackRNNSequence")
def _(g: Backward) -> None:
    g.emit("UnpackRNNSequence", [g.dy(), g.x[1]], [g.dx()])


@gradient("PackSegments")
def _(g: Backward) -> None:
    (lengths, x), limit = g.x, g.argument("max_length", -1)
    if limit < 0:
        g.emit("UnpackSegments", [lengths, g.dy()], [g.dx(1)])
        return
    packed, kept, values = g.scratch("packed"), g.scratch("kept"), g.scratch("values")
    g.emit("PackSegments", [lengths, row_numbers(g, x)], [packed], max_length=limit)
    g.emit("UnpackSegments", [lengths, packed], [kept], max_length=limit)
    g.emit("UnpackSegments", [lengths, g.dy()], [values], max_length=limit)
    g.emit("SparseToDense", [kept, values, x], [g.dx(1)])


@gradient("UnpackRNNSequence", "UnpackSegments")
def _(g: Backward) -> None:
    data = int(g.op.type == "UnpackSegments")
    lengths, limit = g.x[1 - data], g.argument("max_length", -1)
    packed, starts, ends = g.scratch("packed"), g.scratch("starts"), g.scratch("ends")
    if limit >= 0:
        given, lengths, floats = lengths, g.scratch("lengths"), g.scratch("floats")
        g.emit("Cast", [given], [floats], to=TensorProto.FLOAT)  # Caffe2 clips only floats
        g.emit("Clip", [floats], [floats], max=float(limit))
        g.emit("Cast", [floats], [lengths], to=TensorProto.INT32)
    inputs = [lengths, g.dy()] if data else [g.dy(), lengths]
    g.emit(g.op.type.replace("Unpack", "Pack"), inputs, [packed])
    # X may have more steps than the longest sequence.
    g.emit("Shape", [packed], [ends], axes=[0, 1])
    g.emit("ConstantFill", [ends], [starts], value=0)
    g.emit("SliceGradient", [g.x[data], starts, ends, packed], [g.dx(data)])

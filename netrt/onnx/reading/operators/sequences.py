"""Sequences of tensors. They are tuples, so their lengths are known while tracing."""

from netrt.devices import Array
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.onnx.reading.operators.shapes import pieces
from netrt.onnx.reading.sizes import sizes_or_array
from netrt.onnx.reading.table import Ints, Operation, Value, axis_of, rule


def _place(items: Value, position: Ints, most: int) -> int:
    (place,) = map(int, position)
    if not isinstance(items, tuple) or not -len(items) <= place <= most:
        raise Error(f"expected a sequence with a place {place}")
    return place + len(items) if place < 0 else place


@rule("SequenceConstruct", "SequenceEmpty")
def construct(op: Operation, *items: Value, dtype: int = 1) -> Value:
    return items


@rule("SequenceAt")
def at(op: Operation, items: Value, position: Ints) -> list[Value]:
    return [items[_place(items, position, len(items) - 1)]]


@rule("SequenceInsert")
def insert(op: Operation, items: Value, item: Value, position: Ints | None = None) -> Value:
    place = _place(items, position or [len(items)], len(items))
    return (*items[:place], item, *items[place:])


@rule("SequenceErase")
def erase(op: Operation, items: Value, position: Ints | None = None) -> Value:
    place = _place(items, position or [-1], len(items) - 1)
    return (*items[:place], *items[place + 1 :])


@rule("SequenceLength")
def length(op: Operation, items: Value) -> Value:
    return sizes_or_array([len(items)], [])


@rule("SplitToSequence")
def split(
    op: Operation, x: Array, split: Value = None, *, axis: int = 0, keepdims: int = 1
) -> Value:
    axis = axis_of(x, axis)
    lengths = [1] if split is None else op.ints(split)
    if split is None or split.ndim == 0:
        count, rest = divmod(int(x.shape[axis]), int(lengths[0]))
        lengths = lengths * count + [rest] * bool(rest)
    parts = pieces(op.xp, x, axis, lengths)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return tuple(y if keepdims or split is not None else y.reshape(shape) for y in parts)


@rule("ConcatFromSequence")
def concat(op: Operation, items: Value, *, axis: int, new_axis: int = 0) -> Array:
    parts = [op.array(x)[None] if new_axis else op.array(x) for x in items]
    axis = axis_of(parts[0], axis)
    return p.Concat(axis)(op.xp, *(p.move_axis(x, 0, axis) if new_axis else x for x in parts))

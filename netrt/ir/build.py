"""Shorthands for making nodes, for passes. Front ends write array code instead."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Polynomial
from netrt.ir.graph import Node
from netrt.ir.primitives import DType, replaced
from netrt.ir.regions import Scan, While


def input_(index: int, shape: Sequence[Dim], dtype: DType) -> Node:
    return Node(p.Input(index, tuple(shape), dtype), [])


def constant(values: NDArray[Any]) -> Node:
    if values.size == 1:
        return full(values.shape, values.item(), values.dtype)
    return Node(p.Constant(values.tobytes(), values.shape, values.dtype), [])


def scalar(value: float | Dim, dtype: DType) -> Node:
    exact = value if isinstance(value, Polynomial) else np.array(value, dtype).item()
    return Node(p.Scalar(exact, dtype), [])


def full(shape: Sequence[Dim], value: float | Dim, dtype: DType) -> Node:
    return broadcast(scalar(value, dtype), shape)


def zeros_like(x: p.Typed) -> Node:
    return full(x.shape, 0, x.dtype)


def iota(count: Dim, dtype: DType) -> Node:
    return Node(p.Iota(count, dtype), [])


def reshape(x: Node, shape: Sequence[Dim]) -> Node:
    return x if x.shape == tuple(shape) else Node(p.Reshape(tuple(shape)), [x])


def transpose(x: Node, axes: Sequence[int]) -> Node:
    return Node(p.Transpose(tuple(axes)), [x])


def broadcast(x: Node, shape: Sequence[Dim]) -> Node:
    """x repeated along its axes of size 1, and along new ones in front."""
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return x if x.shape == tuple(shape) else Node(p.Broadcast(tuple(shape)), [x])


def slice_(x: Node, starts: Sequence[Dim], steps: Sequence[int], shape: Sequence[Dim]) -> Node:
    return Node(p.Slice(tuple(starts), tuple(steps), tuple(shape)), [x])


def slice_along(x: Node, axis: int, start: Dim, count: Dim) -> Node:
    zeros: list[Dim] = [0] * len(x.shape)
    return slice_(x, replaced(zeros, axis, start), [1] * len(zeros), replaced(x.shape, axis, count))


def elementwise(op: p.Elementwise, *operands: Node) -> Node:
    return Node(op, operands)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else Node(p.Cast(dtype), [x])


def reduce(reduction: p.Reduction, x: Node, axes: Sequence[int]) -> Node:
    long_axes = tuple(axis for axis in sorted(axes) if x.shape[axis] != 1)
    return Node(p.Reduce(reduction, long_axes), [x]) if long_axes else x


def concat(parts: Sequence[Node], axis: int) -> Node:
    return Node(p.Concat(axis), parts)


def parts_of(whole: Node) -> Iterator[tuple[Node, Dim, Dim]]:
    """Each part of a concatenation, with its start and its length along the joined axis."""
    assert isinstance(whole.op, p.Concat)
    start: Dim = 0
    for part in whole.inputs:
        length = part.shape[whole.op.axis]
        yield part, start, length
        start = start + length


def matmul(a: Node, b: Node) -> Node:
    return Node(p.Matmul(p.INT32 if a.dtype == np.int16 else a.dtype), [a, b])


def take(table: Node, indices: Node) -> Node:
    return Node(p.Take(), [table, indices])


def scatter_add(table: Node, indices: Node, updates: Node) -> Node:
    return Node(p.ScatterRows(p.Reduction.SUM), [table, indices, updates])


# Loops. `run` is the node of a `Loop`.


def index(loop: Scan | While) -> Node:
    return Node(p.Index(loop), [])


def row(sequence: Node, scan: Scan) -> Node:
    return Node(p.Row(scan), [sequence])


def carry(loop: Scan | While, number: int, like: p.Typed) -> Node:
    return Node(p.Carry(loop, number, like.shape, like.dtype), [])


def run_loop(loop: Scan | While, initial: Sequence[Node], following: Sequence[Node]) -> Node:
    return Node(p.Loop(loop), [*initial, *following])


def loop_of(node: Node) -> Scan | While:
    """The region of a `Loop`'s node, or of one of its results."""
    op = node.inputs[0].op if isinstance(node.op, p.Result) else node.op
    assert isinstance(op, p.Loop)
    return op.region


def scan_of(node: Node) -> Scan:
    scan = loop_of(node)
    assert isinstance(scan, Scan)
    return scan


def carried_values(run: Node) -> list[tuple[Node, Node]]:
    """The first and the next value of each carry."""
    count = len(run.inputs) // 2
    return list(zip(run.inputs[:count], run.inputs[count:], strict=True))


def history(run: Node, number: int) -> Node:
    return Node(p.History(number), [run])


def final(run: Node, number: int) -> Node:
    return Node(p.Final(number), [run])


def stack(run: Node, x: Node) -> Node:
    return Node(p.Stack(), [run, x])


def total(run: Node, x: Node) -> Node:
    return Node(p.Total(), [run, x])


def merge(cond: Node, if_true: Node, if_false: Node) -> Node:
    return Node(p.Merge(), [cond, if_true, if_false])


def view_with_leading_axis(view: Node, x: Node) -> Node:
    """`view` applied to each row of x, whose rows have the shape of the view's input."""
    shape = (x.shape[0], *view.shape)
    match view.op:
        case p.Reshape():
            return reshape(x, shape)
        case p.Broadcast():
            return broadcast(x, shape)
        case p.Transpose(axes):
            return transpose(x, (0, *(axis + 1 for axis in axes)))
        case p.Slice(starts, steps):
            return slice_(x, (0, *starts), (1, *steps), shape)
        case p.Unfold(axis, kernel, stride, dilation):
            return Node(p.Unfold(axis + 1, kernel, stride, dilation), [x])
    raise AssertionError(view.op)

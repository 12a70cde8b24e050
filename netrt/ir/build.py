"""The primitives: one function for each kind of node."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.ir import dims
from netrt.ir.dims import Dim, Polynomial
from netrt.ir.graph import COMPARISONS, DType, Loop, Node

__all__: list[str] = []


def input_(index: int, shape: Sequence[Dim], dtype: DType) -> Node:
    return Node("input", [], tuple(shape), dtype, index)


def constant(values: NDArray[Any]) -> Node:
    if values.size == 1:
        return full(values.shape, values.item(), values.dtype)
    return Node("constant", [], values.shape, values.dtype, values.tobytes())


def scalar(value: float | Dim, dtype: DType) -> Node:
    exact = value if isinstance(value, Polynomial) else np.array(value, dtype).item()
    return Node("scalar", [], (), dtype, exact)


def full(shape: Sequence[Dim], value: float | Dim, dtype: DType) -> Node:
    return broadcast(scalar(value, dtype), shape)


def iota(count: Dim, dtype: DType) -> Node:
    """0, 1, ..., count - 1."""
    return Node("iota", [], (count,), dtype)


def reshape(x: Node, shape: Sequence[Dim]) -> Node:
    return x if x.shape == tuple(shape) else Node("reshape", [x], tuple(shape), x.dtype)


def transpose(x: Node, axes: Sequence[int]) -> Node:
    return Node("transpose", [x], tuple(x.shape[axis] for axis in axes), x.dtype, tuple(axes))


def broadcast(x: Node, shape: Sequence[Dim]) -> Node:
    """x repeated along its axes of dim 1, and along new ones in front."""
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return x if x.shape == tuple(shape) else Node("broadcast", [x], tuple(shape), x.dtype)


def slice_(x: Node, starts: Sequence[Dim], steps: Sequence[int], shape: Sequence[Dim]) -> Node:
    """Along each axis, the elements start, start + step, ..., as many as `shape` says."""
    return Node("slice", [x], tuple(shape), x.dtype, (tuple(starts), tuple(steps)))


def slice_along(x: Node, axis: int, start: Dim, count: Dim) -> Node:
    ndim = len(x.shape)
    starts = replaced((0,) * ndim, axis, start)
    return slice_(x, starts, (1,) * ndim, replaced(x.shape, axis, count))


def elementwise(op: str, *operands: Node) -> Node:
    """The operands have one shape and, but for the condition of `where`, one type."""
    dtype = np.dtype(bool) if op in COMPARISONS else operands[-1].dtype
    return Node(op, operands, operands[0].shape, dtype)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else Node("cast", [x], x.shape, dtype)


def reduce(op: str, x: Node, axes: Sequence[int]) -> Node:
    """The reduced axes stay, with dim 1."""
    shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
    return x if shape == x.shape else Node(op, [x], shape, x.dtype)


def concat(parts: Sequence[Node], axis: int) -> Node:
    length = dims.total(part.shape[axis] for part in parts)
    return Node("concat", parts, replaced(parts[0].shape, axis, length), parts[0].dtype, axis)


def parts_of(whole: Node) -> Iterator[tuple[Node, Dim, Dim]]:
    """Each part of a concatenation, with its start and its length along the joined axis."""
    start: Dim = 0
    for part in whole.inputs:
        length = part.shape[whole.attribute]
        yield part, start, length
        start = start + length


def matmul(a: Node, b: Node) -> Node:
    """`[..., M, K]` times `[..., K, N]`, with equal leading axes."""
    return Node("matmul", [a, b], (*a.shape[:-1], b.shape[-1]), a.dtype)


def take(table: Node, indices: Node) -> Node:
    """Rows of a matrix, by a vector of int64. A row that does not exist gives any values."""
    return Node("take", [table, indices], (indices.shape[0], table.shape[1]), table.dtype)


def scatter_add(table: Node, indices: Node, updates: Node) -> Node:
    """A matrix with rows added to it. A row that does not exist is passed over."""
    return Node("scatter_add", [table, indices, updates], table.shape, table.dtype)


def step(loop: Loop) -> Node:
    """The number of the current step."""
    return Node("step", [], (), np.dtype(np.int32), loop)


def row(sequence: Node, loop: Loop) -> Node:
    """The current step's row of a sequence from outside the loop."""
    return Node("row", [sequence, step(loop)], sequence.shape[1:], sequence.dtype)


def carry(loop: Loop, index: int, initial: Node) -> Node:
    """A carried value as the current step finds it."""
    return Node("carry", [], initial.shape, initial.dtype, (loop, index))


def run_loop(loop: Loop, initial: Sequence[Node], following: Sequence[Node]) -> Node:
    """Ties each carry to its first value and its next. It has no value but the four below."""
    return Node("loop", [*initial, *following], (), np.dtype(bool), loop)


def carried_values(run: Node) -> list[tuple[Node, Node]]:
    """The first and the next value of each carry."""
    count = len(run.inputs) // 2
    return list(zip(run.inputs[:count], run.inputs[count:], strict=True))


def history(run: Node, index: int) -> Node:
    """A carry before and after every step, in the order of the steps' numbers."""
    initial = run.inputs[index]
    return Node("history", [run], (run.loop.steps + 1, *initial.shape), initial.dtype, index)


def final(run: Node, index: int) -> Node:
    """A carry after the loop."""
    return Node("final", [run], run.inputs[index].shape, run.inputs[index].dtype, index)


def stack(run: Node, x: Node) -> Node:
    """x of every step."""
    return Node("stack", [run, x], (run.loop.steps, *x.shape), x.dtype)


def total(run: Node, x: Node) -> Node:
    """x summed over the steps."""
    return Node("total", [run, x], x.shape, x.dtype)


def view_with_leading_axis(view: Node, x: Node) -> Node:
    """`view` applied to each row of x, whose rows have the shape of the view's input."""
    rows = x.shape[0]
    match view.op:
        case "reshape":
            return reshape(x, (rows, *view.shape))
        case "broadcast":
            return broadcast(x, (rows, *view.shape))
        case "transpose":
            return transpose(x, (0, *(axis + 1 for axis in view.attribute)))
        case "slice":
            starts, steps = view.attribute
            return slice_(x, (0, *starts), (1, *steps), (rows, *view.shape))
    raise AssertionError(view.op)


def replaced(shape: Sequence[Dim], axis: int, dim: Dim) -> tuple[Dim, ...]:
    return (*shape[:axis], dim, *shape[axis + 1 :])

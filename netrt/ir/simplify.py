"""Local rewrites: views fold into one another, and arithmetic that changes nothing goes."""

from collections.abc import Callable
from typing import Any

from netrt.devices.eager import value_range
from netrt.ir import build
from netrt.ir.dims import Dim, surely_at_least
from netrt.ir.graph import (
    ELEMENTWISE,
    REDUCTIONS,
    VIEWS,
    DType,
    Graph,
    Node,
    rewrite,
    without_reshapes,
)

__all__: list[str] = []

# The operand with which an operation gives back its other one.
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "mul": 1, "div": 1}
_COMMUTATIVE = frozenset({"add", "mul", "or"})


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, simplified)


def simplified(node: Node) -> Node | None:
    """A simpler equal of a node whose inputs are simplified already."""
    if 0 in node.shape and uniform_value(node) is None:
        return build.full(node.shape, 0, node.dtype)
    if node.op in VIEWS and (value := uniform_value(node)) is not None:
        canonical = build.full(node.shape, value, node.dtype)
        return None if _spelling(canonical) == _spelling(node) else canonical
    if node.op in ELEMENTWISE:
        return _without_neutral(node) or _before_broadcast(node)
    if node.op in REDUCTIONS and 0 in node.inputs[0].shape:
        return build.full(node.shape, reduction_start(node.op, node.dtype), node.dtype)
    return _RULES[node.op](node, *node.inputs) if node.op in _RULES else None


def uniform_value(node: Node) -> Any:
    """The one value of all of a node's elements, if it is known."""
    while node.op in VIEWS:
        node = node.inputs[0]
    return node.attribute if node.op == "scalar" else None


def reduction_start(op: str, dtype: DType) -> float:
    lowest, highest = value_range(dtype)
    return {"sum": 0, "max": lowest, "min": highest}[op]


def _spelling(node: Node) -> list[Any]:
    return [(node.op, node.shape), *(_spelling(node.inputs[0]) if node.inputs else ())]


def _without_neutral(node: Node) -> Node | None:
    if node.op == "where" and uniform_value(node.inputs[0]) in (True, False):
        return node.inputs[1 if uniform_value(node.inputs[0]) else 2]
    if node.op in _NEUTRAL:
        left, right = node.inputs
        if uniform_value(right) == _NEUTRAL[node.op]:
            return left
        if node.op in _COMMUTATIVE and uniform_value(left) == _NEUTRAL[node.op]:
            return right
    return None


def _before_broadcast(node: Node) -> Node | None:
    """Where all operands repeat along an axis, compute once and repeat the result."""
    if any(x.op != "broadcast" for x in node.inputs):
        return None
    sources = [x.inputs[0] for x in node.inputs]
    shape = tuple(
        1 if all(x.shape[axis] == 1 for x in sources) else dim
        for axis, dim in enumerate(node.shape)
    )
    if shape == node.shape:
        return None
    operands = [build.broadcast(x, shape) for x in sources]
    return build.broadcast(Node(node.op, operands, shape, node.dtype), node.shape)


def _reshape(node: Node, x: Node) -> Node | None:
    return build.reshape(x.inputs[0], node.shape) if x.op == "reshape" else None


def _broadcast(node: Node, x: Node) -> Node | None:
    return build.broadcast(x.inputs[0], node.shape) if x.op == "broadcast" else None


def _transpose(node: Node, x: Node) -> Node | None:
    moved = [axis for axis in node.attribute if x.shape[axis] != 1]
    if moved == sorted(moved):
        return build.reshape(x, node.shape)
    if x.op == "transpose":
        return build.transpose(x.inputs[0], [x.attribute[axis] for axis in node.attribute])
    return None


def _slice(node: Node, x: Node) -> Node | None:
    starts, steps = node.attribute
    if node.shape == x.shape and all(step == 1 for step in steps):
        return x
    if x.op == "slice":
        outer = list(zip(starts, steps, *x.attribute, strict=True))
        starts = [first + start * stride for start, _, first, stride in outer]
        steps = [step * stride for _, step, _, stride in outer]
        return build.slice_(x.inputs[0], starts, steps, node.shape)
    if x.op == "broadcast":
        source = x.inputs[0]
        starts = [0 if old == 1 else start for old, start in zip(source.shape, starts, strict=True)]
        shape = [1 if old == 1 else new for old, new in zip(source.shape, node.shape, strict=True)]
        return build.broadcast(build.slice_(source, starts, steps, shape), node.shape)
    if x.op == "concat" and steps[x.attribute] == 1:
        axis = x.attribute
        for part, offset, length in build.parts_of(x):
            start = starts[axis] - offset
            if surely_at_least(start, 0) and surely_at_least(length, start + node.shape[axis]):
                return build.slice_(part, build.replaced(starts, axis, start), steps, node.shape)
    return None


def _concat(node: Node, *inputs: Node) -> Node | None:
    axis = node.attribute
    parts: list[Node] = []
    for part in (x for x in inputs if x.shape[axis] != 0):
        if parts and (joined := _joined(parts[-1], part, axis)):
            parts[-1] = joined
        else:
            parts.append(part)
    if len(parts) == 1:
        return parts[0]
    return build.concat(parts, axis) if len(parts) < len(inputs) else None


def _joined(first: Node, second: Node, axis: int) -> Node | None:
    """One slice for two that lie next to each other."""
    if first.op == second.op == "slice" and first.inputs == second.inputs:
        starts, steps = first.attribute
        end = starts[axis] + first.shape[axis] * steps[axis]
        if second.attribute == (build.replaced(starts, axis, end), steps):
            shape = build.replaced(first.shape, axis, first.shape[axis] + second.shape[axis])
            return build.slice_(first.inputs[0], starts, steps, shape)
    return None


def _matmul(node: Node, a: Node, b: Node) -> Node | None:
    return build.full(node.shape, 0, node.dtype) if a.shape[-1] == 0 else None


def _scatter_add(node: Node, table: Node, indices: Node, updates: Node) -> Node | None:
    return table if 0 in indices.shape else None


def _row(node: Node, sequence: Node, step: Node) -> Node | None:
    source = sequence.inputs[0] if sequence.op == "broadcast" else sequence
    if source.shape[0] == 1:
        return build.broadcast(build.reshape(source, source.shape[1:]), node.shape)
    return None


def _stack(node: Node, run: Node, x: Node) -> Node | None:
    """Stack only what is computed in the loop and not kept already."""
    loop = run.loop
    if x.scope is not loop:
        return build.broadcast(x, node.shape)
    if x.op == "row" and x.inputs[1].loop is loop:
        return x.inputs[0]
    if x.op == "step":
        return build.iota(loop.steps, x.dtype)
    if x.op in ("reshape", "transpose", "broadcast") or (x.op == "slice" and _is_kept(x.inputs[0])):
        return build.view_with_leading_axis(x, build.stack(run, x.inputs[0]))

    def from_history(index: int, first_row: Dim) -> Node:
        rows = build.slice_along(build.history(run, index), 0, first_row, loop.steps)
        return build.reshape(rows, node.shape)

    if x.op == "carry":
        return from_history(x.attribute[1], int(loop.reverse))
    for index, (_, following) in enumerate(build.carried_values(run)):
        if without_reshapes(following) is x:
            return from_history(index, int(not loop.reverse))
    return None


def _is_kept(x: Node) -> bool:
    return without_reshapes(x).op in ("row", "carry")


def _total(node: Node, run: Node, x: Node) -> Node | None:
    if x.scope is not run.loop:
        if uniform_value(x) == 0:
            return x
        return build.elementwise("mul", x, build.full(x.shape, run.loop.steps, x.dtype))
    if x.op in ("reshape", "transpose", "broadcast"):
        return x.with_inputs([build.total(run, x.inputs[0])])
    return None


_RULES: dict[str, Callable[..., Node | None]] = {
    "reshape": _reshape,
    "broadcast": _broadcast,
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
    "matmul": _matmul,
    "scatter_add": _scatter_add,
    "row": _row,
    "stack": _stack,
    "total": _total,
}

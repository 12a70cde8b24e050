"""Local rewrites: views fold into one another, and arithmetic that changes nothing goes."""

from collections.abc import Callable
from typing import Any

from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, surely_at_least
from netrt.ir.graph import Graph, Node, rewrite, without_reshapes
from netrt.ir.primitives import replaced

# The operand with which an operation gives back its other one.
_NEUTRAL: dict[p.Primitive, int] = {p.add: 0, p.sub: 0, p.or_: 0, p.mul: 1, p.div: 1}
_COMMUTATIVE = frozenset({p.add, p.mul, p.or_})
_WHOLE_VIEWS = p.Reshape, p.Transpose, p.Broadcast  # they leave no element out


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, simplified)


def simplified(node: Node) -> Node | None:
    """A simpler equal of a node whose inputs are simplified already."""
    op = node.op
    if 0 in node.shape and uniform_value(node) is None:
        return build.zeros_like(node)
    if op.is_view and (value := uniform_value(node)) is not None:
        canonical = build.full(node.shape, value, node.dtype)
        return None if _spelling(canonical) == _spelling(node) else canonical
    if op.is_elementwise:
        return _without_neutral(node) or _before_broadcast(node)
    rule = _RULES.get(type(op))
    return rule and rule(node, op, *node.inputs)


def uniform_value(node: Node) -> Any:
    """The one value of all of a node's elements, if it is known."""
    while node.op.is_view:
        node = node.inputs[0]
    return node.op.value if isinstance(node.op, p.Scalar) else None


def _spelling(node: Node) -> list[Any]:
    return [(type(node.op), node.shape), *(_spelling(node.inputs[0]) if node.inputs else ())]


def _without_neutral(node: Node) -> Node | None:
    if node.op is p.where and uniform_value(node.inputs[0]) in (True, False):
        return node.inputs[1 if uniform_value(node.inputs[0]) else 2]
    if isinstance(node.op, p.Cast):
        return node.inputs[0] if node.inputs[0].dtype == node.dtype else None
    if node.op in _NEUTRAL:
        left, right = node.inputs
        if uniform_value(right) == _NEUTRAL[node.op]:
            return left
        if node.op in _COMMUTATIVE and uniform_value(left) == _NEUTRAL[node.op]:
            return right
    return None


def _before_broadcast(node: Node) -> Node | None:
    """Where all operands repeat along an axis, compute once and repeat the result."""
    if not all(isinstance(x.op, p.Broadcast) for x in node.inputs):
        return None
    sources = [x.inputs[0] for x in node.inputs]
    shape = tuple(
        1 if all(x.shape[axis] == 1 for x in sources) else dim
        for axis, dim in enumerate(node.shape)
    )
    if shape == node.shape:
        return None
    operands = [build.broadcast(x, shape) for x in sources]
    return build.broadcast(Node(node.op, operands), node.shape)


def _reshape(node: Node, op: p.Reshape, x: Node) -> Node | None:
    if isinstance(x.op, p.Reshape):
        return build.reshape(x.inputs[0], node.shape)
    return x if x.shape == node.shape else None


def _broadcast(node: Node, op: p.Broadcast, x: Node) -> Node | None:
    if isinstance(x.op, p.Broadcast):
        return build.broadcast(x.inputs[0], node.shape)
    return x if x.shape == node.shape else None


def _transpose(node: Node, op: p.Transpose, x: Node) -> Node | None:
    moved = [axis for axis in op.axes if x.shape[axis] != 1]
    if moved == sorted(moved):
        return build.reshape(x, node.shape)
    if isinstance(x.op, p.Transpose):
        return build.transpose(x.inputs[0], [x.op.axes[axis] for axis in op.axes])
    return None


def _slice(node: Node, op: p.Slice, x: Node) -> Node | None:
    if node.shape == x.shape and all(step == 1 for step in op.steps):
        return x
    match x.op:
        case p.Slice(firsts, strides):
            outer = list(zip(op.starts, op.steps, firsts, strides, strict=True))
            starts = [first + start * stride for start, _, first, stride in outer]
            steps = [step * stride for _, step, _, stride in outer]
            return build.slice_(x.inputs[0], starts, steps, node.shape)
        case p.Broadcast():
            source = x.inputs[0]
            starts = [0 if n == 1 else at for n, at in zip(source.shape, op.starts, strict=True)]
            shape = [1 if n == 1 else new for n, new in zip(source.shape, node.shape, strict=True)]
            return build.broadcast(build.slice_(source, starts, op.steps, shape), node.shape)
        case p.Concat(axis) if op.steps[axis] == 1:
            for part, offset, length in build.parts_of(x):
                start = op.starts[axis] - offset
                if surely_at_least(start, 0) and surely_at_least(length, start + node.shape[axis]):
                    within = replaced(op.starts, axis, start)
                    return build.slice_(part, within, op.steps, node.shape)
    return None


def _unfold(node: Node, op: p.Unfold, x: Node) -> Node | None:
    """One window, or windows of one element, are a slice."""
    count, step = (node.shape[op.axis], op.stride) if op.kernel == 1 else (op.kernel, op.dilation)
    if 1 not in node.shape[op.axis : op.axis + 2]:
        return None
    steps, shape = replaced([1] * len(x.shape), op.axis, step), replaced(x.shape, op.axis, count)
    return build.reshape(build.slice_(x, [0] * len(x.shape), steps, shape), node.shape)


def _concat(node: Node, op: p.Concat, *inputs: Node) -> Node | None:
    parts: list[Node] = []
    for part in (x for x in inputs if x.shape[op.axis] != 0):
        if parts and (joined := _joined(parts[-1], part, op.axis)):
            parts[-1] = joined
        else:
            parts.append(part)
    if len(parts) == 1:
        return parts[0]
    return build.concat(parts, op.axis) if len(parts) < len(inputs) else None


def _joined(first: Node, second: Node, axis: int) -> Node | None:
    """One slice for two that lie next to each other."""
    a, b = first.op, second.op
    if isinstance(a, p.Slice) and isinstance(b, p.Slice) and first.inputs == second.inputs:
        end = a.starts[axis] + a.shape[axis] * a.steps[axis]
        if (b.starts, b.steps) == (replaced(a.starts, axis, end), a.steps):
            shape = replaced(a.shape, axis, a.shape[axis] + b.shape[axis])
            return build.slice_(first.inputs[0], a.starts, a.steps, shape)
    return None


def _pad(node: Node, op: p.Pad, x: Node) -> Node | None:
    return x if x.shape == node.shape else None


def _reduce(node: Node, op: p.Reduce, x: Node) -> Node | None:
    if 0 in x.shape:
        return build.full(node.shape, op.reduction.identity(node.dtype), node.dtype)
    canonical = build.reduce(op.reduction, x, op.axes)
    return None if canonical.key() == node.key() else canonical


def _matmul(node: Node, op: p.Matmul, a: Node, b: Node) -> Node | None:
    return build.zeros_like(node) if a.shape[-1] == 0 else None


def _scatter_rows(node: Node, op: p.ScatterRows, table: Node, at: Node, _: Node) -> Node | None:
    return table if 0 in at.shape else None


def _row(node: Node, op: p.Row, sequence: Node) -> Node | None:
    source = sequence.inputs[0] if isinstance(sequence.op, p.Broadcast) else sequence
    if source.shape[0] == 1:
        return build.broadcast(build.reshape(source, source.shape[1:]), node.shape)
    return None


def _stack(node: Node, op: p.Stack, run: Node, x: Node) -> Node | None:
    """Stack only what is computed in the loop and not kept already."""
    scan = build.scan_of(run)
    if x.scope is not scan:
        return build.broadcast(x, node.shape)

    def from_history(index: int, first_row: Dim) -> Node:
        rows = build.slice_along(build.history(run, index), 0, first_row, scan.steps)
        return build.reshape(rows, node.shape)

    match x.op:
        case p.Row():
            return x.inputs[0]
        case p.Index():
            return build.iota(scan.steps, x.dtype)
        case p.Carry(index=index):
            return from_history(index, int(scan.reverse))
    if isinstance(x.op, _WHOLE_VIEWS) or (isinstance(x.op, p.Slice) and _is_kept(x.inputs[0])):
        return build.view_with_leading_axis(x, build.stack(run, x.inputs[0]))
    for index, (_, following) in enumerate(build.carried_values(run)):
        if without_reshapes(following) is x:
            return from_history(index, int(not scan.reverse))
    return None


def _is_kept(x: Node) -> bool:
    return isinstance(without_reshapes(x).op, p.Row | p.Carry)


def _total(node: Node, op: p.Total, run: Node, x: Node) -> Node | None:
    scan = build.scan_of(run)
    if scan.steps == 0 or uniform_value(x) == 0:
        return build.zeros_like(node)
    if x.scope is not scan:
        return build.elementwise(p.mul, x, build.full(x.shape, scan.steps, x.dtype))
    if isinstance(x.op, _WHOLE_VIEWS):
        return x.with_inputs([build.total(run, x.inputs[0])])
    return None


def _carry_result(node: Node, op: p.Final | p.History, run: Node) -> Node | None:
    is_idle = getattr(build.loop_of(run), "steps", None) == 0
    return build.reshape(run.inputs[op.index], node.shape) if is_idle else None


def _merge(node: Node, op: p.Merge, cond: Node, if_true: Node, if_false: Node) -> Node | None:
    return if_true if if_true is if_false else None


_RULES: dict[type[p.Primitive], Callable[..., Node | None]] = {
    p.Reshape: _reshape,
    p.Broadcast: _broadcast,
    p.Transpose: _transpose,
    p.Slice: _slice,
    p.Unfold: _unfold,
    p.Concat: _concat,
    p.Pad: _pad,
    p.Reduce: _reduce,
    p.Matmul: _matmul,
    p.ScatterRows: _scatter_rows,
    p.Row: _row,
    p.Stack: _stack,
    p.Total: _total,
    p.Final: _carry_result,
    p.History: _carry_result,
    p.Merge: _merge,
}

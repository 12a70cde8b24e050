"""Moving work into a loop, where it would make a large array for all steps outside it.

A state-space model spreads its inputs over a wide state before its loop, and sums over the states
after it. Within the loop both stay in the cache. It comes before differentiation, so that the
backward pass neither saves nor makes such arrays either.
"""

from collections.abc import Container
from typing import NamedTuple

from netrt.ir import build, dims
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Dims
from netrt.ir.graph import Graph, Node, replace, users, walk
from netrt.ir.regions import Scan

_SMALLER = 4  # times, that what is left outside must be
_VIEWS = p.Reshape, p.Transpose, p.Broadcast


class _Time(NamedTuple):
    """Where the steps are: within an axis, of which each step has so many entries in a row."""

    axis: int
    run: Dim


_FIRST = _Time(0, 1)


def draw_into_loops(graph: Graph) -> Graph:
    """For a graph as it was traced: `simplify` hides a stack in a history."""
    readers = users(graph)
    sums: dict[Node, tuple[Node, _Time, set[Node]]] = {}
    for stack in (x for x in readers if isinstance(x.op, p.Stack)):
        node, time, passed = stack, _FIRST, {stack}
        while len(readers[node]) == 1 and (reader := readers[node][0]):
            if not (after := _time_after(reader, node, time, build.scan_of(stack))):
                break
            others = (x for x in reader.inputs if x is not node)
            if reader.scope is not stack.scope or stack.inputs[0] in walk(others):
                break
            node, time = reader, after
            passed.add(node)
            if _is_smaller(node, stack):
                sums[node] = stack, time, passed
                break

    def spread(sequence: Node) -> set[Node]:
        """What only this sequence is made of, if that is all made of smaller arrays."""
        inner, pending = set[Node](), [sequence]
        while pending:
            if _is_smaller(node := pending.pop(), sequence):
                continue
            is_own = len(readers[node]) == 1 or isinstance(node.op, p.Broadcast)
            if not is_own or not (node.op.is_elementwise or isinstance(node.op, _VIEWS)):
                return set()
            inner.add(node)
            pending += node.inputs
        return inner

    rebuilt: dict[Node, Node] = {}

    def rule(original: Node, node: Node) -> Node:
        if isinstance(node.op, p.Row) and (inner := spread(original.inputs[0])):
            row = _row(original.inputs[0], _FIRST, node.op.region, inner, rebuilt)
            node = build.reshape(row, node.shape)
        elif original in sums:
            stack, time, passed = sums[original]
            row = _row(original, time, scan := build.scan_of(stack), passed, rebuilt)
            before, _, after = _around(node.shape, time, scan)
            rows = build.stack(rebuilt[stack.inputs[0]], build.reshape(row, (before, after)))
            node = build.reshape(build.transpose(rows, (1, 0, 2)), node.shape)
        return rebuilt.setdefault(original, node)

    return replace(graph, rule)


def _is_smaller(x: Node, y: Node) -> bool:
    return _SMALLER * dims.typical(x.size) <= dims.typical(y.size)


def _around(shape: Dims, time: _Time, scan: Scan) -> Dims:
    """The elements before the steps, those, and the elements after them."""
    after = time.run * dims.product(shape[time.axis + 1 :])
    return dims.divide(dims.product(shape), scan.steps * after) or 0, scan.steps, after


def _reshaped(shape: Dims, time: _Time, new: Dims, scan: Scan) -> _Time | None:
    after = _around(shape, time, scan)[2]
    for axis, dim in enumerate(new):
        run = dims.divide(after, dims.product(new[axis + 1 :]))
        if run and dims.divide(dim, run * scan.steps):
            return _Time(axis, run)
    return None


def _time_after(node: Node, x: Node, time: _Time, scan: Scan) -> _Time | None:
    """That of a node which reads x step by step."""
    match node.op:
        case p.Reshape():
            return _reshaped(x.shape, time, node.shape, scan)
        case p.Transpose(axes):
            return time._replace(axis=axes.index(time.axis))
        case p.Reduce(_, axes):
            return None if time.axis in axes else time
        case p.Matmul():
            return time if time.axis < len(x.shape) - 2 else None
    return time if node.op.is_elementwise else None


def _row(
    x: Node, time: _Time, scan: Scan, inner: Container[Node], rebuilt: dict[Node, Node]
) -> Node:
    """One step of x. The `inner` nodes are computed in the loop."""
    shape = p.replaced(x.shape, time.axis, dims.divide(x.shape[time.axis], scan.steps) or 0)

    def of(operand: Node, own: _Time = time) -> Node:
        return _row(operand, own, scan, inner, rebuilt)

    match x.op:
        case p.Broadcast() if x.inputs[0].shape[time.axis] == 1:
            return build.broadcast(rebuilt[x.inputs[0]], shape)
        case p.Broadcast():
            return build.broadcast(of(x.inputs[0]), shape)
        case _ if x not in inner:
            pass
        case p.Stack():
            return build.reshape(rebuilt[x.inputs[1]], shape)
        case p.Transpose(axes):
            return build.transpose(of(x.inputs[0], time._replace(axis=axes[time.axis])), axes)
        case p.Reshape():
            if before := _reshaped(x.shape, time, x.inputs[0].shape, scan):
                return build.reshape(of(x.inputs[0], before), shape)
        case _:
            return Node(x.op, [*map(of, x.inputs)])
    rows = build.transpose(build.reshape(rebuilt[x], _around(x.shape, time, scan)), (1, 0, 2))
    return build.reshape(build.row(rows, scan), shape)

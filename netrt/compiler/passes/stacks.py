"""Keeping each value of a step only once."""

from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import Dim
from netrt.ir.graph import Graph, Node, replace, walk, without_reshapes
from netrt.ir.simplify import simplify


def share_stacks(graph: Graph) -> Graph:
    """Where a concatenation is stacked, the stack of one of its parts is a slice of that."""
    # For each loop and part: the concatenation, and the axis, start and length of the part in it.
    within: dict[tuple[Node, ...], tuple[Node, int, Dim, Dim]] = {}
    for node in walk(graph):
        if isinstance(node.op, p.Stack) and isinstance(joined := node.inputs[1].op, p.Concat):
            run, whole = node.inputs
            for part, start, length in build.parts_of(whole):
                place = whole, joined.axis, start, length
                within.setdefault((run, without_reshapes(part)), place)

    rebuilt: dict[Node, Node] = {}

    def rule(original: Node, node: Node) -> Node:
        found = within.get(original.inputs) if isinstance(node.op, p.Stack) else None
        if found and found[0] in rebuilt:
            whole, axis, start, length = found
            stack = build.stack(node.inputs[0], rebuilt[whole])
            rows = build.slice_along(stack, axis + 1, start, length)
            node = build.reshape(rows, node.shape)
        rebuilt[original] = node
        return node

    # As the first roots, the concatenations are rebuilt before the stacks of their parts.
    wholes = [whole for whole, *_ in within.values()]
    return simplify(replace((*wholes, *graph), rule)[len(wholes) :])

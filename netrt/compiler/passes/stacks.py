"""Keeping each value of a step only once."""

from netrt.ir import build
from netrt.ir.dims import Dim
from netrt.ir.graph import Graph, Loop, Node, replace, walk, without_reshapes
from netrt.ir.simplify import simplify


def share_stacks(graph: Graph) -> Graph:
    """Where a concatenation is stacked, the stack of one of its parts is a slice of that."""
    # For each part: the concatenation, where in it the part starts, and its length.
    within: dict[tuple[Loop, Node], tuple[Node, Dim, Dim]] = {}
    for node in walk(graph):
        if node.op == "stack" and (whole := node.inputs[1]).op == "concat":
            for part, start, length in build.parts_of(whole):
                within.setdefault((node.loop, without_reshapes(part)), (whole, start, length))

    rebuilt: dict[Node, Node] = {}

    def rule(original: Node, node: Node) -> Node:
        found = within.get((node.loop, original.inputs[1])) if node.op == "stack" else None
        if found and found[0] in rebuilt:
            whole, start, length = found
            stack = build.stack(node.inputs[0], rebuilt[whole])
            rows = build.slice_along(stack, whole.attribute + 1, start, length)
            node = build.reshape(rows, node.shape)
        rebuilt[original] = node
        return node

    # As the first roots, the concatenations are rebuilt before the stacks of their parts.
    wholes = [whole for whole, _, _ in within.values()]
    return simplify(replace((*wholes, *graph), rule)[len(wholes) :])

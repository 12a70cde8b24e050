"""Computing element-wise work block by block, where only the blocks are read."""

import functools

from netrt.ir import build
from netrt.ir.dims import Dim, surely_at_least, total
from netrt.ir.graph import ELEMENTWISE, Graph, Node, replace, users, walk
from netrt.ir.simplify import simplify


def slice_first(graph: Graph) -> Graph:
    """Turn `(a + b)[..., :k]` into `a[..., :k] + b[..., :k]`, which fuses with what reads it."""
    readers = users(graph)
    # For each value that is read only in blocks of its last axis: their starts and widths.
    blocks: dict[Node, set[tuple[Dim, Dim]]] = {}
    for node in reversed(walk(graph)):
        keeps_rows = node.op == "reshape" and node.shape[-1:] == node.inputs[0].shape[-1:]
        if node.shape and (node.op in ELEMENTWISE or keeps_rows):
            wanted = [_blocks_read_by(reader, blocks) for reader in readers[node]]
            distinct = set().union(*wanted)
            if all(wanted) and surely_at_least(
                node.shape[-1], total(width for _, width in distinct)
            ):
                blocks[node] = distinct
    rebuilt: dict[Node, Node] = {}

    @functools.cache
    def block(node: Node, start: Dim, width: Dim) -> Node:
        if node not in blocks:
            return build.slice_along(rebuilt[node], len(node.shape) - 1, start, width)
        operands = [block(x, start, width) for x in node.inputs]
        return Node(node.op, operands, (*node.shape[:-1], width), node.dtype)

    def rule(original: Node, node: Node) -> Node:
        # In order, so that `block` never recurses far.
        for start, width in blocks.get(original, ()):
            block(original, start, width)
        if original.op == "slice" and original.inputs[0] in blocks:
            node = block(original.inputs[0], original.attribute[0][-1], original.shape[-1])
        rebuilt[original] = node
        return node

    return simplify(replace(graph, rule))


def _blocks_read_by(
    reader: Node | None, blocks: dict[Node, set[tuple[Dim, Dim]]]
) -> set[tuple[Dim, Dim]]:
    """Empty if it reads its input in another way."""
    if reader is None or reader.op != "slice":
        return blocks.get(reader, set()) if reader else set()
    return {(reader.attribute[0][-1], reader.shape[-1])} if is_column_block(reader) else set()


def is_column_block(node: Node) -> bool:
    """Whether it is a slice of the last axis alone, without gaps."""
    if node.op != "slice" or not node.shape:
        return False
    start, width = node.attribute[0][-1], node.shape[-1]
    return node.key() == build.slice_along(node.inputs[0], len(node.shape) - 1, start, width).key()

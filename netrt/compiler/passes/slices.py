"""Computing element-wise work block by block, where only the blocks are read."""

import functools

from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, surely_at_least, total
from netrt.ir.graph import Graph, Node, replace, users, walk
from netrt.ir.simplify import simplify


def slice_first(graph: Graph) -> Graph:
    """Turn `(a + b)[..., :k]` into `a[..., :k] + b[..., :k]`, which fuses with what reads it."""
    readers = users(graph)
    # For each value that is read only in blocks of its last axis: their starts and widths.
    blocks: dict[Node, set[tuple[Dim, Dim]]] = {}
    for node in reversed(walk(graph)):
        keeps_rows = isinstance(node.op, p.Reshape) and node.shape[-1:] == node.inputs[0].shape[-1:]
        if node.shape and (node.op.is_elementwise or keeps_rows):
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
        if isinstance(node.op, p.Reshape):
            return build.reshape(operands[0], (*node.shape[:-1], width))
        return Node(node.op, operands)

    def rule(original: Node, node: Node) -> Node:
        # In order, so that `block` never recurses far.
        for start, width in blocks.get(original, ()):
            block(original, start, width)
        if (columns := column_block(original)) and original.inputs[0] in blocks:
            node = block(original.inputs[0], *columns)
        rebuilt[original] = node
        return node

    return simplify(replace(graph, rule))


def _blocks_read_by(
    reader: Node | None, blocks: dict[Node, set[tuple[Dim, Dim]]]
) -> set[tuple[Dim, Dim]]:
    """Empty if it reads its input in another way."""
    if reader is None:
        return set()
    return {columns} if (columns := column_block(reader)) else blocks.get(reader, set())


def column_block(node: Node) -> tuple[Dim, Dim] | None:
    """The start and the width of a slice of the last axis alone, without gaps."""
    match node.op:
        case p.Slice((*starts, start), steps, (*shape, width)):
            is_whole = not any(starts) and (*shape,) == node.inputs[0].shape[:-1]
            return (start, width) if is_whole and set(steps) == {1} else None
    return None

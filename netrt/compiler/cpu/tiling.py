"""The passes that turn `matmul` into the two primitives of a tiled product.

`pack(b)` lays b out as panels `[..., panel, K, width]`, so that a tile reads it in one stream. As a
node of its own it is outside any loop in which b does not change. `product(a, packed, *addends)`
multiplies by it.
"""

import math

from netrt.compiler import build
from netrt.compiler.cpu.target import Target
from netrt.compiler.extents import Extent, Polynomial
from netrt.compiler.ir import (
    DType,
    Graph,
    Loop,
    Node,
    depth,
    replace,
    rewrite,
    users,
    without_reshapes,
)
from netrt.compiler.passes.simplify import simplify

__all__: list[str] = []

_MOST_TILE_ROWS = 12
_MOST_SYMBOLIC_TILE_ROWS = 6  # there is code for each lower height too
_TYPICAL_EXTENT = 192  # stands in for a symbolic one when tiles are compared


def tile_products(graph: Graph, target: Target) -> Graph:
    def rule(node: Node) -> Node | None:
        if node.op != "matmul":
            return None
        a, b = node.inputs
        width = _panel_width(target, node.dtype, *node.shape[-2:])
        *batch, rows, columns = b.shape
        # The last panel is padded. A symbolic count of columns leaves room for any padding.
        padded = (
            columns + width if isinstance(columns, Polynomial) else -(-columns // width) * width
        )
        packed = Node("pack", [b], (*batch, padded * rows), b.dtype, width)
        return Node("product", [a, packed], node.shape, node.dtype, width)

    return rewrite(graph, rule)


def fold_additions(graph: Graph) -> Graph:
    """Add to a product while its tiles are in registers."""
    readers = users(graph)

    def terms_of_sum(original: Node, node: Node, scope: Loop | None) -> list[Node]:
        """A sum that is made anew in every step, and for nothing else, need not be made at all."""
        inner = without_reshapes(original)
        alone = len(readers[original]) == len(readers[inner]) == 1
        if alone and inner.scope and _without_ones(inner) == _without_ones(original):
            total = without_reshapes(node)
            if total.op == "add" and inner.scope is scope:
                return list(total.inputs)
        return [node]

    def rule(original: Node, node: Node) -> Node | None:
        if node.op != "add":
            return None
        for side in (0, 1):
            source, other = original.inputs[side], node.inputs[1 - side]
            product = without_reshapes(node.inputs[side])
            if source.op == "reshape" and len(readers[source]) == 1:
                source = source.inputs[0]
            if (
                product.op == "product"
                and len(readers[source]) == 1
                and source.op != "reshape"
                and _without_ones(product) == _without_ones(node)
                and depth(other.scope) <= depth(product.scope)
            ):
                terms = terms_of_sum(original.inputs[1 - side], other, product.scope)
                addends = [build.reshape(term, product.shape) for term in terms]
                return build.reshape(product.with_inputs([*product.inputs, *addends]), node.shape)
        return None

    return simplify(replace(graph, rule))


def tile_rows(target: Target, vectors: int, rows: Extent) -> int:
    """The height of tiles that are `vectors` wide: as even as fits the registers."""
    most = min(_MOST_TILE_ROWS, (target.vector_registers - vectors - 1) // vectors)
    if isinstance(rows, Polynomial):
        return min(most, _MOST_SYMBOLIC_TILE_ROWS)
    return math.ceil(rows / math.ceil(rows / most))


def _panel_width(target: Target, dtype: DType, rows: Extent, columns: Extent) -> int:
    lanes = target.lanes(dtype)
    m, n = (_TYPICAL_EXTENT if isinstance(x, Polynomial) else x for x in (rows, columns))

    def cycles(vectors: int) -> float:
        """Per step of K, for a core with two FMA units of latency four, and two load ports."""
        height = tile_rows(target, vectors, m)
        heights = [height] * (m // height) + [m % height] * bool(m % height)
        streaming = 2 * vectors  # the panel comes from the second-level cache
        tiles = sum(max(4, h * vectors / 2, (h + vectors) * 0.7, streaming) for h in heights)
        return tiles * math.ceil(n / (vectors * lanes))

    widths = [4, 3, 2, 1] if target.vector_registers > 16 else [2, 3, 4, 1]
    return lanes * min(widths, key=cycles)


def _without_ones(node: Node) -> list[Extent]:
    return [extent for extent in node.shape if extent != 1]

"""The pass that turns a `Matmul` into the two operations of a tiled product.

`Pack` lays the right factor out in panels, so that a tile reads it in one stream. As a node of its
own it is outside any loop in which that factor does not change. `Gemm` multiplies by it.
"""

import math

from netrt.compiler.cpu.target import Target
from netrt.compiler.primitives import Gemm, Pack
from netrt.ir.dims import Dim, Polynomial
from netrt.ir.graph import Graph, Node, rewrite
from netrt.ir.primitives import DType, Matmul

_MOST_TILE_ROWS = 12
_MOST_SYMBOLIC_TILE_ROWS = 6  # there is code for each lower height too
_TYPICAL_EXTENT = 192  # stands in for a symbolic one when tiles are compared


def tile_matmuls(graph: Graph, target: Target) -> Graph:
    def rule(node: Node) -> Node | None:
        if not isinstance(node.op, Matmul):
            return None
        a, b = node.inputs
        width = _panel_width(target, node.dtype, *node.shape[-2:])
        return Node(Gemm(width, b.shape[-1]), [a, Node(Pack(width), [b])])

    return rewrite(graph, rule)


def tile_rows(target: Target, vectors: int, rows: Dim) -> int:
    """The height of tiles that are `vectors` wide: as even as fits the registers."""
    most = min(_MOST_TILE_ROWS, (target.vector_registers - vectors - 1) // vectors)
    if isinstance(rows, Polynomial):
        return min(most, _MOST_SYMBOLIC_TILE_ROWS)
    return math.ceil(rows / math.ceil(rows / most))


def _panel_width(target: Target, dtype: DType, rows: Dim, columns: Dim) -> int:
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

"""The pass that turns a `Matmul` into the two operations of a tiled product.

`Pack` lays the right factor out in panels, so that a tile reads it in one stream. As a node of its
own it is outside any loop in which that factor does not change. `Gemm` multiplies by it.
"""

import math

import numpy as np

from netrt.compiler.cpu.target import Target
from netrt.compiler.passes.constants import fold_constants
from netrt.compiler.passes.narrow import keep_weights_narrow
from netrt.compiler.primitives import Gemm, Pack
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Polynomial, product
from netrt.ir.graph import Graph, Node, rewrite, without_reshapes
from netrt.ir.primitives import INT32, Constant, DType, Matmul, Row, replaced

_MOST_TILE_ROWS = 12
_MOST_SYMBOLIC_TILE_ROWS = 6  # there is code for each lower height too
_TYPICAL_EXTENT = 192  # stands in for a symbolic one when tiles are compared


def has_kernel(node: Node) -> bool:
    """It widens bfloat16, or multiplies int16 by small integers, which processors do in pairs."""
    if isinstance(node.op, p.FromBfloat16):
        return True
    if not isinstance(node.op, Matmul) or node.dtype != INT32:
        return False
    a, b = node.inputs
    return a.dtype == np.int16 and b.dtype in (np.int8, np.int16) and isinstance(a.shape[-1], int)


def tile_matmuls(graph: Graph, target: Target) -> Graph:
    def rule(node: Node) -> Node | None:
        if not isinstance(node.op, Matmul):
            return None
        (a, b), group = node.inputs, 1 if node.dtype.kind == "f" else 2
        if group == 2:
            a, b = build.cast(a, np.dtype(np.int16)), _in_bytes_if_they_do(b)
            if a.shape[-1] // 2 * 2 != a.shape[-1]:
                a, b = _with_zeros(a, len(a.shape) - 1), _with_zeros(b, len(b.shape) - 2)
        width = _panel_width(target, node.dtype, node.shape[-2], node.shape[-1], b.dtype.itemsize)
        a, *axes = _windows(a, group) or (a, 1, 1)
        return Node(Gemm(width, b.shape[-1], *axes), [a, Node(Pack(width, group), [b])])

    def suits_integers(a: Node) -> bool:
        """Only x86 multiplies them in pairs. A convolution's windows would have to be copied."""
        return target.is_x86 and _windows(a, 1) is None

    return rewrite(keep_weights_narrow(graph, suits_integers), rule)


def _in_bytes_if_they_do(b: Node) -> Node:
    """Taking a zero point from stored bytes has made them int16."""
    if b.dtype != np.int16 or b.scope:
        return b
    (known,) = fold_constants((b,), widens=True)
    if isinstance(op := known.op, Constant) and -128 <= op.values.min() <= op.values.max() < 128:
        return build.constant(op.values.astype(np.int8))
    return b


def _with_zeros(x: Node, axis: int) -> Node:
    return build.concat([x, build.full(replaced(x.shape, axis, 1), 0, x.dtype)], axis)


def _windows(a: Node, group: int) -> tuple[Node, int, int] | None:
    """For a reshaped view: that view, and how many of its axes make the rows and the columns."""
    source = without_reshapes(a)
    if not source.op.is_view or not source.inputs or isinstance(source.op, Row):
        return None
    left, parts = [dim for dim in source.shape if dim != 1], []
    for dim in a.shape:
        counts = (n for n in range(len(left) + 1) if product(left[:n]) == dim)
        if (count := next(counts, None)) is None:
            return None
        parts.append(left[:count] or [1])
        del left[:count]
    *batch, rows, depth = parts
    if any(len(part) > 1 for part in batch) or len(rows) == len(depth) == 1:
        return None
    if not all(isinstance(dim, int) for dim in depth) or depth[-1] // group * group != depth[-1]:
        return None
    return build.reshape(source, [dim for part in parts for dim in part]), len(rows), len(depth)


def tile_rows(target: Target, vectors: int, rows: Dim) -> int:
    """The height of tiles that are `vectors` wide: as even as fits the registers."""
    most = min(_MOST_TILE_ROWS, (target.vector_registers - vectors - 1) // vectors)
    if isinstance(rows, Polynomial):
        return min(most, _MOST_SYMBOLIC_TILE_ROWS)
    return math.ceil(rows / math.ceil(rows / most))


def _panel_width(target: Target, dtype: DType, rows: Dim, columns: Dim, itemsize: int) -> int:
    lanes = target.lanes(dtype)
    m, n = (_TYPICAL_EXTENT if isinstance(x, Polynomial) else x for x in (rows, columns))

    def cycles(vectors: int) -> float:
        """Per step of K, for a core with two FMA units of latency four, and two load ports."""
        height = tile_rows(target, vectors, m)
        heights = [height] * (m // height) + [m % height] * bool(m % height)
        streaming = min(itemsize, 4) / 2 * vectors  # the panel comes from the second-level cache
        tiles = sum(max(4, h * vectors / 2, (h + vectors) * 0.7, streaming) for h in heights)
        return tiles * math.ceil(n / (vectors * lanes))

    widths = [4, 3, 2, 1] if target.vector_registers > 16 else [2, 3, 4, 1]
    widths += [8] * (itemsize < 4 and m == 1 and target.vector_registers > 16)
    return lanes * min(widths, key=cycles)

"""Multiplying by weights in the narrow type that they are stored in, and scaling afterwards."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrt.compiler.passes.matmuls import is_given
from netrt.devices.device import HOST
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.graph import Graph, Node, rewrite
from netrt.ir.simplify import simplified

_VIEWS = p.Reshape, p.Transpose, p.Slice, p.Broadcast
_MOST_PARTS = 4  # of a matrix's rows, each with scales of its own
# For which rounding the left operand pays, and leaves it 12 bits or more.
_FEWEST_COLUMNS, _INTEGER_DEPTHS = 128, range(64, 4097)


class _Narrow(NamedTuple):
    """A float32 value is its data, widened, times `scales[places]`. uint16 stands for bfloat16."""

    data: Node
    scales: Node | None = None
    places: NDArray[Any] | None = None


def keep_weights_narrow(graph: Graph, suits_integers: Callable[[Node], bool]) -> Graph:
    """A `Matmul` then has a narrow right operand. `suits_integers` is asked about the left."""
    found: dict[Node, _Narrow] = {}

    def rule(node: Node) -> Node | None:
        if isinstance(node.op, p.Matmul) and node.inputs[1] in found:
            return _product(node, found[node.inputs[1]], suits_integers(node.inputs[0]))
        if isinstance(node.op, p.Take) and node.inputs[0] in found:
            return _rows(node, found[node.inputs[0]])
        if node.dtype == p.FLOAT32 and (narrow := _as_narrow(node, found)):
            found[node] = narrow
        return None

    changed = rewrite(graph, rule)
    return rewrite(changed, simplified) if found else graph


def _as_narrow(node: Node, found: dict[Node, _Narrow]) -> _Narrow | None:
    op, parts = node.op, [found.get(x) for x in node.inputs]
    if not node.inputs or not all(isinstance(dim, int) for dim in (*node.shape, *op.dims)):
        return None
    x, first = node.inputs[0], parts[0]
    if isinstance(op, p.FromBfloat16) or (isinstance(op, p.Cast) and x.dtype in ("i1", "f2")):
        return _Narrow(x) if is_given(x) else None
    if first is None:
        return None
    data, scales, places = first
    if isinstance(op, p.Capture):
        return first
    if isinstance(op, _VIEWS):
        moved: Any = None if places is None else op.apply(HOST.arrays, places)
        return _Narrow(Node(op, [data]), scales, moved)
    if op is p.mul and scales is None and isinstance(node.inputs[1].op, p.Broadcast):
        (factors,) = node.inputs[1].inputs
        shape = p.ints(factors.shape)
        numbers = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        flat = build.reshape(factors, [numbers.size])
        return _Narrow(data, flat, np.broadcast_to(numbers, p.ints(node.shape)))
    kinds = {part and (part.data.dtype, part.scales is None) for part in parts}
    return _joined(op, parts) if isinstance(op, p.Concat) and len(kinds) == 1 else None


def _joined(op: p.Concat, parts: Any) -> _Narrow:
    data = Node(op, [part.data for part in parts])
    if parts[0].scales is None:
        return _Narrow(data)
    starts = itertools.accumulate((part.scales.size for part in parts), initial=0)
    places = [part.places + start for part, start in zip(parts, starts, strict=False)]
    scales = build.concat([part.scales for part in parts], 0)
    return _Narrow(data, scales, np.concatenate(places, op.axis))


def _times(x: Node, factors: Node) -> Node:
    return build.elementwise(p.mul, x, build.broadcast(factors, x.shape))


def _picked(scales: Node, places: NDArray[Any]) -> Node:
    column = build.reshape(scales, [scales.size, 1])
    picked = build.take(column, build.constant(places.astype(np.int64).ravel()))
    return build.reshape(picked, places.shape)


def _in_integers(a: Node, data: Node) -> Node:
    """Each row of `a` becomes int16, as finely as the sums allow: that costs some 1e-5 of it."""
    depth, axis = p.ints(a.shape[-1:])[0], len(a.shape) - 1
    most = min((1 << 15) - 1, (1 << 31) // (128 * depth) - 1)
    largest = build.reduce(p.Reduction.MAX, build.elementwise(p.abs_, a), [axis])
    largest = build.elementwise(p.maximum, largest, build.full(largest.shape, 1e-30, a.dtype))
    limit = build.full(largest.shape, most, a.dtype)
    steps = build.elementwise(p.round_, _times(a, build.elementwise(p.div, limit, largest)))
    sums = Node(p.Matmul(p.INT32), [build.cast(steps, np.dtype(np.int16)), data])
    return _times(build.cast(sums, a.dtype), build.elementwise(p.div, largest, limit))


def _product(node: Node, b: _Narrow, suits_integers: bool) -> Node | None:
    a, (data, scales, places) = node.inputs[0], b
    if scales is None or places is None:
        return Node(node.op, [a, data])
    axis = places.ndim - 2
    rows = np.moveaxis(places, axis, 0).reshape(places.shape[axis], -1)
    ends = [0, *(np.flatnonzero((rows[1:] != rows[:-1]).any(1)) + 1).tolist(), len(rows)]
    if len(ends) > _MOST_PARTS + 1:
        return None
    total = None
    for start, end in itertools.pairwise(ends):
        left = build.slice_along(a, axis + 1, start, end - start)
        right = build.slice_along(data, axis, start, end - start)
        is_large = right.dtype == np.int8 and places.shape[-1] >= _FEWEST_COLUMNS
        if suits_integers and is_large and end - start in _INTEGER_DEPTHS:
            term = _in_integers(left, right)
        else:
            term = Node(node.op, [left, right])
        term = _times(term, _picked(scales, places[..., start : start + 1, :]))
        total = build.elementwise(p.add, total, term) if total else term
    return total


def _rows(node: Node, table: _Narrow) -> Node | None:
    """Of an embedding."""
    (data, scales, places), indices = table, node.inputs[1]
    rows = Node(node.op, [data, indices])
    wide = (
        Node(p.FromBfloat16(), [rows]) if rows.dtype == np.uint16 else build.cast(rows, node.dtype)
    )
    if scales is None or places is None:
        return wide
    if places.ndim != 2 or (places != places[:, :1]).any():
        return None
    return _times(wide, Node(node.op, [_picked(scales, places[:, :1]), indices]))

"""The order in which a value's axes lie in memory.

A matmul writes rows, so a convolution leaves the channels last, whatever the graph's axes say. What
is computed from its result keeps that order, and so no transposed copy is made between two layers.
"""

from collections.abc import Sequence

from netrt.compiler.primitives import Gemm
from netrt.compiler.schedule.views import View, viewed
from netrt.ir import primitives as p
from netrt.ir.dims import typical
from netrt.ir.graph import Node


def axis_orders(nodes: Sequence[Node]) -> dict[Node, list[int]]:
    """The outermost axis first, for the values that follow a matmul's."""
    orders: dict[Node, list[int]] = {}
    views: dict[Node, View] = {}
    for node in nodes:
        sources = [views[x] for x in node.inputs if x in views]
        follows = node.op.is_elementwise or isinstance(node.op, p.Concat | p.Reduce)
        if isinstance(node.op, Gemm):
            views[node] = View.new(*node.type)
        elif node.op.is_view and sources and (view := viewed(sources[0], node)):
            views[node] = view
        elif follows and (whole := [view for view in sources if not _repeats(view)]):
            orders[node] = _order(max(whole, key=_long_axes))
            views[node] = View.new(*node.type, orders[node])
    return orders


def _repeats(view: View) -> bool:
    return any(dim != 1 and step == 0 for dim, step in zip(view.shape, view.strides, strict=True))


def _long_axes(view: View) -> int:
    return sum(dim != 1 for dim in view.shape)


def _order(view: View) -> list[int]:
    """Axes of size 1 stay where they are, unless that is last: a concatenation may grow them."""
    axes = range(len(view.shape))
    long = [axis for axis in axes if view.shape[axis] != 1]
    ranked = sorted(long, key=lambda axis: -abs(typical(view.strides[axis])))
    return [*axes] if ranked == long else [*(axis for axis in axes if axis not in long), *ranked]

"""Computing, while compiling, all that depends on constants alone."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.compiler.primitives import Pack
from netrt.devices.device import HOST
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import Polynomial
from netrt.ir.graph import Graph, Node, replace, users
from netrt.ir.simplify import simplify

_FEW_ELEMENTS = 4096  # that are stored, however few they were made from
FEWEST_NARROW = 1024  # elements of a weight, for it to be worth keeping narrow


def fold_constants(graph: Graph, widens: bool = False) -> Graph:
    """Unless it `widens`, narrow weights stay narrow."""
    readers = users(graph)
    values: dict[Node, NDArray[Any]] = {}
    with np.errstate(all="ignore"):
        for node in readers:
            if isinstance(node.op, p.Capture) and node.inputs[0] in values:
                values[node] = values[node.inputs[0]]
            elif all(x in values for x in node.inputs) and _is_foldable(node, values, widens):
                values[node] = node.op.apply(HOST.arrays, *(values[x] for x in node.inputs))

    def rule(original: Node, node: Node) -> Node | None:
        is_last = original in values and not all(x in values for x in readers[original])
        if not is_last or not node.inputs:
            return None
        return build.broadcast(build.constant(distinct(values[original])), node.shape)

    folded = replace(graph, rule)
    return graph if folded == graph else simplify(folded)


def distinct(x: NDArray[Any]) -> NDArray[Any]:
    """With one entry on each axis along which it repeats."""
    return x[(*(slice(None) if stride else slice(1) for stride in x.strides), ...)]


def _is_foldable(node: Node, values: dict[Node, NDArray[Any]], widens: bool) -> bool:
    op = node.op
    if isinstance(op, p.Input | p.Parameter | p.Control | p.Result):
        return False
    if any(isinstance(dim, Polynomial) for dim in (*node.shape, *op.dims)):
        return False
    size = math.prod(p.ints(node.shape))
    if isinstance(op, p.Cast | p.FromBfloat16) and size >= FEWEST_NARROW:
        x = values[node.inputs[0]]
        if x.itemsize < min(node.dtype.itemsize, 4) and distinct(x).size == size:
            return widens
    if size <= _FEW_ELEMENTS or isinstance(op, Pack | p.Constant | p.Broadcast):
        return type(op).evaluate is not p.Primitive.evaluate
    stored = sum(distinct(values[x]).nbytes for x in node.inputs)
    # Nothing that is made from little is stored.
    is_small = size * node.dtype.itemsize <= stored * (1.5 if isinstance(op, p.Concat) else 1)
    return is_small and type(op).evaluate is not p.Primitive.evaluate

"""A graph with other dims in place of its symbols."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from netrt.ir import build, dims
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Polynomial
from netrt.ir.graph import Graph, Node, replace
from netrt.ir.regions import Region


def with_dims(graph: Graph, values: Mapping[str, Dim]) -> Graph:
    """No type rule is applied, so the caller can see what goes wrong at these values."""

    @functools.cache
    def dim(old: Dim) -> Dim:
        return dims.substitute(old, values)

    @functools.cache
    def region(old: Any) -> Any:
        counts = {name: dim(x) for name, x in vars(old).items() if isinstance(x, Polynomial)}
        return dataclasses.replace(old, parent=old.parent and region(old.parent), **counts)

    def rule(_: Node, node: Node) -> Node:
        op: Any = node.op.map_dims(dim)
        shape = tuple(map(dim, node.shape))
        if isinstance(op, p.Scalar) and isinstance(op.value, Polynomial):
            return build.scalar(dim(op.value), node.dtype)
        if isinstance(op, p.Reshape | p.Broadcast | p.Reduce) and shape == node.inputs[0].shape:
            return node.inputs[0]
        if regions := {key: region(x) for key, x in op.attributes.items() if isinstance(x, Region)}:
            op = dataclasses.replace(op, **regions)
        return Node(op, node.inputs, p.ArrayType(shape, node.dtype))

    return replace(graph, rule)

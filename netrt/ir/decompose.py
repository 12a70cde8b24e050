"""Replacing the primitives that a back end has no code for with their decompositions."""

from collections.abc import Callable
from typing import Any

from netrt.ir import primitives as p
from netrt.ir.graph import Graph, Node, rewrite
from netrt.ir.tracing.tracer import Tracer


def decompose(graph: Graph, is_native: Callable[[Node], bool] = lambda node: False) -> Graph:
    """Also drops custom gradients, so the result is for running, and not for differentiating."""
    xp = Tracer.beside(graph)

    def rule(node: Node) -> Node | None:
        if isinstance(node.op, p.CustomResult):
            return node.inputs[1]
        if type(node.op).decompose is p.Primitive.decompose or is_native(node):
            return None
        op, operands = node.op.map_dims(xp.guards.wrap), [*map(xp.wrap, node.inputs)]

        def body() -> list[Any]:
            result = op.decompose(xp, *operands)
            return [] if result is None else [result]

        results, checks = xp.in_region(node.scope, body)
        assert not checks, "a primitive never fails"
        return results[0].node if results else None

    return rewrite(graph, rule)

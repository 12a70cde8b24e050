"""Letting a `Gemm` take over the additions that follow it."""

from netrt.compiler.primitives import Gemm
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import Dim
from netrt.ir.graph import Graph, Node, replace, users, without_reshapes
from netrt.ir.regions import Region, depth
from netrt.ir.simplify import simplify


def fuse_epilogues(graph: Graph) -> Graph:
    """Add to a product while its tiles are in registers."""
    readers = users(graph)

    def terms_of_sum(original: Node, node: Node, scope: Region | None) -> list[Node]:
        """A sum that is made anew in every step, and for nothing else, need not be made at all."""
        inner = without_reshapes(original)
        alone = len(readers[original]) == len(readers[inner]) == 1
        if alone and inner.scope and _without_ones(inner) == _without_ones(original):
            total = without_reshapes(node)
            if total.op is p.add and inner.scope is scope:
                return list(total.inputs)
        return [node]

    def rule(original: Node, node: Node) -> Node | None:
        if node.op is not p.add:
            return None
        for side in (0, 1):
            source, other = original.inputs[side], node.inputs[1 - side]
            product = without_reshapes(node.inputs[side])
            if isinstance(source.op, p.Reshape) and len(readers[source]) == 1:
                source = source.inputs[0]
            if (
                isinstance(product.op, Gemm)
                and len(readers[source]) == 1
                and not isinstance(source.op, p.Reshape)
                and _without_ones(product) == _without_ones(node)
                and depth(other.scope) <= depth(product.scope)
            ):
                terms = terms_of_sum(original.inputs[1 - side], other, product.scope)
                addends = [build.reshape(term, product.shape) for term in terms]
                return build.reshape(product.with_inputs([*product.inputs, *addends]), node.shape)
        return None

    return simplify(replace(graph, rule))


def _without_ones(node: Node) -> list[Dim]:
    return [dim for dim in node.shape if dim != 1]

"""Rewriting a graph into one that is good to translate."""

from netrt.compiler.passes.fission import cut_loops
from netrt.compiler.passes.loops import hoist_matmuls, shorten_histories, sink_matmuls
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.decompose import decompose
from netrt.ir.graph import Graph, Node, rewrite
from netrt.ir.simplify import simplified, simplify
from netrt.ir.verifier import verify
from netrt.onnx.writing.translation import has_operator


def optimized(graph: Graph) -> Graph:
    graph = simplify(decompose(simplify(graph), has_operator))
    for each in (cut_loops, hoist_matmuls, sink_matmuls, shorten_histories, stack_histories):
        graph = each(graph)
    verify(graph)
    return graph


def stack_histories(graph: Graph) -> Graph:
    """A Scan stacks only what its steps give. Mostly the initial value is sliced off anyway."""

    def rule(node: Node) -> Node | None:
        if not isinstance(node.op, p.History):
            return simplified(node) if isinstance(node.op, p.Slice | p.Reshape) else None
        run = node.inputs[0]
        first, following = build.carried_values(run)[node.op.index]
        parts = [build.reshape(first, (1, *first.shape)), build.stack(run, following)]
        return build.concat(parts[::-1] if build.scan_of(run).reverse else parts, 0)

    return rewrite(graph, rule)

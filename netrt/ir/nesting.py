"""A graph laid out as nested blocks, for whatever must go through it in the order of execution."""

from netrt.ir import primitives as p
from netrt.ir.graph import Graph, Node, walk
from netrt.ir.regions import Region


class Nesting:
    """Gives each region, and the top level, the list of its nodes.

    A control node (a `Loop`, `Cond` or `CustomGradient`) comes after all that its regions read from
    outside, and before its results.
    """

    def __init__(self, graph: Graph) -> None:
        self.results: dict[Node, list[Node]] = {}
        self.owners: dict[Region, Node] = {}  # the control node of each region
        for node in walk(graph):
            if isinstance(node.op, p.Control):
                self.results[node] = []
                self.owners.update(dict.fromkeys(node.op.regions, node))
            elif isinstance(node.op, p.Result):
                self.results[node.inputs[0]].append(node)
        self.order = walk(graph, inputs_of=self.reads)
        self.bodies: dict[Region | None, list[Node]] = {x: [] for x in (None, *self.owners)}
        for node in self.order:
            self.bodies.setdefault(node.scope, []).append(node)

    def reads(self, node: Node) -> list[Node]:
        """A node's inputs and, for a control node, what its results take from its regions."""
        return [*node.inputs, *(x for y in self.results.get(node, ()) for x in y.inputs[1:])]

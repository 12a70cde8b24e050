"""Cutting a loop in two where some carried values never read the others, as in a stack of layers.

Each loop then has fewer weights to keep in the cache, and what passes from the first to the second
is a sequence, whose products can be done for all steps at once.
"""

import dataclasses

from netrt.compiler.passes.loops import is_weight_matmul
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.graph import Graph, Node, regions_in, replace, walk
from netrt.ir.regions import Scan
from netrt.ir.simplify import simplify


def cut_loops(graph: Graph) -> Graph:
    parents = {region.parent for region in regions_in(graph)}
    for run in walk(graph):
        match run.op:
            case p.Loop(Scan() as scan) if scan not in parents:
                if earlier := _independent_carries(run):
                    return cut_loops(simplify(_cut(graph, run, earlier)))
    return graph


def _inside(run: Node, roots: list[Node]) -> list[Node]:
    return [node for node in walk(roots) if node.scope is build.scan_of(run)]


def _carries(nodes: list[Node]) -> set[int]:
    return {node.op.index for node in nodes if isinstance(node.op, p.Carry)}


def _independent_carries(run: Node) -> list[int]:
    """Carries that read no others, if both they and the rest multiply a carry by a weight."""
    needs = [_inside(run, [following]) for _, following in build.carried_values(run)]
    products = {
        node: _carries(_inside(run, [node]))
        for nodes in needs
        for node in nodes
        if is_weight_matmul(node)
    }
    reads = [_carries(nodes) for nodes in needs]
    for start in range(len(needs)):
        group, more = {start}, {start}
        while more := {index for i in more for index in reads[i]} - group:
            group |= more
        own = any(products.get(node) for i in group for node in needs[i])
        if own and any(read - group for read in products.values()):
            return sorted(group)
    return []


def _cut(graph: Graph, run: Node, earlier: list[int]) -> Graph:
    pairs = build.carried_values(run)
    shared = set(_inside(run, [pairs[index][1] for index in earlier]))
    first = _Part(run, earlier, "a", None, set())
    second = _Part(run, [i for i in range(len(pairs)) if i not in earlier], "b", first, shared)

    def rule(original: Node, node: Node) -> Node | None:
        op = original.op
        if not isinstance(op, p.Result) or original.inputs[0] is not run:
            return None
        if isinstance(op, p.History | p.Final):
            part = first if op.index in earlier else second
            return Node(type(op)(part.indices.index(op.index)), [part.run])
        value = original.inputs[1]
        part = first if _carries(_inside(run, [value])) <= set(earlier) else second
        return original.with_inputs([part.run, part.moved(value)])

    return replace(graph, rule)


class _Part:
    """A new loop with some of the carries. It reads the `shared` values from the loop `before`."""

    def __init__(
        self, run: Node, indices: list[int], suffix: str, before: "_Part | None", shared: set[Node]
    ) -> None:
        self.indices, self._old, self._before, self._shared = indices, run, before, shared
        scan = build.scan_of(run)
        self._loop = dataclasses.replace(scan, name=scan.name + suffix)
        self._moved: dict[Node, Node] = {}
        pairs = [build.carried_values(run)[index] for index in indices]
        self.run = build.run_loop(
            self._loop, [x for x, _ in pairs], [self.moved(x) for _, x in pairs]
        )

    def moved(self, root: Node) -> Node:
        """A value of the old loop, in this one."""
        carried: set[Node] = set()
        for node in _inside(self._old, [root]):
            if isinstance(node.op, p.Carry) or any(x in carried for x in node.inputs):
                carried.add(node)
            if node not in self._moved:
                self._moved[node] = self._move(node, node in carried)
        return self._moved.get(root, root)

    def _move(self, node: Node, carried: bool) -> Node:
        match node.op:
            case p.Index():
                return build.index(self._loop)
            case p.Row():
                return build.row(node.inputs[0], self._loop)
            case p.Carry(index=index) if index in self.indices:
                return build.carry(self._loop, self.indices.index(index), node)
        if self._before and carried and (node in self._shared or isinstance(node.op, p.Carry)):
            return build.row(build.stack(self._before.run, self._before.moved(node)), self._loop)
        return node.with_inputs([self._moved.get(x, x) for x in node.inputs])

"""Cutting a loop in two where some carried values never read the others, as in a stack of layers.

Each loop then has fewer weights to keep in the cache, and what passes from the first to the second
is a sequence, whose products can be done for all steps at once.
"""

import dataclasses
from collections.abc import Container, Iterable

from netrt.compiler.passes.loops import is_weight_matmul
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.graph import Graph, Node, regions_in, replace, walk
from netrt.ir.regions import Scan
from netrt.ir.simplify import simplify


def cut_loops(graph: Graph) -> Graph:
    whole: set[Scan] = set()  # found to have no cut
    given = graph
    while True:
        parents = {region.parent for region in regions_in(graph)}
        for run in (node for node in walk(graph) if isinstance(node.op, p.Loop)):
            if isinstance(scan := build.loop_of(run), Scan) and scan not in (*parents, *whole):
                if earlier := _independent_carries(run):
                    graph = _cut(graph, run, earlier)
                    break
                whole.add(scan)
        else:
            return graph if graph is given else simplify(graph)


def _inside(run: Node, roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    scan = build.scan_of(run)
    own = (x for x in roots if x.scope is scan and x not in known)
    return walk(own, known, lambda node: [x for x in node.inputs if x.scope is scan])


def _note_carries(run: Node, roots: Iterable[Node], reads: dict[Node, frozenset[int]]) -> None:
    """Enter the carries that each of their nodes depends on."""
    for node in _inside(run, roots, reads):
        own = [node.op.index] if isinstance(node.op, p.Carry) else []
        reads[node] = frozenset(own).union(*(reads.get(x, ()) for x in node.inputs))


def _independent_carries(run: Node) -> list[int]:
    """Carries that read no others, if both they and the rest multiply a carry by a weight.

    Of several such groups it is the nearest to half, so that a deep stack is cut in few rounds.
    """
    following, reads = [x for _, x in build.carried_values(run)], dict[Node, frozenset[int]]()
    _note_carries(run, following, reads)
    products = {node: read for node, read in reads.items() if read and is_weight_matmul(node)}
    multiplying: set[Node] = set()
    for node in reads:
        if node in products or not multiplying.isdisjoint(node.inputs):
            multiplying.add(node)
    groups = []
    for start in range(len(following)):
        group, more = {start}, {start}
        while more := {index for i in more for index in reads.get(following[i], ())} - group:
            group |= more
        own = any(following[i] in multiplying for i in group)
        if own and any(read - group for read in products.values()):
            groups.append(sorted(group))
    return min(groups, key=lambda group: abs(2 * len(group) - len(following)), default=[])


def _cut(graph: Graph, run: Node, earlier: list[int]) -> Graph:
    pairs, reads = build.carried_values(run), dict[Node, frozenset[int]]()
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
        _note_carries(run, [value := original.inputs[1]], reads)
        part = first if reads.get(value, set()) <= set(earlier) else second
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
        self._carried: set[Node] = set()  # the old nodes that depend on a carry
        every = build.carried_values(run)
        pairs = [every[index] for index in indices]
        self.run = build.run_loop(
            self._loop, [x for x, _ in pairs], [self.moved(x) for _, x in pairs]
        )

    def moved(self, root: Node) -> Node:
        """A value of the old loop, in this one."""
        for node in _inside(self._old, [root], self._moved):
            if isinstance(node.op, p.Carry) or not self._carried.isdisjoint(node.inputs):
                self._carried.add(node)
            self._moved[node] = self._move(node, node in self._carried)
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

"""Which values the backward pass computes again, so that the forward pass saves the fewest bytes.

The values that it needs must be cut off from those that are costly to compute, by values that are
saved. That is a minimum cut, in which a node's capacity is its size.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from netrt.ir import build, dims
from netrt.ir import primitives as p
from netrt.ir.autodiff.activity import Activity
from netrt.ir.autodiff.values import is_always_recomputed
from netrt.ir.graph import Node, without_reshapes
from netrt.ir.regions import Scan

_CHEAP_CYCLES = 10  # a division is computed again, and an exponential is not
_CHEAP = p.Cast, p.Slice, p.Concat, p.Pad, p.Take

# A node is two vertices. Flow enters at "needed", and passes to "computed" by the node's capacity.
_Vertex: TypeAlias = tuple[Node, bool]
_NEEDED, _COMPUTED = False, True


def worth_recomputing(needed: Sequence[Node], activity: Activity) -> set[Node]:
    network = _Network(activity)
    starts = [(node, _NEEDED) for node in needed]
    for start in starts:
        while network.augment(start):
            pass
    # Of equal cuts, this is the one with the least to compute.
    reached = {node for node, side in network.search(starts) if side == _COMPUTED}
    return reached - network.carries.keys()


class _Network:
    def __init__(self, activity: Activity) -> None:
        # A carry's next value is in the carry's history, so one copy serves for both.
        self.carries = {
            source: activity.carry(run, index)
            for run in activity.nesting.owners.values()
            if isinstance(run.op, p.Loop)
            for index, (_, following) in enumerate(build.carried_values(run))
            if (source := without_reshapes(following)).scope is run.op.region
            and not isinstance(source.op, p.Carry)
        }
        self._residual: dict[_Vertex, dict[_Vertex, float]] = defaultdict(dict)
        self._expanded: set[Node] = set()

    def augment(self, start: _Vertex) -> bool:
        """Push flow along a shortest path to a value that cannot be computed again."""
        parents: dict[_Vertex, _Vertex] = {}
        for vertex in self.search([start], parents):
            if vertex[1] == _COMPUTED and self._sources(vertex[0]) is None:
                path = []
                while vertex != start:
                    path.append((parents[vertex], vertex))
                    vertex = parents[vertex]
                flow = min(self._residual[a][b] for a, b in path)
                for a, b in path:
                    self._residual[a][b] -= flow
                    self._residual[b][a] = self._residual[b].get(a, 0) + flow
                return True
        return False

    def search(
        self, starts: Sequence[_Vertex], parents: dict[_Vertex, _Vertex] | None = None
    ) -> Iterator[_Vertex]:
        """What can be reached by edges that have capacity left, breadth first."""
        parents = {} if parents is None else parents
        parents.update({start: start for start in starts})
        queue = deque(starts)
        while queue:
            yield (vertex := queue.popleft())
            self._expand(vertex[0])
            for other, capacity in self._residual[vertex].items():
                if capacity and other not in parents:
                    parents[other] = vertex
                    queue.append(other)

    def _expand(self, node: Node) -> None:
        if node not in self._expanded:
            self._expanded.add(node)
            capacity = math.inf if is_always_recomputed(node) else _bytes(node)
            self._residual[node, _NEEDED][node, _COMPUTED] = capacity
            for x in self._sources(node) or ():
                self._residual[node, _COMPUTED][x, _NEEDED] = math.inf

    def _sources(self, node: Node) -> Sequence[Node] | None:
        """What it would be computed from; None if that would cost too much."""
        op = node.op
        if is_always_recomputed(node):
            return node.inputs[isinstance(op, p.CustomResult) :]
        if node in self.carries:
            return [self.carries[node]]
        is_cheap = (
            op.cycles <= _CHEAP_CYCLES if isinstance(op, p.Elementwise) else isinstance(op, _CHEAP)
        )
        return node.inputs if is_cheap else None


def _bytes(node: Node) -> int:
    """Over all steps of the scans around it."""
    size, region = node.size, node.scope
    while region:
        size, region = size * (region.steps if isinstance(region, Scan) else 1), region.parent
    return max(dims.typical(size), 1) * node.dtype.itemsize

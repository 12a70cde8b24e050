"""From a graph to tasks: every value gets a place in memory, and views dissolve into strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from netrt.compiler.passes.matmuls import is_given
from netrt.compiler.schedule.views import Buffer, View
from netrt.ir import build
from netrt.ir.dims import Dim, Polynomial, symbol
from netrt.ir.graph import ELEMENTWISE, LOOP_RESULTS, REDUCTIONS, VIEWS, Loop, Node, walk

_COMPUTED = ELEMENTWISE | set(REDUCTIONS) | {"concat", "product", "take"}


class Place(NamedTuple):
    view: View
    writer: Task | None = None
    in_order: bool = False  # the view has all of the writer's elements, in the writer's order


@dataclass(eq=False)
class Task:
    """Work that writes `result`: a primitive, a "copy" or an "accumulate".

    A "loop" holds the tasks of its steps, and a "join" only stands for those that it comes after.
    """

    op: str
    scope: Loop | None
    operands: list[Place]
    result: View | None
    node: Node | None = None
    stored: bool = False  # something reads the result from memory, whatever is fused
    after: list[Task] = field(default_factory=list)
    body: list[Task] = field(default_factory=list)

    @property
    def inputs(self) -> list[Task]:
        """The tasks of the same scope that it waits for."""
        writers = [place.writer for place in self.operands if place.writer]
        return [writer for writer in writers if writer.scope is self.scope] + self.after


class PackedWeight(NamedTuple):
    """A packed matrix that is kept between calls, and made again when one of `inputs` changes."""

    inputs: list[int]
    tasks: list[Task]


def parity(loop: Loop) -> str:
    """The symbol that is 0 in a loop's first step, and flips after each."""
    return f"{loop.name}_parity"


class Lowering:
    def __init__(self, roots: Sequence[Node], packing: bool = False) -> None:
        self.tasks: list[Task] = []
        self.weights: list[PackedWeight] = []
        self._places: dict[Node, Place] = {}
        self._homes: dict[Node, View] = {}
        self._kept = {} if packing else _kept_weights(roots)
        nodes = walk(roots) if packing else _walk_up_to(roots, self._kept)
        self._runs = {node.loop: node for node in nodes if node.op == "loop"}
        self._loops = {
            loop: Task("loop", loop.parent, [], None, run) for loop, run in self._runs.items()
        }
        self._results = {node: _new_view(node) for node in nodes if node.op in ("stack", "total")}
        self._carries = self._carry_buffers(nodes)
        if packing:
            self._homes[roots[0]] = _new_view(roots[0], packed=True)
        for node in reversed(nodes):
            self._find_homes(node)
        for node in nodes:
            self._places[node] = self._lower(node)
        self.outputs = [self._in_memory(self._places[node], None).view for node in roots]

    # A value that must end up in some larger buffer is computed there, not copied there.

    def _destinations(self, node: Node) -> list[tuple[Node, View, Loop | None]]:
        """The values that a node wants in certain places, and the scope that puts them there."""
        if node.op == "stack":
            row = self._results[node].row(symbol(node.loop.name))
            return [(node.inputs[1], row, node.loop)]
        if node.op == "loop":
            return [
                (following, self._carry(node.loop, index, "next"), node.loop)
                for index, (_, following) in enumerate(build.carried_values(node))
            ]
        if node.op != "concat":
            return []
        whole = self._homes.setdefault(node, _new_view(node))
        ndim, axis = len(node.shape), node.attribute
        destinations = []
        for part, start, _ in build.parts_of(node):
            starts = build.replaced((0,) * ndim, axis, start)
            destinations.append((part, whole.sliced(starts, (1,) * ndim, part.shape), node.scope))
        return destinations

    def _find_homes(self, node: Node) -> None:
        for value, destination, scope in self._destinations(node):
            source = value.inputs[0] if value.op == "reshape" else value
            if source.op in _COMPUTED and source.scope is scope and source not in self._homes:
                home = destination.reshaped(source.shape)
                if home and (source.op != "product" or home.strides[-1] == 1):
                    self._homes[source] = home

    def _deliver(self, node: Node) -> list[Task]:
        """The tasks after which a node's destinations are filled."""
        tasks = []
        for value, destination, scope in self._destinations(node):
            place = self._places[value]
            if place.writer and place.view.reshaped(value.shape) == destination.reshaped(
                value.shape
            ):
                tasks.append(place.writer)
            else:
                tasks.append(self._add(Task("copy", scope, [place], destination, stored=True)))
        return tasks

    # A carried value lives in its history or, if nothing reads that, in two rows used in turn.

    def _carry_buffers(self, nodes: list[Node]) -> dict[tuple[Loop, int], tuple[View, bool]]:
        buffers = {(n.loop, n.attribute): (_new_view(n), True) for n in nodes if n.op == "history"}
        for loop, run in self._runs.items():
            for index, (first, _) in enumerate(build.carried_values(run)):
                pair = _new_view(build.broadcast(first, (2, *first.shape)))
                rows, _ = buffers.setdefault((loop, index), (pair, False))
                if len(first.shape) > 1 and first.shape[0] != 1:
                    rows.buffer.carried_rows = rows.shape[1], rows.strides[1]
        return buffers

    def _carry(self, loop: Loop, index: int, when: str) -> View:
        rows, is_history = self._carries[loop, index]
        t, turn = symbol(loop.name), symbol(parity(loop))
        row: dict[str, Dim]
        if not is_history:
            row = {"first": 0, "now": turn, "next": 1 - turn, "last": turn}
        elif loop.reverse:
            row = {"first": loop.steps, "now": t + 1, "next": t, "last": 0}
        else:
            row = {"first": 0, "now": t, "next": t + 1, "last": loop.steps}
        return rows.row(row[when])

    def _lower(self, node: Node) -> Place:
        if node in self._kept:
            packing = Lowering([node], packing=True)
            self.weights.append(PackedWeight(self._kept[node], packing.tasks))
            return Place(packing.outputs[0])
        if node.op in VIEWS:
            return self._view(node, self._places[node.inputs[0]])
        if node.op == "loop" or node.op in LOOP_RESULTS:
            return self._loop_result(node)
        match node.op:
            case "input" | "constant" | "scalar" | "iota":
                buffer = Buffer(node.op, node.size, node.dtype, node.attribute)
                return Place(View.whole(buffer, node.shape))
            case "step":
                return Place(
                    View.whole(Buffer("scalar", 1, node.dtype, symbol(node.loop.name)), ())
                )
            case "carry":
                return Place(self._carry(node.loop, node.attribute[1], "now"))
            case "concat":
                join = Task("join", node.scope, [], None, after=self._deliver(node))
                return Place(self._homes[node], self._add(join))
        operands = [self._places[x] for x in node.inputs]
        result = self._homes.get(node) or _new_view(node)
        if node.op not in ELEMENTWISE and node.op not in REDUCTIONS:
            pairs = zip(operands, node.inputs, strict=True)
            operands = [self._in_memory(place, x.scope) for place, x in pairs]
        if node.op == "scatter_add":  # it adds to a copy of the table
            operands[0] = Place(result, self._add(Task("copy", node.scope, operands[:1], result)))
        task = Task(node.op, node.scope, operands, result, node, stored=node in self._homes)
        return Place(result, self._add(task), in_order=True)

    def _view(self, node: Node, place: Place) -> Place:
        view, writer, _ = place
        match node.op:
            case "transpose":
                return Place(view.transposed(node.attribute), writer)
            case "broadcast":
                return Place(view.broadcast(node.shape), writer)
            case "slice":
                starts, steps = node.attribute
                return Place(view.sliced(starts, steps, node.shape), writer)
            case "row":
                return Place(view.row(symbol(node.inputs[1].loop.name)), writer)
        if reshaped := view.reshaped(node.shape):
            return place._replace(view=reshaped)
        return self._view(node, self._copy(place, node.scope))

    def _loop_result(self, node: Node) -> Place:
        loop, task = node.loop, self._loops[node.loop]
        self._deliver(node)
        match node.op:
            case "loop":
                for index, (first, _) in enumerate(build.carried_values(node)):
                    self._start(task, self._places[first], self._carry(loop, index, "first"))
                return Place(_new_view(node), self._add(task))
            case "history":
                return Place(self._carries[loop, node.attribute][0], task)
            case "final":
                return Place(self._carry(loop, node.attribute, "last"), task)
            case "total":
                total, zero = self._results[node], Buffer("scalar", 1, node.dtype, 0)
                self._start(task, Place(View(zero, 0, node.shape, (0,) * len(node.shape))), total)
                self._add(
                    Task("accumulate", loop, [self._places[node.inputs[1]]], total, stored=True)
                )
        return Place(self._results[node], task)

    def _start(self, loop: Task, value: Place, destination: View) -> None:
        loop.after.append(self._add(Task("copy", loop.scope, [value], destination, stored=True)))

    def _copy(self, place: Place, scope: Loop | None) -> Place:
        result = _new_view(build.full(place.view.shape, 0, place.view.dtype))
        return Place(result, self._add(Task("copy", scope, [place], result)), in_order=True)

    def _in_memory(self, place: Place, scope: Loop | None) -> Place:
        view = place.view
        if not view.buffer.in_memory:  # what it repeats is stored once
            pairs = zip(view.shape, view.strides, strict=True)
            distinct = replace(view, shape=tuple(1 if stride == 0 else n for n, stride in pairs))
            copy = self._copy(Place(distinct), scope)
            place = Place(copy.view.broadcast(view.shape), copy.writer)
        if place.writer:
            place.writer.stored = True
        return place

    def _add(self, task: Task) -> Task:
        (self._loops[task.scope].body if task.scope else self.tasks).append(task)
        for _, writer, _ in task.operands:
            # What comes from outside a loop must be there before the whole loop.
            waiting = task
            while writer and waiting.scope and waiting.scope is not writer.scope:
                waiting = self._loops[waiting.scope]
            if writer and waiting is not task:
                waiting.after.append(writer)
                writer.stored = True
        return task


def _new_view(node: Node, packed: bool = False) -> View:
    return View.whole(
        Buffer("packed" if packed else "temporary", node.size, node.dtype), node.shape
    )


def _kept_weights(roots: Sequence[Node]) -> dict[Node, list[int]]:
    """The packs worth keeping between calls, each with the inputs that it is made of."""
    return {
        node: [x.attribute for x in walk([node]) if x.op == "input"]
        for node in walk(roots)
        if node.op == "pack" and not isinstance(node.size, Polynomial) and is_given(node.inputs[0])
    }


def _walk_up_to(roots: Sequence[Node], ends: dict[Node, list[int]]) -> list[Node]:
    """Like `walk`, without what only the `ends` need."""
    nodes, needed = walk(roots), set(roots)
    for node in reversed(nodes):
        if node in needed and node not in ends:
            needed.update(node.inputs)
    return [node for node in nodes if node in needed]

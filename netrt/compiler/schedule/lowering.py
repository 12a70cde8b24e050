"""From a graph to tasks: every value gets a place in memory, and views dissolve into strides."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from netrt.compiler.passes.matmuls import is_given
from netrt.compiler.primitives import Accumulate, Copy, Dense, Gemm, Pack
from netrt.compiler.schedule import carries
from netrt.compiler.schedule.orders import axis_orders
from netrt.compiler.schedule.tasks import Place, Task
from netrt.compiler.schedule.views import Buffer, View, viewed
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import Polynomial, symbol
from netrt.ir.graph import Node, walk
from netrt.ir.regions import Region, Scan, While

_MOVABLE = p.Elementwise, p.Cast, p.Reduce, p.Concat, p.Merge, p.Take, Gemm  # they write anywhere
_INVERTIBLE = p.Reshape, p.Transpose


class PackedWeight(NamedTuple):
    """A packed matrix that is kept between calls, and made again when one of `inputs` changes."""

    inputs: list[int]
    tasks: list[Task]


class Lowering:
    def __init__(
        self, roots: Sequence[Node], packing: bool = False, keeps_packs: bool = False
    ) -> None:
        self.tasks: list[Task] = []
        self.weights: list[PackedWeight] = []
        self._places: dict[Node, Place] = {}
        self._homes: dict[Node, View] = {}
        self._kept = _kept_weights(roots) if keeps_packs else {}
        nodes = walk(roots, inputs_of=lambda node: () if node in self._kept else node.inputs)
        self._owners: dict[Region, Task] = {}
        for node in (node for node in nodes if isinstance(node.op, p.Control)):
            self._owners.update(dict.fromkeys(node.op.regions, Task(node.op, node.scope, [], None)))
        self._orders = axis_orders(nodes)
        self._carries = _place_carries(nodes)
        if packing:
            packed = Buffer("packed", roots[0].size, roots[0].dtype)
            self._homes[roots[0]] = View.whole(packed, roots[0].shape)
        for node in reversed(nodes):
            self._find_homes(node)
        for node in nodes:
            self._places[node] = self._lower(node)
        self.outputs = [self._in_memory(self._places[node], None).view for node in roots]

    # A value that must end up in some larger buffer is computed there, not copied there.

    def _home(self, node: Node) -> View:
        if node not in self._homes:
            self._homes[node] = View.new(*node.type, self._orders.get(node))
        return self._homes[node]

    def _destinations(self, node: Node) -> list[tuple[Node, View, Region | None]]:
        """The values that a node wants in certain places, and the scope that puts them there."""
        match node.op:
            case p.Stack() | p.Collect():
                loop = build.loop_of(node)
                return [(node.inputs[1], self._home(node).row(symbol(loop.name)), loop)]
            case p.Loop(loop):
                return [
                    (following, self._carries[loop, index].following, loop)
                    for index, (_, following) in enumerate(build.carried_values(node))
                ]
            case p.Merge():
                cond, *values = node.inputs
                branches = zip(values, cond.op.regions, strict=True)
                return [(value, self._home(node), branch) for value, branch in branches]
            case Dense():
                return [(node.inputs[0], self._home(node), None)]
            case p.Concat(axis):
                whole, zeros, ones = self._home(node), *([n] * len(node.shape) for n in (0, 1))
                return [
                    (x, whole.sliced(p.replaced(zeros, axis, start), ones, x.shape), node.scope)
                    for x, start, _ in build.parts_of(node)
                ]
        return []

    def _find_homes(self, node: Node) -> None:
        for value, destination, scope in self._destinations(node):
            home: View | None = destination
            # A loop's own values are read again, which a transposed home would slow down.
            views = (p.Reshape,) if isinstance(node.op, p.Loop | p.Result) else _INVERTIBLE
            while home and isinstance(op := value.op, views):
                value = value.inputs[0]
                if isinstance(op, p.Transpose):
                    home = home.transposed([op.axes.index(i) for i in range(len(op.axes))])
                else:
                    home = home.reshaped(value.shape)
            fits = isinstance(value.op, _MOVABLE) and value.scope is scope
            if home and fits and (not isinstance(value.op, Gemm) or home.strides[-1] == 1):
                self._homes.setdefault(value, home)

    def _deliver(self, node: Node) -> list[Task]:
        """The tasks after which a node's destinations are filled."""
        tasks = []
        for value, destination, scope in self._destinations(node):
            view, writer, _ = place = self._places[value]
            if writer and view.reshaped(value.shape) == destination.reshaped(value.shape):
                tasks.append(writer)
            else:
                tasks.append(self._add(Task(Copy(), scope, [place], destination, stored=True)))
        return tasks

    def _lower(self, node: Node) -> Place:
        if node in self._kept:
            packing = Lowering([node], packing=True)
            self.weights.append(PackedWeight(self._kept[node], packing.tasks))
            return Place(packing.outputs[0])
        match node.op:
            case op if op.is_view:
                return self._view(node, self._places[node.inputs[0]])
            case p.Input(index):
                return _leaf("input", node, index)
            case p.Constant(data):
                return _leaf("constant", node, data)
            case p.Scalar(value):
                return _leaf("scalar", node, value)
            case p.Iota():
                return _leaf("iota", node, None)
            case p.Index(loop):
                return _leaf("scalar", node, symbol(loop.name))
            case p.Carry(loop, index):
                return Place(self._carries[loop, index].now)
            case p.Control():
                return self._control(node)
            case p.Result():
                return self._result(node)
            case p.Concat() | Dense():
                join = Task(node.op, node.scope, [], None, after=self._deliver(node))
                return Place(self._home(node), self._add(join))
        return self._compute(node)

    def _compute(self, node: Node) -> Place:
        operands = [self._places[x] for x in node.inputs]
        stored, result = node in self._homes, self._home(node)
        if not node.op.is_elementwise and not isinstance(node.op, p.Reduce):
            pairs = zip(operands, node.inputs, strict=True)
            operands = [self._in_memory(place, x.scope) for place, x in pairs]
        if isinstance(node.op, p.ScatterRows):  # it changes a copy of the table
            operands[0] = Place(result, self._add(Task(Copy(), node.scope, operands[:1], result)))
        task = Task(node.op, node.scope, operands, result, stored)
        return Place(result, self._add(task), in_order=True)

    def _view(self, node: Node, place: Place) -> Place:
        if (view := viewed(place.view, node)) is None:
            return self._view(node, self._copy(place, node.scope))
        return Place(view, place.writer, place.in_order and isinstance(node.op, p.Reshape))

    def _control(self, node: Node) -> Place:
        task = self._owners[node.op.regions[0]]
        self._deliver(node)
        if isinstance(node.op, p.Loop):
            loop = node.op.region
            for index, (first, _) in enumerate(build.carried_values(node)):
                self._before(task, self._places[first], self._carries[loop, index].first)
            task.result = self._carries[loop, 0].first if isinstance(loop, While) else None
        else:
            task.result = View.new((), p.BOOL)
            self._before(task, self._places[node.inputs[0]], task.result)
        return Place(View.new(*node.type), self._add(task))

    def _result(self, node: Node) -> Place:
        region = node.inputs[0].op.regions[0]
        task = self._owners[region]
        self._deliver(node)
        match node.op:
            case p.History(index):
                history = self._carries[region, index].history
                assert history is not None
                return Place(history, task)
            case p.Final(index):
                last = Place(self._carries[region, index].last, task)
                # Only the code knows in which of its rows a while has ended.
                return self._copy(last, node.scope) if isinstance(region, While) else last
            case p.Total() | p.Collect():
                zeros = _leaf("scalar", build.full((1,) * len(node.shape), 0, node.dtype), 0)
                self._before(task, Place(zeros.view.broadcast(node.shape)), self._home(node))
        if isinstance(node.op, p.Total):
            term = self._places[node.inputs[1]]
            self._add(Task(Accumulate(), region, [term], self._home(node), stored=True))
        return Place(self._home(node), task)

    def _before(self, control: Task, value: Place, destination: View) -> None:
        copy = Task(Copy(), control.scope, [value], destination, stored=True)
        control.after.append(self._add(copy))

    def _copy(self, place: Place, scope: Region | None) -> Place:
        result = View.new(place.view.shape, place.view.dtype)
        return Place(result, self._add(Task(Copy(), scope, [place], result)), in_order=True)

    def _in_memory(self, place: Place, scope: Region | None) -> Place:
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
        (self._owners[task.scope].body if task.scope else self.tasks).append(task)
        for _, writer, _ in task.operands:
            # What comes from outside a region must be there before the whole loop or cond.
            waiting = task
            while writer and waiting.scope and waiting.scope is not writer.scope:
                waiting = self._owners[waiting.scope]
            if writer and waiting is not task:
                waiting.after.append(writer)
                writer.stored = True
        return task


def _leaf(kind: Any, node: Node, source: Any) -> Place:
    return Place(View.whole(Buffer(kind, node.size, node.dtype, source), node.shape))


def _place_carries(nodes: list[Node]) -> dict[tuple[Region, int], carries.Carried]:
    histories = {(x.inputs[0], x.op.index) for x in nodes if isinstance(x.op, p.History)}
    places: dict[tuple[Region, int], carries.Carried] = {}
    for run in (node for node in nodes if isinstance(node.op, p.Loop)):
        loop = build.loop_of(run)
        for index, (first, _) in enumerate(build.carried_values(run)):
            if isinstance(loop, Scan) and (run, index) in histories:
                places[loop, index] = carries.in_history(loop, first)
            elif isinstance(loop, While) and index == 0:
                places[loop, index] = carries.as_predicate()
            else:
                places[loop, index] = carries.in_turns(loop, first)
    return places


def _kept_weights(roots: Sequence[Node]) -> dict[Node, list[int]]:
    """The packs worth keeping between calls, each with the inputs that it is made of."""
    return {
        node: [x.op.index for x in walk([node]) if isinstance(x.op, p.Input)]
        for node in walk(roots)
        if isinstance(node.op, Pack)
        and not isinstance(node.size, Polynomial)
        and is_given(node.inputs[0])
    }

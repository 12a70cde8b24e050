"""From tasks to kernels: element-wise work and reductions over one shape share one pass.

Tasks are put on levels. One that needs another's result from memory is on a later level; one that
needs only the same element may share its level, and then its kernel. Nothing is computed twice.
"""

from dataclasses import dataclass, field

from netrt.compiler.primitives import Accumulate, Dense, Pack
from netrt.compiler.schedule.carries import parity
from netrt.compiler.schedule.kernels import (
    For,
    Fused,
    If,
    Instruction,
    Repack,
    Repeat,
    Routine,
    Schedule,
    Statement,
)
from netrt.compiler.schedule.lowering import Lowering
from netrt.compiler.schedule.tasks import Place, Task
from netrt.compiler.schedule.views import View, common_refinement
from netrt.ir import primitives as p
from netrt.ir.dims import Dims, symbol
from netrt.ir.graph import Graph, walk
from netrt.ir.regions import Region, Scan, While


def schedule(graph: Graph, keeps_packs: bool = True) -> Schedule:
    lowering = Lowering(graph, keeps_packs=keeps_packs)
    repacks = [Repack(weight.inputs, _statements(weight.tasks)) for weight in lowering.weights]
    return Schedule(repacks, _statements(lowering.tasks), lowering.outputs)


@dataclass(eq=False)
class _Group:
    shape: Dims
    tasks: list[Task] = field(default_factory=list)

    def admit(self, task: Task) -> bool:
        shape = common_refinement(self.shape, _shape(task))
        if shape is None:
            return False
        reductions = [x for x in (*self.tasks, task) if isinstance(x.op, p.Reduce)]
        if len({tuple(s == 0 for s in _result(x, shape).strides) for x in reductions}) > 1:
            return False  # the reduced axes must be the innermost loops
        self.shape = shape
        self.tasks.append(task)
        return True


def _statements(tasks: list[Task]) -> list[Statement]:
    tasks = walk(tasks)
    levels = _levels(tasks)
    by_level: dict[int, list[Task]] = {}
    for task in sorted(tasks, key=levels.__getitem__):
        by_level.setdefault(levels[task], []).append(task)
    units = _packing_late([unit for level in by_level.values() for unit in _grouped(level)])
    for unit in units:
        members = unit.tasks if isinstance(unit, _Group) else [unit]
        for writer in (writer for task in members for writer in task.inputs):
            writer.stored |= writer not in members
    return [
        _fused(unit) if isinstance(unit, _Group) else _single(unit)
        for unit in units
        if isinstance(unit, _Group) or not isinstance(unit.op, p.Concat | Dense)
    ]


def _is_fusible(task: Task) -> bool:
    return task.op.is_elementwise or isinstance(task.op, p.Reduce | Accumulate)


def _can_share_kernel(reader: Task, place: Place) -> bool:
    writer = place.writer
    return (
        writer is not None
        and place.in_order
        and _is_fusible(reader)
        and writer.op.is_elementwise
        and common_refinement(_shape(reader), _shape(writer)) is not None
    )


def _levels(tasks: list[Task]) -> dict[Task, int]:
    levels: dict[Task, int] = {}
    readers: dict[Task, list[tuple[Task, int]]] = {task: [] for task in tasks}
    for task in tasks:
        gaps = [(writer, 1) for writer in task.after]
        for place in task.operands:
            if place.writer in readers:
                gaps.append((place.writer, 0 if _can_share_kernel(task, place) else 1))
        levels[task] = max((levels[writer] + gap for writer, gap in gaps), default=0)
        for writer, gap in gaps:
            readers[writer].append((task, gap))
    # As early as possible is right for all but a value that can wait for its first reader's kernel.
    for task in reversed(tasks):
        if readers[task]:
            latest, gap = min((levels[reader] - gap, gap) for reader, gap in readers[task])
            if gap == 0:
                levels[task] = latest
    return levels


def _grouped(level: list[Task]) -> list[Task | _Group]:
    groups: list[_Group] = []
    position: dict[Task, int] = {}
    for task in (task for task in level if _is_fusible(task) and 0 not in _shape(task)):
        index = max((position.get(writer, 0) for writer in task.inputs), default=0)
        while index < len(groups) and not groups[index].admit(task):
            index += 1
        if index == len(groups):
            groups.append(_Group(tuple(dim for dim in _shape(task) if dim != 1), [task]))
        position[task] = index
    return [*groups, *(task for task in level if not _is_fusible(task))]


def _packing_late(units: list[Task | _Group]) -> list[Task | _Group]:
    """Pack a matrix just before it is first used, so that the copies are not all held at once."""
    order: dict[Task | _Group, None] = {}
    for unit in units:
        if isinstance(unit, Task):
            if isinstance(unit.op, Pack):
                continue
            order.update({writer: None for writer in unit.inputs if isinstance(writer.op, Pack)})
        order[unit] = None
    return [*order, *(unit for unit in units if unit not in order)]


def _fused(group: _Group) -> Fused:
    numbers = {task: number for number, task in enumerate(group.tasks)}
    instructions = []
    for task in group.tasks:
        operands: list[View | int] = [
            numbers[place.writer] if place.writer in numbers else _refined(place.view, group.shape)
            for place in task.operands
        ]
        result = _result(task, group.shape)
        stored = task.stored or isinstance(task.op, p.Reduce)
        instructions.append(
            Instruction(task.op, result.dtype, operands, result if stored else None)
        )
    return Fused(group.shape, instructions)


def _single(task: Task) -> Statement:
    def body(region: Region) -> list[Statement]:
        return _statements([each for each in task.body if each.scope is region])

    if isinstance(task.op, p.Loop) and isinstance(scan := task.op.region, Scan):
        return For(scan, body(scan))
    assert task.result is not None
    match task.op:
        case p.Loop(While() as loop):
            return Repeat(loop, task.result, body(loop))
        case p.Cond(if_true, if_false):
            return If(task.result, body(if_true), body(if_false))
    turn = symbol(parity(task.scope)) if isinstance(task.scope, Scan | While) else None
    return Routine(task.op, [place.view for place in task.operands], task.result, turn)


def _shape(task: Task) -> Dims:
    """What a fusible task iterates over."""
    return task.operands[0].view.shape


def _result(task: Task, shape: Dims) -> View:
    assert task.result is not None
    return _refined(task.result.broadcast(_shape(task)), shape)


def _refined(view: View, shape: Dims) -> View:
    refined = view.reshaped(shape)
    assert refined is not None, "splitting axes never needs a copy"
    return refined

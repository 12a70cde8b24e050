"""Which nodes are active: on a differentiable path from a chosen input to a chosen output."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from netrt.devices import Array
from netrt.devices.arrays import Step
from netrt.errors import Error
from netrt.ir import build, control
from netrt.ir import primitives as p
from netrt.ir.graph import Node
from netrt.ir.interpreter import Interpreter
from netrt.ir.nesting import Nesting
from netrt.ir.program import Program
from netrt.ir.regions import While
from netrt.ir.tracing.tracer import Tracer


class Activity:
    """The program must be simplified, so that equal nodes are one."""

    def __init__(self, program: Program, wrt: Collection[str], of: Sequence[str]) -> None:
        self.program, self.of, self.nesting = program, of, Nesting(program.roots)
        nodes, names = self.nesting.order, list(program.inputs)
        self.inputs = {
            names[x.op.index]: x
            for x in nodes
            if isinstance(x.op, p.Input) and names[x.op.index] in wrt
        }
        self._carries = {x.op: x for x in nodes if isinstance(x.op, p.Carry)}
        useful = _reachable([program.outputs[name] for name in of], self._sources)
        readers: dict[Node, list[Node]] = defaultdict(list)
        for node in useful:
            for x in self._sources(node):
                readers[x].append(node)
        starts = [x for x in self.inputs.values() if x in useful and x.dtype.kind in p.FLOATS]
        self.active = _reachable(starts, readers.__getitem__)

    def carry(self, run: Node, index: int) -> Node:
        """The node of a loop's carry, even if no step reads it."""
        node = build.carry(build.loop_of(run), index, run.inputs[index])
        return self._carries.setdefault(node.op, node)  # type: ignore[arg-type]

    def passes_through_while(self) -> bool:
        runs = (x.inputs[0] for x in self.active if isinstance(x.op, p.Final | p.Collect))
        loops = [loop for loop in map(build.loop_of, runs) if isinstance(loop, While)]
        if any(loop.max_steps is None for loop in loops):
            raise Error("a while loop has a gradient only if the number of its steps is bounded")
        return bool(loops)

    def _sources(self, node: Node) -> list[Node]:
        """The nodes that get a share of its cotangent."""
        sources: Sequence[Node]
        match node.op:
            case p.Carry(region, index):
                sources = build.carried_values(self.nesting.owners[region])[index]
            case p.Final(index) | p.History(index):
                sources = [self.carry(node.inputs[0], index)]
            case p.CustomResult():
                sources = node.inputs[0].inputs[: len(node.inputs[0].inputs) // 2]
            case p.Elementwise(has_derivative=False):
                sources = []
            case _:
                sources = node.inputs
        return [x for x in sources if x.dtype.kind in p.FLOATS]


def _reachable(starts: Iterable[Node], edges: Callable[[Node], Iterable[Node]]) -> dict[Node, None]:
    """Unlike `walk`, it can go round the cycle of a carry."""
    found: dict[Node, None] = {}
    pending = list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += edges(node)
    return found


def with_scans_for_whiles(program: Program) -> Program:
    """Each bounded while becomes a scan whose later steps do nothing, which has a gradient."""
    xp = Tracer.beside(())
    inputs = [xp.wrap(build.input_(index, *x)) for index, x in enumerate(program.inputs.values())]
    roots: list[Any] = _WhileAsScan(xp, Nesting(program.roots), xp.guards.wrap).run(
        program.roots, inputs
    )
    return program.transformed(lambda _: tuple(x.node for x in roots))


class _WhileAsScan(Interpreter):
    def while_loop(
        self,
        step: Callable[[Array, list[Array]], control.Turn],
        initial: list[Array],
        max_steps: int | None,
        collected: Sequence[p.ArrayType],
    ) -> Step:
        if max_steps is None or max_steps == 0:
            return super().while_loop(step, initial, max_steps, collected)

        def step_or_skip(t: Array, carried: list[Array], _: list[Array]) -> Step:
            def taken() -> list[Array]:
                turn = step(t, carried)
                return [*turn.carried, *turn.collected]

            def skipped() -> list[Array]:
                return [*carried, *(self.xp.full(p.ints(x.shape), 0, x.dtype) for x in collected)]

            values = control.cond(self.xp, carried[0], taken, skipped)
            return Step(values[: len(carried)], values[len(carried) :])

        return control.scan(self.xp, step_or_skip, max_steps, initial)

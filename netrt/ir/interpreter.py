"""Running a program node by node. It is array code, so under a tracer it inlines the program."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Step
from netrt.ir import control, dims
from netrt.ir import primitives as p
from netrt.ir.dims import Dim
from netrt.ir.graph import Graph, Node
from netrt.ir.nesting import Nesting
from netrt.ir.program import Program
from netrt.ir.regions import Region, Scan, While
from netrt.ir.simplify import simplify
from netrt.ir.tracing.guards import unwrap
from netrt.ir.tracing.tracer import Tracer


def interpret(program: Program, xp: Arrays, inputs: Sequence[Any]) -> list[Array]:
    """The outputs, from an array for each input. A failed check is an `Error`."""
    sizes = program.bind(inputs, empty=True)
    if 0 in sizes.values():  # primitives count on sizes of 1 or more, but can be simplified away
        program = program.with_dims({x: int(n) for x, n in sizes.items()}).transformed(simplify)

    def size_of(dim: Dim) -> Any:
        if isinstance(xp, Tracer):
            return xp.guards.wrap(dims.substitute(dim, {x: unwrap(n) for x, n in sizes.items()}))
        return dims.evaluate(dim, sizes)

    with np.errstate(all="ignore"):
        results = Interpreter(xp, Nesting(program.roots), size_of).run(program.roots, inputs)
    for check, failed in zip(program.checks, results[len(program.outputs) :], strict=True):
        xp.require(failed == 0, check.message)
    return results[: len(program.outputs)]


class Interpreter:
    """`values` has the latest value of each node: for one in a loop, that of the current step."""

    def __init__(self, xp: Arrays, nesting: Nesting, size_of: Callable[[Dim], Any]) -> None:
        self.xp, self.nesting, self.size_of = xp, nesting, size_of
        self.values: dict[Node, Any] = {}
        self._ops: dict[Node, p.Primitive] = {}  # with sizes in place of dims

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Array]:
        last_read = self._last_reads(graph)
        for node in self.nesting.bodies[None]:
            if isinstance(node.op, p.Input):
                self.values[node] = inputs[node.op.index]
            else:
                self.evaluate(node)
            for dead in last_read.get(node, ()):
                self.values.pop(dead, None)
        return [self.values[node] for node in graph]

    def run_region(self, region: Region, results: Sequence[Node], **given: Any) -> list[Array]:
        """`given` has the values of its parameters: an `index`, `rows` by node, `numbered` ones."""
        for node in self.nesting.bodies[region]:
            match node.op:
                case p.Index():
                    self.values[node] = given["index"]
                case p.Row():
                    self.values[node] = given["rows"][node]
                case p.Carry(index=index) | p.Cotangent(index=index):
                    self.values[node] = given["numbered"][index]
                case p.Capture():
                    self.values[node] = self.values[node.inputs[0]]
                case _:
                    self.evaluate(node)
        return self.values_of(results)

    def values_of(self, nodes: Sequence[Node]) -> list[Array]:
        return [self.values[node] for node in nodes]

    def evaluate(self, node: Node) -> None:
        match node.op:
            case p.Loop(Scan() as scan):
                self._scan(node, scan)
            case p.Loop(While() as loop):
                self._while(node, loop)
            case p.Cond():
                self._cond(node)
            case p.CustomGradient():
                self._custom_gradient(node)
            case p.Result():
                pass  # it came with its control node
            case op:
                if node not in self._ops:
                    self._ops[node] = op.map_dims(self.size_of)
                self.values[node] = self._ops[node].apply(self.xp, *self.values_of(node.inputs))

    def _scan(self, run: Node, scan: Scan) -> None:
        steps, count = self.size_of(scan.steps), len(run.inputs) // 2
        initial = self.values_of(run.inputs[:count])
        rows = [node for node in self.nesting.bodies[scan] if isinstance(node.op, p.Row)]
        stacks, totals = self._results(run, p.Stack), self._results(run, p.Total)
        given = [*run.inputs[count:], *(node.inputs[1] for node in (*stacks, *totals))]

        def step(t: Array, carried: list[Array], row_values: list[Array]) -> Step:
            by_node = dict(zip(rows, row_values, strict=True))
            values = self.run_region(scan, given, index=t, rows=by_node, numbered=carried)
            end = count + len(stacks)
            return Step(values[:count], values[count:end], values[end:])

        sequences = self.values_of([node.inputs[0] for node in rows])
        histories: Sequence[Array] = [x[None] for x in initial]
        if steps == 0:
            ends = Step(initial, [*map(self._zeros, stacks)], [*map(self._zeros, totals)])
        elif self._results(run, p.History):
            ends = self.xp.scan(step, steps, initial, sequences, scan.reverse)
            histories, last = ends.carried, 0 if scan.reverse else steps
            ends = ends._replace(carried=[x[last, ...] for x in histories])
        else:
            ends = control.scan(self.xp, step, steps, initial, sequences, scan.reverse)
        self.values.update(zip((*stacks, *totals), (*ends.stacked, *ends.summed), strict=True))
        self._store_numbered(run, p.Final, ends.carried)
        self._store_numbered(run, p.History, histories)

    def _while(self, run: Node, loop: While) -> None:
        count, collects = len(run.inputs) // 2, self._results(run, p.Collect)
        initial = self.values_of(run.inputs[:count])
        given = [*run.inputs[count:], *(node.inputs[1] for node in collects)]

        def step(t: Array, carried: list[Array]) -> control.Turn:
            values = self.run_region(loop, given, index=t, numbered=carried)
            return control.Turn(values[0], values[:count], values[count:])

        bound = None if loop.max_steps is None else self.size_of(loop.max_steps)
        rows = [p.ArrayType(self._shape(node)[1:], node.dtype) for node in collects]
        ends = self.while_loop(step, initial, bound, rows)
        self.values.update(zip(collects, ends.stacked, strict=True))
        self._store_numbered(run, p.Final, ends.carried)

    def while_loop(
        self,
        step: Callable[[Array, list[Array]], control.Turn],
        initial: list[Array],
        max_steps: int | None,
        collected: Sequence[p.ArrayType],
    ) -> Step:
        return control.while_loop(self.xp, step, initial[0], initial, max_steps, collected)

    def _cond(self, cond: Node) -> None:
        merges = self.nesting.results[cond]

        def side(index: int) -> Callable[[], list[Array]]:
            given = [node.inputs[1 + index] for node in merges]
            return lambda: self.run_region(cond.op.regions[index], given)

        merged = control.cond(self.xp, self.values[cond.inputs[0]], side(0), side(1))
        self.values.update(zip(merges, merged, strict=True))

    def _custom_gradient(self, custom: Node) -> None:
        results = self.nesting.results[custom]
        operands = self.values_of(custom.inputs[: len(custom.inputs) // 2])
        values = control.custom_gradient(
            self.xp,
            operands,
            self.values_of([node.inputs[1] for node in results]),
            lambda cotangents: self.pull_back(custom, dict(zip(results, cotangents, strict=True))),
        )
        self.values.update(zip(results, values, strict=True))

    def pull_back(self, custom: Node, cotangents: dict[Node, Array]) -> list[Array]:
        """Run a custom gradient. A result that has no cotangent gets zeros."""
        (region,) = custom.op.regions
        numbered = {
            node.op.index: self._zeros(node)
            for node in self.nesting.bodies[region]
            if isinstance(node.op, p.Cotangent)
        }
        numbered.update({node.op.attributes["index"]: g for node, g in cotangents.items()})
        return self.run_region(region, custom.inputs[len(custom.inputs) // 2 :], numbered=numbered)

    def _results(self, run: Node, kind: type[p.Result]) -> list[Node]:
        return [node for node in self.nesting.results[run] if isinstance(node.op, kind)]

    def _store_numbered(self, run: Node, kind: type[p.Result], values: Sequence[Array]) -> None:
        for node in self._results(run, kind):
            self.values[node] = values[node.op.attributes["index"]]

    def _shape(self, node: Node) -> tuple[Any, ...]:
        return tuple(map(self.size_of, node.shape))

    def _zeros(self, node: Node) -> Array:
        return self.xp.full(self._shape(node), 0, node.dtype)

    def _last_reads(self, graph: Graph) -> dict[Node, list[Node]]:
        """For a node at the top level, the values that nothing needs after it."""
        reader: dict[Node, Node] = {}
        places = {node: place for place, node in enumerate(self.nesting.bodies[None])}
        for node in self.nesting.order:
            outermost = node
            while outermost.scope:
                outermost = self.nesting.owners[outermost.scope]
            for x in node.inputs:
                reader[x] = max(outermost, reader.get(x, outermost), key=places.__getitem__)
        dead: dict[Node, list[Node]] = {}
        for node in reader.keys() - set(graph):
            dead.setdefault(reader[node], []).append(node)
        return dead

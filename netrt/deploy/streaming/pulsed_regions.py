"""Regions on a chunk. A loop over time keeps its carries. In any other, time is a batch axis."""

import math
from fractions import Fraction
from typing import Any

from netrt.deploy.streaming.flows import Chunks, Flow, Latest, time_axes
from netrt.deploy.streaming.refusal import CannotStream
from netrt.deploy.streaming.stepwise import axis_of, length_of, through_region
from netrt.devices import Array
from netrt.devices.arrays import Step
from netrt.ir import control
from netrt.ir import primitives as p
from netrt.ir.dims import Polynomial
from netrt.ir.graph import Node
from netrt.ir.interpreter import Interpreter
from netrt.ir.nesting import Nesting
from netrt.ir.regions import Scan, encloses


class PulsedRegions:
    def __init__(self, chunks: Chunks, nesting: Nesting, values: dict[Node, Any]) -> None:
        self._chunks, self._xp, self._nesting, self.values = chunks, chunks.xp, nesting, values

    def run(self, run: Node) -> None:
        """Add the results of a control node to the values."""
        chunks, nesting = self._chunks, self._nesting
        results = nesting.results[run]
        inner = [
            x for x in nesting.order if any(encloses(region, x.scope) for region in run.op.regions)
        ]
        read = {
            x: self.values[x] for y in (*inner, run, *results) for x in y.inputs if x in self.values
        }
        if any(isinstance(x, Latest) for x in read.values()):
            raise CannotStream("a loop or a branch reads what has been found in all steps")
        flows = {x: y for x, y in read.items() if isinstance(y, Flow)}
        # In pulses, so that sequences of different rates stay side by side.
        delays = [Fraction(x.delay or 0, chunks.rate(x.length)) for x in flows.values()]
        delay = max([Fraction(0), *delays])
        if any((delay * chunks.rate(x.length)).denominator != 1 for x in flows.values()):
            delay = Fraction(math.ceil(delay))
        body = Interpreter(
            self._xp, nesting, lambda dim: chunks.size(dim) if isinstance(dim, Polynomial) else dim
        )
        body.values.update(read)
        body.values.update(
            {x: chunks.aligned(y, int(delay * chunks.rate(y.length))) for x, y in flows.items()}
        )
        scan = run.op.regions[0]
        if isinstance(scan, Scan) and isinstance(scan.steps, Polynomial):
            self._over_time(run, scan, body, inner, int(delay * chunks.rate(scan.steps)))
            return
        if time_axes(
            tuple(dim for x in (run, *inner) if isinstance(x.op, p.Control) for dim in x.op.dims)
        ):
            raise CannotStream("its loop over time is inside a branch or another loop")
        known = through_region([*inner, run, *results], {x: axis_of(y) for x, y in flows.items()})
        if any(
            (delay * chunks.rate(length_of(x, known[x]))).denominator != 1
            for x in known
            if known[x].outer
        ):
            raise CannotStream("it stacks frames inside a branch or a loop")
        body.evaluate(run)
        for node in results:
            self.values[node] = y = body.values[node]
            if found := known.get(node):
                own = int(delay * chunks.rate(length := length_of(node, found)))
                self.values[node] = Flow(
                    y, found.axis, length, found.outer and own, 0, found.outer or 1
                )

    def _over_time(
        self, run: Node, scan: Scan, body: Interpreter, inner: list[Node], delay: int
    ) -> None:
        xp, chunks, results = self._xp, self._chunks, self._nesting.results[run]
        if scan.reverse:
            raise CannotStream("it runs backward in time")
        rows = [x for x in inner if isinstance(x.op, p.Row) and x.op.region is scan]
        for node in (*inner, run):
            reads_flow = any(isinstance(self.values.get(x), Flow) for x in node.inputs)
            counts = (
                node not in rows
                and node is not run
                and not isinstance(node.op, p.Parameter)
                and time_axes(tuple(node.op.dims))
            )
            if counts or time_axes(node.shape) or (reads_flow and node not in rows):
                raise CannotStream("each step of its loop reads the whole sequence, or its length")
        if any(self.values[x.inputs[0]].outer != 1 for x in rows):
            raise CannotStream("the steps of its loop are not those of the input")
        count, size = len(run.inputs) // 2, chunks.size(scan.steps)
        stacks, totals = (
            [x for x in results if isinstance(x.op, kind)] for kind in (p.Stack, p.Total)
        )
        given = [*run.inputs[count:], *(node.inputs[1] for node in (*stacks, *totals))]

        def step(_: Array, carried: list[Array], row_values: list[Array]) -> Step:
            t, *row_values = row_values
            by_node = dict(zip(rows, row_values, strict=True))
            values = body.run_region(
                scan, given, index=t.astype(p.INT32), rows=by_node, numbered=carried
            )
            exists, end = (t >= 0) & (t < chunks.end_of(scan.steps)), count + len(stacks)
            kept = [xp.where(exists, *pair) for pair in zip(values[:count], carried, strict=True)]
            return Step(kept, values[count:end], [xp.where(exists, x, 0) for x in values[end:]])

        place, firsts = len(chunks.states), body.values_of(run.inputs[:count])
        carried = [chunks.carry(first, lambda old: old) for first in firsts]
        sequences = [
            chunks.indices(scan.steps, -delay, size),
            *body.values_of([x.inputs[0] for x in rows]),
        ]
        if any(isinstance(node.op, p.History) for node in results):
            ends = xp.scan(step, size, carried, sequences)
            lasts = [history[size] for history in ends.carried]
        else:
            ends = control.scan(xp, step, size, carried, sequences)
            lasts = [*ends.carried]
        chunks.states[place : place + count] = lasts
        self.values.update(
            {x: Flow(y, 0, scan.steps, delay) for x, y in zip(stacks, ends.stacked, strict=True)}
        )
        for node, part in zip(totals, ends.summed, strict=True):
            self.values[node] = Latest(
                chunks.carry(xp.full(part.shape, 0, part.dtype), part.__add__)
            )
        for node in results:
            if isinstance(node.op, p.History):
                self.values[node] = Flow(
                    ends.carried[node.op.index], 0, scan.steps + 1, delay - 1, 1
                )
            elif isinstance(node.op, p.Final):
                self.values[node] = Latest(lasts[node.op.index])

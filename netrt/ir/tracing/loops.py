"""Recording loops, and functions with a derivative of their own. `ir.control` documents them."""

from collections.abc import Callable, Sequence
from typing import Any

from netrt.devices.arrays import Step
from netrt.errors import Error
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.graph import Node
from netrt.ir.program import Check
from netrt.ir.regions import Pullback, Scan, While
from netrt.ir.tracing.guards import unwrap
from netrt.ir.tracing.recorder import Recorder, expect_same_types
from netrt.ir.tracing.traced import Traced, Untraceable

_MOST_CARRIES = 512


class LoopRecorder(Recorder):
    def scan(
        self,
        step: Callable[..., Step],
        steps: int,
        initial: Sequence[Any],
        sequences: Sequence[Any],
        reverse: bool = False,
        histories: bool = True,
    ) -> Step:
        if not p.at_least(steps, 1) or any(x.shape[0] != steps for x in sequences):
            raise Error(
                f"expected at least one step and as many rows in each sequence, got {steps}"
            )
        scan = Scan(self.new_name(), self.region, self.dim(steps), reverse)
        self.step_counts.append(unwrap(steps))
        carried = self._carries(scan, initial)
        rows = [
            Traced(self, Node(p.Row(scan), [x.node], _row_type(x.node)), x.shape[1:])
            if x.every_row is None
            else x.every_row
            for x in sequences
        ]
        counts: list[int] = []

        def body() -> list[Any]:
            result = step(self.wrap(build.index(scan)), list(carried), list(rows))
            expect_same_types(initial, result.carried)
            counts[:] = len(initial), len(initial) + len(result.stacked)
            return [*result.carried, *result.stacked, *result.summed]

        results, checks = self.in_region(scan, body)
        run = self._run(scan, [*initial, *results[: counts[0]]])
        for message, failed in checks:
            self.checks.append(Check(message, build.total(run, failed)))
        ends: list[Any] = [
            Traced(self, build.history(run, i), (steps + 1, *x.shape))
            if histories
            else Traced(self, build.final(run, i), x.shape)
            for i, x in enumerate(initial)
        ]
        stacks: list[Any] = [self._stack(run, x, steps) for x in results[slice(*counts)]]
        totals: list[Any] = [
            Traced(self, build.total(run, x.node), x.shape) for x in results[counts[1] :]
        ]
        return Step(ends, stacks, totals)

    def while_loop(
        self,
        step: Callable[..., Any],
        predicate: Traced,
        initial: Sequence[Any],
        max_steps: int | None,
    ) -> Step:
        """A failed check ends the loop: with values that were refused, it might never end."""
        bound = None if max_steps is None else self.dim(max_steps)
        loop = While(self.new_name(), self.region, bound)
        first = [predicate & self.none_failed(), *initial]
        carried = self._carries(loop, first)[1:]

        def body() -> list[Any]:
            goes_on, following, collected = step(self.wrap(build.index(loop)), list(carried))
            expect_same_types(first, [goes_on, *following])
            return [goes_on, *following, *collected]

        results, checks = self.in_region(loop, body)
        goes_on = build.elementwise(p.and_, results[0].node, self.none_failed(checks).node)
        flags = [self.wrap(check.failed) for check in checks]
        passed = [self.wrap(build.scalar(0, p.INT32))] * len(checks)
        following = [self.wrap(goes_on), *results[1 : len(first)], *flags]
        run = self._run(loop, [*first, *passed, *following])
        for index, check in enumerate(checks, start=len(first)):
            self.checks.append(Check(check.message, build.final(run, index)))
        finals: list[Any] = [
            Traced(self, build.final(run, i), x.shape) for i, x in enumerate(initial, start=1)
        ]
        collected: list[Any] = [
            Traced(self, Node(p.Collect(), [run, x.node]), (max_steps or 0, *x.shape))
            for x in results[len(first) :]
        ]
        return Step(finals, collected)

    def custom_gradient(
        self, operands: Sequence[Any], results: Sequence[Any], pullback: Callable[..., Any]
    ) -> list[Any]:
        region = Pullback(self.new_name(), self.region)
        given = [
            Traced(self, Node(p.Cotangent(region, index, *x.node.type), []), x.shape)
            for index, x in enumerate(results)
        ]

        def body() -> list[Traced]:
            return [
                Traced(self, build.zeros_like(x.node), x.shape) if cotangent is None else cotangent
                for x, cotangent in zip(operands, pullback(list(given)), strict=True)
            ]

        cotangents, checks = self.in_region(region, body)
        if [(x.shape, x.dtype) for x in cotangents] != [(x.shape, x.dtype) for x in operands]:
            raise Error("expected each gradient in the shape and type of its operand")
        if any(check.failed.scope is region for check in checks):
            raise Untraceable("a derivative checks values that come from a gradient")
        self.checks.extend(checks)
        nodes = [x.node for x in (*operands, *cotangents)]
        custom = Node(p.CustomGradient(region), nodes, p.NO_VALUE)
        return [
            Traced(self, Node(p.CustomResult(index), [custom, x.node]), x.shape)
            for index, x in enumerate(results)
        ]

    def _carries(self, loop: Scan | While, initial: Sequence[Traced]) -> list[Traced]:
        if len(initial) > _MOST_CARRIES:
            raise Untraceable(f"it carries {len(initial)} values, and code is written for each")
        return [Traced(self, build.carry(loop, i, x.node), x.shape) for i, x in enumerate(initial)]

    def _run(self, loop: Scan | While, operands: Sequence[Traced]) -> Node:
        # No type rule here or for rows: until a trace's shapes are solved, equal dims may differ.
        return Node(p.Loop(loop), [x.node for x in operands], p.NO_VALUE)

    def _stack(self, run: Node, x: Traced, steps: int) -> Traced:
        stack = Traced(self, build.stack(run, x.node), (steps, *x.shape))
        if x.node.scope is not build.loop_of(run):
            stack.every_row = x
        return stack


def _row_type(sequence: Node) -> p.ArrayType:
    return p.ArrayType(sequence.shape[1:], sequence.dtype)

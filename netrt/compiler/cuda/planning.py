"""From kernels to launches. A step's time is mostly that of its launches, so there are few.

A loop is one launch if its batch rows never meet and a block gets through a row quickly enough.
Otherwise its steps are replayed: each as one launch in stripes, or else with a launch for each
large kernel and one for all the small ones in between.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

from netrt.compiler.cuda.blocks import in_blocks
from netrt.compiler.cuda.launch import Launch
from netrt.compiler.cuda.spreading import count_parts, in_two_stages
from netrt.compiler.cuda.stripes import striped_launches
from netrt.compiler.cuda.target import Target
from netrt.compiler.primitives import Gemm, Pack
from netrt.compiler.schedule.kernels import (
    For,
    Fused,
    If,
    Kernel,
    Repeat,
    Routine,
    Schedule,
    Statement,
    describe,
    describe_loop,
    kernels_in,
    views_in,
)
from netrt.compiler.schedule.rows import Rows, find_rows, follow_rows
from netrt.compiler.schedule.views import Buffer, View
from netrt.ir.primitives import Matmul
from netrt.ir.regions import Scan, While

_MOST_STAGES = 32  # of a launch that holds no loop: trying each longer one takes quadratic time


class Replay(NamedTuple):
    """A loop whose steps the host starts."""

    loop: Scan | While
    body: list["Work"]
    predicate: View | None = None  # of a while


class Fork(NamedTuple):
    """A cond. The host reads the predicate, and starts one side."""

    predicate: View
    if_true: list["Work"]
    if_false: list["Work"]


Work: TypeAlias = Launch | Replay | Fork | Routine  # the last is a `Matmul`, for cuBLAS


class Plan(NamedTuple):
    repacks: list[list[Work]]
    body: list[Work]


def plan_launches(schedule: Schedule, target: Target) -> Plan:
    planner = _Planner(schedule, target)
    repacks = [planner.plan(repack.body) for repack in schedule.repacks]
    return Plan(repacks, planner.plan(schedule.body))


class _Planner:
    def __init__(self, schedule: Schedule, target: Target) -> None:
        self._target = target
        views = [*views_in(schedule.statements), *schedule.outputs]
        self._uses = Counter(view.buffer for view in views)

    def plan(self, statements: Sequence[Statement], rows: Rows | None = None) -> list[Work]:
        works: list[Work] = []
        for plain, run in groupby(filter(_has_work, statements), _is_plain):
            if plain:
                works += self._grouped(kernels_in(list(run)), rows)
            else:
                works += map(self._work, run)
        return works

    def _work(self, statement: Statement) -> Work:
        match statement:
            case For():
                return self._loop(statement)
            case Repeat(loop, predicate, body):
                return Replay(loop, self.plan(body), predicate)
            case If(predicate, if_true, if_false):
                return Fork(predicate, self.plan(if_true), self.plan(if_false))
            case Routine(op=Matmul()):
                return statement
        return Launch([statement])

    def _loop(self, scan: For) -> Work:
        body = list(filter(_has_work, scan.body))
        if not all(map(_is_plain, body)):
            return Replay(scan.loop, self.plan(body))
        kernels = kernels_in(body)
        rows = find_rows(kernels, outside := self._outside(kernels))
        ways = [[each] for each in striped_launches(kernels, rows, outside, self._target)]
        steps = min([self._grouped(_products_first(kernels), rows), *ways], key=self._cycles)
        whole = self._together(kernels, rows, scan.loop)
        if whole and self._cycles([whole]) <= self._cycles(steps):
            return whole
        return Replay(scan.loop, [*steps])

    def _grouped(self, kernels: list[Kernel], rows: Rows | None) -> list[Launch]:
        """Each kernel joins those before it, if that is quicker than a launch of its own."""
        finished: list[Launch] = []
        run: list[Kernel] = []
        launches: list[Launch] = []  # of the run
        for kernel in kernels:
            alone = self._alone(kernel)
            joined = self._together([*run, kernel], rows) if 0 < len(run) < _MOST_STAGES else None
            if joined and self._cycles([joined]) <= self._cycles([*launches, *alone]):
                run, launches = [*run, kernel], [joined]
            else:
                finished += launches
                run, launches = [kernel], alone
        return finished + launches

    def _alone(self, kernel: Kernel) -> list[Launch]:
        if isinstance(kernel, Fused) and (parts := count_parts(kernel, self._target)) > 1:
            first, second = in_two_stages(kernel, parts)
            return [Launch([first], parts=parts), Launch([second])]
        return [Launch([kernel])]

    def _together(
        self, kernels: list[Kernel], guess: Rows | None, loop: Scan | None = None
    ) -> Launch | None:
        outside = self._outside(kernels)
        ways = [guess and follow_rows(kernels, guess.dim, guess.strides, outside)]
        # One block can do anything, but would be slow if a symbol turned out large.
        if all(isinstance(dim, int) for view in views_in(kernels) for dim in view.shape):
            ways.append(Rows(1, [None] * len(kernels), {}))
        launches = [in_blocks(kernels, rows, outside, loop, self._target) for rows in ways if rows]
        return min(filter(None, launches), key=lambda x: self._cycles([x]), default=None)

    def _outside(self, kernels: Sequence[Kernel]) -> set[Buffer]:
        """Those of their buffers that something else uses too."""
        uses = Counter(view.buffer for view in views_in(kernels))
        return {x for x, count in uses.items() if count < self._uses[x] or x.kind != "temporary"}

    def _cycles(self, launches: Sequence[Launch]) -> float:
        return sum(launch.cycles(self._target) for launch in launches)


def _has_work(statement: Statement) -> bool:
    return any(0 not in view.shape for kernel in kernels_in([statement]) for view in kernel.writes)


def _is_plain(statement: Statement) -> bool:
    """Whether it can be a stage. Products read what is packed through the read-only cache."""
    if isinstance(statement, Routine):
        return not isinstance(statement.op, Matmul | Pack)
    return isinstance(statement, Fused)


def depends(later: Kernel, earlier: Sequence[Kernel]) -> bool:
    """Whether the order matters: one writes a buffer that the other uses."""

    def meet(writers: Sequence[Kernel], users: Sequence[Kernel]) -> bool:
        written = {view.buffer for kernel in writers for view in kernel.writes}
        return any(view.buffer in written for view in views_in(users))

    return meet([later], earlier) or meet(earlier, [later])


def _products_first(kernels: list[Kernel]) -> list[Kernel]:
    """A product overtakes the kernels before it, if it can: they may then join those after it."""
    ordered: list[Kernel] = []
    waiting: list[Kernel] = []
    for kernel in kernels:
        if isinstance(kernel, Routine) and isinstance(kernel.op, Gemm):
            if depends(kernel, waiting):
                ordered, waiting = ordered + waiting, []
            ordered.append(kernel)
        else:
            waiting.append(kernel)
    return ordered + waiting


def views_of(work: Work) -> list[View]:
    if isinstance(work, Launch | Routine):
        return views_in(work.stages if isinstance(work, Launch) else [work])
    inner = work.body if isinstance(work, Replay) else [*work.if_true, *work.if_false]
    return [*filter(None, [work.predicate]), *(view for x in inner for view in views_of(x))]


def format_plan(plan: Plan) -> str:
    def indented(works: Sequence[Work]) -> list[str]:
        return [f"    {line}" for line in lines(works)]

    def lines(works: Sequence[Work]) -> Iterator[str]:
        for work in works:
            if isinstance(work, Replay):
                yield from (f"replay {describe_loop(work.loop)}", *indented(work.body))
            elif isinstance(work, Fork):
                yield from ("if", *indented(work.if_true), "else", *indented(work.if_false))
            elif isinstance(work, Launch):
                yield from work.describe()
            else:
                yield f"cuBLAS {describe(work)}"

    repacks = [f"if stale: {'; '.join(map(str.strip, lines(x)))}" for x in plan.repacks]
    return "\n".join([*repacks, *lines(plan.body)])

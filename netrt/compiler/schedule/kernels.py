"""The program that is emitted: kernels over views, in order, some inside loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypeVar

from netrt.compiler.primitives import Gemm, Pack
from netrt.compiler.schedule.views import View
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Dims, Polynomial
from netrt.ir.regions import Scan, While


class Instruction(NamedTuple):
    """An element-wise primitive, a `Reduce`, a `Copy` or an `Accumulate`."""

    op: p.Primitive
    dtype: p.DType
    operands: list[View | int]  # memory, or the number of an earlier instruction
    result: View | None  # where it is stored, if it is; a reduction's has stride 0 where it reduces


@dataclass
class Fused:
    """Instructions that run in one pass over `shape`, which all of their views have."""

    shape: Dims
    instructions: list[Instruction]

    @property
    def reads(self) -> list[View]:
        return [x for each in self.instructions for x in each.operands if isinstance(x, View)]

    @property
    def writes(self) -> list[View]:
        return [each.result for each in self.instructions if each.result]


@dataclass
class Routine:
    """A `Gemm`, `Matmul`, `Pack`, `Take` or `ScatterRows`: each has a kernel of its own."""

    op: p.Primitive
    reads: list[View]
    result: View
    turn: Polynomial | None  # in a loop: 0 and 1 from step to step

    @property
    def writes(self) -> list[View]:
        return [self.result]

    @property
    def panel_width(self) -> int:
        """Of the packed matrix that it makes or reads, or 0."""
        return self.op.width if isinstance(self.op, Gemm | Pack) else 0


class Split(NamedTuple):
    """A loop runs once for each of `parts` ranges of its `rows` batch rows, which never meet."""

    rows: Dim
    parts: int


@dataclass
class For:
    loop: Scan
    body: list[Statement]
    split: Split | None = None


@dataclass
class Repeat:
    """A while. Its body sets the `predicate` anew."""

    loop: While
    predicate: View
    body: list[Statement]


@dataclass
class If:
    predicate: View
    if_true: list[Statement]
    if_false: list[Statement]

    @property
    def body(self) -> list[Statement]:
        return [*self.if_true, *self.if_false]


Kernel: TypeAlias = Fused | Routine
Statement: TypeAlias = Kernel | For | Repeat | If


class Repack(NamedTuple):
    """What packs a weight again, when one of these inputs is not the array that it was."""

    inputs: list[int]
    body: list[Statement]


class Schedule(NamedTuple):
    repacks: list[Repack]
    body: list[Statement]
    outputs: list[View]

    @property
    def statements(self) -> list[Statement]:
        return [*(each for repack in self.repacks for each in repack.body), *self.body]


def statements_in(statements: Sequence[Statement]) -> Iterator[Statement]:
    """These, and all that are nested in them."""
    for statement in statements:
        yield statement
        if not isinstance(statement, Kernel):
            yield from statements_in(statement.body)


def kernels_in(statements: Sequence[Statement]) -> list[Kernel]:
    return [each for each in statements_in(statements) if isinstance(each, Kernel)]


def loops_in(statements: Sequence[Statement]) -> list[Scan | While]:
    return [each.loop for each in statements_in(statements) if isinstance(each, For | Repeat)]


def views_in(statements: Sequence[Statement]) -> list[View]:
    views: list[View] = []
    for each in statements_in(statements):
        if isinstance(each, Kernel):
            views += (*each.reads, *each.writes)
        elif not isinstance(each, For):
            views.append(each.predicate)
    return views


_Kernel = TypeVar("_Kernel", bound=Kernel)


def with_views(kernel: _Kernel, change: Callable[[View], View]) -> _Kernel:
    if not isinstance(kernel, Fused):
        return replace(kernel, reads=list(map(change, kernel.reads)), result=change(kernel.result))
    instructions = [
        each._replace(
            operands=[change(x) if isinstance(x, View) else x for x in each.operands],
            result=each.result and change(each.result),
        )
        for each in kernel.instructions
    ]
    return replace(kernel, instructions=instructions)


def describe(statement: Statement) -> str:
    """One line. In a fused kernel, "!" marks the values that are stored."""
    match statement:
        case For(loop, _, Split(rows, parts)):
            return f"{describe_loop(loop)}, {rows} rows in {parts} parts"
        case For(loop) | Repeat(loop):
            return describe_loop(loop)
        case Fused(shape, instructions):
            ops = " ".join(_name(x.op) + "!" * bool(x.result) for x in instructions)
            return f"fused {list(shape)}: {ops}"
        case Routine(op, reads, result):
            return f"{op.name} {list(reads[0].shape)} -> {list(result.shape)}"
    return "if"


def describe_loop(loop: Scan | While) -> str:
    if isinstance(loop, Scan):
        return f"for {loop.name} in {'reversed ' * loop.reverse}{loop.steps}"
    return f"while {loop.name}" + f" < {loop.max_steps}" * (loop.max_steps is not None)


def _name(op: p.Primitive) -> str:
    return op.reduction.value if isinstance(op, p.Reduce) else op.name


def format_schedule(schedule: Schedule) -> str:
    def indented(statements: Sequence[Statement]) -> list[str]:
        return [f"    {line}" for line in lines(statements)]

    def lines(statements: Sequence[Statement]) -> Iterator[str]:
        for each in statements:
            yield describe(each)
            if isinstance(each, If):
                yield from (*indented(each.if_true), "else", *indented(each.if_false))
            elif not isinstance(each, Kernel):
                yield from indented(each.body)

    repacks = [
        f"if inputs {repack.inputs} changed: {'; '.join(lines(repack.body))}"
        for repack in schedule.repacks
    ]
    return "\n".join([*repacks, *lines(schedule.body)])

"""The program that is emitted: kernels over views, in order, some of them inside loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypeVar

from netrt.compiler.schedule.views import View
from netrt.ir.dims import Dim, Dims, Polynomial
from netrt.ir.graph import DType, Loop


class Instruction(NamedTuple):
    """An element-wise primitive, a reduction, a "copy" or an "accumulate"."""

    op: str
    dtype: DType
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
    """A "product", "matmul", "pack", "take" or "scatter_add": each has a kernel of its own."""

    op: str
    reads: list[View]
    result: View
    panel_width: int
    turn: Polynomial | None  # in a loop: 0 and 1 from step to step

    @property
    def writes(self) -> list[View]:
        return [self.result]


class Split(NamedTuple):
    """A loop runs once for each of `parts` ranges of its `rows` batch rows, which never meet."""

    rows: Dim
    parts: int


@dataclass
class Repeat:
    loop: Loop
    body: list[Statement]
    split: Split | None = None


Kernel: TypeAlias = Fused | Routine
Statement: TypeAlias = Kernel | Repeat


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


def kernels_in(statements: Sequence[Statement]) -> Iterator[Kernel]:
    for statement in statements:
        if isinstance(statement, Repeat):
            yield from kernels_in(statement.body)
        else:
            yield statement


def views_in(statements: Sequence[Statement]) -> list[View]:
    return [view for kernel in kernels_in(statements) for view in (*kernel.reads, *kernel.writes)]


def loops_in(statements: Sequence[Statement]) -> Iterator[Loop]:
    for statement in statements:
        if isinstance(statement, Repeat):
            yield statement.loop
            yield from loops_in(statement.body)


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
    if isinstance(statement, Repeat):
        loop, split = statement.loop, statement.split
        parts = f", {split.rows} rows in {split.parts} parts" if split else ""
        return f"for {loop.name} in {'reversed ' * loop.reverse}{loop.steps}{parts}"
    if isinstance(statement, Fused):
        ops = " ".join(x.op + "!" * bool(x.result) for x in statement.instructions)
        return f"fused {list(statement.shape)}: {ops}"
    return f"{statement.op} {list(statement.reads[0].shape)} -> {list(statement.result.shape)}"


def format_schedule(schedule: Schedule) -> str:
    def lines(statements: Sequence[Statement]) -> Iterator[str]:
        for each in statements:
            yield describe(each)
            if isinstance(each, Repeat):
                yield from (f"    {line}" for line in lines(each.body))

    repacks = [
        f"if inputs {repack.inputs} changed: {'; '.join(lines(repack.body))}"
        for repack in schedule.repacks
    ]
    return "\n".join([*repacks, *lines(schedule.body)])

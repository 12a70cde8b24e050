"""Work whose operands and result have their places in memory, before it is fused into kernels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from netrt.compiler.schedule.views import View
from netrt.ir import primitives as p
from netrt.ir.regions import Region


class Place(NamedTuple):
    view: View
    writer: Task | None = None
    in_order: bool = False  # the view has all of the writer's elements, in the writer's order


@dataclass(eq=False)
class Task:
    """Work that writes `result`.

    A `Loop` or a `Cond` holds the tasks of its regions, and its result is its predicate, if any. A
    `Concat` only stands for the tasks that it comes after, which put its parts in place.
    """

    op: p.Primitive
    scope: Region | None
    operands: list[Place]
    result: View | None
    stored: bool = False  # something reads the result from memory, whatever is fused
    after: list[Task] = field(default_factory=list)
    body: list[Task] = field(default_factory=list)

    @property
    def inputs(self) -> list[Task]:
        """The tasks of the same scope that it waits for."""
        writers = [place.writer for place in self.operands if place.writer]
        return [writer for writer in writers if writer.scope is self.scope] + self.after

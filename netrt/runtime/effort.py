"""When compiling pays: once interpreting has cost as much as compiling would.

That depends on shapes and counts, never on a clock, so equal programs give equal bits.
"""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from netrt.ir.dims import evaluate
from netrt.ir.program import Mismatch, Program
from netrt.ir.pytree import is_array
from netrt.ir.regions import Region, Scan
from netrt.runtime.blobs import BlobStore
from netrt.runtime.calls import Call

# Rough microseconds.
_COMPILE_BASE, _COMPILE_PER_CALL = 100_000, 10_000
_INTERPRET_PER_CALL, _INTERPRET_PER_ELEMENT = 25, 0.002
_PRIMITIVES_PER_CALL = 4


class CompilingPays(Exception):
    """It ends the interpreted run, whose work is then done again."""


class Effort:
    """What interpreting some calls has cost since they were last compiled."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.spent = 0.0
        self._price = _COMPILE_BASE + _COMPILE_PER_CALL * sum(map(_count, calls))

    def expect_many_runs(self) -> None:
        self.spent = math.inf

    def charge(self, calls: Sequence[Call], blobs: BlobStore) -> None:
        self.spent += sum(_cost(call, blobs) for call in calls)
        if self.spent > self._price:
            self.spent = 0
            raise CompilingPays


# Nothing tells beforehand how long a While goes on, so its nets are charged as they run.
CHARGED: ContextVar[Effort | None] = ContextVar("charged", default=None)


def _count(call: Call) -> int:
    if call.program:
        return len(call.program.nodes) // _PRIMITIVES_PER_CALL
    return sum(1 for _ in call.walk())


def _program_cost(program: Program, inputs: list[Any]) -> float:
    try:
        sizes = program.bind(inputs)
    except (Mismatch, AttributeError):  # the run will say what is wrong
        return 0

    def runs(region: Region | None) -> int:
        steps = evaluate(region.steps, sizes) if isinstance(region, Scan) else 1
        return 1 if region is None else runs(region.parent) * steps

    each = _INTERPRET_PER_CALL / _PRIMITIVES_PER_CALL
    return sum(
        runs(node.scope) * (each + evaluate(node.size, sizes) * _INTERPRET_PER_ELEMENT)
        for node in program.nodes
        if not node.op.is_view
    )


def _cost(call: Call, blobs: BlobStore) -> float:
    if call.program:
        return _program_cost(call.program, [blobs.get(name) for name in call.inputs])
    first = blobs[call.inputs[0]] if call.inputs and call.inputs[0] in blobs else None
    if first is None or not is_array(first) or call.record.control_flow:
        return _INTERPRET_PER_CALL
    steps = len(first) if call.record.loops and first.ndim else 1
    return float(_count(call) * (steps * _INTERPRET_PER_CALL + first.size * _INTERPRET_PER_ELEMENT))

"""The end of compiling: machine code, and the plain data that it takes to call it."""

import base64
import json
from typing import Any, NamedTuple

from netrt.compiler.cpu.kernels import Repeat, Schedule
from netrt.compiler.cpu.lowering import parity
from netrt.compiler.cpu.memory import MemoryPlan
from netrt.compiler.cpu.views import View
from netrt.compiler.extents import Extent, Extents, Polynomial, evaluate
from netrt.compiler.tracing.trace import Signature

__all__: list[str] = []

ENTRY = "run"
STALE_BITS = 63  # one for each packed weight; those beyond share the last


class Program(NamedTuple):
    code: bytes
    kernels: list[str]  # a description of each
    symbols: list[str]
    parities: dict[str, Extent]  # each loop's symbol, and the steps whose parity it ends with
    stale_bits: list[int]  # for each input, the packed weights that are made of it
    scratch_bytes: Extent
    packed_bytes: int
    constants: list[bytes]
    output_bytes: list[Extent]
    # Each new array's shape, type, block, offset and strides, in bytes.
    views: list[tuple[Extents, str, int, Extent, Extents]]
    outputs: list[int]  # each output's index among the inputs and then the views

    @classmethod
    def of(
        cls,
        code: bytes,
        kernels: list[str],
        schedule: Schedule,
        plan: MemoryPlan,
        inputs: Signature,
    ) -> "Program":
        stale_bits = [0] * len(inputs.shapes)
        for number, refresh in enumerate(schedule.refreshes):
            for index in refresh.inputs:
                stale_bits[index] |= 1 << min(number, STALE_BITS - 1)
        views: list[tuple[Extents, str, int, Extent, Extents]] = []
        indices: dict[View, int] = {}
        for view in dict.fromkeys(schedule.outputs[:-1]):
            buffer, size = view.buffer, view.dtype.itemsize
            if buffer.kind == "input" and view == View.whole(buffer, inputs.shapes[buffer.source]):
                indices[view] = buffer.source
                continue
            block, start = plan.addresses[buffer]
            indices[view] = len(inputs.shapes) + len(views)
            strides = tuple(stride * size for stride in view.strides)
            views.append((view.shape, view.dtype.name, block, start + view.offset * size, strides))
        return cls(
            code=code,
            kernels=kernels,
            symbols=list(inputs.examples),
            parities={parity(x.loop): x.loop.steps for x in schedule.body if isinstance(x, Repeat)},
            stale_bits=stale_bits,
            scratch_bytes=plan.scratch_bytes,
            packed_bytes=evaluate(plan.packed_bytes, {}),
            constants=plan.constants,
            output_bytes=plan.output_bytes,
            views=views,
            outputs=[indices[view] for view in schedule.outputs[:-1]],
        )

    def to_bytes(self) -> bytes:
        return json.dumps(self, default=_to_json).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Program":
        return cls(*json.loads(data, object_hook=_from_json))


def _to_json(value: bytes | Polynomial) -> dict[str, Any]:
    if isinstance(value, Polynomial):
        return {"terms": value.terms}
    return {"base64": base64.b64encode(value).decode()}


def _from_json(value: dict[str, Any]) -> object:
    if "terms" in value:
        return Polynomial(tuple((tuple(symbols), factor) for symbols, factor in value["terms"]))
    return base64.b64decode(value["base64"]) if "base64" in value else value

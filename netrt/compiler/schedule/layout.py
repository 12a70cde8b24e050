"""The plain data that it takes to call compiled code, and its form on disk."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netrt.compiler.schedule.carries import parity
from netrt.compiler.schedule.kernels import Schedule, loops_in
from netrt.compiler.schedule.memory import FIXED_BLOCKS, MemoryPlan
from netrt.compiler.schedule.views import View
from netrt.ir.dims import Dim, Dims, FloorDiv, Minimum, Polynomial, evaluate
from netrt.ir.primitives import DType
from netrt.ir.program import Program
from netrt.ir.regions import Scan

STALE_BITS = 63  # one for each packed weight; those beyond share the last

# An array's shape, type, block, offset and strides, in bytes: in symbols, and in numbers.
Located: TypeAlias = tuple[Dims, str, int, Dim, Dims]
Placed: TypeAlias = tuple[tuple[int, ...], DType, int, int, tuple[int, ...]]


class Binding(NamedTuple):
    """A layout's sizes and views, for one value of each symbol."""

    symbols: NDArray[np.int64]
    scratch_bytes: int
    output_bytes: list[int]
    views: list[Placed]
    owned_bytes: list[int]  # for each output, the new memory that it keeps alive
    values: dict[str, int]  # of the symbols, and of the parities that loops end with


class Layout(NamedTuple):
    symbols: list[str]
    parities: dict[str, Dim]  # each scan's symbol, and the steps whose parity it ends with
    stale_bits: list[int]  # for each input, the packed weights that are made of it
    scratch_bytes: Dim
    packed_bytes: int
    constants: bytes
    output_bytes: list[Dim]
    views: list[Located]  # the new arrays
    outputs: list[int]  # each output's index among the inputs and then the views

    @classmethod
    def of(cls, schedule: Schedule, plan: MemoryPlan, program: Program) -> "Layout":
        shapes = [x.shape for x in program.inputs.values()]
        stale_bits = [0] * len(shapes)
        for number, repack in enumerate(schedule.repacks):
            for index in repack.inputs:
                stale_bits[index] |= 1 << min(number, STALE_BITS - 1)
        views: list[Located] = []
        indices: dict[View, int] = {}
        for view in dict.fromkeys(schedule.outputs[:-1]):
            buffer = view.buffer
            if buffer.kind == "input" and view == View.whole(buffer, shapes[buffer.source]):
                indices[view] = buffer.source
                continue
            indices[view] = len(shapes) + len(views)
            views.append(located(view, plan))
        return cls(
            symbols=program.symbols,
            parities={parity(x): x.steps for x in loops_in(schedule.body) if isinstance(x, Scan)},
            stale_bits=stale_bits,
            scratch_bytes=plan.scratch_bytes,
            packed_bytes=evaluate(plan.packed_bytes, {}),
            constants=plan.constants,
            output_bytes=plan.output_bytes,
            views=views,
            outputs=[indices[view] for view in schedule.outputs[:-1]],
        )

    def bind(self, symbols: Mapping[str, int]) -> Binding:
        values = {name: evaluate(steps, symbols) % 2 for name, steps in self.parities.items()}
        values.update(symbols)
        views = [placed(view, values) for view in self.views]
        scratch, *blocks = _numbers([self.scratch_bytes, *self.output_bytes], values)
        sizes = dict(enumerate(blocks, len(self.stale_bits) + FIXED_BLOCKS))
        owned = [0] * len(self.stale_bits) + [sizes.get(view[2], 0) for view in views]
        packed_symbols = np.array([values[name] for name in self.symbols], np.int64)
        owned = [owned[index] for index in self.outputs]
        return Binding(packed_symbols, scratch, blocks, views, owned, values)


def located(view: View, plan: MemoryPlan) -> Located:
    (block, start), size = plan.addresses[view.buffer], view.dtype.itemsize
    strides = tuple(stride * size for stride in view.strides)
    return view.shape, view.dtype.name, block, start + view.offset * size, strides


def placed(view: Located, values: Mapping[str, int]) -> Placed:
    shape, dtype, block, offset, strides = view
    start = evaluate(offset, values)
    return _numbers(shape, values), np.dtype(dtype), block, start, _numbers(strides, values)


def _numbers(dims: Sequence[Dim], values: Mapping[str, int]) -> tuple[int, ...]:
    return tuple([evaluate(dim, values) for dim in dims])


def to_bytes(program: tuple[Any, ...]) -> bytes:
    """A line of JSON, and after it the bytes that it holds, which may be many."""
    parts: list[bytes] = []

    def to_json(value: bytes | Polynomial | FloorDiv | Minimum) -> dict[str, Any]:
        if not isinstance(value, bytes):
            return vars(value)
        parts.append(value)
        return {"bytes": len(value)}

    return b"".join([json.dumps(program, default=to_json).encode(), b"\n", *parts])


def from_bytes(data: bytes) -> Any:
    """What `to_bytes` was given, with lists for tuples."""
    file = io.BytesIO(data)

    def from_json(value: dict[str, Any]) -> object:
        match value:
            case {"terms": terms}:
                return Polynomial(tuple((tuple(atoms), factor) for atoms, factor in terms))
            case {"dividend": dividend, "divisor": divisor}:
                return FloorDiv(dividend, divisor)
            case {"left": left, "right": right}:
                return Minimum(left, right)
            case {"bytes": count}:
                return file.read(count)
        return value

    return json.loads(file.readline(), object_hook=from_json)

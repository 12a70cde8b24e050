"""A compiled graph, and the little that Python does around each call of it."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrt.compiler.cpu.emit_program import ENTRY, STALE_BITS
from netrt.compiler.cpu.kernels import Repeat, Schedule
from netrt.compiler.cpu.lowering import parity
from netrt.compiler.cpu.memory import ALIGNMENT, MemoryPlan
from netrt.compiler.cpu.native import Library, object_code, python_functions
from netrt.compiler.cpu.pool import pool_address, pool_functions
from netrt.compiler.cpu.target import Target
from netrt.compiler.cpu.views import View
from netrt.compiler.extents import Extent, evaluate
from netrt.compiler.ir import DType
from netrt.compiler.tracing.trace import Signature
from netrt.devices.memory import check_allocation

__all__: list[str] = []

_Array = NDArray[Any]
# With PYFUNCTYPE the call starts with the GIL, and an exception that it leaves set is raised.
_Entry = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_int64, ctypes.c_void_p)


class Binding(NamedTuple):
    """An executable's sizes for one set of input shapes."""

    symbols: _Array
    scratch_bytes: int
    output_bytes: list[int]
    # Shape, type, block, offset and strides of each new array.
    views: list[tuple[tuple[int, ...], DType, int, int, tuple[int, ...]]]
    outputs: list[int]  # each output's index among the inputs and then the views


class Executable:
    """Machine code. It has no state, so any number of `Instance`s share it."""

    def __init__(
        self, schedule: Schedule, plan: MemoryPlan, signature: Signature, text: str, target: Target
    ) -> None:
        self.schedule, self.plan = schedule, plan
        self._input_shapes, self._symbols = signature.shapes, list(signature.examples)
        self.constants = [np.frombuffer(data, np.uint8) for data in plan.constants]
        imports = pool_functions() | python_functions(text)
        self._library = Library(object_code(text, target), [ENTRY], imports)
        self.entry = _Entry(self._library.address(ENTRY))

    def bind(self, symbols: Mapping[str, int]) -> Binding:
        values = dict(symbols)
        for statement in self.schedule.body:
            if isinstance(statement, Repeat):
                values[parity(statement.loop)] = evaluate(statement.loop.steps, values) % 2

        def numbers(extents: Sequence[Extent], scale: int = 1) -> tuple[int, ...]:
            return tuple(evaluate(extent, values) * scale for extent in extents)

        views: list[Any] = []
        indices: dict[View, int] = {}
        for view in dict.fromkeys(self.schedule.outputs):
            buffer = view.buffer
            if buffer.kind == "input" and view == View.whole(
                buffer, self._input_shapes[buffer.source]
            ):
                indices[view] = buffer.source
                continue
            block, start = self.plan.addresses[buffer]
            size, shape = view.dtype.itemsize, numbers(view.shape)
            check_allocation(shape, view.dtype)
            offset = evaluate(start + view.offset * size, values)
            indices[view] = len(self._input_shapes) + len(views)
            views.append((shape, view.dtype, block, offset, numbers(view.strides, size)))
        scratch, *blocks = numbers([self.plan.scratch_bytes, *self.plan.output_bytes])
        check_allocation([scratch + sum(blocks)], np.uint8)
        packed_symbols = np.array([values[name] for name in self._symbols], np.int64)
        outputs = [indices[view] for view in self.schedule.outputs]
        return Binding(packed_symbols, scratch, blocks, views, outputs)


class Instance:
    """What one caller at a time keeps between calls: scratch memory and packed weights."""

    def __init__(self, executable: Executable) -> None:
        self._entry, self._constants = executable.entry, executable.constants
        self._executable = executable  # the code must outlive its callers
        self._scratch = _aligned(0)
        self._packed = _aligned(evaluate(executable.plan.packed_bytes, {}))
        self._stale_bits: dict[int, int] = {}  # by input
        for number, refresh in enumerate(executable.schedule.refreshes):
            for index in refresh.inputs:
                bit = 1 << min(number, STALE_BITS - 1)
                self._stale_bits[index] = self._stale_bits.get(index, 0) | bit
        self._packed_from: dict[int, _Array] | None = None

    def run(self, binding: Binding, inputs: Sequence[_Array]) -> list[_Array]:
        """An array that was an input before is taken to be unchanged, so none may be written to."""
        # If the call is interrupted, nothing counts as packed.
        sources, self._packed_from = self._packed_from, None
        stale = 0
        if sources is None:
            sources, stale = {}, (1 << STALE_BITS) - 1
        for index, bits in self._stale_bits.items():
            if sources.get(index) is not inputs[index]:
                sources[index] = inputs[index]
                stale |= bits
        if not binding.scratch_bytes <= len(self._scratch) <= 4 * binding.scratch_bytes + (1 << 20):
            del self._scratch  # first, so that both are never held
            self._scratch = _aligned(binding.scratch_bytes)
        blocks = (
            *map(np.ascontiguousarray, inputs),
            binding.symbols,
            self._scratch,
            self._packed,
            *self._constants,
            *map(_aligned, binding.output_bytes),
        )
        self._entry(blocks, stale, pool_address())
        self._packed_from = sources
        arrays = [*inputs]
        for shape, dtype, block, offset, strides in binding.views:
            arrays.append(np.ndarray(shape, dtype, blocks[block], offset, strides))
        return [arrays[index] for index in binding.outputs]


def _aligned(size: int) -> _Array:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % ALIGNMENT :]

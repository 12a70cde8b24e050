"""A program that is loaded, and the little that Python does around each call of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.compiler.cpu.calling import Caller, Entry
from netrt.compiler.cpu.code import ENTRY, MachineCode
from netrt.compiler.cpu.native import Library
from netrt.compiler.cpu.packings import Packing, Packings, aligned
from netrt.compiler.cpu.pool import pool_functions
from netrt.compiler.schedule.layout import Binding
from netrt.compiler.schedule.memory import FIXED_BLOCKS
from netrt.devices.memory import check_allocation, check_shape
from netrt.picking import picker

_Array = NDArray[Any]
_Memory = tuple[list[_Array], Caller, list[_Array], object]  # inputs, outputs, and all the blocks
_SMALL_CALL_BYTES = 1 << 17
_REPEATS_BEFORE_SHORTCUT = 4


class Executable:
    """Any number of `Instance`s share it, and its packed weights where theirs are the same."""

    def __init__(self, code: MachineCode) -> None:
        self.descriptions, self.layout = (
            code.kernels,
            code.layout._replace(constants=b""),
        )  # held once
        self._library = Library(code.object_file, [ENTRY], pool_functions())
        self.pick_outputs = picker(code.layout.outputs)
        self._entry = Entry(self._library.address(ENTRY))
        self.packings = Packings(code.layout)

    def bind(self, symbols: Mapping[str, int]) -> Binding:
        binding = self.layout.bind(symbols)
        size = binding.scratch_bytes + sum(binding.output_bytes) + self.packings.bytes_to_come()
        check_allocation([size], np.uint8)
        # A view that repeats elements takes its size when fetched.
        for shape, dtype, *_ in binding.views:
            check_shape(shape, dtype)
        return binding

    def instance(self) -> "Instance":
        return Instance(self)

    def caller(self) -> Caller:
        layout = self.layout
        blocks = len(layout.stale_bits) + len(layout.output_bytes)
        return Caller(self._entry, FIXED_BLOCKS + blocks)

    def shortcut(
        self,
        binding: Binding,
        inputs: Sequence[_Array],
        changing: Sequence[int],
        wanted: Sequence[int],
        most_bytes: int = _SMALL_CALL_BYTES,
    ) -> "Shortcut | None":
        """For small calls like the last, whose inputs differ only at the places `changing`.

        `wanted` has places among the inputs and then the layout's views.
        """
        size = binding.scratch_bytes + sum(binding.output_bytes)
        size += sum(inputs[index].nbytes for index in changing)
        size += sum(math.prod(shape) * dtype.itemsize for shape, dtype, *_ in binding.views)
        if size > most_bytes or any(self.layout.stale_bits[i] for i in changing):
            return None
        if (packing := self.packings.share(inputs)) is None:
            return None
        inputs = [np.asarray(x, order="C") for x in inputs]

        def new_memory() -> _Memory:
            slots = {index: np.empty_like(inputs[index]) for index in changing}
            given = [slots.get(index, x) for index, x in enumerate(inputs)]
            scratch, *results = (
                aligned(n, always=True) for n in (binding.scratch_bytes, *binding.output_bytes)
            )
            blocks = (*given, binding.symbols, scratch, *packing.blocks, *results)
            arrays = [*given, *views_in(binding, blocks)]
            caller = self.caller()
            caller.point_at(blocks)
            return list(slots.values()), caller, [arrays[index] for index in wanted], blocks

        return Shortcut(new_memory)


def views_in(binding: Binding, blocks: Sequence[_Array]) -> list[_Array]:
    return [
        np.ndarray(shape, dtype, blocks[block], offset, strides)
        for shape, dtype, block, offset, strides in binding.views
    ]


class Instance:
    """What one caller at a time keeps between calls: scratch memory and packed weights."""

    def __init__(self, executable: Executable) -> None:
        self._executable, self._caller = executable, executable.caller()
        self._scratch = aligned(0)
        self._packing: Packing | None = None
        self._unpacked = [i for i, bits in enumerate(executable.layout.stale_bits) if not bits]
        self._pick_unpacked = picker(self._unpacked)
        # A call that repeats the last one's binding and weights may have a shortcut.
        self._binding: Binding | None = None
        self._repeats = 0
        self._shortcut: Shortcut | None = None

    def run(
        self, binding: Binding, inputs: Sequence[_Array], clocks: _Array | None = None
    ) -> Sequence[_Array] | None:
        """The outputs, or None if a check failed.

        An array that was an input before is taken to be unchanged, so none may be written to.
        `clocks`, of int64, gets the ticks of the whole call and then those of each kernel.
        """
        executable, packing, stale = self._executable, self._packing, 0
        if packing is None or packing.stale_bits(inputs):
            packing, stale = executable.packings.claim(inputs, packing)
            self._packing, self._binding = packing, None
        if binding is not self._binding:
            self._binding, self._repeats, self._shortcut = binding, 0, None
        if self._shortcut and clocks is None:
            views = self._shortcut.run(self._pick_unpacked(inputs))
        else:
            views = self._call(binding, inputs, packing, stale, clocks)
            self._repeats += 1
            if self._repeats == _REPEATS_BEFORE_SHORTCUT:
                wanted = range(len(inputs), len(inputs) + len(binding.views))
                self._shortcut = executable.shortcut(binding, inputs, self._unpacked, wanted)
        return None if views is None else executable.pick_outputs([*inputs, *views])

    def _call(
        self,
        binding: Binding,
        inputs: Sequence[_Array],
        packing: Packing,
        stale: int,
        clocks: _Array | None,
    ) -> list[_Array] | None:
        symbols, scratch_bytes, output_bytes, _, _, _ = binding
        if not scratch_bytes <= len(self._scratch) <= 4 * scratch_bytes + (1 << 20):
            self._scratch = aligned(0)  # first, so that the old and the new are never both held
            self._scratch = aligned(scratch_bytes)
        blocks = (
            *[x if x.flags.c_contiguous else x.copy() for x in inputs],
            symbols,
            self._scratch,
            *packing.blocks,
            *map(aligned, output_bytes),
        )
        self._caller.point_at(blocks)
        failed = self._caller.call(stale, None if clocks is None else clocks.ctypes.data)
        if stale:  # not reached if the call is interrupted
            self._packing = self._executable.packings.complete(packing, inputs)
        return None if failed else views_in(binding, blocks)


class Shortcut:
    """Calls so small that copying into and out of fixed memory is quicker than describing new."""

    def __init__(self, new_memory: Callable[[], _Memory]) -> None:
        self._new_memory = new_memory
        self._idle: list[_Memory] = []

    def run(self, values: Sequence[_Array]) -> list[_Array] | None:
        """From the changing inputs to new outputs, or None if a check failed."""
        try:
            slots, caller, outputs, _ = memory = self._idle.pop()
        except IndexError:
            slots, caller, outputs, _ = memory = self._new_memory()
        for slot, value in zip(slots, values):  # noqa: B905 (a keyword slows zip down)
            slot[...] = value
        results = None if caller.call() else [*map(np.ndarray.copy, outputs)]
        self._idle.append(memory)
        return results

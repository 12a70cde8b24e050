"""A program that is loaded on a GPU, and the commands that Python gives in each call of it."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netrt.compiler.cuda.code import (
    Choice,
    Command,
    CudaCode,
    Launches,
    LibraryProduct,
    Steps,
    Turns,
)
from netrt.compiler.cuda.target import THREADS
from netrt.compiler.schedule.layout import STALE_BITS, Binding, Located, Placed, placed
from netrt.devices.device import Device, moved
from netrt.ir.dims import evaluate
from netrt.picking import picker

_LOG = logging.getLogger("netrt.compiler")

# NumPy fuses no multiplication with an addition. Products ask for that themselves.
OPTIONS = ("--std=c++17", "--fmad=false")
_NODES_OF_A_GRAPH = 64  # enough steps for the host to stay ahead of the GPU
_MOST_GRAPHS = 256

_Launch = tuple[int, int]  # a function's number, and its argument `ahead`


class Executable:
    """It has no state, so any number of `Instance`s share it. NVRTC runs when it is made."""

    def __init__(self, code: CudaCode, cupy: Any, device: Device) -> None:
        self.code, self.cupy, self.device = code, cupy, device
        self.pick_outputs = picker(code.layout.outputs)
        with device.current():
            module = cupy.RawModule(code=code.source, options=OPTIONS)
            self.kernels = [module.get_function(each.name) for each in code.functions]
            for kernel, function in zip(self.kernels, code.functions, strict=True):
                kernel.max_dynamic_shared_size_bytes = function.shared_bytes

    def bind(self, symbols: Mapping[str, int]) -> Binding:
        return self.code.layout.bind(symbols)

    def instance(self) -> "Instance":
        return Instance(self)


class _Call(NamedTuple):
    values: Mapping[str, int]
    array: Callable[[Placed], Any]

    def holds(self, predicate: Located) -> bool:
        return bool(self.array(placed(predicate, self.values)).get())


class Instance:
    """What one caller at a time keeps between calls: the frame, graphs, scratch, packed weights.

    A call queues its work on the current stream, and waits only for predicates and checks.
    """

    def __init__(self, executable: Executable) -> None:
        self._executable, self._cupy = executable, executable.cupy
        self._code = code = executable.code
        layout, count = code.layout, len(code.layout.stale_bits)
        self._weights = [(index, bits) for index, bits in enumerate(layout.stale_bits) if bits]
        self._packed_from: dict[int, Any] | None = None
        self._read = [block for block in code.blocks if block < count]
        self._returned = [index for index in layout.outputs if index < count]
        self._graphs: dict[tuple[_Launch, ...], Any] = {}
        self._frame = self._scratch = None
        self._stream: Any = None  # that of the last call, which may still be running
        self._kept: list[Any] = []

    def run(self, binding: Binding, inputs: Sequence[Any]) -> Sequence[Any] | None:
        """The outputs; or None if a check failed, an input is on another GPU or memory is short.

        An array that was an input before is taken to be unchanged, so none may be written to.
        """
        device = self._executable.device
        if any(type(x) is not np.ndarray and x.device.id != device.gpu for x in inputs):
            return None
        with device.current():
            last, self._stream = self._stream, self._cupy.cuda.get_current_stream()
            if last is not None and last.ptr != self._stream.ptr:
                last.synchronize()
            try:
                return self._run(binding, inputs)
            except (MemoryError, OverflowError):
                self._stream.synchronize()
                return None

    def _run(self, binding: Binding, inputs: Sequence[Any]) -> Sequence[Any] | None:
        code, device = self._code, self._executable.device
        given = list(inputs)
        for index in (*self._read, *self._returned):
            if type(given[index]) is np.ndarray:
                given[index] = moved(given[index], device)
        blocks = self._blocks(binding, given)
        pointers = {block: blocks[block].data for block in code.blocks}
        words = [pointer.ptr for pointer in pointers.values()]
        words += [*binding.symbols.tolist(), *[0] * code.counters]
        # Unlike `set`, `array` keeps the host's memory alive until its copy has run.
        self._cupy.copyto(self._frame, self._cupy.array(np.array(words, np.int64)))

        def array(view: Placed) -> Any:
            shape, dtype, block, offset, strides = view
            if 0 in shape:
                return self._cupy.empty(shape, dtype)
            return self._cupy.ndarray(shape, dtype, pointers[block] + offset, strides)

        def output(view: Placed) -> Any:
            x, block = array(view), view[2]
            return x if block >= len(given) or not x.size else _part_of(blocks[block], x)

        # If the call is interrupted, nothing counts as packed.
        sources, self._packed_from = self._packed_from, None
        self._replay(self._packing(sources, inputs))
        self._follow(code.commands, _Call(binding.values, array))
        arrays = [*given, *map(output, binding.views)]
        failed = code.failed and array(placed(code.failed, binding.values)).get()
        self._packed_from = {index: inputs[index] for index, _ in self._weights}
        return None if failed else self._executable.pick_outputs(arrays)

    def _blocks(self, binding: Binding, inputs: list[Any]) -> list[Any]:
        """The arrays in the order of the memory plan. The symbols are in the frame instead."""
        cupy, code = self._cupy, self._code

        def memory(size: int) -> Any:
            return cupy.empty(max(size, 1), np.uint8)

        if self._frame is None:
            arrays = self._executable.device.arrays
            constants = np.frombuffer(code.layout.constants or b"\0", np.uint8)
            self._kept = [memory(code.layout.packed_bytes), arrays.from_host(constants)]
            words = len(code.blocks) + len(code.layout.symbols) + code.counters
            self._frame = cupy.empty(words, np.int64)
        needed = binding.scratch_bytes
        if self._scratch is None or not needed <= self._scratch.size <= 4 * needed + (1 << 20):
            self._scratch = None  # first, so that the old and the new are never both held
            self._scratch = memory(needed)
        blocks: list[Any] = [*inputs, None, self._scratch, *self._kept]
        blocks += map(memory, binding.output_bytes)
        for index in self._read:
            if not blocks[index].flags.c_contiguous:
                blocks[index] = cupy.ascontiguousarray(blocks[index])
        return blocks

    def _packing(self, sources: dict[int, Any] | None, inputs: Sequence[Any]) -> list[_Launch]:
        stale = (1 << STALE_BITS) - 1 if sources is None else 0
        for index, bits in self._weights:
            if sources is not None and sources[index] is not inputs[index]:
                stale |= bits
        return [
            (function, 0)
            for number, functions in enumerate(self._code.repacks)
            if stale >> min(number, STALE_BITS - 1) & 1
            for function in functions
        ]

    def _follow(self, commands: Sequence[Command], call: _Call) -> None:
        for command in commands:
            if isinstance(command, Launches):
                self._replay([(function, 0) for function in command.functions])
            elif isinstance(command, LibraryProduct):
                a, b, result = (call.array(placed(x, call.values)) for x in command.operands)
                self._cupy.matmul(a, b, out=result)
            elif isinstance(command, Choice):
                taken = call.holds(command.predicate)
                self._follow(command.if_true if taken else command.if_false, call)
            elif isinstance(command, Turns):
                self._while(command, call)
            else:
                self._loop(command, call)

    def _while(self, loop: Turns, call: _Call) -> None:
        most = math.inf if loop.max_steps is None else evaluate(loop.max_steps, call.values)
        self._launch([(loop.advance, 0)])
        done = 0
        while done < most and call.holds(loop.predicate):
            self._follow(loop.body, call)
            self._launch([(loop.advance, 1)])
            done += 1

    def _loop(self, loop: Steps, call: _Call) -> None:
        steps = evaluate(loop.steps, call.values)
        match loop.body:
            case [Launches(functions)]:
                # Any number of steps is a sum of a few powers of two, so few graphs serve them all.
                longest = max(1, _NODES_OF_A_GRAPH // len(functions))
                for count in (1 << power for power in reversed(range(longest.bit_length()))):
                    times, steps = divmod(steps, count)
                    if times:
                        stretch = [(each, ahead) for ahead in range(count) for each in functions]
                        self._replay([*stretch, (loop.advance, count)], times)
            case _:  # it holds another loop, or a cond
                for _ in range(steps):
                    self._follow(loop.body, call)
                    self._launch([(loop.advance, 1)])

    def _replay(self, launches: list[_Launch], times: int = 1) -> None:
        """Starting a graph takes the host about as long as starting one kernel."""
        key = tuple(launches)
        graph = self._graphs.get(key) or (self._capture(key) if len(key) > 1 else None)
        for _ in range(times):
            if graph is None:
                self._launch(launches)
            else:
                graph.launch()

    def _capture(self, launches: tuple[_Launch, ...]) -> Any:
        """None if it is spoilt, as it is when another library waits for the whole device."""
        try:
            # The null stream cannot be captured, and a blocking one would lock others out of that.
            with self._cupy.cuda.Stream(non_blocking=True) as stream:
                stream.begin_capture()
                try:
                    self._launch(launches)
                finally:
                    graph = stream.end_capture()
        except RuntimeError as error:
            _LOG.info("kernels are launched one by one, as capturing them failed: %s", error)
            return None
        if len(self._graphs) >= _MOST_GRAPHS:
            self._cupy.cuda.get_current_stream().synchronize()  # some may still be running
            self._graphs.clear()
        self._graphs[launches] = graph
        return graph

    def _launch(self, launches: Sequence[_Launch]) -> None:
        for number, ahead in launches:
            _, grid, shared_bytes = self._code.functions[number]
            arguments = self._frame, np.int32(ahead)
            self._executable.kernels[number](grid, (THREADS,), arguments, shared_mem=shared_bytes)


def _part_of(whole: Any, x: Any) -> Any:
    """x lies in an input. A workspace tells from `base` who shares memory, and x has none."""
    if not x.flags.c_contiguous:
        return x.copy()
    start = (x.data.ptr - whole.data.ptr) // x.itemsize
    return whole.reshape(-1)[start : start + x.size].reshape(x.shape)

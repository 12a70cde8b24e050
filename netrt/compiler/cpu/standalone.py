"""The functions of a C library. They call the kernels in turn, in memory that the caller owns.

That memory holds the states, then the scratch, then the outputs. Results are copied out only when
all checks have passed, so a failed call changes nothing.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrt.compiler.cpu import threads
from netrt.compiler.cpu.assembly import (
    BOOL,
    BYTE,
    I32,
    I64,
    POINTER,
    Function,
    Module,
    Type,
    Value,
    Variable,
)
from netrt.compiler.cpu.backend import planned
from netrt.compiler.cpu.cpuid import emit_is_supported
from netrt.compiler.cpu.emit_program import Sequencer, frame_for
from netrt.compiler.cpu.native import library_code
from netrt.compiler.cpu.target import Target
from netrt.compiler.schedule.memory import ALIGNMENT, FIXED_BLOCKS
from netrt.errors import Error
from netrt.ir.dims import Dim, evaluate, product
from netrt.ir.program import Program

BAD_MEMORY, BAD_SIZE = -1, -2  # a check's code is its number, from 1
_LARGEST_MEMORY = (1 << 31) - 1  # which every target can address


class Size(NamedTuple):
    """A symbol's value is the caller's number over `unit`."""

    bound: int
    unit: int = 1


class Signature(NamedTuple):
    """`run` takes the program's inputs and outputs that are not states, and then the sizes."""

    name: str
    first_values: Mapping[str, NDArray[Any]]  # by input. Any other state starts as zeros
    sizes: Mapping[str, Size]  # by symbol
    inputs: Sequence[str]
    outputs: Sequence[str]
    end: str | None  # the state that the function `end` sets


class Standalone(NamedTuple):
    object_file: bytes
    symbols: list[str]
    memory_bytes: int
    state_bytes: int
    state_offsets: dict[str, int]
    weight_bytes: int


def compile_standalone(program: Program, signature: Signature, target: Target) -> Standalone:
    writer = _Writer(program, signature, target)
    functions: dict[str, Callable[[], tuple[Function, Value | None]]] = {
        "memory_size": writer.memory_size,
        "reset": writer.reset,
        "run": writer.run,
        **({"end": writer.end} if signature.end else {}),
        "error": writer.error,
        "is_supported": lambda: emit_is_supported(writer.module, target),
    }
    symbols = [f"{signature.name}_{name}" for name in functions]
    for symbol, emit in zip(symbols, functions.values(), strict=True):
        writer.module.export(f"@{symbol}", *emit())
    code = library_code(writer.module.text(), target)
    sizes = writer.memory_bytes, writer.state_bytes
    return Standalone(code, symbols, *sizes, writer.state_offsets, len(writer.plan.constants))


class _Writer:
    def __init__(self, program: Program, signature: Signature, target: Target) -> None:
        self._program, self._signature, self._target = program, signature, target
        self.module = Module()
        self._schedule, self.plan = planned(program, target, frozen=True)
        self._states = {name: program.inputs[name] for name in program.states.values()}
        first = len(program.inputs)
        self._blocks = {first + 1: self.plan.scratch_bytes}
        self._blocks.update(enumerate(self.plan.output_bytes, first + FIXED_BLOCKS))
        # `run` checks the sizes between these.
        ends = [(1, size.bound // size.unit) for size in signature.sizes.values()]
        corners = [dict(zip(signature.sizes, x, strict=True)) for x in itertools.product(*ends)]
        self._room = {
            block: max(evaluate(size, corner) for corner in corners)
            for block, size in self._blocks.items()
        }
        sizes = [evaluate(product(x.shape), {}) * x.dtype.itemsize for x in self._states.values()]
        padded = (-(-size // ALIGNMENT) * ALIGNMENT for size in (*sizes, *self._room.values()))
        *starts, end = itertools.accumulate(padded, initial=0)
        self.state_offsets = dict(zip(self._states, starts, strict=False))
        self._starts = dict(zip(self._room, starts[len(sizes) :], strict=True))
        self.state_bytes, self.memory_bytes = starts[len(sizes)], max(end, ALIGNMENT)
        if self.memory_bytes + len(self.plan.constants) > _LARGEST_MEMORY:
            raise Error("its weights and its memory would take over 2 GB")

    def memory_size(self) -> tuple[Function, Value]:
        function = Function(self.module, [])
        return function, function.constant(I32 if self._target.is_wasm else I64, self.memory_bytes)

    def reset(self) -> tuple[Function, None]:
        function, line = Function(self.module, [POINTER]), Type(I64.dtype, ALIGNMENT // 8)
        (memory,) = function.parameters
        with function.count(0, self.state_bytes, ALIGNMENT) as start:  # Apple's memset is bzero
            memory.advanced(start, BYTE).store(function.constant(line, 0))
        for name, x in self._signature.first_values.items():
            if any(data := x.tobytes()):
                size = function.constant(I64, len(data))
                _copy(self._state(memory, name), function.data(data, ALIGNMENT), size)
        return function, None

    def end(self) -> tuple[Function, None]:
        function = Function(self.module, [POINTER, I64])
        memory, steps = function.parameters
        assert self._signature.end
        self._state(memory, self._signature.end).store(steps)
        return function, None

    def error(self) -> tuple[Function, Value]:
        function = Function(self.module, [I32])
        texts = {
            0: "no error",
            BAD_MEMORY: f"the memory is null, or not aligned to {ALIGNMENT} bytes",
            BAD_SIZE: "a size is not one that the header allows",
            **{number: check.message for number, check in enumerate(self._program.checks, 1)},
        }
        text = function.data(b"an unknown error\0")
        for code, message in texts.items():
            own = function.data(message.encode(errors="backslashreplace") + b"\0")
            text = function.parameters[0].equals(code).select(own, text)
        return function, text

    def run(self) -> tuple[Function, Value]:
        program, signature = self._program, self._signature
        pointers = 1 + len(signature.inputs) + len(signature.outputs)
        function = Function(self.module, [*[POINTER] * pointers, *[I32] * len(signature.sizes)])
        memory, *arrays = function.parameters[:pointers]
        calls = _DirectCalls(
            function, frame_for(self._schedule, self.plan, [*signature.sizes], self._target), []
        )
        status, done = Variable(function.constant(I32, BAD_MEMORY)), function.new_label()
        is_unaligned = (memory.convert("ptrtoint", np.int64) & (ALIGNMENT - 1)).differs(0)
        function.jump_if(~memory.is_set() | is_unaligned, done)
        status.set(BAD_SIZE)
        self._take_sizes(calls, function.parameters[pointers:], done)
        self._point_at_blocks(calls, memory, dict(zip(signature.inputs, arrays, strict=False)))
        with threads.flushing_subnormals(function, self._target):
            calls.statements(self._schedule.body, "")
        status.set(calls.scalar(self._schedule.outputs[-1], I32))
        function.jump_if(status.get().differs(0), done)
        targets = dict(zip(signature.outputs, arrays[len(signature.inputs) :], strict=True))
        targets |= {output: self._state(memory, name) for output, name in program.states.items()}
        for name, view in zip(program.outputs, self._schedule.outputs, strict=False):
            if (size := product(view.shape) * view.dtype.itemsize) != 0:
                _copy(targets[name], calls.address(view), calls.dim(size))
        function.enter(done)
        return function, status.get()

    def _take_sizes(self, calls: Sequencer, numbers: Sequence[Value], refused: str) -> None:
        jump_if = calls.function.jump_if
        for (name, (bound, unit)), n in zip(self._signature.sizes.items(), numbers, strict=True):
            jump_if((n < 1) | (n > bound) | (n % unit).differs(0), refused)
            calls.word(name).store((n / unit).convert("sext", np.int64))
        for dim, nonzero in self._program.guards:
            jump_if(calls.dim(dim).equals(0) if nonzero else calls.dim(dim) < 0, refused)
        for block, size in self._blocks.items():
            jump_if(calls.dim(size) > self._room[block], refused)

    def _point_at_blocks(self, calls: Sequencer, memory: Value, given: Mapping[str, Value]) -> None:
        blocks = {block: memory.advanced(start, BYTE) for block, start in self._starts.items()}
        for block, name in enumerate(self._program.inputs):
            blocks[block] = given[name] if name in given else self._state(memory, name)
        constants = len(self._program.inputs) + FIXED_BLOCKS - 1
        blocks[constants] = calls.function.data(self.plan.constants, ALIGNMENT)
        for block in calls.layout.blocks:
            calls.word(block).store(blocks[block])

    def _state(self, memory: Value, name: str) -> Value:
        return memory.advanced(self.state_offsets[name], BYTE)


class _DirectCalls(Sequencer):
    def dispatch(self, kernel: Function, units: Value, ticks: Dim, clock: int) -> None:
        function = self.function
        function.call_void(function.module.define(kernel), self.frame, units.like(0), units)

    def leave_if_stopped(self) -> None:
        """Nobody can ask it to."""


def _copy(target: Value, source: Value, size: Value) -> None:
    is_volatile = target.function.constant(BOOL, False)
    target.function.call_void("@llvm.memcpy.p0.p0.i64", target, source, size, is_volatile)

"""The function that Python calls: it fills the frame, releases the GIL and calls the kernels."""

import math
from collections.abc import Callable, Sequence

from netrt.compiler.cpu import threads
from netrt.compiler.cpu.access import Frame, KernelWriter, Work
from netrt.compiler.cpu.assembly import I32, I64, POINTER, Function, Module, Value, Variable
from netrt.compiler.cpu.emit_fused import emit_fused
from netrt.compiler.cpu.emit_product import emit_pack, emit_product
from netrt.compiler.cpu.emit_rows import emit_scatter_add, emit_take
from netrt.compiler.cpu.kernels import (
    Fused,
    Kernel,
    Primitive,
    Repeat,
    Schedule,
    Statement,
    loops_in,
)
from netrt.compiler.cpu.lowering import parity
from netrt.compiler.cpu.memory import MemoryPlan
from netrt.compiler.cpu.target import Target

__all__: list[str] = []

ENTRY = "run"
STALE_BITS = 63  # one for each packed weight; those beyond share the last

_PRIMITIVES: dict[str, Callable[[KernelWriter, Primitive], Work]] = {
    "pack": emit_pack,
    "product": emit_product,
    "take": emit_take,
    "scatter_add": emit_scatter_add,
}
# Between two looks at Python's signals, so that Ctrl-C ends a long run.
_CYCLES_BETWEEN_SIGNALS = 100_000_000
# NumPy's ABI keeps an array's data pointer right after the object header.
_DATA_WORD = object.__basicsize__ // 8


def emit_program(
    schedule: Schedule, plan: MemoryPlan, symbols: Sequence[str], target: Target
) -> str:
    """LLVM text of `run(blocks: tuple, stale: int, pool: pointer)`, to be called with the GIL."""
    counters = [name for loop in loops_in(schedule.body) for name in (loop.name, parity(loop))]
    return _Program(Frame(plan, [*symbols, *counters], target)).emit(schedule, symbols)


class _Program:
    def __init__(self, layout: Frame) -> None:
        self._module, self._layout = Module(), layout
        self._function = function = Function(self._module, [POINTER, I64, POINTER])
        self._frame = function.allocate(I64, len(layout))
        self._exit = function.new_label()

    def emit(self, schedule: Schedule, symbols: Sequence[str]) -> str:
        function, layout = self._function, self._layout
        blocks, stale, pool = function.parameters

        def data(block: int) -> Value:
            array = function.call(
                POINTER, "@PyTuple_GetItem", blocks, function.constant(I64, block)
            )
            return array.advanced(_DATA_WORD, POINTER).load(POINTER)

        for block in layout.blocks:
            layout.address(self._frame, block).store(data(block))
        values = data(layout.plan.symbols_block)
        for index, name in enumerate(symbols):
            layout.address(self._frame, name).store(values.advanced(index, I64).load(I64))

        self._thread_state = Variable(function.call(POINTER, "@PyEval_SaveThread"))
        self._cycles = Variable(function.constant(I64, 0))
        self._pool = function.call(POINTER, threads.ENTER, pool)
        with threads.flushing_subnormals(function, layout.target):
            for index, refresh in enumerate(schedule.refreshes):
                with function.when((stale & (1 << min(index, STALE_BITS - 1))) > 0):
                    self._statements(refresh.body)
            self._statements(schedule.body)
            function.enter(self._exit)
        function.call_void(threads.LEAVE, self._pool)
        function.call_void("@PyEval_RestoreThread", self._thread_state.get())
        self._module.export(f"@{ENTRY}", function)
        return self._module.text()

    def _statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Repeat):
                self._repeat(statement)
            else:
                self._call(statement)

    def _repeat(self, repeat: Repeat) -> None:
        loop, layout = repeat.loop, self._layout
        steps = layout.extent(self._frame, loop.steps)
        step, turn = (layout.address(self._frame, name) for name in (loop.name, parity(loop)))
        with self._function.count(0, steps) as done:
            step.store(steps - 1 - done if loop.reverse else done)
            turn.store(done & 1)
            self._statements(repeat.body)
            self._check_signals()
        turn.store(steps & 1)

    def _call(self, kernel: Kernel) -> None:
        function, layout = self._function, self._layout
        writer = KernelWriter(self._module, layout, [*kernel.reads, *kernel.writes])
        if isinstance(kernel, Fused):
            work = emit_fused(writer, kernel)
        else:
            work = _PRIMITIVES[kernel.op](writer, kernel)
        name = self._module.define(writer.function)
        units = function.constant(I64, 1)
        for extent, size in work.units:
            units = units * (layout.extent(self._frame, extent + size - 1) / size)
        elements = layout.extent(self._frame, work.elements)
        cycles = (elements * math.ceil(256 * work.cycles_per_element)) >> 8
        self._cycles.set(self._cycles.get() + cycles)
        threads.call_kernel(self._pool, name, self._frame, units, cycles)

    def _check_signals(self) -> None:
        function = self._function
        self._cycles.set(self._cycles.get() + 100)  # an empty step takes time too
        with function.when(self._cycles.get() > _CYCLES_BETWEEN_SIGNALS):
            self._cycles.set(0)
            function.call_void("@PyEval_RestoreThread", self._thread_state.get())
            raised = function.call(I32, "@PyErr_CheckSignals")
            self._thread_state.set(function.call(POINTER, "@PyEval_SaveThread"))
            function.jump_if(raised < 0, self._exit)

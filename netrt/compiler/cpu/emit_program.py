"""The function that Python calls: it fills the frame, releases the GIL and calls the kernels."""

from collections.abc import Callable, Sequence

from netrt.compiler.cpu import cost, threads
from netrt.compiler.cpu.access import Frame, KernelWriter, Units
from netrt.compiler.cpu.assembly import (
    BOOL,
    BYTE,
    I32,
    I64,
    POINTER,
    Function,
    Module,
    Value,
    Variable,
)
from netrt.compiler.cpu.emit_fused import emit_fused
from netrt.compiler.cpu.emit_matmul import emit_matmul, emit_pack
from netrt.compiler.cpu.emit_rows import emit_scatter_add, emit_take
from netrt.compiler.cpu.program import ENTRY
from netrt.compiler.cpu.splitting import part_symbols
from netrt.compiler.cpu.target import Target
from netrt.compiler.schedule.kernels import (
    Fused,
    Kernel,
    Repeat,
    Routine,
    Schedule,
    Split,
    Statement,
    describe,
    kernels_in,
    loops_in,
)
from netrt.compiler.schedule.layout import STALE_BITS
from netrt.compiler.schedule.lowering import parity
from netrt.compiler.schedule.memory import MemoryPlan
from netrt.ir.dims import Dim, total
from netrt.ir.graph import Loop

_ROUTINES: dict[str, Callable[[KernelWriter, Routine], Units]] = {
    "pack": emit_pack,
    "product": emit_matmul,
    "take": emit_take,
    "scatter_add": emit_scatter_add,
}
# Between two looks at Python's signals, so that Ctrl-C ends a long run.
_CYCLES_BETWEEN_SIGNALS = 100_000_000
_EMPTY_STEP_CYCLES = 100
_WORTH_WAKING_TICKS = 40_000 * cost.TICKS_PER_CYCLE
# NumPy's ABI keeps an array's data pointer right after the object header.
_DATA_WORD = object.__basicsize__ // 8
# Further words of the frame: the clocks, and the steps that a split loop is to run next.
_CLOCKS, _FROM_STEP, _TO_STEP = "clocks", "from_step", "to_step"


def emit_program(
    schedule: Schedule, plan: MemoryPlan, symbols: Sequence[str], target: Target
) -> tuple[str, list[str]]:
    """The LLVM text of `run(blocks, stale, pool, clocks)`, and what each kernel's clock stands for.

    It is called with the GIL. `clocks` is null, or has a word for the whole call and one per
    kernel. It returns the graph's last output, which says whether a check failed.
    """
    counters = [
        name
        for loop in loops_in(schedule.body)
        for name in (loop.name, parity(loop), *part_symbols(loop))
    ]
    layout = Frame(plan, [*symbols, _CLOCKS, *counters, _FROM_STEP, _TO_STEP], target)
    entry = _Entry(layout)
    return entry.emit(schedule, symbols), entry.labels


class _Caller:
    """A function that has a frame of its own, and calls kernels."""

    def __init__(self, function: Function, layout: Frame, labels: list[str]) -> None:
        self.function, self.layout, self.labels = function, layout, labels
        self.frame = function.allocate(I64, len(layout))

    def word(self, name: str | int) -> Value:
        return self.layout.address(self.frame, name)

    def enter_step(self, loop: Loop, done: Value) -> None:
        steps = self.layout.dim(self.frame, loop.steps)
        self.word(loop.name).store(steps - 1 - done if loop.reverse else done)
        self.word(parity(loop)).store(done & 1)

    def cycles(self, kernels: Sequence[Kernel]) -> Value:
        ticks = total(cost.ticks(kernel, self.layout.target) for kernel in kernels)
        return self.layout.dim(self.frame, ticks) / cost.TICKS_PER_CYCLE

    def call(self, kernel: Kernel, pool: Value, place: str) -> None:
        function, layout = self.function, self.layout
        writer = KernelWriter(function.module, layout, kernel)
        if isinstance(kernel, Fused):
            factors = emit_fused(writer, kernel)
        else:
            factors = _ROUTINES[kernel.op](writer, kernel)
        units = function.constant(I64, 1)
        for dim, size in factors:
            units = units * (layout.dim(self.frame, dim + size - 1) / size)
        self.labels.append(place + describe(kernel))
        clocks = self.word(_CLOCKS).load(POINTER)
        clock = clocks.is_set().select(clocks.advanced(len(self.labels), I64), function.null)
        self.dispatch(writer.function, pool, units, self.cycles([kernel]), clock)

    def dispatch(
        self, kernel: Function, pool: Value, units: Value, cycles: Value, clock: Value
    ) -> None:
        address = Value(self.function, POINTER, self.function.module.define(kernel))
        self.function.call_void(threads.DISPATCH, pool, address, self.frame, units, cycles, clock)


class _Entry(_Caller):
    def __init__(self, layout: Frame) -> None:
        super().__init__(Function(Module(), [POINTER, I64, POINTER, POINTER]), layout, [])
        self._exit = self.function.new_label()

    def emit(self, schedule: Schedule, symbols: Sequence[str]) -> str:
        function, layout = self.function, self.layout
        blocks, stale, pool, clocks = function.parameters

        def data(block: int) -> Value:
            array = function.call(
                POINTER, "@PyTuple_GetItem", blocks, function.constant(I64, block)
            )
            return array.advanced(_DATA_WORD, POINTER).load(POINTER)

        for block in layout.blocks:
            self.word(block).store(data(block))
        values = data(layout.plan.symbols_block)
        for index, name in enumerate(symbols):
            self.word(name).store(values.advanced(index, I64).load(I64))
        self.word(_CLOCKS).store(clocks)

        self._thread_state = Variable(function.call(POINTER, "@PyEval_SaveThread"))
        self._unchecked = Variable(function.constant(I64, 0))  # cycles since signals were looked at
        self._pool = self._enter(pool, schedule, stale)
        with (
            threads.flushing_subnormals(function, layout.target),
            threads.timing(clocks, layout.target),
        ):
            for index, repack in enumerate(schedule.repacks):
                with function.when((stale & (1 << min(index, STALE_BITS - 1))) > 0):
                    self._statements(repack.body, "")
            self._statements(schedule.body, "")
            function.enter(self._exit)
        function.call_void(threads.LEAVE, self._pool)
        function.call_void("@PyEval_RestoreThread", self._thread_state.get())
        block, offset = layout.plan.addresses[schedule.outputs[-1].buffer]
        failed = self.word(block).load(POINTER).advanced(layout.dim(self.frame, offset), BYTE)
        function.module.export(f"@{ENTRY}", function, failed.load(I32))
        return function.module.text()

    def _enter(self, pool: Value, schedule: Schedule, stale: Value) -> Value:
        """The pool, or null for a call that would be over before a sleeping worker had woken."""
        function, granted = self.function, Variable(self.function.null)
        ticks = _ticks(schedule.body, self.layout.target)
        is_long = function.constant(BOOL, True)
        if ticks is not None:
            is_long = self.layout.dim(self.frame, ticks) > _WORTH_WAKING_TICKS
        with function.when(is_long | (stale > 0)):
            granted.set(function.call(POINTER, threads.ENTER, pool))
        return granted.get()

    def _statements(self, statements: Sequence[Statement], place: str) -> None:
        for each in statements:
            if not isinstance(each, Repeat):
                self.call(each, self._pool, place)
                continue
            steps = self.layout.dim(self.frame, each.loop.steps)
            inner = f"{place}{describe(each)}: "
            if each.split:
                self._split_loop(each, each.split, steps, inner)
            else:
                with self.function.count(0, steps) as done:
                    self.enter_step(each.loop, done)
                    self._statements(each.body, inner)
                    kernels = [x for x in each.body if not isinstance(x, Repeat)]
                    self._check_signals(self.cycles(kernels) + _EMPTY_STEP_CYCLES)
            self.word(parity(each.loop)).store(steps & 1)

    def _split_loop(self, repeat: Repeat, split: Split, steps: Value, place: str) -> None:
        """The parts meet only as often as signals must be looked at."""
        function = self.function
        rows = self.layout.dim(self.frame, split.rows)
        parts = rows.at_most(split.parts)
        self.word(part_symbols(repeat.loop)[2]).store(rows / parts)  # for the estimate
        step_cycles = self.cycles(list(kernels_in(repeat.body))) + _EMPTY_STEP_CYCLES
        stretch = (step_cycles.like(_CYCLES_BETWEEN_SIGNALS) / step_cycles).at_least(1)
        with function.count(0, steps, stretch) as first:
            last = (first + stretch).at_most(steps)
            self.word(_FROM_STEP).store(first)
            self.word(_TO_STEP).store(last)
            cycles = (last - first) * step_cycles
            self.dispatch(
                self._parts(repeat, split, place), self._pool, parts, cycles * parts, function.null
            )
            self._check_signals(cycles)

    def _parts(self, repeat: Repeat, split: Split, place: str) -> Function:
        """A kernel whose units are the parts of a loop."""
        function = Function(self.function.module, [POINTER, I64, I64])
        shared_frame, begin, end = function.parameters
        own = _Caller(function, self.layout, self.labels)
        with function.count(0, len(self.layout)) as word:
            own.frame.advanced(word, I64).store(shared_frame.advanced(word, I64).load(I64))
        rows = self.layout.dim(own.frame, split.rows)
        parts = rows.at_most(split.parts)
        with function.count(begin, end) as part:
            first = part * rows / parts
            values = part, first, (part + 1) * rows / parts - first
            for name, value in zip(part_symbols(repeat.loop), values, strict=True):
                own.word(name).store(value)
            with function.when(part > 0):  # the first part is timed for all
                own.word(_CLOCKS).store(function.null)
            with function.count(
                own.word(_FROM_STEP).load(I64), own.word(_TO_STEP).load(I64)
            ) as done:
                own.enter_step(repeat.loop, done)
                for kernel in kernels_in(repeat.body):
                    own.call(kernel, function.null, place)
        return function

    def _check_signals(self, cycles: Value) -> None:
        function = self.function
        self._unchecked.set(self._unchecked.get() + cycles)
        with function.when(self._unchecked.get() > _CYCLES_BETWEEN_SIGNALS // 2):
            self._unchecked.set(0)
            function.call_void("@PyEval_RestoreThread", self._thread_state.get())
            raised = function.call(I32, "@PyErr_CheckSignals")
            self._thread_state.set(function.call(POINTER, "@PyEval_SaveThread"))
            function.jump_if(raised < 0, self._exit)


def _ticks(statements: Sequence[Statement], target: Target) -> Dim | None:
    """None if a loop is split, which is decided with the threads in mind."""
    terms = []
    for each in statements:
        if not isinstance(each, Repeat):
            terms.append(cost.ticks(each, target))
        elif each.split or (step := _ticks(each.body, target)) is None:
            return None
        else:
            terms.append(each.loop.steps * step)
    return total(terms)

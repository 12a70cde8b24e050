"""The function that a host calls: it fills the frame, and calls the kernels."""

import abc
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
    Type,
    Value,
    Variable,
)
from netrt.compiler.cpu.code import ENTRY, STOPPED
from netrt.compiler.cpu.emit_fused import emit_fused
from netrt.compiler.cpu.emit_matmul import emit_matmul, emit_pack
from netrt.compiler.cpu.emit_rows import emit_scatter_rows, emit_take
from netrt.compiler.cpu.splitting import part_symbols
from netrt.compiler.cpu.target import Target
from netrt.compiler.primitives import Gemm, Pack
from netrt.compiler.schedule.carries import parity
from netrt.compiler.schedule.kernels import (
    For,
    Fused,
    If,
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
from netrt.compiler.schedule.memory import MemoryPlan
from netrt.compiler.schedule.views import View
from netrt.ir.dims import Dim, total
from netrt.ir.primitives import Primitive, ScatterRows, Take
from netrt.ir.regions import Scan, While

_ROUTINES: dict[type[Primitive], Callable[[KernelWriter, Routine], Units]] = {
    Pack: emit_pack,
    Gemm: emit_matmul,
    Take: emit_take,
    ScatterRows: emit_scatter_rows,
}
_WORTH_WAKING_TICKS = 40_000 * cost.TICKS_PER_CYCLE
_TYPICAL_STEPS = 32  # of a while
# Further words of the frame: the clocks, and the steps that a split loop is to run next.
_CLOCKS, _FROM_STEP, _TO_STEP = "clocks", "from_step", "to_step"


def emit_program(
    schedule: Schedule, plan: MemoryPlan, symbols: Sequence[str], target: Target
) -> tuple[str, list[str]]:
    """The LLVM text of the `ENTRY`, and what each kernel's clock stands for."""
    function, labels = Function(Module(), [POINTER, I64, *[POINTER] * 3]), list[str]()
    blocks, stale, pool, clocks, proceed = function.parameters
    calls = _PooledCalls(function, layout := frame_for(schedule, plan, symbols, target), labels)
    for block in layout.blocks:
        calls.word(block).store(blocks.advanced(block, POINTER).load(POINTER))
    values = blocks.advanced(plan.symbols_block, POINTER).load(POINTER)
    for index, name in enumerate(symbols):
        calls.word(name).store(values.advanced(index, I64).load(I64))
    calls.word(_CLOCKS).store(clocks)

    pool = calls.enter(pool, schedule, stale)
    calls.context = threads.new_context(pool, proceed)
    status = Variable(function.constant(I32, STOPPED))
    with threads.flushing_subnormals(function, target), threads.timing(clocks, target):
        for index, repack in enumerate(schedule.repacks):
            with function.when((stale & (1 << min(index, STALE_BITS - 1))) > 0):
                calls.statements(repack.body, "")
        calls.statements(schedule.body, "")
        calls.leave_if_stopped()
        status.set(calls.scalar(schedule.outputs[-1], I32))
        function.enter(calls.exit)
    function.call_void(threads.LEAVE, pool)
    function.module.export(f"@{ENTRY}", function, status.get())
    return function.module.text(), labels


def frame_for(
    schedule: Schedule, plan: MemoryPlan, symbols: Sequence[str], target: Target
) -> Frame:
    counters = [
        name
        for loop in loops_in(schedule.body)
        for name in (loop.name, parity(loop), *part_symbols(loop))
    ]
    return Frame(plan, [*symbols, _CLOCKS, *counters, _FROM_STEP, _TO_STEP], target)


class Sequencer(abc.ABC):
    """A function that has a frame of its own, and runs statements."""

    def __init__(self, function: Function, layout: Frame, labels: list[str]) -> None:
        self.function, self.layout, self.labels = function, layout, labels
        self.frame = function.allocate(I64, len(layout))

    @abc.abstractmethod
    def dispatch(self, kernel: Function, units: Value, ticks: Dim, clock: int) -> None:
        """Run all units of a kernel, which costs so many ticks and has that clock."""

    @abc.abstractmethod
    def leave_if_stopped(self) -> None: ...

    def word(self, name: str | int) -> Value:
        return self.layout.address(self.frame, name)

    def dim(self, dim: Dim) -> Value:
        return self.layout.dim(self.frame, dim)

    def address(self, view: View) -> Value:
        block, start = self.layout.plan.addresses[view.buffer]
        offset = self.dim(start + view.offset * view.dtype.itemsize)
        return self.word(block).load(POINTER).advanced(offset, BYTE)

    def scalar(self, view: View, type_: Type) -> Value:
        return self.address(view).load(type_)

    def statements(self, statements: Sequence[Statement], place: str) -> None:
        for each in statements:
            if isinstance(each, Kernel):
                self._kernel(each, place)
            elif isinstance(each, If):
                self._branches(each, place)
            elif isinstance(each, Repeat):
                self._while(each, f"{place}{describe(each)}: ")
            else:
                self._steps(each, f"{place}{describe(each)}: ")
                self.word(parity(each.loop)).store(self.dim(each.loop.steps) & 1)

    def enter_step(self, loop: Scan | While, done: Value) -> None:
        if isinstance(loop, Scan) and loop.reverse:
            self.word(loop.name).store(self.dim(loop.steps - 1) - done)
        else:
            self.word(loop.name).store(done)
        self.word(parity(loop)).store(done & 1)

    def _kernel(self, kernel: Kernel, place: str) -> None:
        function, layout = self.function, self.layout
        writer = KernelWriter(function.module, layout, kernel)
        if isinstance(kernel, Fused):
            factors = emit_fused(writer, kernel)
        else:
            factors = _ROUTINES[type(kernel.op)](writer, kernel)
        units = function.constant(I64, 1)
        for dim, size in factors:
            units = units * (self.dim(dim + size - 1) / size)
        self.labels.append(place + describe(kernel))
        self.dispatch(writer.function, units, cost.ticks(kernel, layout.target), len(self.labels))

    def _branches(self, cond: If, place: str) -> None:
        taken = self.scalar(cond.predicate, BYTE).differs(0)
        with self.function.when(taken):
            self.statements(cond.if_true, f"{place}if: ")
        with self.function.when(~taken):
            self.statements(cond.if_false, f"{place}else: ")

    def _while(self, repeat: Repeat, place: str) -> None:
        function, loop = self.function, repeat.loop
        done = Variable(function.constant(I64, 0))
        with function.forever() as finished:
            self.enter_step(loop, done.get())
            self.leave_if_stopped()
            function.jump_if(self.scalar(repeat.predicate, BYTE).equals(0), finished)
            if loop.max_steps is not None:
                function.jump_if(done.get() >= self.dim(loop.max_steps), finished)
            self.statements(repeat.body, place)
            done.set(done.get() + 1)

    def _steps(self, scan: For, place: str) -> None:
        with self.function.count(0, self.dim(scan.loop.steps)) as done:
            self.enter_step(scan.loop, done)
            self.statements(scan.body, place)
            self.leave_if_stopped()


class _PooledCalls(Sequencer):
    """Kernels go through the pool, which may share them out, time them, and stop."""

    context: Value

    def __init__(self, function: Function, layout: Frame, labels: list[str]) -> None:
        super().__init__(function, layout, labels)
        self.exit = function.new_label()

    def enter(self, pool: Value, schedule: Schedule, stale: Value) -> Value:
        """The pool, or null for a call that would be over before a sleeping worker had woken."""
        function, granted = self.function, Variable(self.function.null)
        ticks = _ticks(schedule.body, self.layout.target)
        is_long = function.constant(BOOL, True)
        if ticks is not None:
            is_long = self.dim(ticks) > _WORTH_WAKING_TICKS
        with function.when(is_long | (stale > 0)):
            granted.set(function.call(POINTER, threads.ENTER, pool))
        return granted.get()

    def dispatch(self, kernel: Function, units: Value, ticks: Dim, clock: int) -> None:
        clocks = self.word(_CLOCKS).load(POINTER)
        own = clocks.is_set().select(clocks.advanced(clock, I64), self.function.null)
        self._dispatch(kernel, units, self.dim(ticks) / cost.TICKS_PER_CYCLE, own)

    def leave_if_stopped(self) -> None:
        self.function.jump_if(threads.is_stopped(self.context), self.exit)

    def _dispatch(self, kernel: Function, units: Value, cycles: Value, clock: Value) -> None:
        address = Value(self.function, POINTER, self.function.module.define(kernel))
        self.function.call_void(
            threads.DISPATCH, self.context, address, self.frame, units, cycles, clock
        )

    def _steps(self, scan: For, place: str) -> None:
        """The parts of a split loop meet only as often as the caller must be asked to go on."""
        if (split := scan.split) is None:
            super()._steps(scan, place)
            return
        function, steps, rows = self.function, self.dim(scan.loop.steps), self.dim(split.rows)
        parts = rows.at_most(split.parts)
        self.word(part_symbols(scan.loop)[2]).store(rows / parts)  # for the estimate
        ticks = total(cost.ticks(kernel, self.layout.target) for kernel in kernels_in(scan.body))
        step_cycles = self.dim(ticks) / cost.TICKS_PER_CYCLE + threads.LEAST_CYCLES
        stretch = (steps.like(2 * threads.CYCLES_BETWEEN_QUESTIONS) / step_cycles).at_least(1)
        with function.count(0, steps, stretch) as first:
            last = (first + stretch).at_most(steps)
            self.word(_FROM_STEP).store(first)
            self.word(_TO_STEP).store(last)
            cycles = (last - first) * step_cycles * parts
            self._dispatch(self._parts(scan, split, place), parts, cycles, function.null)
            self.leave_if_stopped()

    def _parts(self, scan: For, split: Split, place: str) -> Function:
        """A kernel whose units are the parts of a loop."""
        function = Function(self.function.module, [POINTER, I64, I64])
        shared_frame, begin, end = function.parameters
        own = _PooledCalls(function, self.layout, self.labels)
        own.context = threads.new_context(function.null, function.null)
        with function.count(0, len(self.layout)) as word:
            own.frame.advanced(word, I64).store(shared_frame.advanced(word, I64).load(I64))
        rows = own.dim(split.rows)
        parts = rows.at_most(split.parts)
        with function.count(begin, end) as part:
            first = part * rows / parts
            values = part, first, (part + 1) * rows / parts - first
            for name, value in zip(part_symbols(scan.loop), values, strict=True):
                own.word(name).store(value)
            with function.when(part > 0):  # the first part is timed for all
                own.word(_CLOCKS).store(function.null)
            with function.count(
                own.word(_FROM_STEP).load(I64), own.word(_TO_STEP).load(I64)
            ) as done:
                own.enter_step(scan.loop, done)
                own.statements(scan.body, place)
        return function


def _ticks(statements: Sequence[Statement], target: Target) -> Dim | None:
    """None if a loop is split, which is decided with the threads in mind."""
    terms = []
    for each in statements:
        if isinstance(each, Kernel):
            terms.append(cost.ticks(each, target))
        elif (isinstance(each, For) and each.split) or (body := _ticks(each.body, target)) is None:
            return None
        elif isinstance(each, For):
            terms.append(each.loop.steps * body)
        else:
            terms.append(body * (_TYPICAL_STEPS if isinstance(each, Repeat) else 1))
    return total(terms)

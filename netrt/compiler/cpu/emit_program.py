"""The function that a host calls: it fills the frame, and calls the kernels."""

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

    def dim(self, dim: Dim) -> Value:
        return self.layout.dim(self.frame, dim)

    def enter_step(self, loop: Scan | While, done: Value) -> None:
        if isinstance(loop, Scan) and loop.reverse:
            self.word(loop.name).store(self.dim(loop.steps - 1) - done)
        else:
            self.word(loop.name).store(done)
        self.word(parity(loop)).store(done & 1)

    def cycles(self, kernels: Sequence[Kernel]) -> Value:
        ticks = total(cost.ticks(kernel, self.layout.target) for kernel in kernels)
        return self.dim(ticks) / cost.TICKS_PER_CYCLE

    def call(self, kernel: Kernel, context: Value, place: str) -> None:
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
        clocks = self.word(_CLOCKS).load(POINTER)
        clock = clocks.is_set().select(clocks.advanced(len(self.labels), I64), function.null)
        self.dispatch(writer.function, context, units, self.cycles([kernel]), clock)

    def dispatch(
        self, kernel: Function, context: Value, units: Value, cycles: Value, clock: Value
    ) -> None:
        address = Value(self.function, POINTER, self.function.module.define(kernel))
        self.function.call_void(
            threads.DISPATCH, context, address, self.frame, units, cycles, clock
        )


class _Entry(_Caller):
    def __init__(self, layout: Frame) -> None:
        super().__init__(Function(Module(), [POINTER, I64, *[POINTER] * 3]), layout, [])
        self._exit = self.function.new_label()

    def emit(self, schedule: Schedule, symbols: Sequence[str]) -> str:
        function, layout = self.function, self.layout
        blocks, stale, pool, clocks, proceed = function.parameters
        for block in layout.blocks:
            self.word(block).store(blocks.advanced(block, POINTER).load(POINTER))
        values = blocks.advanced(layout.plan.symbols_block, POINTER).load(POINTER)
        for index, name in enumerate(symbols):
            self.word(name).store(values.advanced(index, I64).load(I64))
        self.word(_CLOCKS).store(clocks)

        pool = self._enter(pool, schedule, stale)
        self._context = threads.new_context(pool, proceed)
        status = Variable(function.constant(I32, STOPPED))
        with (
            threads.flushing_subnormals(function, layout.target),
            threads.timing(clocks, layout.target),
        ):
            for index, repack in enumerate(schedule.repacks):
                with function.when((stale & (1 << min(index, STALE_BITS - 1))) > 0):
                    self._statements(repack.body, "")
            self._statements(schedule.body, "")
            self._leave_if_stopped()
            status.set(self._scalar(schedule.outputs[-1], I32))
            function.enter(self._exit)
        function.call_void(threads.LEAVE, pool)
        function.module.export(f"@{ENTRY}", function, status.get())
        return function.module.text()

    def _enter(self, pool: Value, schedule: Schedule, stale: Value) -> Value:
        """The pool, or null for a call that would be over before a sleeping worker had woken."""
        function, granted = self.function, Variable(self.function.null)
        ticks = _ticks(schedule.body, self.layout.target)
        is_long = function.constant(BOOL, True)
        if ticks is not None:
            is_long = self.dim(ticks) > _WORTH_WAKING_TICKS
        with function.when(is_long | (stale > 0)):
            granted.set(function.call(POINTER, threads.ENTER, pool))
        return granted.get()

    def _statements(self, statements: Sequence[Statement], place: str) -> None:
        for each in statements:
            if isinstance(each, Kernel):
                self.call(each, self._context, place)
            elif isinstance(each, If):
                self._branches(each, place)
            elif isinstance(each, Repeat):
                self._while(each, f"{place}{describe(each)}: ")
            else:
                self._for(each, f"{place}{describe(each)}: ")

    def _branches(self, cond: If, place: str) -> None:
        taken = self._scalar(cond.predicate, BYTE).differs(0)
        with self.function.when(taken):
            self._statements(cond.if_true, f"{place}if: ")
        with self.function.when(~taken):
            self._statements(cond.if_false, f"{place}else: ")

    def _while(self, repeat: Repeat, place: str) -> None:
        function, loop = self.function, repeat.loop
        done = Variable(function.constant(I64, 0))
        with function.forever() as finished:
            self.enter_step(loop, done.get())
            self._leave_if_stopped()
            function.jump_if(self._scalar(repeat.predicate, BYTE).equals(0), finished)
            if loop.max_steps is not None:
                function.jump_if(done.get() >= self.dim(loop.max_steps), finished)
            self._statements(repeat.body, place)
            done.set(done.get() + 1)

    def _for(self, scan: For, place: str) -> None:
        steps = self.dim(scan.loop.steps)
        if scan.split:
            self._split_loop(scan, scan.split, steps, place)
        else:
            with self.function.count(0, steps) as done:
                self.enter_step(scan.loop, done)
                self._statements(scan.body, place)
                self._leave_if_stopped()
        self.word(parity(scan.loop)).store(steps & 1)

    def _split_loop(self, scan: For, split: Split, steps: Value, place: str) -> None:
        """The parts meet only as often as the caller must be asked whether to go on."""
        function = self.function
        rows = self.dim(split.rows)
        parts = rows.at_most(split.parts)
        self.word(part_symbols(scan.loop)[2]).store(rows / parts)  # for the estimate
        step_cycles = self.cycles(kernels_in(scan.body)) + threads.LEAST_CYCLES
        stretch = (steps.like(2 * threads.CYCLES_BETWEEN_QUESTIONS) / step_cycles).at_least(1)
        with function.count(0, steps, stretch) as first:
            last = (first + stretch).at_most(steps)
            self.word(_FROM_STEP).store(first)
            self.word(_TO_STEP).store(last)
            cycles = (last - first) * step_cycles * parts
            kernel = self._parts(scan, split, place)
            self.dispatch(kernel, self._context, parts, cycles, function.null)
            self._leave_if_stopped()

    def _parts(self, scan: For, split: Split, place: str) -> Function:
        """A kernel whose units are the parts of a loop."""
        function = Function(self.function.module, [POINTER, I64, I64])
        shared_frame, begin, end = function.parameters
        own = _Caller(function, self.layout, self.labels)
        alone = threads.new_context(function.null, function.null)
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
                for kernel in kernels_in(scan.body):
                    own.call(kernel, alone, place)
        return function

    def _scalar(self, view: View, type_: Type) -> Value:
        block, start = self.layout.plan.addresses[view.buffer]
        offset = self.dim(start + view.offset * view.dtype.itemsize)
        return self.word(block).load(POINTER).advanced(offset, BYTE).load(type_)

    def _leave_if_stopped(self) -> None:
        self.function.jump_if(threads.is_stopped(self._context), self._exit)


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

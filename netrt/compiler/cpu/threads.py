"""The code of the thread pool: a parallel `for` that is cheap enough to use in every step.

The caller cuts a kernel's units into pieces and deals each thread a run of them. A thread does its
own first, so that from step to step the same weights meet the same cache, and then any that are
left. So the caller never waits for a thread that has not started: it takes that work itself. Which
thread does a piece has no effect on the result.
"""

from collections.abc import Iterator
from contextlib import contextmanager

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
from netrt.compiler.cpu.cost import WORTH_SHARING_CYCLES
from netrt.compiler.cpu.target import Target

EXPORTS = ["pool_enter", "pool_leave", "pool_dispatch", "pool_serve", "pool_copy"]
ENTER, LEAVE, DISPATCH, SERVE, COPY = (f"@{name}" for name in EXPORTS)

# The pool is an array of 64-bit words. Words that different threads write are a line apart.
LINE = 16
# Its maker gives it the functions `wait(lock, 1)` and `wake(lock)`, and a held lock for each seat.
THREAD_COUNT, WAIT, WAKE = range(3)
_OWNED = LINE
FIRST_SEAT = 2 * LINE
# Each thread has a seat, with all that it needs for a job in one cache line. Its run of pieces is
# `next + (end << 32)`.
_RUN, _UNFINISHED, _KERNEL, _FRAME, _FIRST_UNIT, _UNITS, _PIECES, _ASLEEP = range(8)
SEAT_LOCK, SEAT_POOL, SEAT_NUMBER = range(8, 11)

# A call has a context: its pool and its function `proceed`, either of which may be null, the
# cycles since it last asked that, and whether it was told to stop.
_POOL, _PROCEED, _UNASKED, _STOPPED = _CONTEXT = range(4)
CYCLES_BETWEEN_QUESTIONS = 50_000_000
LEAST_CYCLES = 100  # that a kernel is taken to cost

_PIECE_CYCLES = 100_000
_MOST_PIECES_PER_THREAD = 32
_SPINS_BEFORE_SLEEP = 5_000
_FLUSH_TO_ZERO = 1 << 15


@contextmanager
def flushing_subnormals(function: Function, target: Target) -> Iterator[None]:
    """Gradients decay into subnormal numbers, on which x86 is a hundred times slower."""
    if not target.is_x86:
        yield
        return
    before, during = function.allocate(I32), function.allocate(I32)
    function.call_void("@llvm.x86.sse.stmxcsr", before)
    during.store(before.load(I32) | _FLUSH_TO_ZERO)
    function.call_void("@llvm.x86.sse.ldmxcsr", during)
    yield
    function.call_void("@llvm.x86.sse.ldmxcsr", before)


@contextmanager
def timing(clock: Value, target: Target) -> Iterator[None]:
    """Add the time of a block, in ticks of some constant rate, to a word; unless that is null."""
    function = clock.function
    with function.when(clock.is_set()):
        clock.store(clock.load(I64) - _now(function, target))
    yield
    with function.when(clock.is_set()):
        clock.store(clock.load(I64) + _now(function, target))


def _now(function: Function, target: Target) -> Value:
    if target.is_arm:
        # Its cycle counter is for the kernel only, and LLVM's steady counter is always 0.
        timer = 'metadata !{!"cntvct_el0"}'
        return function.write(I64, f"call i64 @llvm.read_volatile_register.i64({timer})")
    return function.call(I64, "@llvm.readcyclecounter")


def new_context(pool: Value, proceed: Value) -> Value:
    context, zero = pool.function.allocate(I64, len(_CONTEXT)), pool.function.constant(I64, 0)
    for word, value in zip(_CONTEXT, (pool, proceed, zero, zero), strict=True):
        _word(context, word).store(value)
    return context


def is_stopped(context: Value) -> Value:
    return _word(context, _STOPPED).load(I64) > 0


def emit_pool(target: Target) -> str:
    module = Module()
    work = _emit_work(module)
    _emit_enter_and_leave(module)
    _emit_dispatch(module, _emit_parallel(module, work, target), target)
    _emit_serve(module, work, target)
    _emit_copy(module)
    return module.text()


def _emit_enter_and_leave(module: Module) -> None:
    """One call at a time owns the pool. Another gets null from `enter`, and works alone."""
    enter = Function(module, [POINTER])
    (pool,) = enter.parameters
    alone = _word(pool, THREAD_COUNT).load(I64).equals(1)
    granted = Variable(enter.constant(BOOL, False))
    with enter.when(~alone):
        granted.set(_atomic("xchg", _word(pool, _OWNED), 1).equals(0))
    module.export(ENTER, enter, granted.get().select(pool, enter.null))

    leave = Function(module, [POINTER])
    (pool,) = leave.parameters
    with leave.when(pool.is_set()):
        _atomic("xchg", _word(pool, _OWNED), 0)
    module.export(LEAVE, leave)


def _emit_work(module: Module) -> str:
    """`work(pool, number)` does pieces until none is left."""
    function = Function(module, [POINTER, I64])
    pool, number = function.parameters
    threads = _word(pool, THREAD_COUNT).load(I64)
    with function.count(0, threads) as distance, function.forever() as emptied:
        seat = _seat(pool, (number + distance) % threads)
        slot = _word(seat, _RUN)
        run = _read(slot)
        function.jump_if(_is_empty(run), emptied)
        attempt = function.write(I64, f"cmpxchg {slot}, {run}, {run + 1} seq_cst seq_cst")
        with function.when(function.write(BOOL, f"extractvalue {{i64, i1}} {attempt.name}, 1")):
            # Only now is the job read: it cannot end, or be replaced, before this piece is done.
            piece = run & 0xFFFFFFFF
            job = _FIRST_UNIT, _UNITS, _PIECES
            first, units, pieces = (_word(seat, word).load(I64) for word in job)
            kernel, frame = (_word(seat, word).load(POINTER) for word in (_KERNEL, _FRAME))
            begin, end = (first + n * units / pieces for n in (piece, piece + 1))
            function.call_void(kernel.name, frame, begin, end)
            _atomic("sub", _word(seat, _UNFINISHED), 1)
    return module.define(function)


def _emit_parallel(module: Module, work: str, target: Target) -> str:
    function = Function(module, [POINTER, POINTER, POINTER, I64, I64, I64])
    pool, kernel, frame, first_unit, units, cycles = function.parameters
    threads = _word(pool, THREAD_COUNT).load(I64).at_most(cycles / (WORTH_SHARING_CYCLES // 2))
    each = (cycles / threads / _PIECE_CYCLES).at_least(1).at_most(_MOST_PIECES_PER_THREAD)
    pieces = (each * threads).at_most(units)
    threads = threads.at_most(pieces)
    with function.count(0, threads) as number:
        seat = _seat(pool, number)
        first, end = number * pieces / threads, (number + 1) * pieces / threads
        job = {
            _KERNEL: kernel,
            _FRAME: frame,
            _FIRST_UNIT: first_unit,
            _UNITS: units,
            _PIECES: pieces,
        }
        for word, value in (job | {_UNFINISHED: end - first}).items():
            _word(seat, word).store(value)
        function.do(f"store atomic {first + (end << 32)}, {_word(seat, _RUN)} release, align 8")
        asleep = _word(seat, _ASLEEP)
        with function.when(_read(asleep) > 0), function.when(_atomic("xchg", asleep, 0) > 0):
            wake, lock = _word(pool, WAKE).load(POINTER), _word(seat, SEAT_LOCK).load(POINTER)
            function.call_void(wake.name, lock)
    function.call_void(work, pool, units.like(0))
    with function.count(0, threads) as number, function.forever() as finished:
        function.jump_if(_read(_word(_seat(pool, number), _UNFINISHED)).equals(0), finished)
        _pause(function, target)
    return module.define(function)


def _emit_dispatch(module: Module, parallel: str, target: Target) -> None:
    """Runs all units of a kernel, in the pool if that pays. A long one goes in stretches."""
    function = Function(module, [POINTER, POINTER, POINTER, I64, I64, POINTER])
    context, kernel, frame, units, cycles, clock = function.parameters
    pool = _word(context, _POOL).load(POINTER)

    def run(first: Value, count: Value, cycles: Value) -> None:
        shared = (cycles > WORTH_SHARING_CYCLES) & (count > 1) & pool.is_set()
        with function.when(shared):
            function.call_void(parallel, pool, kernel, frame, first, count, cycles)
        with function.when(~shared):
            function.call_void(kernel.name, frame, first, first + count)
        _ask(context, cycles)

    is_long = cycles > 4 * CYCLES_BETWEEN_QUESTIONS
    with function.when(~is_stopped(context)), timing(clock, target):
        with function.when(~is_long):
            run(units.like(0), units, cycles)
        with function.when(is_long & (units > 0)):
            threads = Variable(units.like(1))
            with function.when(pool.is_set()):
                threads.set(_word(pool, THREAD_COUNT).load(I64))
            each = (cycles / units).at_least(1)
            stretch = threads.get() * (each.like(2 * CYCLES_BETWEEN_QUESTIONS) / each).at_least(1)
            with function.count(0, units, stretch) as first, function.when(~is_stopped(context)):
                count = stretch.at_most(units - first)
                run(first, count, count * each)
    module.export(DISPATCH, function)


def _ask(context: Value, cycles: Value) -> None:
    """Count some work, and ask the caller whether to go on if that is due."""
    function, unasked = context.function, _word(context, _UNASKED)
    proceed = _word(context, _PROCEED).load(POINTER)
    unasked.store(total := unasked.load(I64) + cycles + LEAST_CYCLES)
    with function.when((total > CYCLES_BETWEEN_QUESTIONS) & proceed.is_set()):
        unasked.store(total.like(0))
        with function.when(function.call(I32, proceed.name).equals(0)):
            _word(context, _STOPPED).store(total.like(1))


def _emit_serve(module: Module, work: str, target: Target) -> None:
    """A worker's life: it spins for a moment after each job, and then sleeps on its lock."""
    function = Function(module, [POINTER])
    (seat,) = function.parameters
    pool, lock = (_word(seat, word).load(POINTER) for word in (SEAT_POOL, SEAT_LOCK))
    run, asleep = _word(seat, _RUN), _word(seat, _ASLEEP)
    spins = Variable(function.constant(I64, 0))
    with flushing_subnormals(function, target), function.forever():
        with function.when(~_is_empty(_read(run))):
            function.call_void(work, pool, _word(seat, SEAT_NUMBER).load(I64))
            spins.set(0)
        _pause(function, target)
        spins.set(spins.get() + 1)
        with function.when(spins.get() > _SPINS_BEFORE_SLEEP):
            # A job posted just before this is missed, and the caller does it. Nothing hangs.
            _atomic("xchg", asleep, 1)
            function.call(
                I32, _word(pool, WAIT).load(POINTER).name, lock, function.constant(I32, 1)
            )
            spins.set(0)
    module.export(SERVE, function)


def _emit_copy(module: Module) -> None:
    """`copy(pool, target, source, bytes)`: one core cannot draw all of the memory's bandwidth."""
    kernel = Function(module, [POINTER, I64, I64])
    frame, begin, end = kernel.parameters
    ends = [_word(frame, word).load(POINTER).advanced(begin, BYTE) for word in (0, 1)]
    kernel.call_void("@llvm.memcpy.p0.p0.i64", *ends, end - begin, kernel.constant(BOOL, False))

    function = Function(module, [POINTER, POINTER, POINTER, I64])
    pool, target, source, size = function.parameters
    frame = function.allocate(POINTER, 2)
    _word(frame, 0).store(target)
    _word(frame, 1).store(source)
    owned = function.call(POINTER, ENTER, pool)
    address = Value(function, POINTER, module.define(kernel))
    context = new_context(owned, function.null)
    function.call_void(DISPATCH, context, address, frame, size, size / 4, function.null)
    function.call_void(LEAVE, owned)
    module.export(COPY, function)


def _word(base: Value, index: int) -> Value:
    return base.advanced(index, I64)


def _seat(pool: Value, number: Value) -> Value:
    return pool.advanced(number * LINE + FIRST_SEAT, I64)


def _is_empty(run: Value) -> Value:
    return (run & 0xFFFFFFFF) >= (run >> 32)


def _read(word: Value) -> Value:
    return word.function.write(I64, f"load atomic i64, {word} acquire, align 8")


def _atomic(operation: str, word: Value, operand: Value | int) -> Value:
    """Returns what the word held before."""
    value = operand if isinstance(operand, Value) else word.function.constant(I64, operand)
    return word.function.write(I64, f"atomicrmw {operation} {word}, {value} seq_cst")


def _pause(function: Function, target: Target) -> None:
    if target.is_x86:
        function.call_void("@llvm.x86.sse2.pause")
    elif target.is_arm:
        function.call_void("@llvm.aarch64.isb", function.constant(I32, 15))

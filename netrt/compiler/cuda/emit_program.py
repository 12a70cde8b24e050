"""A CUDA function for each launch, and the commands that start them."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from netrt.compiler.cuda.arithmetic import memory_type
from netrt.compiler.cuda.code import (
    Choice,
    Command,
    CudaCode,
    EntryPoint,
    Launches,
    LibraryProduct,
    Steps,
    Turns,
)
from netrt.compiler.cuda.emit_fused import emit_fused
from netrt.compiler.cuda.emit_matmul import Product, emit_pack
from netrt.compiler.cuda.emit_rows import emit_scatter_rows, emit_take
from netrt.compiler.cuda.launch import ROW, Launch
from netrt.compiler.cuda.planning import Fork, Plan, Replay, Work, depends
from netrt.compiler.cuda.spreading import PART
from netrt.compiler.cuda.target import Target
from netrt.compiler.cuda.writer import Writer
from netrt.compiler.primitives import Gemm, Pack
from netrt.compiler.schedule.carries import parity
from netrt.compiler.schedule.kernels import Fused, Kernel, Schedule, describe, loops_in
from netrt.compiler.schedule.layout import Layout, located
from netrt.compiler.schedule.memory import MemoryPlan
from netrt.ir.primitives import ScatterRows, Take
from netrt.ir.regions import Scan, While

_HEAD = 'extern "C" __global__ void __launch_bounds__(THREADS) {}(Word* frame, int ahead) {{'
_ROUTINES = {Pack: emit_pack, Take: emit_take, ScatterRows: emit_scatter_rows}


def emit_program(
    schedule: Schedule, plan: Plan, memory: MemoryPlan, layout: Layout, target: Target
) -> CudaCode:
    module = _Module(loops_in(schedule.body), memory, layout.symbols, target)
    repacks = [
        [module.define(work, []) for work in works if isinstance(work, Launch)]
        for works in plan.repacks
    ]
    commands = module.commands(plan.body, [])
    return CudaCode(
        source="\n".join([(Path(__file__).parent / "prelude.cuh").read_text(), *module.texts]),
        functions=module.functions,
        repacks=repacks,
        commands=commands,
        blocks=module.blocks,
        counters=len(module.loops),
        failed=located(schedule.outputs[-1], memory),
        layout=layout,
    )


class _Module:
    def __init__(
        self, loops: list[Scan | While], memory: MemoryPlan, symbols: Sequence[str], target: Target
    ) -> None:
        self.loops, self._memory, self._symbols, self._target = loops, memory, symbols, target
        self.blocks = sorted({address.block for address in memory.addresses.values()})
        self._words = {item: word for word, item in enumerate([*self.blocks, *symbols, *loops])}
        self.texts: list[str] = []
        self.functions: list[EntryPoint] = []

    def commands(self, works: Sequence[Work], around: list[Scan | While]) -> list[Command]:
        commands: list[Command] = []
        for work in works:
            if isinstance(work, Replay):
                commands.append(self._replay(work, around))
            elif isinstance(work, Fork):
                if_true, if_false = (
                    self.commands(x, around) for x in (work.if_true, work.if_false)
                )
                commands.append(Choice(located(work.predicate, self._memory), if_true, if_false))
            elif not isinstance(work, Launch):
                views = (*work.reads, work.result)
                commands.append(LibraryProduct([located(view, self._memory) for view in views]))
            elif commands and isinstance(commands[-1], Launches):
                commands[-1].functions.append(self.define(work, around))
            else:
                commands.append(Launches([self.define(work, around)]))
        return commands

    def _replay(self, replay: Replay, around: list[Scan | While]) -> Steps | Turns:
        loop, predicate = replay.loop, replay.predicate
        body, advance = self.commands(replay.body, [*around, loop]), self._define_advance(loop)
        if isinstance(loop, Scan):
            return Steps(loop.steps, body, advance)
        assert predicate is not None
        return Turns(located(predicate, self._memory), loop.max_steps, body, advance)

    def define(self, launch: Launch, around: list[Scan | While]) -> int:
        """Returns the function's number. `around` has the loops that the host runs it in."""
        writer = Writer(launch, launch.sharers(self._target))
        writer.line("const int thread = threadIdx.x;")
        for loop in around:
            ahead = " + ahead" if loop is around[-1] else ""
            writer.line(f"const Word {loop.name}_done = frame[{self._words[loop]}]{ahead};")
            _enter_step(writer, loop)
        _emit_stages(writer, launch)
        running = [*around, launch.loop]
        return self._add(
            writer, launch.grid(self._target), [x for x in self.loops if x not in running]
        )

    def _define_advance(self, loop: Scan | While) -> int:
        writer, done = Writer(Launch([]), 1), f"frame[{self._words[loop]}]"
        if isinstance(loop, Scan):
            advanced = f"({done} + ahead) % {writer.dim(loop.steps)}"
        else:  # its count stays, to tell which of a carry's rows is the last
            advanced = f"ahead ? {done} + ahead : 0"
        writer.line(f"if (threadIdx.x == 0) {done} = {advanced};")
        return self._add(writer, (1, 1), [])

    def _add(self, writer: Writer, grid: tuple[int, int], finished: list[Scan | While]) -> int:
        """Puts the definitions of what a body names in front of it."""
        lines = []
        for buffer, name in writer.pointers.items():
            type_ = memory_type(buffer.dtype)
            if buffer.kind == "shared":
                address = f"reinterpret_cast<{type_}*>(shared + {buffer.source})"
            else:
                block, offset = self._memory.addresses[buffer]
                address = f"global<{type_}>(frame[{self._words[block]}] + {writer.dim(offset)})"
            lines.append(f"{type_}* const {name} = {address};")
        values = {PART: "blockIdx.y"}
        for loop in (loop for loop in finished if parity(loop) in writer.symbols):
            counted = f"frame[{self._words[loop]}]"
            steps = writer.dim(loop.steps) if isinstance(loop, Scan) else counted
            values[parity(loop)] = f"{steps} & 1"
        values = {name: f"frame[{self._words[name]}]" for name in self._symbols} | values
        used = [f"const Word {x} = {value};" for x, value in values.items() if x in writer.symbols]
        name = f"kernel{len(self.functions)}"
        body = [*(f"    {line}" for line in (*used, *lines)), *writer.lines]
        self.texts.append("\n".join([_HEAD.format(name), *body, "}\n"]))
        self.functions.append(EntryPoint(name, grid, writer.launch.shared_bytes))
        return len(self.functions) - 1


def _enter_step(writer: Writer, loop: Scan | While) -> None:
    step = done = f"{loop.name}_done"
    if isinstance(loop, Scan) and loop.reverse:
        step = f"{writer.dim(loop.steps - 1)} - {done}"
    writer.line(f"const Word {loop.name} = {step}, {parity(loop)} = {done} & 1;")


def _emit_stages(writer: Writer, launch: Launch) -> None:
    products = {
        number: Product(writer, stage, number)
        for number, stage in enumerate(launch.stages)
        if not isinstance(stage, Fused) and isinstance(stage.op, Gemm)
    }
    for number in launch.resident:
        products[number].emit_loading()
    with ExitStack() as loops:
        if launch.rows is not None:
            rows = writer.dim(launch.rows)
            header = f"for (Word {ROW} = blockIdx.x; {ROW} < {rows}; {ROW} += gridDim.x)"
            loops.enter_context(writer.block(header, unroll=1))
        if launch.loop:
            done, steps = f"{launch.loop.name}_done", writer.dim(launch.loop.steps)
            header = f"for (Word {done} = 0; {done} < {steps}; ++{done})"
            loops.enter_context(writer.block(header, unroll=1))
            _enter_step(writer, launch.loop)
        unfinished: list[Kernel] = []  # some threads may still be at these
        for number, stage in enumerate(launch.stages):
            if depends(stage, unfinished):
                writer.line("__syncthreads();")
                unfinished = []
            unfinished.append(stage)
            writer.line(f"// {describe(stage)}")
            with writer.block():
                if isinstance(stage, Fused):
                    emit_fused(writer, stage)
                elif number in products:
                    products[number].emit()
                else:
                    _ROUTINES[type(stage.op)](writer, stage)
        if launch.rows is not None:
            writer.line("__syncthreads();")

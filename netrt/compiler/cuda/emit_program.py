"""A CUDA function for each launch, and the commands that start them."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from netrt.compiler.cuda.arithmetic import memory_type
from netrt.compiler.cuda.emit_fused import emit_fused
from netrt.compiler.cuda.emit_matmul import Product, emit_pack
from netrt.compiler.cuda.emit_rows import emit_scatter_add, emit_take
from netrt.compiler.cuda.launch import ROW, Launch
from netrt.compiler.cuda.planning import Plan, Replay, Work, depends
from netrt.compiler.cuda.program import Command, Function, Launches, LibraryProduct, Program, Steps
from netrt.compiler.cuda.spreading import PART
from netrt.compiler.cuda.target import Target
from netrt.compiler.cuda.writer import Writer
from netrt.compiler.schedule.kernels import Fused, Kernel, Schedule, describe, loops_in
from netrt.compiler.schedule.layout import Layout, located
from netrt.compiler.schedule.lowering import parity
from netrt.compiler.schedule.memory import MemoryPlan
from netrt.ir.graph import Loop

_HEAD = 'extern "C" __global__ void __launch_bounds__(THREADS) {}(Word* frame, int ahead) {{'
_ROUTINES = {"pack": emit_pack, "take": emit_take, "scatter_add": emit_scatter_add}


def emit_program(
    schedule: Schedule, plan: Plan, memory: MemoryPlan, layout: Layout, target: Target
) -> Program:
    module = _Module(list(loops_in(schedule.body)), memory, layout.symbols, target)
    repacks = [
        [module.define(work, []) for work in works if isinstance(work, Launch)]
        for works in plan.repacks
    ]
    commands = module.commands(plan.body, [])
    return Program(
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
        self, loops: list[Loop], memory: MemoryPlan, symbols: Sequence[str], target: Target
    ) -> None:
        self.loops, self._memory, self._symbols, self._target = loops, memory, symbols, target
        self.blocks = sorted({address.block for address in memory.addresses.values()})
        self._words = {item: word for word, item in enumerate([*self.blocks, *symbols, *loops])}
        self.texts: list[str] = []
        self.functions: list[Function] = []

    def commands(self, works: Sequence[Work], around: list[Loop]) -> list[Command]:
        commands: list[Command] = []
        for work in works:
            if isinstance(work, Replay):
                body = self.commands(work.body, [*around, work.loop])
                commands.append(Steps(work.loop.steps, body, self._define_advance(work.loop)))
            elif not isinstance(work, Launch):
                views = (*work.reads, work.result)
                commands.append(LibraryProduct([located(view, self._memory) for view in views]))
            elif commands and isinstance(commands[-1], Launches):
                commands[-1].functions.append(self.define(work, around))
            else:
                commands.append(Launches([self.define(work, around)]))
        return commands

    def define(self, launch: Launch, around: list[Loop]) -> int:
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

    def _define_advance(self, loop: Loop) -> int:
        writer, done = Writer(Launch([]), 1), f"frame[{self._words[loop]}]"
        writer.line(f"if (threadIdx.x == 0) {done} = ({done} + ahead) % {writer.dim(loop.steps)};")
        return self._add(writer, (1, 1), [])

    def _add(self, writer: Writer, grid: tuple[int, int], finished: list[Loop]) -> int:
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
            values[parity(loop)] = f"{writer.dim(loop.steps)} & 1"
        values = {name: f"frame[{self._words[name]}]" for name in self._symbols} | values
        used = [f"const Word {x} = {value};" for x, value in values.items() if x in writer.symbols]
        name = f"kernel{len(self.functions)}"
        body = [*(f"    {line}" for line in (*used, *lines)), *writer.lines]
        self.texts.append("\n".join([_HEAD.format(name), *body, "}\n"]))
        self.functions.append(Function(name, grid, writer.launch.shared_bytes))
        return len(self.functions) - 1


def _enter_step(writer: Writer, loop: Loop) -> None:
    done = f"{loop.name}_done"
    step = f"{writer.dim(loop.steps - 1)} - {done}" if loop.reverse else done
    writer.line(f"const Word {loop.name} = {step}, {parity(loop)} = {done} & 1;")


def _emit_stages(writer: Writer, launch: Launch) -> None:
    products = {
        number: Product(writer, stage, number)
        for number, stage in enumerate(launch.stages)
        if not isinstance(stage, Fused) and stage.op == "product"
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
                    _ROUTINES[stage.op](writer, stage)
        if launch.rows is not None:
            writer.line("__syncthreads();")

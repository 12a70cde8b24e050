"""The stages from a program to machine code."""

import functools

from netrt.compiler.cpu.code import MachineCode
from netrt.compiler.cpu.emit_program import emit_program
from netrt.compiler.cpu.executable import Executable
from netrt.compiler.cpu.native import object_code
from netrt.compiler.cpu.splitting import split_loops
from netrt.compiler.cpu.target import Target
from netrt.compiler.cpu.tiling import has_kernel, tile_matmuls
from netrt.compiler.pipeline import log_stage, stored, to_kernels
from netrt.compiler.schedule.kernels import Schedule, format_schedule, views_in
from netrt.compiler.schedule.layout import Layout, from_bytes, to_bytes
from netrt.compiler.schedule.memory import MemoryPlan, plan_memory
from netrt.ir.program import Program


def compile_program(program: Program, target: Target) -> Executable:
    data = stored(program, target, lambda: to_bytes(generate(program, target)))
    return Executable(MachineCode.of(*from_bytes(data)))


def generate(program: Program, target: Target, frozen: bool = False) -> MachineCode:
    kernels, plan = planned(program, target, frozen)
    text, labels = emit_program(kernels, plan, program.symbols, target)
    log_stage("emit", lambda: text)
    return MachineCode(object_code(text, target), labels, Layout.of(kernels, plan, program))


def planned(program: Program, target: Target, frozen: bool) -> tuple[Schedule, MemoryPlan]:
    kernels = to_kernels(
        program.graph, functools.partial(tile_matmuls, target=target), has_kernel, frozen
    )
    kernels = split_loops(kernels, target)
    log_stage("schedule", functools.partial(format_schedule, kernels))
    moments = [views_in([statement]) for statement in kernels.statements]
    return kernels, plan_memory(moments, kernels.outputs, len(program.inputs))

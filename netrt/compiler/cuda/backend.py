"""The stages from a program to functions on a GPU."""

import functools
import importlib

from netrt.compiler.cuda.code import CudaCode
from netrt.compiler.cuda.emit_program import emit_program
from netrt.compiler.cuda.executable import Executable
from netrt.compiler.cuda.planning import format_plan, plan_launches, views_of
from netrt.compiler.cuda.target import Target
from netrt.compiler.cuda.tiling import tile_matmuls
from netrt.compiler.pipeline import log_stage, stored, to_kernels
from netrt.compiler.schedule.layout import Layout, to_bytes
from netrt.compiler.schedule.memory import plan_memory
from netrt.devices.device import Device
from netrt.ir.program import Program

_GRAIN = 16  # the bytes that one instruction loads from a packed matrix


def compile_program(program: Program, device: Device, frozen: bool = False) -> Executable:
    """The disk cache keeps the source. CuPy's own keeps what NVRTC makes of it."""
    with device.current():  # which says what to install, if anything is missing
        cupy = importlib.import_module("cupy")
        target = Target.of(cupy.cuda.Device())
    data = stored(program, (target, frozen), lambda: to_bytes(generate(program, target, frozen)))
    return Executable(CudaCode.from_bytes(data), cupy, device)


def generate(program: Program, target: Target, frozen: bool = False) -> CudaCode:
    kernels = to_kernels(program.graph, tile_matmuls, frozen=frozen)
    plan = plan_launches(kernels, target)
    log_stage("schedule", functools.partial(format_plan, plan))
    moments = [views_of(work) for works in (*plan.repacks, plan.body) for work in works]
    memory = plan_memory(moments, kernels.outputs, len(program.inputs), _GRAIN)
    code = emit_program(kernels, plan, memory, Layout.of(kernels, memory, program), target)
    log_stage("emit", lambda: code.source)
    return code if program.checks else code._replace(failed=None)

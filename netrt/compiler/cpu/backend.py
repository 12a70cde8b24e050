"""The stages from a traced graph to machine code."""

import functools

from netrt.compiler.cpu.emit_program import emit_program
from netrt.compiler.cpu.executable import Executable
from netrt.compiler.cpu.native import object_code
from netrt.compiler.cpu.program import Program
from netrt.compiler.cpu.splitting import split_loops
from netrt.compiler.cpu.target import Target
from netrt.compiler.cpu.tiling import tile_matmuls
from netrt.compiler.pipeline import log_stage, stored, to_kernels
from netrt.compiler.schedule.kernels import format_schedule, views_in
from netrt.compiler.schedule.layout import Layout, to_bytes
from netrt.compiler.schedule.memory import plan_memory
from netrt.ir.graph import Graph
from netrt.ir.tracing.trace import Signature


def compile_graph(graph: Graph, signature: Signature, target: Target) -> Executable:
    data = stored(
        graph, signature, target, lambda: to_bytes(make_program(graph, signature, target))
    )
    return Executable(Program.from_bytes(data))


def make_program(graph: Graph, signature: Signature, target: Target) -> Program:
    kernels = to_kernels(graph, functools.partial(tile_matmuls, target=target))
    kernels = split_loops(kernels, target)
    log_stage("schedule", functools.partial(format_schedule, kernels))
    moments = [views_in([statement]) for statement in kernels.statements]
    plan = plan_memory(moments, kernels.outputs, len(signature.labels))
    text, labels = emit_program(kernels, plan, list(signature.examples), target)
    log_stage("emit", lambda: text)
    return Program(object_code(text, target), labels, Layout.of(kernels, plan, signature))

"""The stages from a traced graph to machine code. Each logs its result at level DEBUG."""

import functools
import logging
from collections.abc import Callable

from netrt.compiler.cache import cached
from netrt.compiler.cpu.emit_program import emit_program
from netrt.compiler.cpu.executable import Executable
from netrt.compiler.cpu.fusion import schedule
from netrt.compiler.cpu.kernels import format_schedule
from netrt.compiler.cpu.memory import plan_memory
from netrt.compiler.cpu.native import object_code
from netrt.compiler.cpu.program import Program
from netrt.compiler.cpu.splitting import split_loops
from netrt.compiler.cpu.target import Target
from netrt.compiler.cpu.tiling import fold_additions, tile_products
from netrt.compiler.ir import Graph, fingerprint
from netrt.compiler.passes import PASSES
from netrt.compiler.passes.slices import slice_first
from netrt.compiler.printer import format_graph
from netrt.compiler.tracing.trace import Signature
from netrt.compiler.verifier import verify

__all__: list[str] = []

_LOG = logging.getLogger("netrt.compiler")


def compile_graph(graph: Graph, signature: Signature, target: Target) -> Executable:
    if _LOG.isEnabledFor(logging.DEBUG):  # someone wants to see the stages
        return Executable(make_program(graph, signature, target))
    description = repr((fingerprint(graph), signature.shapes, list(signature.examples), target))
    stored = cached(description, lambda: make_program(graph, signature, target).to_bytes())
    return Executable(Program.from_bytes(stored))


def make_program(graph: Graph, signature: Signature, target: Target) -> Program:
    passes: dict[str, Callable[[Graph], Graph]] = {
        **{each.__name__: each for each in PASSES},
        "tile_products": functools.partial(tile_products, target=target),
        "fold_additions": fold_additions,
        "slice_first": slice_first,
    }
    _log("trace", functools.partial(format_graph, graph))
    for name, each in passes.items():
        before, graph = graph, each(graph)
        if graph != before:
            verify(graph)
        _log(name, functools.partial(_change, before, graph))
    kernels = split_loops(schedule(graph), target)
    _log("schedule", functools.partial(format_schedule, kernels))
    plan = plan_memory(kernels, len(signature.labels))
    text, labels = emit_program(kernels, plan, list(signature.examples), target)
    _log("emit", lambda: text)
    return Program.of(object_code(text, target), labels, kernels, plan, signature)


def _change(before: Graph, after: Graph) -> str:
    return "no change" if before == after else format_graph(after)


def _log(stage: str, result: Callable[[], str]) -> None:
    if _LOG.isEnabledFor(logging.DEBUG):
        _LOG.debug("after %s:\n%s", stage, result())

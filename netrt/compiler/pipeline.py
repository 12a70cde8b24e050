"""The stages from a traced graph to machine code. Each logs its result at level DEBUG."""

import functools
import logging
from collections.abc import Callable

from netrt.compiler.cpu.emit_program import emit_program
from netrt.compiler.cpu.executable import Executable
from netrt.compiler.cpu.fusion import schedule
from netrt.compiler.cpu.kernels import format_schedule
from netrt.compiler.cpu.memory import plan_memory
from netrt.compiler.cpu.target import Target
from netrt.compiler.cpu.tiling import fold_additions, tile_products
from netrt.compiler.ir import Graph
from netrt.compiler.passes import PASSES
from netrt.compiler.printer import format_graph
from netrt.compiler.tracing.trace import Signature
from netrt.compiler.verifier import verify

__all__: list[str] = []

_LOG = logging.getLogger("netrt.compiler")


def compile_graph(graph: Graph, signature: Signature, target: Target) -> Executable:
    stages: dict[str, Callable[[Graph], Graph]] = {
        "trace": lambda traced: traced,
        **{each.__name__: each for each in PASSES},
        "tile_products": functools.partial(tile_products, target=target),
        "fold_additions": fold_additions,
    }
    for name, stage in stages.items():
        graph = stage(graph)
        verify(graph)
        _log(name, functools.partial(format_graph, graph))
    kernels, symbols = schedule(graph), list(signature.examples)
    _log("schedule", functools.partial(format_schedule, kernels))
    plan = plan_memory(kernels, len(signature.labels))
    text = emit_program(kernels, plan, symbols, target)
    _log("emit", lambda: text)
    return Executable(kernels, plan, signature, text, target)


def _log(stage: str, result: Callable[[], str]) -> None:
    if _LOG.isEnabledFor(logging.DEBUG):
        _LOG.debug("after %s:\n%s", stage, result())

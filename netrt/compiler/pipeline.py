"""The stages that every back end goes through. Each logs its result at level DEBUG."""

import functools
import logging
from collections.abc import Callable

from netrt.compiler.cache import cached
from netrt.compiler.passes import PASSES, Pass
from netrt.compiler.passes.constants import fold_constants
from netrt.compiler.passes.epilogues import fuse_epilogues
from netrt.compiler.passes.slices import slice_first
from netrt.compiler.primitives import Dense
from netrt.compiler.schedule.fusion import schedule
from netrt.compiler.schedule.kernels import Schedule
from netrt.ir.decompose import decompose
from netrt.ir.graph import Graph, Node, fingerprint
from netrt.ir.printer import format_graph
from netrt.ir.program import Program
from netrt.ir.verifier import verify

_LOG = logging.getLogger("netrt.compiler")


def stored(program: Program, target: object, make: Callable[[], bytes]) -> bytes:
    """The code that `make` compiles, from the disk cache if it is there."""
    if _LOG.isEnabledFor(logging.DEBUG):  # someone wants to see the stages
        return make()
    description = repr((fingerprint(program.graph), [*program.inputs.values()], target))
    return cached(description, make)


def to_kernels(
    graph: Graph,
    tile_matmuls: Pass,
    is_native: Callable[[Node], bool] = lambda node: False,
    frozen: bool = False,
) -> Schedule:
    """`tile_matmuls` is the back end's: it turns each `Matmul` into what it has code for.

    `frozen` code has its weights as constants. It keeps nothing of an input between calls, and each
    output is row-major in memory of its own, where it may otherwise be any view.
    """
    passes: dict[str, Pass] = {
        "decompose": functools.partial(decompose, is_native=is_native),
        **{each.__name__: each for each in PASSES},
        "tile_matmuls": tile_matmuls,
        "pack_constants": functools.partial(fold_constants, widens=True),
        "fuse_epilogues": fuse_epilogues,
        "slice_first": slice_first,
    }
    log_stage("trace", functools.partial(format_graph, graph))
    for name, each in passes.items():
        before, graph = graph, each(graph)
        if graph != before:
            verify(graph)
        log_stage(name, functools.partial(_change, before, graph))
    if frozen:
        return schedule(tuple(Node(Dense(), [x]) for x in graph), keeps_packs=False)
    return schedule(graph)


def log_stage(stage: str, result: Callable[[], str]) -> None:
    if _LOG.isEnabledFor(logging.DEBUG):
        _LOG.debug("after %s:\n%s", stage, result())


def _change(before: Graph, after: Graph) -> str:
    return "no change" if before == after else format_graph(after)

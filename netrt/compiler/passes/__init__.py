"""The passes that every back end shares. Each is a plain function from a graph to a graph."""

from collections.abc import Callable

from netrt.compiler.passes.fission import cut_loops
from netrt.compiler.passes.loops import (
    hoist_matmuls,
    shorten_histories,
    sink_matmuls,
    sink_reductions,
    sink_sums,
    split_matmuls,
)
from netrt.compiler.passes.matmuls import (
    absorb_transposes,
    expand_thin_matmuls,
    merge_matmuls,
    release_weights,
)
from netrt.compiler.passes.stacks import share_stacks
from netrt.ir.decompose import decompose
from netrt.ir.graph import Graph
from netrt.ir.simplify import simplify

Pass = Callable[[Graph], Graph]

PASSES: list[Pass] = [
    decompose,
    simplify,
    release_weights,
    cut_loops,
    hoist_matmuls,
    sink_sums,
    absorb_transposes,
    split_matmuls,
    sink_matmuls,
    expand_thin_matmuls,
    sink_reductions,
    merge_matmuls,
    share_stacks,
    shorten_histories,
]

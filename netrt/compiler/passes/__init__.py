"""The passes that every back end shares. Each is a plain function from a graph to a graph."""

from collections.abc import Callable

from netrt.compiler.passes.constants import fold_constants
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
    drop_single_batches,
    expand_thin_matmuls,
    merge_matmuls,
    release_weights,
)
from netrt.compiler.passes.stacks import share_stacks
from netrt.ir.graph import Graph

Pass = Callable[[Graph], Graph]

PASSES: list[Pass] = [
    drop_single_batches,
    fold_constants,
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

"""The passes that every back end shares. Each is a plain function from a graph to a graph."""

from collections.abc import Callable

from netrt.compiler.passes.fission import cut_loops
from netrt.compiler.passes.loops import (
    hoist_products,
    shorten_histories,
    sink_products,
    sink_reductions,
    sink_sums,
    split_products,
)
from netrt.compiler.passes.matmuls import expand_thin_products, merge_products
from netrt.compiler.passes.stacks import share_stacks
from netrt.ir.graph import Graph
from netrt.ir.simplify import simplify

__all__: list[str] = []

Pass = Callable[[Graph], Graph]

PASSES: list[Pass] = [
    simplify,
    cut_loops,
    hoist_products,
    sink_sums,
    split_products,
    sink_products,
    expand_thin_products,
    sink_reductions,
    merge_products,
    share_stacks,
    shorten_histories,
]

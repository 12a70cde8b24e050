"""Rewriting a traced graph into one that is good to translate."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from netrt.compiler.passes.fission import cut_loops
from netrt.compiler.passes.loops import hoist_matmuls, shorten_histories, sink_matmuls
from netrt.ir import build, dims
from netrt.ir.dims import SMALLEST_SYMBOL, Dim, Polynomial, symbol, symbols_of
from netrt.ir.graph import REDUCTIONS, Graph, Loop, Node, replace, rewrite, walk
from netrt.ir.simplify import simplified, simplify, uniform_value
from netrt.ir.verifier import verify


def optimized(graph: Graph) -> Graph:
    # Passes count on symbols of 2 or more, and ours may be 1. So they get each symbol less one.
    names = {name for node in walk(graph) for x in node.shape for name in symbols_of(x)}
    graph = with_dims(graph, {name: symbol(name) - (SMALLEST_SYMBOL - 1) for name in names})
    for each in (
        simplify,
        cut_loops,
        hoist_matmuls,
        sink_matmuls,
        shorten_histories,
        restore_means,
        stack_histories,
    ):
        graph = each(graph)
    verify(graph)
    return with_dims(graph, {name: symbol(name) + (SMALLEST_SYMBOL - 1) for name in names})


def restore_means(graph: Graph) -> Graph:
    """A window's sum was traced as its mean times its size. Do not divide that again."""

    def rule(node: Node) -> Node | None:
        if node.op != "div" or node.inputs[0].op != "mul":
            return None
        (means, size), divisor = node.inputs[0].inputs, node.inputs[1]
        cancels = size is divisor and uniform_value(size) not in (None, 0)
        return means if means.op == "average_pool" and cancels else None

    return rewrite(graph, rule)


def stack_histories(graph: Graph) -> Graph:
    """A Scan stacks only what its steps give. Mostly the initial value is sliced off anyway."""

    def rule(node: Node) -> Node | None:
        if node.op != "history":
            return simplified(node) if node.op in ("slice", "reshape") else None
        run = node.inputs[0]
        first, following = build.carried_values(run)[node.attribute]
        parts = [build.reshape(first, (1, *first.shape)), build.stack(run, following)]
        return build.concat(parts[::-1] if run.loop.reverse else parts, 0)

    return rewrite(graph, rule)


def with_dims(graph: Graph, values: Mapping[str, Dim]) -> Graph:
    """The graph with other dims in place of its symbols."""

    @functools.cache
    def dim(old: Dim) -> Dim:
        return dims.substitute(old, values)

    @functools.cache
    def loop(old: Loop) -> Loop:
        parent = old.parent and loop(old.parent)
        return dataclasses.replace(old, steps=dim(old.steps), parent=parent)

    def attribute(old: Any) -> Any:
        if isinstance(old, tuple):
            return tuple(map(attribute, old))
        if isinstance(old, Loop):
            return loop(old)
        return dim(old) if isinstance(old, Polynomial) else old

    def rule(_: Node, node: Node) -> Node:
        shape = tuple(map(dim, node.shape))
        if node.op == "scalar" and isinstance(node.attribute, Polynomial):
            return build.scalar(dim(node.attribute), node.dtype)
        if node.op in ("reshape", "broadcast", *REDUCTIONS) and shape == node.inputs[0].shape:
            return node.inputs[0]
        return Node(node.op, node.inputs, shape, node.dtype, attribute(node.attribute))

    return replace(graph, rule)

"""Rewriting a program so that the carries of its scans over time come in and go out."""

import dataclasses
from collections.abc import Collection, Sequence

from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import Polynomial
from netrt.ir.graph import Node, replace
from netrt.ir.program import Program
from netrt.ir.regions import Scan


def scans_over_time(nodes: Sequence[Node]) -> list[Node]:
    """The `Loop` of each scan that is in no other region, and has any number of steps."""
    runs = (node for node in nodes if isinstance(node.op, p.Loop) and node.scope is None)
    loops = {run: build.loop_of(run) for run in runs}
    return [
        run for run, x in loops.items() if isinstance(x, Scan) and isinstance(x.steps, Polynomial)
    ]


def carries_of(runs: Collection[Node]) -> list[tuple[Node, int]]:
    return [(run, index) for run in runs for index in range(len(run.inputs) // 2)]


def starting(
    program: Program, carries: Sequence[tuple[Node, int]], names: Sequence[str]
) -> Program:
    """It gives only the first value of each carry."""
    firsts = [_as_state(run.inputs[index]) for run, index in carries]
    return dataclasses.replace(program, outputs=dict(zip(names, firsts, strict=True)), checks=())


def advancing(
    program: Program, carries: Sequence[tuple[Node, int]], names: Sequence[tuple[str, str]]
) -> Program:
    """With a further input and a further output for each carry, under these names."""
    inputs, outputs = dict(program.inputs), dict(program.outputs)
    firsts: dict[tuple[Node, int], Node] = {}
    for (run, index), (before, after) in zip(carries, names, strict=True):
        outputs[after] = state = _as_state(build.final(run, index))
        given = build.input_(len(inputs), *state.type)
        inputs[before], firsts[run, index] = (
            state.type,
            build.reshape(given, run.inputs[index].shape),
        )

    def rule(original: Node, node: Node) -> Node | None:
        if not isinstance(node.op, p.Loop):
            return None
        return node.with_inputs([firsts.get((original, i), x) for i, x in enumerate(node.inputs)])

    threaded = dataclasses.replace(program, inputs=inputs, outputs=outputs)
    return threaded.transformed(lambda graph: replace(graph, rule))


def _as_state(carry: Node) -> Node:
    """A stream's states are `[1, N, ...]`, with three axes or more."""
    return build.reshape(carry, (1, *carry.shape, *[1] * (2 - len(carry.shape))))

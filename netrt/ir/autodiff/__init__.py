"""Reverse-mode differentiation of programs.

`activity` finds the nodes that gradients flow through, `backward` applies their derivatives, and
`rematerialization` chooses which values the forward program saves for that.
"""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from netrt.ir.autodiff.activity import Activity, with_scans_for_whiles
from netrt.ir.autodiff.backward import ReversePass
from netrt.ir.autodiff.rematerialization import worth_recomputing
from netrt.ir.graph import walk
from netrt.ir.program import Program
from netrt.ir.simplify import simplify


class Vjp(NamedTuple):
    """Each input of `backward` is an input of `forward`, a `saved` output or a cotangent, by name.

    Its outputs are the gradients, under the names of their inputs.
    """

    forward: Program  # with the original's outputs, and then the saved ones
    backward: Program  # it lacks the gradient of an input that no cotangent reaches
    saved: list[str]
    cotangents: dict[str, str]  # from an output to the name of its cotangent


def differentiate(program: Program, wrt: Collection[str], of: Sequence[str]) -> Vjp:
    """The gradients for the inputs `wrt`, from cotangents of the outputs `of`."""
    program = program.transformed(simplify)
    activity = Activity(program, wrt, of)
    if activity.passes_through_while():
        program = with_scans_for_whiles(program).transformed(simplify)
        activity = Activity(program, wrt, of)
    # A first pass, which saves all that it can, shows which values the derivatives read.
    trial = ReversePass(activity, recomputed=())
    live = set(walk(trial.gradients.values()))
    needed = [node for node, value in trial.values.read.items() if value in live]
    final = ReversePass(activity, worth_recomputing(needed, activity))

    saved = dict(zip(_new_names("saved", program), final.values.saved, strict=False))
    cotangents = dict(zip(of, _new_names("cotangent", program), strict=False))
    types = {name: program.outputs[output].type for output, name in cotangents.items()}
    types.update({name: node.type for name, node in saved.items()})
    backward = Program(
        {**program.inputs, **types}, final.gradients, guards=program.guards, weights=program.weights
    )
    backward = backward.transformed(simplify).without_unused_inputs()
    saved = {name: node for name, node in saved.items() if name in backward.inputs}
    forward = dataclasses.replace(program, outputs={**program.outputs, **saved})
    return Vjp(forward, backward, list(saved), cotangents)


def _new_names(stem: str, program: Program) -> Iterator[str]:
    names = (f"{stem} {number}" for number in itertools.count())
    return (name for name in names if name not in program.inputs and name not in program.outputs)

"""Do, which gives a net blobs of its own, and its gradient."""

import itertools
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir.pytree import is_array
from netrt.operators.context import Context
from netrt.operators.control.scopes import (
    Construct,
    Frames,
    Invocation,
    Scope,
    as_scope,
    run_construct,
)
from netrt.operators.registry import MANY, operator
from netrt.proto import NetDef, OperatorDef

# Suffixes of names in a frame: a blob's value before the net wrote it, and its last one's gradient.
BEFORE, ARRIVING = "/before_do", "/arriving_grad"


@dataclass
class Block(Construct):
    """The arguments of a Do. The indices count its inputs, then its outputs, without the scope."""

    net: NetDef
    inner_blobs: tuple[str, ...] = ()
    outer_blobs_idx: tuple[int, ...] = ()
    reuse_workspace: bool = False

    def inner_names(self, op: OperatorDef) -> dict[str, str]:
        """The inner name of each outer blob that has one."""
        outer = [*op.input[:-1], *op.output[:-1]]
        if len(self.inner_blobs) != len(self.outer_blobs_idx):
            raise Error("expected inner_blobs and outer_blobs_idx to be equally long")
        names: dict[str, str] = {}
        for inner, index in zip(self.inner_blobs, self.outer_blobs_idx, strict=True):
            if not 0 <= index < len(outer):
                raise Error(f"expected indices below {len(outer)} in outer_blobs_idx, got {index}")
            if outer[index] in names or inner in names.values():
                raise Error(f"expected one inner name per blob, got {outer[index]!r} as {inner!r}")
            names[outer[index]] = inner
        return names

    def run(self, run: Invocation, unneeded: Sequence[str]) -> None:
        op, blobs, names = run.op, run.blobs, self.inner_names(run.op)
        frames = as_scope(blobs[op.input[-1]]).stack(run.xp, run.context)
        bound = {inner: blobs[name] for name, inner in names.items() if name in blobs}
        if op.is_gradient_op:
            if frames is None:
                raise Error(f"the scope {op.input[-1]!r} has no forward run left to differentiate")
            frame, frames = bound | frames.top, frames.rest
        elif self.reuse_workspace and frames:
            frame, frames = frames.top | bound, frames.rest
        else:
            frame = dict(bound)
        run.context.run(self.net, frame, run.key)
        blobs.update({x: frame.get(names[x]) if x in names else None for x in op.output[:-1]})
        if not op.is_gradient_op:
            frames = Frames(frame | {inner + BEFORE: x for inner, x in bound.items()}, frames)
        blobs[op.output[-1]] = Scope(frames)


@operator(
    "Do",
    inputs=(1, MANY),
    outputs=(1, MANY),
    ignores=("copy_external_blobs", "saved_fwd_blobs"),
    control_flow=True,
)
def run_block(xp: Arrays, *inputs: Any, block: Block, context: Context) -> list[Any]:
    """Run `net` on blobs of its own, of which `inner_blobs` stand for inputs and outputs.

    The last input and output is a scope, on which each run puts its blobs; with `reuse_workspace`
    it goes on with those of the run before. As a gradient operator it takes them off again.
    """
    return run_construct(xp, block, context, ChainMap({}, context.blobs))


@operator("DoGradient", outputs=(1, MANY), control_flow=True)
def block_gradient(
    xp: Arrays,
    scope: Any,
    *gradients: Array,
    net: NetDef,
    blobs: tuple[str, ...],
    results: tuple[str, ...],
    written: tuple[bool, ...],
    every_run: bool = False,
    context: Context,
) -> list[Array]:
    """Take the gradients of `blobs` from after the last run of a Do, or every run, to before it.

    For each run, the backward `net` sees that run's blobs and computes `results`, in which ""
    stands for zero. A result replaces the gradient of a blob that is `written`, or else adds to it.
    """
    if not len(gradients) == len(blobs) == len(results) == len(written):
        raise Error(f"expected {len(gradients)} entries in each of blobs, results and written")

    def walk_back(known: Scope) -> list[Array]:
        current = list(gradients)
        for forward in itertools.islice(known, None if every_run else 1):
            frame = forward | {name + ARRIVING: g for name, g in zip(blobs, current, strict=True)}
            context.run(net, frame, context.key)
            for i, (name, result) in enumerate(zip(blobs, results, strict=True)):
                if result and result not in frame:
                    raise Error(f"the net {net.name!r} does not compute {result!r}")
                if result:
                    current[i] = frame[result] if written[i] else current[i] + frame[result]
                elif written[i]:
                    like: Any = x if is_array(x := frame.get(name + BEFORE)) else current[i]
                    current[i] = xp.full(like.shape, 0, current[i].dtype)
        return current

    return as_scope(scope).visit(xp, context, walk_back)

"""If and While run nested nets on the blobs around them; Do gives a net blobs of its own."""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.device import HOST, device_of, moved
from netrt.errors import Error
from netrt.operators.context import Context
from netrt.operators.dtypes import as_scalar, expect_kind
from netrt.operators.pytree import PyTree, is_array
from netrt.operators.registry import MANY, no_gradient, operator
from netrt.proto import NetDef, OperatorDef

# Suffixes of names in a frame: a blob's value before the net wrote it, and its last one's gradient.
BEFORE, ARRIVING = "/before_do", "/arriving_grad"

Frame = dict[str, Any]  # the blobs that one run of a Do left, by their inner names


@dataclass(frozen=True, eq=False, repr=False)
class Scope(PyTree):
    """A stack of frames, kept for the gradient. A recurrent loop that saves it loses them."""

    top: Frame | None = None
    rest: "Scope | None" = None
    lost: bool = False

    def __str__(self) -> str:
        return f"a scope with the blobs of {sum(1 for _ in self.frames())} runs of Do"

    def frames(self) -> Iterator[Frame]:
        """The latest first."""
        scope: Scope | None = self
        while scope is not None and scope.top is not None:
            yield scope.top
            scope = scope.rest

    @property
    def layout(self) -> Hashable:
        return "scope"

    def arrays(self) -> list[Array]:
        return []

    def with_arrays(self, arrays: Iterator[Array]) -> "Scope":
        return Scope(lost=True)


@dataclass
class Block:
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


@operator("If", outputs=(0, MANY), control_flow=True)
def run_if(
    xp: Arrays,
    condition: Any,
    *used: Any,
    then_net: NetDef,
    else_net: NetDef | None = None,
    context: Context,
) -> list[Any]:
    """Run `then_net` if the boolean is true, else `else_net`.

    The other inputs and the outputs only declare what those nets read and write.
    """
    branch = then_net if _holds(xp, condition) else else_net
    if branch is not None:
        context.run(branch, context.blobs, context.key)
    return _present_outputs(context)


@operator("While", outputs=(0, MANY), control_flow=True, traceable=False)
def run_while(
    xp: Arrays,
    condition: Any,
    *used: Any,
    loop_net: NetDef,
    cond_net: NetDef | None = None,
    context: Context,
) -> list[Any]:
    """Run `loop_net` as long as the boolean is true. Any `cond_net` runs before each look at it.

    The other inputs and the outputs only declare what those nets read and write.
    """
    blobs, key = context.blobs, context.key
    for iteration in itertools.count():
        try:
            if cond_net is not None:
                context.run(cond_net, blobs, key and key.within(2 * iteration))
            if not _holds(xp, blobs[context.op.input[0]]):
                break
            context.run(loop_net, blobs, key and key.within(2 * iteration + 1))
        except Error as error:
            error.args = (f"in iteration {iteration} of While: {error}",)
            raise
    return _present_outputs(context)


def _holds(xp: Arrays, condition: Any) -> bool:
    if not is_array(condition):
        raise Error("expected a boolean as the condition, got a blob that holds no array")
    expect_kind("booleans", condition, what="the condition")
    condition = as_scalar("the condition", condition)
    if isinstance(condition, np.ndarray) or device_of(condition) != HOST:
        return bool(moved(condition, HOST))  # it may be anywhere, whatever the operator's device
    # In this form the tracer can follow both answers.
    picked = xp.where(condition, xp.constant(1, np.int32), xp.constant(0, np.int32))
    return xp.to_extents(picked) == (1,)


def _present_outputs(context: Context) -> list[Any]:
    blobs = context.blobs  # whose `get` may not look as far as its `in` does
    return [blobs[name] if name in blobs else None for name in context.op.output]  # noqa: SIM401


@operator("CreateScope", control_flow=True)
def create_scope(xp: Arrays) -> Scope:
    """An empty scope, for a Do to keep its blobs in."""
    return Scope()


@operator("HasScope", control_flow=True)
def has_scope(xp: Arrays, scope: Any) -> Array:
    """Whether a scope still holds the blobs of some run of a Do, as a boolean scalar."""
    return xp.constant(_kept(scope).top is not None, bool)


no_gradient("CreateScope", "HasScope")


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
    op, scope = context.op, _as_scope(inputs[-1])
    names = block.inner_names(op)
    bound = {inner: context.blobs[name] for name, inner in names.items() if name in context.blobs}
    if op.is_gradient_op:
        if (forward := _kept(scope).top) is None:
            raise Error(f"the scope {op.input[-1]!r} has no forward run left to differentiate")
        frame, scope = bound | forward, scope.rest or Scope()
    elif block.reuse_workspace and scope.top is not None:
        frame, scope = scope.top | bound, scope.rest or Scope()
    else:
        frame = dict(bound)
    context.run(block.net, frame, context.key)
    outputs = [frame.get(names[name]) if name in names else None for name in op.output[:-1]]
    if op.is_gradient_op:
        return [*outputs, scope]
    before = {inner + BEFORE: value for inner, value in bound.items()}
    return [*outputs, Scope(frame | before, scope)]


@operator("DoGradient", outputs=(1, MANY), control_flow=True, traceable=False)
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
    current = list(gradients)
    for forward in itertools.islice(_kept(scope).frames(), None if every_run else 1):
        frame = forward | {name + ARRIVING: g for name, g in zip(blobs, current, strict=True)}
        context.run(net, frame, context.key)
        for i, (name, result) in enumerate(zip(blobs, results, strict=True)):
            if result and result not in frame:
                raise Error(f"the net {net.name!r} does not compute {result!r}")
            if result:
                current[i] = frame[result] if written[i] else current[i] + frame[result]
            elif written[i]:
                like = before if is_array(before := frame.get(name + BEFORE)) else current[i]
                current[i] = xp.full(like.shape, 0, current[i].dtype)  # type: ignore[union-attr]
    return current


def _as_scope(value: object) -> Scope:
    if not isinstance(value, Scope):
        raise Error("expected the output of CreateScope as the scope")
    return value


def _kept(value: object) -> Scope:
    scope = _as_scope(value)
    if scope.lost:
        raise Error(
            "If, While and Do have no gradient inside a recurrent step net; "
            "compute both alternatives there and select with Where"
        )
    return scope

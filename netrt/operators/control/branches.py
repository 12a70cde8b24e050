"""If."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from netrt.devices import Arrays
from netrt.ir import control
from netrt.ir.pytree import flatten, unflatten
from netrt.ir.tracing.tracer import Tracer
from netrt.operators.context import Context
from netrt.operators.control.merging import (
    UnlikeBlobs,
    alike,
    as_predicate,
    forked,
    holds,
)
from netrt.operators.control.scopes import (
    Blobs,
    Construct,
    Invocation,
    Scope,
    run_construct,
    value_of,
)
from netrt.operators.registry import MANY, operator
from netrt.proto import NetDef


@dataclass
class Branches(Construct):
    then_net: NetDef
    else_net: NetDef | None = None

    def run(self, run: Invocation, unneeded: Sequence[str]) -> None:
        if not (isinstance(run.xp, Tracer) and self._trace(run, run.xp, unneeded)):
            self._take(run, holds(run.xp, run.blobs[run.op.input[0]]), run.blobs)

    def repeat(self, run: Invocation, use: Callable[[Blobs], list[Any]]) -> list[Any]:
        if not isinstance(run.xp, Tracer):
            return super().repeat(run, use)
        return control.cond(
            run.xp,
            as_predicate(run.xp, run.blobs[run.op.input[0]]),
            lambda: use(self._take(run, True, forked(run.blobs))),
            lambda: use(self._take(run, False, forked(run.blobs))),
        )

    def _take(self, run: Invocation, answer: bool, blobs: Blobs) -> Blobs:
        if (net := self.then_net if answer else self.else_net) is not None:
            run.context.run(net, blobs, run.key)
        return blobs

    def _trace(self, run: Invocation, tracer: Tracer, scopes: Sequence[str]) -> bool:
        """As a cond. False, with nothing done, if the branches leave blobs of other shapes."""
        xp, names = run.xp, [name for name in self.usage(run.op).written if name not in scopes]

        def after(answer: bool) -> dict[str, Any]:
            blobs = self._take(run, answer, forked(run.blobs))
            return {name: value_of(blobs, name) for name in names}

        def side(answer: bool, other: dict[str, Any]) -> list[Any]:
            # Running it again in a rehearsal would double the work with each level of nesting.
            values = (first if answer else second) if tracer.is_rehearsing else after(answer)
            return flatten([alike(xp, name, values[name], other[name])[0] for name in like])

        predicate = as_predicate(xp, run.blobs[run.op.input[0]])
        first, second = tracer.rehearse(lambda: after(True)), tracer.rehearse(lambda: after(False))
        try:
            like = {
                name: alike(xp, name, first[name], second[name])[0]
                for name in names
                if first[name] is not None or second[name] is not None
            }
        except UnlikeBlobs:
            return False
        merged = control.cond(xp, predicate, lambda: side(True, second), lambda: side(False, first))
        run.blobs.update(zip(like, unflatten([*like.values()], iter(merged)), strict=True))
        run.blobs.update(dict.fromkeys(scopes, Scope(known=False)))
        return True


@operator("If", outputs=(0, MANY), control_flow=True)
def run_if(
    xp: Arrays, condition: Any, *used: Any, branches: Branches, context: Context
) -> list[Any]:
    """Run `then_net` if the boolean is true, else `else_net`.

    The other inputs and the outputs only declare what those nets read and write.
    """
    return run_construct(xp, branches, context, context.blobs)

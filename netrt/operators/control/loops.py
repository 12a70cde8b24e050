"""While."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import control
from netrt.ir.pytree import flatten, unflatten
from netrt.ir.tracing.traced import Untraceable
from netrt.ir.tracing.tracer import Tracer
from netrt.operators.context import Context
from netrt.operators.control.merging import alike, as_predicate, forked, holds
from netrt.operators.control.scopes import (
    Blobs,
    Construct,
    Invocation,
    Scope,
    run_construct,
    value_of,
)
from netrt.operators.registry import MANY, operator
from netrt.proto import NetDef, OperatorDef


@dataclass
class WhileNets(Construct):
    loop_net: NetDef
    cond_net: NetDef | None = None

    def run(self, run: Invocation, unneeded: Sequence[str]) -> None:
        if isinstance(run.xp, Tracer):
            self._trace(run, run.xp, unneeded)
        else:
            self._interpret(run, unneeded)
        run.blobs.update(dict.fromkeys(unneeded, Scope(known=False)))

    def repeat(self, run: Invocation, use: Callable[[Blobs], list[Any]]) -> list[Any]:
        if isinstance(run.xp, Tracer):
            raise Untraceable("the gradient of a While keeps the blobs of all its iterations")
        return super().repeat(run, use)

    def may_forget(self, op: OperatorDef, scopes: Sequence[str]) -> bool:
        return super().may_forget(op, scopes) and self.usage(op).inspected.isdisjoint(scopes)

    def _interpret(self, run: Invocation, unneeded: Sequence[str]) -> None:
        emptied = dict.fromkeys(unneeded, Scope())
        for iteration in itertools.count():
            try:
                if not holds(run.xp, self._test(run, run.blobs, iteration)):
                    break
                self._body(run, run.blobs, iteration)
            except Error as error:
                error.args = (f"in iteration {iteration} of While: {error}",)
                raise
            run.blobs.update(emptied)

    def _trace(self, run: Invocation, tracer: Tracer, scopes: Sequence[str]) -> None:
        xp, blobs = run.xp, run.blobs
        names = [name for name in self.usage(run.op).written if name not in scopes]
        predicate = as_predicate(xp, self._test(run, blobs, 0))
        blobs.update(dict.fromkeys(scopes, Scope()))

        def iteration(t: Array, carried: dict[str, Any]) -> tuple[Array, dict[str, Any]]:
            own, number = forked(blobs), t.astype(np.uint64)
            own.update(carried)
            self._body(run, own, number)
            goes_on = as_predicate(xp, self._test(run, own, number + 1))
            return goes_on, {name: value_of(own, name) for name in names}

        # Only an iteration can tell the shapes of the blobs that it is the first to write.
        _, after = tracer.rehearse(lambda: iteration(xp.full((), 0, np.int32), {}))
        initial = {
            name: alike(xp, name, value_of(blobs, name), value)[0]
            for name, value in after.items()
            if value is not None
        }

        def named(arrays: Sequence[Array]) -> dict[str, Any]:
            return dict(zip(initial, unflatten([*initial.values()], iter(arrays)), strict=True))

        def turn(t: Array, carried: list[Array]) -> control.Turn:
            goes_on, values = iteration(t, named(carried))
            following = [alike(xp, name, values[name], like)[0] for name, like in initial.items()]
            return control.Turn(goes_on, flatten(following))

        ends = control.while_loop(xp, turn, predicate, flatten([*initial.values()]))
        blobs.update(named(ends.carried))

    def _test(self, run: Invocation, blobs: Blobs, iteration: Any) -> Any:
        if self.cond_net is not None:
            run.context.run(self.cond_net, blobs, run.key and run.key.within(2 * iteration))
        return blobs[run.op.input[0]]

    def _body(self, run: Invocation, blobs: Blobs, iteration: Any) -> None:
        run.context.run(self.loop_net, blobs, run.key and run.key.within(2 * iteration + 1))


@operator("While", outputs=(0, MANY), control_flow=True)
def run_while(
    xp: Arrays, condition: Any, *used: Any, nets: WhileNets, context: Context
) -> list[Any]:
    """Run `loop_net` as long as the boolean is true. Any `cond_net` runs before each look at it.

    The other inputs and the outputs only declare what those nets read and write.
    """
    return run_construct(xp, nets, context, context.blobs)

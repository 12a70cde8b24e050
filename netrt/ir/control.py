"""Control flow for array code. On NumPy and CuPy it is Python's own; a tracer records regions."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Step, StepFunction
from netrt.ir import primitives as p
from netrt.ir.tracing.recorder import expect_same_types
from netrt.ir.tracing.tracer import Tracer

Branch: TypeAlias = Callable[[], Sequence[Array]]


class Turn(NamedTuple):
    """What one step of `while_loop` gives."""

    goes_on: Array
    carried: Sequence[Array]
    collected: Sequence[Array] = ()


def cond(xp: Arrays, predicate: Array, if_true: Branch, if_false: Branch) -> list[Array]:
    """The results of the branch that a boolean scalar chooses. Both give the same types."""
    if isinstance(xp, Tracer):
        traced: list[Any] = [predicate, if_true, if_false]
        return [*xp.cond(*traced)]  # type: ignore[list-item]
    return list(if_true() if xp.assume(predicate) else if_false())


def scan(
    xp: Arrays,
    step: StepFunction,
    steps: int,
    initial: Sequence[Array],
    sequences: Sequence[Array] = (),
    reverse: bool = False,
) -> Step:
    """Like `xp.scan`, but it gives only the last of each carried value, and keeps no history."""
    if isinstance(xp, Tracer):
        return xp.scan(step, steps, initial, sequences, reverse, histories=False)
    carried = list(initial)

    def each(t: Array, _: list[Array], rows: list[Array]) -> Step:
        result = step(t, list(carried), rows)
        expect_same_types(carried, result.carried)
        carried[:] = result.carried
        return result._replace(carried=[])

    return xp.scan(each, steps, [], sequences, reverse)._replace(carried=carried)


def while_loop(
    xp: Arrays,
    step: Callable[[Array, list[Array]], Turn],
    predicate: Array,
    initial: Sequence[Array],
    max_steps: int | None = None,
    collected: Sequence[p.Typed] = (),
) -> Step:
    """Call `step(t, carried)` while a boolean scalar is true: at first `predicate`, then its own.

    It gives the last of each carried value, and as `stacked` the `[max_steps, ...]` rows of each
    collected one, with zeros for the steps not taken. `collected` has the types of those rows.
    Only a loop with `max_steps` can collect, or has a gradient.
    """
    p.expect(max_steps is not None or not collected, "max_steps for a while that collects values")
    if isinstance(xp, Tracer):
        return xp.while_loop(step, predicate, initial, max_steps)  # type: ignore[arg-type]
    carried = list(initial)
    stacks: list[Any] = [xp.full(p.ints([max_steps or 0, *x.shape]), 0, x.dtype) for x in collected]
    for t in itertools.count() if max_steps is None else range(max_steps):
        if not xp.assume(predicate):
            break
        predicate, following, rows = step(xp.full((), t, p.INT32), carried)
        expect_same_types([*carried, *collected], [*following, *rows])
        carried = list(following)
        for stack, row in zip(stacks, rows, strict=True):
            stack[t] = row
    return Step(carried, stacks)


def custom_gradient(
    xp: Arrays,
    operands: Sequence[Array],
    results: Sequence[Array],
    pullback: Callable[[list[Array]], p.Cotangents],
) -> list[Array]:
    """The results, with `pullback` as their derivative: from their cotangents, the operands'.

    No gradient reaches what the results were really computed from.
    """
    if isinstance(xp, Tracer) and xp.differentiable:
        return xp.custom_gradient(operands, results, pullback)
    return list(results)

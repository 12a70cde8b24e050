"""Tracing a function so that one graph serves any number of steps.

Which inputs' dims have to change along with the steps is not written anywhere. So a first trace
gives every axis a symbol of its own and notes the equations that the code relies on. Solving them
leaves a few free symbols, and the real trace runs with those, and with constants elsewhere.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netrt.devices.device import HOST, moved
from netrt.ir import build, dims
from netrt.ir.dims import SMALLEST_SYMBOL, Dim, Dims, Polynomial
from netrt.ir.graph import DType, Graph
from netrt.ir.tracing.guards import Guards
from netrt.ir.tracing.traced import Traced
from netrt.ir.tracing.tracer import Tracer

__all__: list[str] = []

Axis: TypeAlias = tuple[Hashable, int]  # an input's label, and one of its axes
NewInput: TypeAlias = Callable[[Hashable, NDArray[Any]], Traced]
# Gets a tracer and a way to make inputs from labelled examples; returns the outputs.
Traceable: TypeAlias = Callable[[Tracer, NewInput], Sequence[Traced]]


@dataclass
class Signature:
    """The inputs that a graph is right for."""

    labels: list[Hashable]
    shapes: list[Dims]
    dtypes: list[DType]
    values: dict[int, NDArray[Any]]  # inputs whose elements were used as a shape
    nonzero: list[Polynomial]
    nonnegative: list[Polynomial]
    examples: dict[str, int]

    def match(self, inputs: Sequence[NDArray[Any]]) -> dict[str, int] | None:
        """Each symbol's value, if the inputs' shapes and types fit."""
        if [(x.ndim, x.dtype) for x in inputs] != [
            (len(shape), dtype) for shape, dtype in zip(self.shapes, self.dtypes, strict=True)
        ]:
            return None
        pairs = [
            pair
            for shape, x in zip(self.shapes, inputs, strict=True)
            for pair in zip(shape, x.shape, strict=True)
        ]
        actual = dict(pairs)
        values = {name: actual[dims.symbol(name)] for name in self.examples}
        fits = (
            all(value >= SMALLEST_SYMBOL for value in values.values())
            and all(dims.evaluate(dim, values) == value for dim, value in pairs)
            and all(dims.evaluate(dim, values) != 0 for dim in self.nonzero)
            and all(dims.evaluate(dim, values) >= 0 for dim in self.nonnegative)
        )
        return values if fits else None


def trace(function: Traceable, varying: Collection[Axis] = ()) -> tuple[Graph, Signature]:
    """The loops' steps and the `varying` axes stay symbolic, unless the code needs their values.

    The graph has one more output than the function: an int32 that is not zero if a check failed.
    """
    probe = _Attempt(function, None, {})
    facts = probe.guards
    wanted = [name for steps in probe.tracer.step_counts for name in dims.symbols_of(steps)]
    wanted += [name for axis, name in probe.symbols.items() if axis in varying]
    wanted = [name for name in wanted if name in probe.symbols.values()]
    while True:
        solved = _solve(facts, wanted)
        shapes = {axis: solved[name] for axis, name in probe.symbols.items() if name in solved}
        free = {name: facts.examples[name] for name in solved if solved[name] == dims.symbol(name)}
        attempt = _Attempt(function, shapes, free)
        found = attempt.guards
        needed = found.pinned.union(*map(dims.symbols_of, found.zero)) & free.keys()
        if not needed:
            return attempt.graph, attempt.signature(free)
        # The steps are wanted first, so they are the last to be given up.
        facts.pinned.add(max(needed, key=wanted.index))


class _Attempt:
    """One run of the function. Without `shapes`, each axis gets a symbol of its own."""

    def __init__(
        self, function: Traceable, shapes: Mapping[Axis, Dim] | None, free: dict[str, int]
    ) -> None:
        self.guards = Guards(free)
        self.tracer = Tracer(self.guards, probing=shapes is None)
        self.symbols: dict[Axis, str] = {}
        self._shapes = shapes
        self._inputs: dict[Hashable, Traced] = {}
        self._values: dict[int, NDArray[Any]] = {}
        outputs = [x.node for x in function(self.tracer, self._new_input)]
        failed = build.scalar(0, np.dtype(np.int32))
        for failure in self.tracer.failures:
            failed = build.elementwise("or", failed, failure)
        self.graph = (*outputs, failed)

    def signature(self, free: dict[str, int]) -> Signature:
        nodes = [x.node for x in self._inputs.values()]
        shapes, dtypes = [node.shape for node in nodes], [node.dtype for node in nodes]
        conditions = self.guards.conditions()
        return Signature(list(self._inputs), shapes, dtypes, self._values, *conditions, free)

    def _new_input(self, label: Hashable, example: NDArray[Any]) -> Traced:
        index = len(self._inputs)

        def elements() -> NDArray[np.object_]:
            self._values[index] = values = moved(example, HOST).copy()
            exact: NDArray[np.object_] = values.astype(object)
            return exact.reshape(shape)  # which pins the shape

        shape = [self._dim((label, axis), value) for axis, value in enumerate(example.shape)]
        node = build.input_(index, self.tracer.dims(shape), self.tracer.supported(example.dtype))
        self._inputs[label] = Traced(self.tracer, node, shape, elements)
        return self._inputs[label]

    def _dim(self, axis: Axis, example: int) -> Any:
        if example < SMALLEST_SYMBOL:
            return example
        if self._shapes is not None:
            return self.guards.wrap(self._shapes.get(axis, example))
        dim = self.guards.new_symbol(example)
        self.symbols[axis] = str(dim)
        return self.guards.wrap(dim)


def _solve(facts: Guards, wanted: Sequence[str]) -> dict[str, Dim]:
    """Let the wanted symbols vary, and as few others with them as keeps the equations true."""
    free: list[str] = []
    solved: dict[str, Dim] = {}
    for name in wanted:
        if name not in solved and name not in facts.pinned:
            free.append(name)
            solved = _follow(facts, free)  # afresh: until now, this symbol counted as a constant
    return solved


def _follow(facts: Guards, free: Sequence[str]) -> dict[str, Dim]:
    solved: dict[str, Dim] = {name: dims.symbol(name) for name in free}
    # Sums first, so that a product's factors are known before it is solved.
    linear = [x for x in facts.zero if all(len(symbols) < 2 for symbols, _ in x.terms)]
    for equations in (linear, facts.zero):
        changed = list(solved)
        while changed:
            name = changed.pop()
            for equation in (x for x in equations if name in dims.symbols_of(x)):
                if solution := _solve_for_one(equation, facts, solved):
                    solved[solution[0]] = solution[1]
                    changed.append(solution[0])
    return solved


def _solve_for_one(
    equation: Polynomial, facts: Guards, solved: dict[str, Dim]
) -> tuple[str, Dim] | None:
    names = dims.symbols_of(equation)
    values = {name: solved.get(name, facts.examples[name]) for name in names}
    if dims.substitute(equation, values) == 0:
        return None
    for name in names:
        if name not in solved and name not in facts.pinned:
            at_zero, at_one = (dims.substitute(equation, values | {name: n}) for n in (0, 1))
            root = dims.divide(at_zero, at_zero - at_one)
            if not isinstance(root, Polynomial):  # a factor of every term would "solve" it as 0
                continue
            if dims.substitute(equation, values | {name: root}) == 0:
                return name, root
    return None

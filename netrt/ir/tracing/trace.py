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
from netrt.ir.dims import Dim, Polynomial
from netrt.ir.primitives import ArrayType
from netrt.ir.program import Guard, Mismatch, Program
from netrt.ir.tracing.guards import Guards
from netrt.ir.tracing.traced import Traced, Untraceable
from netrt.ir.tracing.tracer import Tracer

SMALLEST_SYMBOL = 2  # an example's axis of size 1 may be meant to broadcast

Axis: TypeAlias = tuple[Hashable, int]  # an input's label, and one of its axes
NewInput: TypeAlias = Callable[[Hashable, NDArray[Any]], Traced]
Outputs: TypeAlias = Sequence[Any] | Mapping[str, Any]  # unnamed ones are called "0", "1", ...
# Gets a tracer and a way to make inputs from labelled examples.
Traceable: TypeAlias = Callable[[Tracer, NewInput], Outputs]


@dataclass
class Trace:
    """A program, and what it was traced with."""

    program: Program
    labels: list[Hashable]  # of its inputs
    values: dict[int, NDArray[Any]]  # inputs whose elements were used as a shape
    examples: dict[str, int]  # of its symbols

    def match(self, inputs: Sequence[NDArray[Any]]) -> dict[str, int] | None:
        """Each symbol's value, if the inputs' shapes and types fit."""
        try:
            return self.program.bind(inputs)
        except Mismatch:
            return None


def trace(
    function: Traceable,
    varying: Collection[Axis] = (),
    smallest: int = SMALLEST_SYMBOL,
    differentiable: bool = False,
    only_varying: bool = False,
) -> Trace:
    """The loops' steps and the `varying` axes stay symbolic, unless the code needs their values.

    The program takes no symbol below `smallest`. With `only_varying` all other axes are constants.
    """
    if only_varying and not varying:
        return _Attempt(function, {}, {}, differentiable).result(smallest)
    probe = _Attempt(function, None, {}, differentiable, varying if only_varying else None)
    facts = probe.guards
    wanted = [name for steps in probe.tracer.step_counts for name in _sources(steps, facts)]
    wanted += [name for axis, name in probe.symbols.items() if axis in varying]
    wanted = [name for name in wanted if name in probe.symbols.values()]
    while True:
        solved = _solve(facts, wanted)
        shapes = {axis: solved[name] for axis, name in probe.symbols.items() if name in solved}
        free = {name: facts.examples[name] for name in solved if solved[name] == dims.symbol(name)}
        attempt = _Attempt(function, shapes, free, differentiable)
        if not (needed := _fixed_symbols(attempt.guards)):
            return attempt.result(smallest)
        # The steps are wanted first, so they are the last to be given up.
        facts.pinned.add(max(needed, key=wanted.index))


def trace_program(
    function: Callable[..., Outputs],
    inputs: Mapping[str, ArrayType],
    examples: Mapping[str, int] | None = None,
) -> Program:
    """`function(xp, *inputs)`, for declared shapes. `examples` has a size for each symbol."""
    xp = Tracer(Guards(examples or {}), differentiable=True)
    arrays = [xp.wrap(build.input_(index, *x)) for index, x in enumerate(inputs.values())]
    outputs = function(xp, *arrays)
    if fixed := _fixed_symbols(xp.guards):
        raise Untraceable(f"it is right only for one size of {', '.join(sorted(fixed))}")
    return _program(inputs, outputs, xp, xp.guards.conditions())


def _program(
    inputs: Mapping[str, ArrayType], outputs: Outputs, xp: Tracer, guards: Sequence[Guard]
) -> Program:
    named = outputs.items() if isinstance(outputs, Mapping) else enumerate(outputs)
    return Program(inputs, {str(name): x.node for name, x in named}, xp.checks, guards)


def _fixed_symbols(guards: Guards) -> set[str]:
    return guards.pinned.union(*map(dims.symbols_of, guards.zero))


def _sources(dim: Dim, facts: Guards) -> list[str]:
    """Its symbols, with each that stands for a quotient replaced by those of the dividend."""
    return [
        source
        for name in dims.symbols_of(dim)
        for source in (
            _sources(facts.quotients[name][0], facts) if name in facts.quotients else [name]
        )
    ]


class _Attempt:
    """One run of the function. Without `shapes`, each axis, or each `probed` one, has a symbol."""

    def __init__(
        self,
        function: Traceable,
        shapes: Mapping[Axis, Dim] | None,
        free: dict[str, int],
        differentiable: bool,
        probed: Collection[Axis] | None = None,
    ) -> None:
        self.guards = Guards(free, probing=shapes is None)
        self.tracer = Tracer(self.guards, differentiable=differentiable)
        self.symbols: dict[Axis, str] = {}
        self._shapes, self._probed = shapes, probed
        self._inputs: dict[Hashable, Traced] = {}
        self._values: dict[int, NDArray[Any]] = {}
        self._outputs = function(self.tracer, self._new_input)

    def result(self, smallest: int) -> Trace:
        inputs = {str(label): x.node.type for label, x in self._inputs.items()}
        examples = self.guards.examples
        bounds = [dims.symbol(name) - smallest for name in examples if smallest > 1]
        guards = [Guard(x, nonzero=False) for x in bounds if isinstance(x, Polynomial)]
        guards += self.guards.conditions(smallest)
        program = _program(inputs, self._outputs, self.tracer, guards)
        return Trace(program, list(self._inputs), self._values, examples)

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
        if example < SMALLEST_SYMBOL or (self._probed is not None and axis not in self._probed):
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
        _propagate(equations, facts, solved, list(solved))
    for name, (dividend, divisor) in facts.quotients.items():  # those that are not always exact
        if name not in solved and name not in facts.pinned:
            values = {x: solved.get(x, facts.examples[x]) for x in dims.symbols_of(dividend)}
            quotient = dims.substitute(dividend, values) // facts.example(divisor)
            if isinstance(quotient, Polynomial):
                solved[name] = quotient
                _propagate(facts.zero, facts, solved, [name])
    return solved


def _propagate(
    equations: Collection[Polynomial], facts: Guards, solved: dict[str, Dim], changed: list[str]
) -> None:
    while changed:
        name = changed.pop()
        for equation in (x for x in equations if name in dims.symbols_of(x)):
            if solution := _solve_for_one(equation, facts, solved):
                solved[solution[0]] = solution[1]
                changed.append(solution[0])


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

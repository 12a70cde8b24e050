"""Finding the axes of the inputs that may vary, and how they vary together.

Every axis starts as a symbol of its own, and the traced code is told that no two symbols are equal
and that none is 1, whatever the example says. Where the code then fails, or needs a symbol's value,
one symbol is given up, and the trace starts over. So an equation is kept only if it is needed, not
because the example had a batch of 1 or as many steps as rows.

Code may also take another path where an answer would have been different. So at last the graph is
compared with the traces of such shapes, and an axis for which they differ is given up too.
"""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, cast

import numpy as np

from netrt.deploy.model import TensorType
from netrt.deploy.onnx.tracing import Sizes, TraceableModel, needs_values
from netrt.errors import Error
from netrt.ir import dims
from netrt.ir.dims import Dim, Polynomial, evaluate, symbol, symbols_of
from netrt.ir.graph import Graph, fingerprint, regions_in, walk
from netrt.ir.program import Program
from netrt.ir.regions import Scan
from netrt.ir.simplify import simplify
from netrt.ir.substitution import with_dims
from netrt.ir.tracing.guards import Guards
from netrt.ir.tracing.trace import SMALLEST_SYMBOL
from netrt.onnx.writing.passes import optimized

Point = dict[str, int]  # a value for each symbol

_VALUE = -1  # in place of an axis: the value of an input that is one integer


def trace_with_dynamic_axes(model: TraceableModel) -> tuple[Program, dict[str, Dim]]:
    """A program, and the symbols that are values of its inputs. Any may be anything from 1 up."""
    axes = _Axes(model.types)
    try:
        model.trace(axes.sizes.at(axes.example), Guards({}))
    except Error as error:
        if not model.counted:
            raise
        name = next(iter(model.counted))  # its value was made up, which may be the cause
        raise Error(
            f"with {name!r} as {SMALLEST_SYMBOL}, {error} ({needs_values(name)})"
        ) from error
    while True:
        answers = _Answers(axes.example)
        try:
            program = model.trace(axes.sizes, answers)
        except Error:
            if not answers.needed and not answers.doubts():
                raise
            axes.accept(answers.needed[0] if answers.needed else answers.culprit())
            continue
        graph = _outputs(program)
        if fact := next(iter(answers.needed), None) or _telling_fact(model, graph, axes, answers):
            axes.accept(fact)
        else:
            names = axes.readable_names(graph)
            return program.with_dims(names), axes.sizes.at(names).counts


def _outputs(program: Program) -> Graph:
    return tuple(program.outputs.values())


class _Fact(NamedTuple):
    """That a dim is not zero, or that it is not negative."""

    dim: Polynomial
    nonzero: bool

    def holds(self, point: Point) -> bool:
        value = evaluate(self.dim, point)
        return value != 0 if self.nonzero else value >= 0

    @property
    def symbols(self) -> set[str]:
        return set(symbols_of(self.dim))

    @property
    def says_not_one(self) -> bool:
        terms = self.dim.terms
        return self.nonzero and len(terms) == 2 and terms[0] in (((), 1), ((), -1))

    def exceptions(self, usual: Point) -> Iterator[Point]:
        """Points where it does not hold: along each symbol, 1 and those next to a root."""
        for name in symbols_of(self.dim):
            for others in (usual, usual | dict.fromkeys(self.symbols, 1)):
                along = dims.substitute(self.dim, others | {name: symbol(name)})
                factors = {len(powers): factor for powers, factor in dims.terms_of(along)}
                roots = np.roots([factors.get(n, 0) for n in range(max(factors), -1, -1)]).real
                near = {round(root) + offset for root in roots for offset in (-1, 0, 1)}
                points = (others | {name: value} for value in sorted(near | {1}) if value >= 1)
                yield from (point for point in points if not self.holds(point))


class _Answers(Guards):
    """Answers as for dims that have nothing special about them, and notes what it said."""

    def __init__(self, example: Point) -> None:
        super().__init__(example)
        self.usual = {name: max(value, SMALLEST_SYMBOL) for name, value in example.items()}
        self.said: list[_Fact] = []
        self.needed: list[_Fact] = []  # for `_Axes.accept`

    def pin(self, dim: Dim) -> int:
        if isinstance(dim, Polynomial):
            self.needed.append(_Fact(dim, nonzero=False))
        return self.example(dim)

    def quotient(self, dividend: Dim, divisor: Dim) -> Dim:
        if (exact := dims.divide(dividend, divisor)) is not None:
            return exact
        self.pin(dividend * divisor)
        return self.example(dividend) // self.example(divisor)

    def is_zero(self, dim: Dim) -> bool:
        if isinstance(dim, Polynomial):
            self.said.append(_Fact(dim, nonzero=True))
        return dim == 0

    def is_nonnegative(self, dim: Dim) -> bool:
        nonnegative = evaluate(dim, self.usual) >= 0
        fact = dim if nonnegative else -dim - 1
        if isinstance(fact, Polynomial):
            self.said.append(_Fact(fact, nonzero=False))
            # A mask need only be as long as the sequence, but it is meant to be just as long.
            signs = {factor > 0 for symbols, factor in fact.terms if symbols}
            if len(signs) == 2 and self.example(fact) == 0:
                self.needed.append(_Fact(fact, nonzero=True))
        return nonnegative

    def doubts(self) -> list[_Fact]:
        """What was said but is not so in the example, the latest first."""
        return [fact for fact in reversed(self.said) if not fact.holds(self.examples)]

    def culprit(self) -> _Fact:
        """The doubt that most likely made the code fail. A wrong guess only fixes an axis more."""
        # Broadcasting fails when dims differ and then are not 1: the difference is to blame.
        check = list(itertools.takewhile(lambda fact: fact.nonzero, reversed(self.said)))
        ones = list(itertools.takewhile(lambda fact: fact.says_not_one, check))
        involved = _symbols(fact.dim for fact in ones or self.said[-1:])
        compared = [fact for fact in check if not fact.says_not_one and fact.symbols & involved]
        involved |= compared[0].symbols if compared else set()
        doubts = self.doubts()
        suspects = [*compared, *(fact for fact in doubts if fact.symbols <= involved), *doubts]
        return next(fact for fact in suspects if fact in doubts)


class _Axes:
    """The inputs' sizes, in the symbols that are still free."""

    def __init__(self, types: Mapping[str, TensorType]) -> None:
        self._places: dict[str, tuple[str, int]] = {}
        self.example: Point = {}

        def new_symbol(name: str, axis: int, example: int) -> Dim:
            s = f"s{len(self._places)}"
            self._places[s], self.example[s] = (name, axis), example
            return symbol(s)

        counts = {  # first, so that they are the last to be given up
            name: new_symbol(name, _VALUE, SMALLEST_SYMBOL)
            for name, (dtype, shape) in types.items()
            if dtype.kind in "iu" and math.prod(shape) == 1
        }
        shapes = {
            name: tuple(new_symbol(name, axis, dim) for axis, dim in enumerate(shape))
            for name, (_, shape) in types.items()
        }
        self.sizes = Sizes(shapes, counts)

    def accept(self, doubt: _Fact) -> None:
        """Give up one symbol: to the equation that was denied, or else to its example's value."""
        latest_first = [name for name in reversed(self.example) if name in doubt.symbols]
        solutions = [(name, self._solved(doubt, name)) for name in latest_first]
        innermost = max(latest_first, key=lambda name: self._places[name][1])
        name, value = next(
            ((name, root) for name, root in solutions if root is not None),
            (innermost, self.example[innermost]),
        )
        if self._places[name][1] == _VALUE:
            raise needs_values(self._places[name][0])
        self.sizes = self.sizes.at({name: value})
        del self.example[name]

    def _solved(self, doubt: _Fact, name: str) -> Dim | None:
        at_zero, at_one = (dims.substitute(doubt.dim, {name: n}) for n in (0, 1))
        root = dims.divide(at_zero, at_zero - at_one)
        if not doubt.nonzero or root is None or any(n < 0 for _, n in dims.terms_of(root)):
            return None
        solves = dims.substitute(doubt.dim, {name: root}) == 0
        return root if solves and evaluate(root, self.example) == self.example[name] else None

    def readable_names(self, graph: Graph) -> dict[str, Dim]:
        shapes = self.sizes.shapes
        counted = _symbols(_step_counts(graph))
        steps = counted & _symbols(itertools.chain(*shapes.values()))
        # The batch is beside the steps, or else in front of the results.
        leading = [shape[:2] for shape in shapes.values() if steps & _symbols(shape)]
        if not leading:
            every = [*(node.shape for node in graph), *shapes.values()]
            leading = [shape[: 2 if counted else 1] for shape in every]
        batch = [s for x in leading for s in self.example if s in _symbols(x) - counted][:1]
        names: dict[str, Dim] = {}
        for s in self.example:
            places = [(name, x.index(symbol(s))) for name, x in shapes.items() if symbol(s) in x]
            # The length of an encoder's outputs rather than the width of a state that matches it.
            name, axis = min([self._places[s], *places], key=lambda x: (x[1], -len(shapes[x[0]])))
            if s in steps:
                wanted = f"{name}_steps" if len(steps) > 1 else "steps"
            elif s in batch:
                wanted = "batch"
            else:
                wanted = {_VALUE: name, 0: f"{name}_length"}.get(axis, f"{name}_axis{axis}")
            wanted = re.sub(r"\W", "_", wanted, flags=re.ASCII)
            while symbol(wanted) in names.values() or not wanted.isidentifier():
                wanted = f"_{wanted}"
            names[s] = symbol(wanted)
        return names


def _symbols(shape: Iterable[Dim]) -> set[str]:
    return {name for dim in shape for name in symbols_of(dim)}


def _telling_fact(
    model: TraceableModel, graph: Graph, axes: _Axes, answers: _Answers
) -> _Fact | None:
    """An answer that the graph is only right with."""
    trials: dict[tuple[int, ...], tuple[Point, _Fact]] = {}
    for fact in dict.fromkeys(answers.said):
        for point in fact.exceptions(answers.usual):
            trials.setdefault(tuple(point.values()), (point, fact))
    for point in (axes.example, dict.fromkeys(axes.example, 1)):
        if broken := [fact for fact in answers.said if not fact.holds(point)]:
            trials.setdefault(tuple(point.values()), (point, broken[-1]))
    for count in (axes.sizes.counts[name] for name in model.counted):
        for special in (0, -1):  # as Reshape reads them
            point = answers.usual | {str(count): special}
            trials[tuple(point.values())] = point, _Fact(cast(Polynomial, count), nonzero=False)
    return next((fact for at, fact in trials.values() if _differs(model, graph, axes, at)), None)


def _differs(model: TraceableModel, graph: Graph, axes: _Axes, point: Point) -> bool:
    """Whether the file might give another result than netrt. Either may fail instead."""
    try:
        # Still with symbols, since the tracer spells some things differently for numbers.
        expected = _outputs(model.trace(axes.sizes, Guards(point, probing=True)))
    except Error:
        return False
    actual = with_dims(graph, point)
    if _has_empty_loop(actual):  # as a Scan it fails, unless the passes do away with it
        return not _has_empty_loop(with_dims(optimized(graph), point))
    if any(evaluate(dim, {}) < 0 for node in walk(actual) for dim in node.shape):
        return True
    if fingerprint(actual) == fingerprint(expected):
        return False
    return fingerprint(simplify(actual)) != fingerprint(simplify(expected))


def _has_empty_loop(graph: Graph) -> bool:
    return 0 in _step_counts(graph)


def _step_counts(graph: Graph) -> list[Dim]:
    return [region.steps for region in regions_in(graph) if isinstance(region, Scan)]

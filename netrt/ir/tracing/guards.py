"""Dims that pass for ints while array code is traced, and what that code assumed about them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from netrt.ir import dims
from netrt.ir.dims import Dim, Polynomial, surely_at_least
from netrt.ir.program import Guard


class Guards:
    """Each symbol's value in the example being traced, and the facts that the trace relied on.

    With `probing` only the facts are of interest, to be solved for the shapes that may vary.
    """

    def __init__(self, examples: Mapping[str, int], probing: bool = False) -> None:
        self.examples, self.probing = dict(examples), probing
        self.quotients: dict[str, tuple[Dim, Dim]] = {}  # the symbols that stand for one
        self._names = (name for n in itertools.count() if (name := f"s{n}") not in examples)
        self.zero: dict[Polynomial, None] = {}
        self.nonzero: dict[Polynomial, None] = {}
        self.nonnegative: dict[Polynomial, None] = {}
        self.pinned: set[str] = set()  # symbols whose very value was used

    def new_symbol(self, example: int) -> Polynomial:
        name = next(self._names)
        self.examples[name] = example
        return dims.symbol(name)

    def example(self, dim: Dim) -> int:
        return dims.evaluate(dim, self.examples)

    def pin(self, dim: Dim) -> int:
        self.pinned.update(dims.symbols_of(dim))
        return self.example(dim)

    def is_zero(self, dim: Dim) -> bool:
        zero = self.example(dim) == 0
        if isinstance(dim, Polynomial):
            (self.zero if zero else self.nonzero)[dim] = None
        return zero

    def is_one(self, dim: Dim) -> bool:
        """For broadcasting: code for an axis that does not broadcast is right at size 1 too."""
        return self.example(dim) == 1 and self.is_zero(dim - 1)

    def is_nonnegative(self, dim: Dim) -> bool:
        nonnegative = self.example(dim) >= 0
        fact = dim if nonnegative else -dim - 1
        if isinstance(fact, Polynomial):
            self.nonnegative[fact] = None
        return nonnegative

    def quotient(self, dividend: Dim, divisor: Dim) -> Dim:
        """Floor division."""
        if (exact := dims.divide(dividend, divisor)) is not None:
            return exact
        whole, rest = divmod(self.example(dividend), self.example(divisor))
        if rest or not self.probing:
            return dividend // self.pin(divisor)
        # Exact for the example only: perhaps for all inputs, once other facts are known.
        quotient = self.new_symbol(whole)
        self.quotients[str(quotient)] = dividend, divisor
        self.is_zero(quotient * divisor - dividend)
        return quotient

    def conditions(self, smallest: int = 1) -> list[Guard]:
        """What must be checked for other inputs, if no symbol is below `smallest`."""

        def is_positive(dim: Dim) -> bool:
            return surely_at_least(dim, 1, smallest)

        return [
            *(Guard(x, True) for x in self.nonzero if not (is_positive(x) or is_positive(-x))),
            *(Guard(x, False) for x in self.nonnegative if not is_positive(x + 1)),
        ]

    def describe(self, dim: Dim) -> str:
        return str(self.example(dim))

    def wrap(self, dim: Dim) -> Any:
        return SymbolicInt(dim, self) if isinstance(dim, Polynomial) else dim


class NoGuards(Guards):
    """For array code that stands in for nodes of a graph, and so must be right for all their dims.

    It may ask only whether two dims are the same expression, and what a type rule asks.
    """

    def __init__(self) -> None:
        super().__init__({})

    def example(self, dim: Dim) -> int:
        if isinstance(dim, Polynomial):
            raise TypeError(f"the dim {dim} has no value here")
        return dim

    def is_zero(self, dim: Dim) -> bool:
        return dim == 0

    def is_one(self, dim: Dim) -> bool:
        return dim == 1

    def is_nonnegative(self, dim: Dim) -> bool:
        return not surely_at_least(-1, dim)

    def quotient(self, dividend: Dim, divisor: Dim) -> Dim:
        exact = dims.divide(dividend, divisor)
        return dividend // self.example(divisor) if exact is None else exact

    def describe(self, dim: Dim) -> str:
        return str(dim)


def unwrap(value: Any) -> Dim:
    return value.dim if isinstance(value, SymbolicInt) else operator.index(value)


def unwrap_all(values: Iterable[Any]) -> tuple[Dim, ...]:
    return tuple(map(unwrap, values))


def _method(
    on_dims: Callable[[Guards, Dim, Dim], Any], on_numbers: Callable[[Any, Any], Any]
) -> Callable[[SymbolicInt, Any], Any]:
    def method(self: SymbolicInt, other: Any) -> Any:
        if isinstance(other, float):
            return on_numbers(int(self), other)
        if not hasattr(other, "__index__"):
            return NotImplemented
        return self.guards.wrap(on_dims(self.guards, self.dim, unwrap(other)))

    return method


class SymbolicInt:
    """Compares as its example does, and leaves a note that it was asked."""

    __array_ufunc__ = None

    def __init__(self, dim: Polynomial, guards: Guards) -> None:
        self.dim, self.guards = dim, guards

    __add__ = __radd__ = _method(lambda _, a, b: a + b, operator.add)
    __mul__ = __rmul__ = _method(lambda _, a, b: a * b, operator.mul)
    __sub__ = _method(lambda _, a, b: a - b, operator.sub)
    __rsub__ = _method(lambda _, a, b: b - a, lambda a, b: b - a)
    __floordiv__ = _method(lambda facts, a, b: facts.quotient(a, b), operator.floordiv)
    __rfloordiv__ = _method(lambda facts, a, b: facts.quotient(b, a), lambda a, b: b // a)
    __truediv__ = _method(lambda facts, a, b: facts.pin(a) / facts.pin(b), operator.truediv)
    __rtruediv__ = _method(lambda facts, a, b: facts.pin(b) / facts.pin(a), lambda a, b: b / a)
    __pow__ = _method(lambda facts, a, b: facts.pin(a) ** facts.pin(b), operator.pow)
    __eq__ = _method(lambda facts, a, b: facts.is_zero(a - b), operator.eq)
    __ne__ = _method(lambda facts, a, b: not facts.is_zero(a - b), operator.ne)
    __ge__ = _method(lambda facts, a, b: facts.is_nonnegative(a - b), operator.ge)
    __le__ = _method(lambda facts, a, b: facts.is_nonnegative(b - a), operator.le)
    __gt__ = _method(lambda facts, a, b: facts.is_nonnegative(a - b - 1), operator.gt)
    __lt__ = _method(lambda facts, a, b: facts.is_nonnegative(b - a - 1), operator.lt)

    def __mod__(self, other: Any) -> Any:
        if not hasattr(other, "__index__"):
            return NotImplemented
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other % int(self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def is_one(self) -> bool:
        return self.guards.is_one(self.dim)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return self.guards.pin(self.dim)

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        # Messages are formatted before anyone knows that they are needed; that pins nothing.
        return self.guards.describe(self.dim)

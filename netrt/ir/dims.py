"""Dims that are not known until a program runs: polynomials with integer coefficients."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

__all__: list[str] = []

# A dim of 0 or 1 changes what array code does, so a symbol never stands for one.
SMALLEST_SYMBOL = 2

_Monomial: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Polynomial:
    """Never a constant: arithmetic whose symbols cancel gives a plain int."""

    terms: tuple[tuple[_Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms, *terms_of(other)])

    def __mul__(self, other: Dim) -> Dim:
        return _collect(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms
            for right, b in terms_of(other)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __repr__(self) -> str:
        terms = [
            "*".join([str(factor), *symbols] if factor != 1 or not symbols else symbols)
            for symbols, factor in reversed(self.terms)
        ]
        return "+".join(terms).replace("+-", "-")


Dim: TypeAlias = int | Polynomial
Dims: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> Polynomial:
    return Polynomial((((name,), 1),))


def terms_of(dim: Dim) -> tuple[tuple[_Monomial, int], ...]:
    return dim.terms if isinstance(dim, Polynomial) else (((), dim),)


def symbols_of(dim: Dim) -> list[str]:
    return list(dict.fromkeys(name for symbols, _ in terms_of(dim) for name in symbols))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def total(dims: Iterable[Dim]) -> Dim:
    return _collect(term for dim in dims for term in terms_of(dim))


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    if not isinstance(dim, Polynomial):
        return dim
    return total(
        factor * product(values.get(name, symbol(name)) for name in symbols)
        for symbols, factor in dim.terms
    )


def evaluate(dim: Dim, values: Mapping[str, int]) -> int:
    result = 0
    for symbols, factor in terms_of(dim):
        for name in symbols:
            factor *= values[name]
        result += factor
    return result


def divide(dividend: Dim, divisor: Dim) -> Dim | None:
    """The quotient, if the division is exact whatever the symbols are."""
    if divisor == 0:
        return None
    leading_symbols, leading_factor = terms_of(divisor)[-1]
    quotient: Dim = 0
    while dividend != 0:
        symbols, factor = terms_of(dividend)[-1]
        rest = list(symbols)
        for name in leading_symbols:
            if name not in rest:
                return None
            rest.remove(name)
        if factor % leading_factor:
            return None
        term = _collect([(tuple(rest), factor // leading_factor)])
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def remainder(dim: Dim, period: Dim) -> Dim:
    """A dim that differs from this one by a multiple of `period`, and is small if it can be."""
    terms = [_collect([term]) for term in terms_of(dim)]
    rest = total(term for term in terms if divide(term, period) is None)
    return rest % period if isinstance(rest, int) and isinstance(period, int) else rest


def surely_at_least(dim: Dim, bound: Dim) -> bool:
    """Whether `dim >= bound` whatever the symbols are. False may also mean "cannot tell"."""
    difference = dim - bound
    shifted = {name: symbol(name) + SMALLEST_SYMBOL for name in symbols_of(difference)}
    return all(factor >= 0 for _, factor in terms_of(substitute(difference, shifted)))


def _collect(terms: Iterable[tuple[_Monomial, int]]) -> Dim:
    factors: dict[_Monomial, int] = {}
    for symbols, factor in terms:
        factors[symbols] = factors.get(symbols, 0) + factor
    kept = [(symbols, factor) for symbols, factor in factors.items() if factor]
    if not any(symbols for symbols, _ in kept):
        return factors.get((), 0)
    # By degree, then by name: an order in which long division ends.
    return Polynomial(tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]))))

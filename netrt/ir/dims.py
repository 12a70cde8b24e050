"""Extents that are not known until a program runs: polynomials with integer coefficients."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

__all__: list[str] = []

# An extent of 0 or 1 changes what array code does, so a symbol never stands for one.
SMALLEST_SYMBOL = 2

_Monomial: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Polynomial:
    """Never a constant: arithmetic whose symbols cancel gives a plain int."""

    terms: tuple[tuple[_Monomial, int], ...]

    def __add__(self, other: Extent) -> Extent:
        return _collect([*self.terms, *terms_of(other)])

    def __mul__(self, other: Extent) -> Extent:
        return _collect(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms
            for right, b in terms_of(other)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: int) -> Extent:
        return -self + other

    def __repr__(self) -> str:
        terms = [
            "*".join([str(factor), *symbols] if factor != 1 or not symbols else symbols)
            for symbols, factor in reversed(self.terms)
        ]
        return "+".join(terms).replace("+-", "-")


Extent: TypeAlias = int | Polynomial
Extents: TypeAlias = tuple[Extent, ...]


def symbol(name: str) -> Polynomial:
    return Polynomial((((name,), 1),))


def terms_of(extent: Extent) -> tuple[tuple[_Monomial, int], ...]:
    return extent.terms if isinstance(extent, Polynomial) else (((), extent),)


def symbols_of(extent: Extent) -> list[str]:
    return list(dict.fromkeys(name for symbols, _ in terms_of(extent) for name in symbols))


def product(extents: Iterable[Extent]) -> Extent:
    result: Extent = 1
    for extent in extents:
        result = result * extent
    return result


def total(extents: Iterable[Extent]) -> Extent:
    return _collect(term for extent in extents for term in terms_of(extent))


def substitute(extent: Extent, values: Mapping[str, Extent]) -> Extent:
    if not isinstance(extent, Polynomial):
        return extent
    return total(
        factor * product(values.get(name, symbol(name)) for name in symbols)
        for symbols, factor in extent.terms
    )


def evaluate(extent: Extent, values: Mapping[str, int]) -> int:
    result = 0
    for symbols, factor in terms_of(extent):
        for name in symbols:
            factor *= values[name]
        result += factor
    return result


def divide(dividend: Extent, divisor: Extent) -> Extent | None:
    """The quotient, if the division is exact whatever the symbols are."""
    if divisor == 0:
        return None
    leading_symbols, leading_factor = terms_of(divisor)[-1]
    quotient: Extent = 0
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


def remainder(extent: Extent, period: Extent) -> Extent:
    """An extent that differs from this one by a multiple of `period`, and is small if it can be."""
    terms = [_collect([term]) for term in terms_of(extent)]
    rest = total(term for term in terms if divide(term, period) is None)
    return rest % period if isinstance(rest, int) and isinstance(period, int) else rest


def surely_at_least(extent: Extent, bound: Extent) -> bool:
    """Whether `extent >= bound` whatever the symbols are. False may also mean "cannot tell"."""
    difference = extent - bound
    shifted = {name: symbol(name) + SMALLEST_SYMBOL for name in symbols_of(difference)}
    return all(factor >= 0 for _, factor in terms_of(substitute(difference, shifted)))


def _collect(terms: Iterable[tuple[_Monomial, int]]) -> Extent:
    factors: dict[_Monomial, int] = {}
    for symbols, factor in terms:
        factors[symbols] = factors.get(symbols, 0) + factor
    kept = [(symbols, factor) for symbols, factor in factors.items() if factor]
    if not any(symbols for symbols, _ in kept):
        return factors.get((), 0)
    # By degree, then by name: an order in which long division ends.
    return Polynomial(tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]))))

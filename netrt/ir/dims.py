"""Dims that are not known until a program runs.

A dim is an int or a polynomial with integer coefficients. Its variables, the atoms, are named
symbols, floor divisions and minima. No atom is ever negative.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class FloorDiv:
    dividend: Polynomial
    divisor: int

    def __repr__(self) -> str:
        return f"(({self.dividend})//{self.divisor})"


@dataclass(frozen=True)
class Minimum:
    left: Dim
    right: Dim

    def __repr__(self) -> str:
        return f"min({self.left}, {self.right})"


Atom: TypeAlias = str | FloorDiv | Minimum
Term: TypeAlias = tuple[tuple[Atom, ...], int]  # a product of atoms, and its coefficient


@dataclass(frozen=True)
class Polynomial:
    """Never a constant: arithmetic whose symbols cancel gives a plain int."""

    terms: tuple[Term, ...]

    def __add__(self, other: Dim) -> Dim:
        return from_terms([*self.terms, *terms_of(other)])

    def __mul__(self, other: Dim) -> Dim:
        return from_terms(
            (tuple(sorted(left + right, key=str)), a * b)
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

    def __floordiv__(self, divisor: int) -> Dim:
        if divisor < 0:
            return -self // -divisor
        whole = from_terms((atoms, factor // divisor) for atoms, factor in self.terms)
        rest = self - whole * divisor
        if isinstance(rest, int):
            return whole
        common = math.gcd(divisor, *(factor for atoms, factor in rest.terms if atoms))
        reduced = from_terms((atoms, factor // common) for atoms, factor in rest.terms)
        assert isinstance(reduced, Polynomial)
        return whole + from_atom(FloorDiv(reduced, divisor // common))

    def __repr__(self) -> str:
        terms = [
            "*".join(map(str, (factor, *atoms) if factor != 1 or not atoms else atoms))
            for atoms, factor in reversed(self.terms)
        ]
        return "+".join(terms).replace("+-", "-")


Dim: TypeAlias = int | Polynomial
Dims: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> Polynomial:
    return from_atom(name)


def from_atom(atom: Atom) -> Polynomial:
    return Polynomial((((atom,), 1),))


def from_terms(terms: Iterable[Term]) -> Dim:
    factors: dict[tuple[Atom, ...], int] = {}
    for atoms, factor in terms:
        factors[atoms] = factors.get(atoms, 0) + factor
    kept = [(atoms, factor) for atoms, factor in factors.items() if factor]
    if not any(atoms for atoms, _ in kept):
        return factors.get((), 0)
    # By degree, then by name: an order in which long division ends.
    return Polynomial(tuple(sorted(kept, key=lambda term: (len(term[0]), *map(str, term[0])))))


def terms_of(dim: Dim) -> tuple[Term, ...]:
    return dim.terms if isinstance(dim, Polynomial) else (((), dim),)


def atoms_of(dim: Dim) -> list[Atom]:
    return list(dict.fromkeys(atom for atoms, _ in terms_of(dim) for atom in atoms))


def symbols_of(dim: Dim) -> list[str]:
    names: list[str] = []
    for atom in atoms_of(dim):
        match atom:
            case FloorDiv(dividend, _):
                names += symbols_of(dividend)
            case Minimum(left, right):
                names += symbols_of(left) + symbols_of(right)
            case _:
                names.append(atom)
    return list(dict.fromkeys(names))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def total(dims: Iterable[Dim]) -> Dim:
    return from_terms(term for dim in dims for term in terms_of(dim))


def minimum(a: Dim, b: Dim) -> Dim:
    if surely_at_least(b, a, smallest=0):
        return a
    if surely_at_least(a, b, smallest=0):
        return b
    difference = terms_of(a - b)
    left = from_terms((atoms, max(factor, 0)) for atoms, factor in difference)
    right = left - (a - b)
    return a - left + from_atom(Minimum(*sorted((left, right), key=str)))


def maximum(a: Dim, b: Dim) -> Dim:
    return a + b - minimum(a, b)


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    def of(atom: Atom) -> Dim:
        match atom:
            case FloorDiv(dividend, divisor):
                return substitute(dividend, values) // divisor
            case Minimum(left, right):
                return minimum(substitute(left, values), substitute(right, values))
        return values.get(atom, symbol(atom))

    if not isinstance(dim, Polynomial):
        return dim
    return total(factor * product(map(of, atoms)) for atoms, factor in dim.terms)


def evaluate(dim: Dim, values: Mapping[str, int]) -> int:
    result = 0
    for atoms, factor in terms_of(dim):
        for atom in atoms:
            if isinstance(atom, str):
                factor *= values[atom]
            elif isinstance(atom, FloorDiv):
                factor *= evaluate(atom.dividend, values) // atom.divisor
            else:
                factor *= min(evaluate(atom.left, values), evaluate(atom.right, values))
        result += factor
    return result


def typical(dim: Dim) -> int:
    """A guess at its value, for weighing costs."""
    return evaluate(dim, dict.fromkeys(symbols_of(dim), 32))


def divide(dividend: Dim, divisor: Dim) -> Dim | None:
    """The quotient, if the division is exact whatever the symbols are."""
    if divisor == 0:
        return None
    leading_atoms, leading_factor = terms_of(divisor)[-1]
    quotient: Dim = 0
    while dividend != 0:
        atoms, factor = terms_of(dividend)[-1]
        rest = list(atoms)
        for atom in leading_atoms:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % leading_factor:
            return None
        term = from_terms([(tuple(rest), factor // leading_factor)])
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def remainder(dim: Dim, period: Dim) -> Dim:
    """A dim that differs from this one by a multiple of `period`, and is small if it can be."""
    terms = [from_terms([term]) for term in terms_of(dim)]
    rest = total(term for term in terms if divide(term, period) is None)
    return rest % period if isinstance(rest, int) and isinstance(period, int) else rest


def surely_at_least(dim: Dim, bound: Dim, smallest: int = 1) -> bool:
    """Whether `dim >= bound` for all symbols from `smallest` up. False may mean "cannot tell"."""
    difference = dim - bound
    return difference >= 0 if isinstance(difference, int) else _nonnegative(difference, smallest)


@functools.lru_cache(1 << 12)
def _nonnegative(dim: Dim, smallest: int) -> bool:
    """Replaces a floor division or a minimum with its bound, until only symbols are left."""
    if all(factor >= 0 for _, factor in terms_of(dim)):
        return True
    atom = next((atom for atom in atoms_of(dim) if not isinstance(atom, str)), None)
    if atom is None:
        shifted = substitute(dim, {name: symbol(name) + smallest for name in symbols_of(dim)})
        return all(factor >= 0 for _, factor in terms_of(shifted))
    rest = from_terms(term for term in terms_of(dim) if atom not in term[0])
    slope = divide(dim - rest, from_atom(atom))
    assert slope is not None
    rises = _nonnegative(slope, smallest)
    if not rises and not _nonnegative(-slope, smallest):
        return False
    if isinstance(atom, Minimum):
        proofs = (_nonnegative(rest + slope * x, smallest) for x in (atom.left, atom.right))
        return all(proofs) if rises else any(proofs)
    # In units of 1 / divisor. An integer that is above -1 is not negative.
    slack = atom.divisor - 1
    bound = atom.dividend - slack if rises else atom.dividend
    return _nonnegative(rest * atom.divisor + slope * bound + slack, smallest)

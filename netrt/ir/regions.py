"""Regions: the parts of a graph that run repeatedly, or not at all.

A region has no list of nodes. A node is inside one exactly when it depends on one of the region's
parameters, such as a loop's carry, so whatever is invariant is outside from the start.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from netrt.ir.dims import Dim


@dataclass(frozen=True, eq=False, repr=False)
class Region:
    """Its name is unique in a graph. It stays the same while passes rewrite the nodes in it."""

    name: str
    parent: Region | None

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Region):
    """The body of a loop with a known number of steps."""

    steps: Dim
    reverse: bool


@dataclass(frozen=True, eq=False, repr=False)
class While(Region):
    """The body of a loop that goes on while its first carry, a boolean, is true."""

    max_steps: Dim | None  # it stops after so many, whatever the predicate says


@dataclass(frozen=True, eq=False, repr=False)
class Branch(Region):
    """One side of a cond."""


@dataclass(frozen=True, eq=False, repr=False)
class Pullback(Region):
    """A function's own derivative. It never runs where it stands: autodiff copies it."""


def depth(region: Region | None) -> int:
    return 0 if region is None else 1 + depth(region.parent)


def innermost(regions: Iterable[Region | None]) -> Region | None:
    return max(filter(None, regions), key=depth, default=None)


def encloses(outer: Region | None, inner: Region | None) -> bool:
    """A region encloses itself, and None, the top level, encloses all."""
    return outer is inner or (inner is not None and encloses(outer, inner.parent))


def loop_around(region: Region | None) -> Scan | While | None:
    """The innermost loop's body that encloses a region."""
    while region is not None and not isinstance(region, Scan | While):
        region = region.parent
    return region

"""Chunks of the sequences in a program, and the memory between them.

The input comes in *pulses*: so many steps that every sequence in the program, strided or not, grows
by a whole number of entries, its rate. After p pulses a sequence has been computed up to entry
`p * rate - delay`. So at first a chunk has entries before the start, and at last beyond the end.
Those hold anything, and whatever would let them reach a real entry masks them.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from netrt.deploy.streaming.refusal import CannotStream
from netrt.devices import Array, Arrays
from netrt.ir import dims
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Dims, FloorDiv, Polynomial

TIME = "time"  # the symbol


class Flow(NamedTuple):
    """A chunk of a sequence. Its axis has `outer` such chunks, as when a batch is flattened."""

    chunk: Array
    axis: int
    length: Dim  # of the whole sequence
    delay: int | None = 0  # None: all entries are equal, so any delay describes it
    lead: int = 0  # entries that it has before the chunk's start. With a delay below 0, it must
    outer: int = 1


class Latest(NamedTuple):
    """A value that sums up the steps so far, such as a last state."""

    value: Array


def slope(dim: Dim) -> Fraction:
    """By how much a dim grows with each step of the input."""
    total = Fraction(0)
    for atoms, factor in dims.terms_of(dim):
        match atoms:
            case ():
                pass
            case (str(),):
                total += factor
            case (FloorDiv(dividend, divisor),):
                total += factor * slope(dividend) / divisor
            case _:
                raise CannotStream("a size does not grow in step with time")
    return total


def time_axes(shape: Dims) -> list[int]:
    return [axis for axis, dim in enumerate(shape) if isinstance(dim, Polynomial)]


class Chunks:
    """One call, for `count` pulses. `state(shape, dtype)` gives the next of the stream's states."""

    def __init__(
        self, xp: Arrays, period: int, count: int, end: Array, state: Callable[..., Array]
    ) -> None:
        self.xp, self._period, self._count, self._end, self._state = xp, period, count, end, state
        self.states: list[
            Array
        ] = []  # for the next call, in the order in which they were asked for
        self._position = self.remember((), p.INT64, lambda position: position + count)

    def remember(self, shape: Dims, dtype: p.DType, following: Callable[[Array], Array]) -> Array:
        """A state, which starts as zeros. It gives the old value, and keeps `following` that."""
        old, place = self._state(shape, dtype), len(self.states)
        self.states.append(old)
        self.states[place] = following(old)
        return old

    def carry(self, first: Array, following: Callable[[Array], Array]) -> Array:
        """Likewise for a state that starts as `first`. It gives the new value."""
        place = len(self.states)
        self.remember(first.shape, first.dtype, lambda old: following(self.or_first(old, first)))
        return self.states[place]

    def or_first(self, state: Array, first: Array) -> Array:
        return self.xp.where(self._position == 0, first, state)

    def rate(self, length: Dim) -> int:
        return int(slope(length) * self._period)

    def size(self, length: Dim) -> int:
        """Of a chunk, without any lead."""
        return self.rate(length) * self._count

    def lag(self, length: Dim) -> int:
        """The least delay at which no entry comes that the end might yet take away."""
        return self.rate(length) - dims.evaluate(length, {TIME: self._period})

    def indices(self, length: Dim, first: int, count: int) -> Array:
        """Those of `count` entries, where 0 as the `first` is the start of an undelayed chunk."""
        return self.xp.arange(count, p.INT64) + (self._position * self.rate(length) + first)

    def end_of(self, length: Dim) -> Any:
        return dims.evaluate(length, {TIME: self._end})  # type: ignore[dict-item]

    def entries(self, flow: Flow, first: int, count: int) -> Array:
        """From `first` on, as `indices` counts. Those of earlier chunks come from a state."""
        xp, (x, axis, length, delay, lead, outer) = self.xp, flow
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        if delay is None:
            shape = (*before, outer * count, *after)
            return xp.broadcast_to(p.narrow(xp, x, axis, 0, 1), shape)
        size, missing = self.size(length), -delay - lead - first
        x = x.reshape((*before, outer, size + lead, *after))
        if missing > 0:

            def joined(old: Array, new: Array = x) -> Array:
                return xp.concatenate([old, new], axis + 1)

            def latest(old: Array) -> Array:
                return p.narrow(xp, joined(old), axis + 1, size, missing)

            x = joined(self.remember((*before, outer, missing, *after), x.dtype, latest))
        x = p.narrow(xp, x, axis + 1, max(-missing, 0), count)
        return x.reshape((*before, outer * count, *after))

    def aligned(self, flow: Flow, delay: int, lead: int = 0) -> Array:
        return self.entries(flow, -delay - lead, self.size(flow.length) + lead)

    def masked(self, flow: Flow, first: int, count: int, fill: Any) -> Array:
        """With `fill` for what is before the start or beyond the end."""
        x, places = self.entries(flow, first, count), self.indices(flow.length, first, count)
        exists = (places >= 0) & (places < self.end_of(flow.length))
        exists = self.xp.broadcast_to(exists[None], (flow.outer, count))
        return self.xp.where(exists.reshape(along(x, flow.axis)), x, fill)


def along(x: Array, axis: int) -> tuple[int, ...]:
    """The shape in which a vector broadcasts along one of x's axes."""
    return p.replaced([1] * x.ndim, axis, x.shape[axis])


def period_of(shapes: Iterator[Dims]) -> int:
    return math.lcm(*(slope(dim).denominator for shape in shapes for dim in shape))

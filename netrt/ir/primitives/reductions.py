"""Primitives that combine or compare the elements along axes."""

import enum
import math
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Step
from netrt.devices.eager import EagerArrays, value_range
from netrt.ir.dims import Dim
from netrt.ir.primitives import elementwise
from netrt.ir.primitives.base import (
    BOOL,
    INT64,
    NUMBERS,
    ArrayType,
    Cotangents,
    DType,
    Primitive,
    Typed,
    at_least,
    expect,
    expect_axis,
    ints,
    primitive,
    replaced,
    widened,
)
from netrt.ir.primitives.elementwise import Elementwise
from netrt.ir.primitives.shapes import move_axis, narrow, pad


class Reduction(enum.Enum):
    """An associative way to combine two numbers. NaN wins in a maximum and in a minimum."""

    SUM, PROD, MAX, MIN = "sum", "prod", "max", "min"

    def __repr__(self) -> str:
        return self.value

    @property
    def step(self) -> Elementwise:
        steps = elementwise.add, elementwise.mul, elementwise.maximum, elementwise.minimum
        return steps[list(Reduction).index(self)]

    def identity(self, dtype: DType) -> float:
        return (0, 1, *value_range(dtype))[list(Reduction).index(self)]


@primitive
class Reduce(Primitive):
    """The reduced axes stay, with size 1. Equal extremes share the gradient evenly."""

    reduction: Reduction
    axes: tuple[int, ...]

    def result_type(self, x: Typed) -> ArrayType:
        for axis in self.axes:
            expect_axis(axis, x)
        expect(len(set(self.axes)) == len(self.axes), "each axis once")
        is_extreme = self.reduction in (Reduction.MAX, Reduction.MIN)
        expect(is_extreme or x.dtype.kind in NUMBERS, "numbers", x)
        return ArrayType(tuple(1 if i in self.axes else n for i, n in enumerate(x.shape)), x.dtype)

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        if self.reduction is Reduction.PROD:
            return x.prod(self.axes, dtype=x.dtype, keepdims=True) if self.axes else x
        return getattr(xp, self.reduction.value)(x, self.axes, keepdims=True)

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        if self.reduction is Reduction.SUM:
            return [xp.broadcast_to(g, x.shape)]
        if self.reduction is Reduction.PROD:
            return [g * self._product_of_the_others(xp, x)]
        ties = (x == y).astype(x.dtype)
        return [g / xp.sum(ties, self.axes, keepdims=True) * ties]

    def _product_of_the_others(self, xp: Arrays, x: Array) -> Array:
        """Not as a quotient, which fails at a zero."""
        order = [*self.axes, *(axis for axis in range(x.ndim) if axis not in self.axes)]
        moved = x.transpose(order)
        count = math.prod(moved.shape[: len(self.axes)])
        rows = moved.reshape((count, *moved.shape[len(self.axes) :]))
        before, after = (
            _shifted(xp, Cumulative(Reduction.PROD, 0)(xp, each), 0, 1)
            for each in (rows, _flipped(xp, rows, 0))
        )
        others = (before * _flipped(xp, after, 0)).reshape(moved.shape)
        return others.transpose([order.index(axis) for axis in range(x.ndim)])


@primitive
class Cumulative(Primitive):
    """Each element combined with all before it. Of equal extremes the latest gets the gradient."""

    reduction: Reduction
    axis: int

    def result_type(self, x: Typed) -> ArrayType:
        expect_axis(self.axis, x)
        expect(x.dtype.kind in NUMBERS, "numbers", x)
        return ArrayType(x.shape, x.dtype)

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        wide: Any = widened(x)
        if self.reduction is Reduction.SUM:
            return wide.cumsum(self.axis, wide.dtype).astype(x.dtype, copy=False)
        if self.reduction is Reduction.PROD:
            return wide.cumprod(self.axis, wide.dtype).astype(x.dtype, copy=False)
        return self.decompose(xp, x)

    def decompose(self, xp: Arrays, x: Array) -> Array:
        """In passes that each reach twice as far back or, for any length, in a loop."""
        y, axis, length, combine = widened(x), self.axis, x.shape[self.axis], self.reduction.step
        if not isinstance(length, int):
            rows = move_axis(y, axis, 0)
            start = xp.full(rows.shape[1:], self.reduction.identity(y.dtype), y.dtype)

            def step(t: Array, carried: list[Array], row: list[Array]) -> Step:
                combined = combine(xp, *carried, *row)
                return Step([combined], [combined])

            y = move_axis(xp.scan(step, length, [start], [rows]).stacked[0], 0, axis)
            return y.astype(x.dtype)
        for reach in (1 << power for power in range(max(length - 1, 0).bit_length())):
            earlier, later = (narrow(xp, y, axis, start, length - reach) for start in (0, reach))
            y = xp.concatenate([narrow(xp, y, axis, 0, reach), combine(xp, earlier, later)], axis)
        return y.astype(x.dtype)

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        axis = self.axis
        if x.shape[axis] == 0:
            return [None]
        if self.reduction is Reduction.SUM:
            return [_flipped(xp, self(xp, _flipped(xp, g, axis)), axis)]
        # What reaches y[i] is g[i], and what reaches y[i + 1] times that step's derivative.
        if self.reduction is Reduction.PROD:
            own = _shifted(xp, y, axis, 1)
            total = _backward_recurrence(xp, g, x, axis, lambda later, factor: later * factor)
            return [total * own]
        is_new = (x == y) | (x != x)
        total = _backward_recurrence(xp, g, is_new, axis, lambda g, new: xp.where(new, 0, g))
        return [xp.where(is_new, total, 0)]


def _backward_recurrence(xp: Arrays, g: Array, x: Array, axis: int, passed_on: Any) -> Array:
    """`total[i] = g[i] + passed_on(total[i + 1], x[i + 1])`."""

    def step(t: Array, later: list[Array], rows: list[Array]) -> Step:
        total = rows[0] + later[0]
        return Step([passed_on(total, rows[1])], [total])

    sequences = [move_axis(each, axis, 0) for each in (g, x)]
    zeros = xp.full(sequences[0].shape[1:], 0, g.dtype)
    return move_axis(xp.scan(step, g.shape[axis], [zeros], sequences, True).stacked[0], 0, axis)


def _flipped(xp: Arrays, x: Array, axis: int) -> Array:
    return narrow(xp, x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def _shifted(xp: Arrays, x: Array, axis: int, first: float) -> Array:
    """Each element one place later."""
    none = (0,) * x.ndim
    return narrow(xp, pad(xp, x, replaced(none, axis, 1), none, first), axis, 0, x.shape[axis])


@primitive
class ArgSort(Primitive):
    """The first `count` indices of a stable sort of the last axis. NaN is the largest value."""

    count: Dim
    descending: bool

    def result_type(self, x: Typed) -> ArrayType:
        expect_axis(0, x)
        fits = at_least(self.count, 0) and at_least(x.shape[-1], self.count)
        expect(fits, f"at least {self.count} elements on the last axis", x)
        return ArrayType((*x.shape[:-1], self.count), INT64)

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        keys = widened(x)
        if keys.dtype.kind == "f":  # a radix sort may tell -0 from 0, and one NaN from another
            keys = xp.where(keys == 0, 0, xp.where(keys != keys, math.nan, keys))
        if self.descending:  # of equal keys in reverse order, the earliest ends up last
            order = x.shape[-1] - 1 - xp.library.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = xp.library.argsort(keys, kind="stable")
        return order[..., : self.count].astype(INT64)

    def decompose(self, xp: Arrays, x: Array) -> Array:
        """A loop whose every step finds the next entry of each row."""
        (count,), length = ints([self.count]), x.shape[-1]
        keys = x.reshape((math.prod(x.shape[:-1]), length))
        is_nan, positions = keys != keys, xp.arange(length, np.int64)
        best = Reduction.MAX if self.descending else Reduction.MIN
        leading = is_nan if self.descending else ~is_nan
        keys = xp.where(is_nan, best.identity(keys.dtype), keys)

        def next_entry(t: Array, carried: list[Array], rows: list[Array]) -> Step:
            (left,) = carried
            pool = left & (leading | ~xp.max(left & leading, 1, keepdims=True))
            key = Reduce(best, (1,))(xp, xp.where(pool, keys, best.identity(keys.dtype)))
            position = xp.min(xp.where(pool & (keys == key), positions, length), 1, keepdims=True)
            return Step([left & (positions != position)], [position.reshape(keys.shape[:1])])

        [ranked] = xp.scan(next_entry, count, [xp.full(keys.shape, True, BOOL)], []).stacked
        return ranked.T.reshape((*x.shape[:-1], count))

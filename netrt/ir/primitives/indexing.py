"""Primitives that read or write at computed places.

Indices are int64. One that is out of range reads some value, and writes nothing: array code that
cannot vouch for its indices checks them with `xp.require`.
"""

import math
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.eager import EagerArrays
from netrt.ir.primitives.base import (
    FLOAT32,
    INT64,
    NUMBERS,
    ArrayType,
    Cotangents,
    Primitive,
    Typed,
    expect,
    expect_axis,
    primitive,
    replaced,
)
from netrt.ir.primitives.reductions import Reduction


@primitive
class Take(Primitive):
    """Rows of a matrix, by a vector of indices."""

    def result_type(self, table: Typed, indices: Typed) -> ArrayType:
        fits = (len(table.shape), len(indices.shape), indices.dtype) == (2, 1, INT64)
        expect(fits, "a matrix and a vector of int64", table, indices)
        return ArrayType((indices.shape[0], table.shape[1]), table.dtype)

    def evaluate(self, xp: EagerArrays, table: Any, indices: Any) -> Any:
        if not len(table):
            return xp.full((len(indices), table.shape[1]), 0, table.dtype)
        return xp.library.take(table, xp.where(_within(indices, len(table)), indices, 0), axis=0)

    def vjp(self, xp: Arrays, g: Array, y: Array, table: Array, indices: Array) -> Cotangents:
        return [ScatterRows(Reduction.SUM)(xp, xp.full(table.shape, 0, g.dtype), indices, g), None]


@primitive
class ScatterRows(Primitive):
    """A matrix with each `updates[i]` combined into its row `indices[i]`."""

    reduction: Reduction

    def result_type(self, table: Typed, indices: Typed, updates: Typed) -> ArrayType:
        rows = Take().result_type(table, indices)
        expect((updates.shape, updates.dtype) == rows, "a row for each index", indices, updates)
        _expect_scatterable(self.reduction, table)
        return ArrayType(table.shape, table.dtype)

    def evaluate(self, xp: EagerArrays, table: Any, indices: Any, updates: Any) -> Any:
        # A spare row takes what is out of range.
        spare = xp.concatenate([table, xp.full((1, table.shape[1]), 0, table.dtype)])
        indices = xp.where(_within(indices, len(table)), indices, len(table))
        if self.reduction is Reduction.SUM:
            return xp.scatter_add(spare, indices, updates)[:-1]
        combine = getattr(xp.library, self.reduction.step.name)
        return xp.scatter(combine, spare, indices, updates)[:-1]

    def vjp(self, xp: Arrays, g: Array, y: Array, *operands: Array) -> Cotangents:
        return _scatter_vjp(xp, self.reduction, ScatterRows(Reduction.SUM), Take(), g, y, *operands)


@primitive
class Gather(Primitive):
    """NumPy's `take_along_axis`, for indices that have x's dims on all other axes."""

    axis: int

    def result_type(self, x: Typed, indices: Typed) -> ArrayType:
        expect_axis(self.axis, x)
        expect_axis(self.axis, indices)
        fits = replaced(x.shape, self.axis, 0) == replaced(indices.shape, self.axis, 0)
        expect(fits and indices.dtype == INT64, "int64 indices for each row", x, indices)
        return ArrayType(indices.shape, x.dtype)

    def decompose(self, xp: Arrays, x: Array, indices: Array) -> Array:
        places = _flat_places(xp, x, indices, self.axis)
        return Take()(xp, x.reshape((x.size, 1)), places).reshape(indices.shape)

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array, indices: Array) -> Cotangents:
        zeros = xp.full(x.shape, 0, g.dtype)
        return [Scatter(Reduction.SUM, self.axis)(xp, zeros, indices, g), None]


@primitive
class Scatter(Primitive):
    """x with each update combined into the element that `Gather` would read for its index."""

    reduction: Reduction
    axis: int

    def result_type(self, x: Typed, indices: Typed, updates: Typed) -> ArrayType:
        picked = Gather(self.axis).result_type(x, indices)
        expect((updates.shape, updates.dtype) == picked, "a value for each index", indices, updates)
        _expect_scatterable(self.reduction, x)
        return ArrayType(x.shape, x.dtype)

    def decompose(self, xp: Arrays, x: Array, indices: Array, updates: Array) -> Array:
        column, rows = (each.reshape((each.size, 1)) for each in (x, updates))
        places = _flat_places(xp, x, indices, self.axis)
        return ScatterRows(self.reduction)(xp, column, places, rows).reshape(x.shape)

    def vjp(self, xp: Arrays, g: Array, y: Array, *operands: Array) -> Cotangents:
        add, gather = Scatter(Reduction.SUM, self.axis), Gather(self.axis)
        return _scatter_vjp(xp, self.reduction, add, gather, g, y, *operands)


def _within(indices: Array, count: int) -> Array:
    return (indices >= 0) & (indices < count)


def _expect_scatterable(reduction: Reduction, x: Typed) -> None:
    expect(x.dtype.kind in NUMBERS, "numbers", x)
    expect(reduction is not Reduction.PROD, "a sum, a maximum or a minimum")


def _flat_places(xp: Arrays, x: Array, indices: Array, axis: int) -> Array:
    """Where the indexed elements are in the flattened x; -1 for one that is out of range."""
    before, length, after = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    along = indices.reshape((before, indices.shape[axis], after))
    rows = xp.arange(before, INT64).reshape((before, 1, 1)) * length
    places = (rows + along) * after + xp.arange(after, INT64)
    return xp.where(_within(along, length), places, -1).reshape((indices.size,))


def _scatter_vjp(
    xp: Arrays,
    reduction: Reduction,
    add: Primitive,
    gather: Primitive,
    g: Array,
    y: Array,
    *operands: Array,
) -> Cotangents:
    """Equal extremes share the gradient evenly."""
    x, indices, updates = operands
    by_rows = isinstance(gather, Take)
    lands = _within(indices[:, None] if by_rows else indices, x.shape[getattr(gather, "axis", 0)])
    if reduction is Reduction.SUM:
        return [g, None, xp.where(lands, gather(xp, g, indices), 0)]
    stays, wins = x == y, lands & (updates == gather(xp, y, indices))
    share = g / add(xp, stays.astype(g.dtype), indices, wins.astype(g.dtype))
    return [xp.where(stays, share, 0), None, xp.where(wins, gather(xp, share, indices), 0)]


@primitive
class FromBfloat16(Primitive):
    """The float32 numbers whose upper halves are these uint16. NumPy has no bfloat16."""

    is_elementwise = True

    def result_type(self, bits: Typed) -> ArrayType:
        expect(bits.dtype == np.uint16, "uint16", bits)
        return ArrayType(bits.shape, FLOAT32)

    def evaluate(self, xp: EagerArrays, bits: Any) -> Any:
        return xp.library.asarray(bits.astype(np.uint32) << 16).view(FLOAT32)

    def decompose(self, xp: Arrays, bits: Array) -> Array:
        every = (np.arange(1 << 16, dtype=np.uint32) << 16).view(FLOAT32)
        table = xp.constant(every[:, None], FLOAT32)
        return Take()(xp, table, bits.astype(INT64).reshape((bits.size,))).reshape(bits.shape)

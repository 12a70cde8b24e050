"""ONNX operators as a graph of values, before they have names or an order.

As in a program's graph, a value that nothing reads is not there, and a value is in the body of a
Scan, Loop or If exactly when it depends on a value that starts in that body.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from netrt.ir.dims import Atom, Dim, Dims, FloorDiv, Minimum, Polynomial, symbol
from netrt.ir.primitives import DType
from netrt.ir.regions import Region, innermost

INT64 = np.dtype(np.int64)
_SMALL_BYTES = 256  # equal constants up to this size are stored once


@dataclass(eq=False)
class OnnxValue:
    """The result of the ONNX operator `op`.

    Three kinds are no operator: a "parameter" of the graph or of a body, a "constant", and the
    "result" number `index` of an operator that has several.
    """

    op: str
    dtype: DType
    operands: Sequence[OnnxValue] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    scope: Region | None = None
    array: NDArray[Any] | None = None
    label: str = ""  # to name it by
    index: int = 0
    results: int = 1
    bodies: dict[str, Body] = field(default_factory=dict)  # by the name of their attribute

    @property
    def inputs(self) -> list[OnnxValue]:
        """All that must be computed before it."""
        return [*self.operands, *(x.value for body in self.bodies.values() for x in body.outputs)]

    def result(self, dtype: DType) -> OnnxValue:
        return OnnxValue("result", dtype, [self], scope=self.scope)

    def number(self, results: Sequence[OnnxValue]) -> None:
        """Say that this operator has these results, in this order."""
        self.results = len(results)
        for index, result in enumerate(results):
            result.index = index


class Port(NamedTuple):
    """An input or an output of a graph."""

    value: OnnxValue
    shape: Dims


class Body(NamedTuple):
    region: Region
    inputs: list[Port]
    outputs: list[Port]


class Builder:
    """Makes values, and equal ones only once."""

    def __init__(self, inputs: Sequence[Port], counts: Mapping[Dim, OnnxValue]) -> None:
        """Each symbol is an axis of an input, or the value of an input among `counts`."""
        self._known: dict[Hashable, OnnxValue] = {}
        self._symbols = {
            count: self("Reshape", self.cast(value, INT64), self.constant([1]))
            for count, value in counts.items()
        }
        for value, shape in inputs:
            for axis, dim in enumerate(shape):
                size = self("Shape", value, dtype=INT64, start=axis, end=axis + 1)
                self._symbols.setdefault(dim, size)

    def __call__(
        self, op: str, *operands: OnnxValue, dtype: DTypeLike | None = None, **attributes: Any
    ) -> OnnxValue:
        """By default the result has the first operand's type."""
        scope = innermost(x.scope for x in operands)
        kind = operands[0].dtype if dtype is None else np.dtype(dtype)
        key = op, operands, tuple(attributes.items())
        return self._known.setdefault(key, OnnxValue(op, kind, operands, attributes, scope))

    def constant(self, values: ArrayLike, dtype: DTypeLike = INT64, label: str = "") -> OnnxValue:
        array = np.asarray(values, dtype)
        value = OnnxValue("constant", array.dtype, array=array, label=label)
        if label or array.nbytes > _SMALL_BYTES:
            return value
        return self._known.setdefault((array.dtype, array.shape, array.tobytes()), value)

    def zeros(self, shape: Dims, dtype: DType) -> OnnxValue:
        return self("Expand", self.constant(0, dtype), self.vector(shape))

    def cast(self, x: OnnxValue, dtype: DTypeLike) -> OnnxValue:
        if x.dtype == dtype:
            return x
        if x.array is not None and x.array.nbytes <= _SMALL_BYTES:
            with np.errstate(all="ignore"):
                return self.constant(x.array.astype(dtype), dtype)
        return self("Cast", x, dtype=dtype, to=np.dtype(dtype))

    def vector(self, dims: Sequence[Dim]) -> OnnxValue:
        """Dims as int64, worked out from the shapes of the graph's inputs."""
        if not any(isinstance(dim, Polynomial) for dim in dims):
            return self.constant(np.array(dims, INT64))
        parts = [self._dim(dim) for dim in dims]
        return self("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def scalar(self, dim: Dim) -> OnnxValue:
        if isinstance(dim, Polynomial):
            return self("Squeeze", self._dim(dim), self.constant([0]))
        return self.constant(dim)

    def numbers_below(self, count: Dim) -> OnnxValue:
        return self("Range", self.scalar(0), self.scalar(count), self.scalar(1))

    def _dim(self, dim: Dim) -> OnnxValue:
        if not isinstance(dim, Polynomial):
            return self.constant([dim])
        terms = []
        for atoms, factor in dim.terms:
            factors = [*map(self._atom, atoms)]
            factors += [] if factor == 1 and atoms else [self.constant([factor])]
            terms.append(functools.reduce(functools.partial(self, "Mul"), factors))
        return functools.reduce(functools.partial(self, "Add"), terms)

    def _atom(self, atom: Atom) -> OnnxValue:
        match atom:
            case FloorDiv(dividend, divisor):
                x, y = self._dim(dividend), self._dim(divisor)
                return self("Div", self("Sub", x, self("Mod", x, y)), y)
            case Minimum(left, right):
                return self("Min", self._dim(left), self._dim(right))
        return self._symbols[symbol(atom)]

"""Primitives without operands."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from netrt.devices.eager import EagerArrays
from netrt.ir.dims import Dim, Dims, product
from netrt.ir.primitives.base import (
    ArrayType,
    DType,
    Primitive,
    at_least,
    expect,
    ints,
    primitive,
)


@primitive
class Input(Primitive):
    """The program's input with this number."""

    index: int
    shape: Dims
    dtype: DType

    def result_type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)


@primitive
class Constant(Primitive):
    data: bytes
    shape: Dims
    dtype: DType

    def result_type(self) -> ArrayType:
        expect(len(self.data) == product(self.shape) * self.dtype.itemsize, "data for each element")
        return ArrayType(self.shape, self.dtype)

    @property
    def values(self) -> np.ndarray[Any, Any]:
        return np.frombuffer(self.data, self.dtype).reshape(ints(self.shape))

    def evaluate(self, xp: EagerArrays) -> Any:
        return xp.constant(self.values, self.dtype)


@primitive
class Scalar(Primitive):
    """A number, or the value of a dim."""

    value: float | Dim
    dtype: DType

    def result_type(self) -> ArrayType:
        return ArrayType((), self.dtype)

    def evaluate(self, xp: EagerArrays) -> Any:
        return xp.constant(np.array(self.value).astype(self.dtype), self.dtype)

    def map_dims(self, change: Callable[[Any], Any]) -> Self:
        if isinstance(self.value, int | float):
            return self
        value = change(self.value)
        if isinstance(value, int):
            value = np.array(value).astype(self.dtype).item()
        return dataclasses.replace(self, value=value)

    # As text, -0.0 differs from 0.0, and NaN equals itself.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scalar) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    @property
    def _text(self) -> tuple[str, DType]:
        return repr(self.value), self.dtype


@primitive
class Iota(Primitive):
    """0, 1, ..., count - 1."""

    count: Dim
    dtype: DType

    def result_type(self) -> ArrayType:
        expect(at_least(self.count, 0), "a count that is not negative")
        return ArrayType((self.count,), self.dtype)

    def evaluate(self, xp: EagerArrays) -> Any:
        return xp.arange(ints([self.count])[0], self.dtype)

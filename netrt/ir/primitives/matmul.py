"""Matrix multiplication."""

from typing import Any

from netrt.devices import Array, Arrays
from netrt.devices.eager import EagerArrays
from netrt.errors import Error
from netrt.ir.primitives.base import (
    FLOAT64,
    INT64,
    ArrayType,
    Cotangents,
    DType,
    Primitive,
    Typed,
    primitive,
)


@primitive
class Matmul(Primitive):
    """`[..., M, K]` times `[..., K, N]`, with equal leading axes.

    The operands may be stored in narrower types than the `accumulator`, which is the result's.
    """

    accumulator: DType

    def result_type(self, a: Typed, b: Typed) -> ArrayType:
        if len(a.shape) < 2 or (*a.shape[:-2], a.shape[-1]) != b.shape[:-1]:
            raise Error(f"cannot multiply {list(a.shape)} and {list(b.shape)}")
        return ArrayType((*a.shape[:-1], b.shape[-1]), self.accumulator)

    def evaluate(self, xp: EagerArrays, a: Any, b: Any) -> Any:
        if self.accumulator.kind in "iu" and max(a.itemsize, b.itemsize) <= 2:
            # BLAS has no integers, and these sums are exact in float64.
            return (a.astype(FLOAT64) @ b.astype(FLOAT64)).astype(INT64).astype(self.accumulator)
        return a.astype(self.accumulator, copy=False) @ b.astype(self.accumulator, copy=False)

    def decompose(self, xp: Arrays, a: Array, b: Array) -> Array | None:
        if a.dtype == b.dtype == self.accumulator:
            return None
        return self(xp, a.astype(self.accumulator), b.astype(self.accumulator))

    def vjp(self, xp: Arrays, g: Array, y: Array, a: Array, b: Array) -> Cotangents:
        swap = [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2]
        da, db = self(xp, g, b.transpose(swap)), self(xp, a.transpose(swap), g)
        return [da.astype(a.dtype), db.astype(b.dtype)]

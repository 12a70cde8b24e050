"""Operations that only the compiler makes. They are not in the table, and no file holds them."""

from netrt.ir import primitives as p
from netrt.ir.dims import Dim


@p.operation
class Pack(p.Primitive):
    """A matrix `[..., K, N]` as panels of columns, `[..., panels, K, width]`, padded with zeros."""

    width: int

    def result_type(self, b: p.Typed) -> p.ArrayType:
        *batch, depth, columns = b.shape
        panels = (columns + self.width - 1) // self.width
        return p.ArrayType((*batch, panels, depth, self.width), b.dtype)


@p.operation
class Gemm(p.Primitive):
    """`a @ b` plus any further operands. b is packed, unless its panels' `width` is 0."""

    width: int
    columns: Dim

    def result_type(self, a: p.Typed, b: p.Typed, *addends: p.Typed) -> p.ArrayType:
        return p.ArrayType((*a.shape[:-1], self.columns), a.dtype)


@p.operation
class Copy(p.Primitive):
    is_elementwise = True


@p.operation
class Accumulate(p.Primitive):
    """Adds its operand to what the result's memory holds."""

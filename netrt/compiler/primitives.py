"""Operations that only the compiler makes. They are not in the table, and no file holds them."""

from typing import Any

from netrt.devices.eager import EagerArrays
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, product


@p.operation
class Pack(p.Primitive):
    """A matrix `[..., K, N]` as panels of columns, `[..., panels, K, width]`, padded with zeros.

    In a panel, each `group` of rows lies interleaved: `[K / group, width, group]`.
    """

    width: int
    group: int = 1

    def result_type(self, b: p.Typed) -> p.ArrayType:
        *batch, depth, columns = b.shape
        panels = (columns + self.width - 1) // self.width
        return p.ArrayType((*batch, panels, depth, self.width), b.dtype)

    def evaluate(self, xp: EagerArrays, b: Any) -> Any:
        panels, depth, width = (shape := self.result_type(b).shape)[-3:]
        spare = [0] * (b.ndim - 1) + [panels * width - b.shape[-1]]
        padded: Any = p.pad(xp, b, [0] * b.ndim, spare)
        parts = padded.reshape((-1, depth // self.group, self.group, panels, width))
        return parts.transpose((0, 3, 1, 4, 2)).reshape(shape)


@p.operation
class Gemm(p.Primitive):
    """`a @ b` plus any further operands. b is packed, unless its panels' `width` is 0.

    The rows of `a`, and their elements, may each run over several axes. So a convolution multiplies
    a view of its windows, which are never copied. A narrow b is widened in registers, and beside
    floats uint16 stands for bfloat16.
    """

    width: int
    columns: Dim
    row_axes: int = 1
    depth_axes: int = 1

    def result_type(self, a: p.Typed, b: p.Typed, *addends: p.Typed) -> p.ArrayType:
        first = len(a.shape) - self.depth_axes - self.row_axes
        rows = product(a.shape[first : -self.depth_axes])
        dtype = a.dtype if a.dtype.kind == "f" else p.INT32
        return p.ArrayType((*a.shape[:first], rows, self.columns), dtype)


@p.operation
class Dense(p.Primitive):
    """Its operand in row-major memory of its own."""

    def result_type(self, x: p.Typed) -> p.ArrayType:
        return p.ArrayType(x.shape, x.dtype)


@p.operation
class Copy(p.Primitive):
    is_elementwise = True


@p.operation
class Accumulate(p.Primitive):
    """Adds its operand to what the result's memory holds."""

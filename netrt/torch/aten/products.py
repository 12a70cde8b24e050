"""Matrix products, convolutions and small linear systems."""

from collections.abc import Sequence
from typing import Any

from netrt.devices import Array
from netrt.devices.windows import Window
from netrt.ir import primitives as p
from netrt.ir.composites import linalg
from netrt.ir.composites.linalg import transposed
from netrt.torch.aten.elementwise import scaled
from netrt.torch.aten.table import Operand, Operation, lowers


@lowers("mm", "bmm", "mv", "dot")
def _product(op: Operation, x: Operand, y: Operand) -> Array:
    return op.cast(x) @ op.cast(y)


@lowers("addmm")
def _linear(
    op: Operation, bias: Operand, x: Operand, w: Operand, *, beta: float = 1, alpha: float = 1
) -> Array:
    product = scaled(op, _product(op, x, w), alpha)
    return product + scaled(op, bias, beta) if beta else product


@lowers("convolution")
def _convolution(
    op: Operation,
    x: Operand,
    w: Operand,
    bias: Operand,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Array:
    count = x.ndim - 2
    columns = ([*each] * (count // len(each)) for each in (stride, dilation, padding, padding))
    windows = tuple(Window(*row) for row in zip(w.shape[2:], *columns, strict=True))
    if is_transposed:
        y = op.xp.convolve_image_gradient(op.cast(x), op.cast(w), op.shape[2:], windows, groups)
    else:
        y = op.xp.convolve(op.cast(x), op.cast(w), windows, groups)
    return y if bias is None else y + op.cast(bias).reshape((op.shape[1], *[1] * count))


def _batched(op: Operation, *matrices: Array) -> list[Array]:
    batch = p.broadcast_shape([x.shape[:-2] for x in matrices])
    return [op.xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in matrices]


def _solved(op: Operation, a: Array, b: Array) -> Array:
    x, is_singular = linalg.solve(op.xp, *_batched(op, a, b))
    op.require(~is_singular, "a matrix is singular")
    return x


@lowers("_linalg_solve_ex")
def _solve(op: Operation, a: Operand, b: Operand, *, left: bool = True, **_: Any) -> list[Array]:
    a, b = op.cast(a), op.cast(b)
    if not left:
        return [transposed(_solved(op, transposed(a), transposed(b)))]
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])
    return [_solved(op, a, b[..., None] if is_vector else b)]


@lowers("linalg_inv_ex")
def _inverse(op: Operation, a: Operand, **_: Any) -> list[Array]:
    return [_solved(op, op.cast(a), linalg.identity(op.xp, op.cast(a)))]


@lowers("linalg_cholesky_ex")
def _cholesky(op: Operation, a: Operand, *, upper: bool = False, **_: Any) -> list[Array]:
    factor, failed = linalg.cholesky(op.xp, transposed(op.cast(a)) if upper else op.cast(a))
    op.require(~failed, "a matrix is not positive definite")
    return [transposed(factor) if upper else factor]


@lowers("linalg_solve_triangular")
def _solve_triangular(
    op: Operation,
    a: Operand,
    b: Operand,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Array:
    a, b = _batched(op, op.cast(a), op.cast(b))
    if left:
        return linalg.solve_triangular(op.xp, a, b, upper, unitriangular)
    a, b = transposed(a), transposed(b)
    return transposed(linalg.solve_triangular(op.xp, a, b, not upper, unitriangular))


@lowers("cholesky_solve")
def _cholesky_solve(op: Operation, b: Operand, factor: Operand, upper: bool = False) -> Array:
    lower = transposed(op.cast(factor)) if upper else op.cast(factor)
    half = _solve_triangular(op, lower, b, upper=False)
    return _solve_triangular(op, transposed(lower), half, upper=True)


@lowers("_linalg_slogdet")
def _log_determinant(op: Operation, a: Operand) -> list[Array]:
    return [*linalg.determinant(op.xp, op.cast(a))]

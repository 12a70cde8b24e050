"""Matrix products."""

import math
import string

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.composites import linalg
from netrt.onnx.reading.table import Operation, positions, rule


def product(xp: Arrays, a: Array, b: Array, accumulator: p.DType | None = None) -> Array:
    """NumPy's `matmul`."""
    if a.ndim == 1 or b.ndim == 1:
        y = product(
            xp, a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, accumulator
        )
        return y[(..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None))]
    if a.ndim > 2 and b.ndim == 2:  # one tall matmul rather than a batch of them
        rows = a.reshape((math.prod(a.shape[:-1]), a.shape[-1]))
        return product(xp, rows, b, accumulator).reshape((*a.shape[:-1], b.shape[-1]))
    batch = p.broadcast_shape([a.shape[:-2], b.shape[:-2]])
    operands = [xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)]
    return p.Matmul(accumulator or a.dtype)(xp, *operands)


@rule("MatMul", widens=True)
def matmul(op: Operation, a: Array, b: Array) -> Array:
    if a.dtype != b.dtype:
        raise Error("expected operands of one type")
    return product(op.xp, a, b)


@rule("Gemm", widens=True)
def gemm(
    op: Operation,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Array:
    if b.ndim != 2:
        raise Error("expected a matrix as the second operand")
    a = p.move_axis(a, a.ndim - 1, a.ndim - 2) if trans_a and a.ndim > 1 else a
    y = matmul(op, a, b.T if trans_b else b)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y = y + op.xp.broadcast_to(c if beta == 1 else c * beta, y.shape)
    return y.astype(a.dtype)


@rule("Det", widens=True)
def determinant(op: Operation, x: Array) -> Array:
    sign, size = linalg.determinant(op.xp, x)
    return sign * op.xp.exp(size)


@rule("Einsum", widens=True)
def einsum(op: Operation, *operands: Array, equation: str) -> Array:
    """From left to right, each step a matmul."""
    xp, (left, arrow, result) = op.xp, equation.replace(" ", "").partition("->")
    terms = left.split(",")
    counts = [
        x.ndim - len(t) + 3 if "..." in t else 0 for x, t in zip(operands, terms, strict=True)
    ]
    dots = string.digits[: max(counts)]
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, counts, strict=True)]
    once = sorted(x for x in left if x.isalpha() and left.count(x) == 1)
    result = result.replace("...", dots) if arrow else dots + "".join(once)
    x, labels = _summed(xp, operands[0], terms[0], "".join(terms[1:]) + result)
    for number, operand in enumerate(operands[1:], start=1):
        later = "".join(terms[number + 1 :]) + result
        x, labels = _contracted(
            xp, x, labels, *_summed(xp, operand, terms[number], labels + later), later
        )
    return x.transpose([labels.index(label) for label in result])


def _summed(xp: Arrays, x: Array, labels: str, needed: str) -> tuple[Array, str]:
    """With each label once, and only if it is needed."""
    if len(labels) != x.ndim:
        raise Error(f"expected an operand with the axes {labels}")
    for axis in reversed(range(x.ndim)):
        if (first := labels.index(labels[axis])) < axis:
            on_diagonal = positions(xp, x, first) == positions(xp, x, axis)
            x = xp.where(on_diagonal, x, xp.full((), 0, x.dtype))
        elif labels[axis] in needed:
            continue
        x, labels = xp.sum(x, axis), labels[:axis] + labels[axis + 1 :]
    return x, labels


def _contracted(
    xp: Arrays, a: Array, of_a: str, b: Array, of_b: str, later: str
) -> tuple[Array, str]:
    dims = dict(zip(of_a, a.shape, strict=True))
    for label, dim in zip(of_b, b.shape, strict=True):
        dims[label] = dim if p.is_one(dims.get(label, 1)) else dims[label]
    batch, inner = ([x for x in of_a if x in of_b and (x in later) == kept] for kept in (1, 0))
    rows, columns = [x for x in of_a if x not in of_b], [x for x in of_b if x not in of_a]

    def matrices(x: Array, labels: str, *groups: list[str]) -> Array:
        x = xp.broadcast_to(x, [dims[label] for label in labels])
        x = x.transpose([labels.index(label) for group in groups for label in group])
        return x.reshape([math.prod(dims[label] for label in group) for group in groups])

    y = matrices(a, of_a, batch, rows, inner) @ matrices(b, of_b, batch, inner, columns)
    labels = "".join(batch + rows + columns)
    return y.reshape([dims[label] for label in labels]), labels

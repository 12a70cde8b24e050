"""Matrix products."""

from typing import NamedTuple

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.broadcasting import common_shape, sum_to
from netrt.operators.context import Context
from netrt.operators.dtypes import expect_kind
from netrt.operators.registry import gradient, operator
from netrt.operators.shapes import as_matrix, expect_room, expect_shape


@operator("FC", ignores=("float16_compute",))
def fully_connected(
    xp: Arrays, x: Array, w: Array, b: Array, *, axis: int = 1, axis_w: int = 1
) -> Array:
    """X @ W.T + b, with the axes of X from `axis` on, and of W from `axis_w` on, flattened."""
    expect_kind("floats", x, w, b)
    rows, weights = as_matrix(x, axis), as_matrix(w, axis_w)
    width, depth = weights.shape
    if rows.shape[1] != depth:
        raise Error(f"expected {depth} features from axis {axis} of X on, got {rows.shape[1]}")
    if b.size != width:
        raise Error(f"expected a bias of {width} elements, got {b.size}")
    expect_room((rows.shape[0], width), x)
    return (rows @ weights.T + b.reshape((width,))).reshape((*x.shape[:axis], width))


@operator("FCTransposed", ignores=("float16_compute",))
def fully_connected_transposed(
    xp: Arrays, x: Array, w: Array, b: Array, *, axis: int = 1, axis_w: int = 1
) -> Array:
    """X @ W + b, with X and W flattened as in FC."""
    return fully_connected(xp, x, as_matrix(w, axis_w).T, b, axis=axis)


@gradient("FC", "FCTransposed")
def _(g: Backward) -> None:
    g.emit_like(f"{g.op.type}Gradient", [g.x[0], g.x[1], g.dy()], [g.dx(1), g.dx(2), g.dx(0)])


@operator("FCGradient", outputs=(2, 3), ignores=("float16_compute",))
def fully_connected_gradient(
    xp: Arrays, x: Array, w: Array, dy: Array, *, axis: int = 1, axis_w: int = 1
) -> tuple[Array, Array, Array]:
    """The gradients of FC's W, b and X."""
    rows, weights = as_matrix(x, axis), as_matrix(w, axis_w)
    if rows.shape[1] != weights.shape[1] or dy.size != rows.shape[0] * weights.shape[0]:
        raise Error(f"expected the shapes of an FC, got {[list(a.shape) for a in (x, w, dy)]}")
    dy = dy.reshape((rows.shape[0], weights.shape[0]))
    return (dy.T @ rows).reshape(w.shape), xp.sum(dy, 0), (dy @ weights).reshape(x.shape)


@operator("FCTransposedGradient", outputs=(2, 3), ignores=("float16_compute",))
def fully_connected_transposed_gradient(
    xp: Arrays, x: Array, w: Array, dy: Array, *, axis: int = 1, axis_w: int = 1
) -> tuple[Array, Array, Array]:
    """The gradients of FCTransposed's W, b and X."""
    dw, db, dx = fully_connected_gradient(xp, x, as_matrix(w, axis_w).T, dy, axis=axis)
    return dw.T.reshape(w.shape), db, dx


def _product(a: Array, b: Array) -> Array:
    expect_kind("floats", a, b)
    if a.shape[-1] != b.shape[-2]:
        raise Error(f"expected matrices that multiply, got {list(a.shape)} and {list(b.shape)}")
    expect_room((*common_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a)
    return a @ b


def _transposed(x: Array) -> Array:
    return x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


@operator("MatMul")
def matrix_product(
    xp: Arrays,
    a: Array,
    b: Array,
    like: Array | None = None,
    *,
    axis_a: int = 1,
    axis_b: int = 1,
    trans_a: bool = False,
    trans_b: bool = False,
    stacked: bool = False,
) -> Array:
    """A @ B, each flattened to a matrix at its axis, then perhaps transposed.

    The result takes the shape of the third input, if there is one. With `stacked`, which Caffe2
    lacks, an input of over two axes is a stack of matrices, as in NumPy.
    """
    if stacked and (trans_a or trans_b or (axis_a, axis_b) != (1, 1)):
        raise Error("expected neither transposing nor other axes together with `stacked`")
    if stacked and min(a.ndim, b.ndim) > 1:
        return _product(a, b)
    a, b = as_matrix(a, axis_a), as_matrix(b, axis_b)
    y = _product(a.T if trans_a else a, b.T if trans_b else b)
    if like is not None and like.size != y.size:
        raise Error(f"expected a third input of {y.size} elements, got {like.size}")
    return y if like is None else y.reshape(like.shape)


@operator("StackedMatMulGradient", outputs=2)
def stacked_product_gradient(xp: Arrays, a: Array, b: Array, dy: Array) -> tuple[Array, Array]:
    """The gradients of A and B, for a MatMul with `stacked`."""
    left, right = (x if min(a.ndim, b.ndim) > 1 else as_matrix(x, 1) for x in (a, b))
    batch = common_shape(left.shape[:-2], right.shape[:-2])
    expect_shape("a gradient", dy, (*batch, left.shape[-2], right.shape[-1]))
    da, db = _product(dy, _transposed(right)), _product(_transposed(left), dy)
    return sum_to(xp, da, left.shape).reshape(a.shape), sum_to(xp, db, right.shape).reshape(b.shape)


@operator("BatchMatMul", ignores=("use_scratch",))
def batch_matrix_product(
    xp: Arrays,
    a: Array,
    b: Array,
    *,
    trans_a: bool = False,
    trans_b: bool = False,
    broadcast: bool = False,
    context: Context,
) -> Array:
    """A @ B on the last two axes. With `broadcast`, the others meet as in NumPy's matmul."""
    if 0 in (a.ndim, b.ndim):
        raise Error("expected vectors or matrices, got a scalar")
    if context.op.is_gradient_op and 1 in (a.ndim, b.ndim):
        # The rule cannot know the ranks, and for a vector its products have the wrong shapes.
        raise Error("expected matrices in a gradient, got a vector; ExpandDims makes it a matrix")
    left = a[None, :] if a.ndim == 1 else _transposed(a) if trans_a else a
    right = b[:, None] if b.ndim == 1 else _transposed(b) if trans_b else b
    batches = left.shape[:-2], right.shape[:-2]
    if not broadcast and min(a.ndim, b.ndim) > 1 and batches[0] != batches[1]:
        raise Error(f"expected equal batch axes, or broadcast=1, got {list(map(list, batches))}")
    rows = left.shape[-2:-1] if a.ndim > 1 else ()
    columns = right.shape[-1:] if b.ndim > 1 else ()
    shape = common_shape(*batches) + rows + columns
    return _product(left, right).reshape(shape or (1,))


class _Factor(NamedTuple):
    """One side of a product in a gradient."""

    blob: str
    transposed: bool = False
    axis: int | None = None

    @property
    def T(self) -> "_Factor":
        return self._replace(transposed=not self.transposed)


@gradient("MatMul", "BatchMatMul")
def _(g: Backward) -> None:
    if g.argument("broadcast") or len(g.x) > 2:
        raise Error(f"{g.op.type} has no gradient with broadcast=1 or with a third input")
    if g.argument("stacked"):
        g.emit("StackedMatMulGradient", [*g.x, g.dy()], [g.dx(0), g.dx(1)])
        return
    flattens = g.op.type == "MatMul"
    a, b = (
        _Factor(
            g.x[index],
            bool(g.argument(f"trans_{side}")),
            g.argument(f"axis_{side}", 1) if flattens else None,
        )
        for index, side in enumerate("ab")
    )
    dy = _Factor(g.dy())
    da = (b, dy.T) if a.transposed else (dy, b.T)
    db = (dy.T, a) if b.transposed else (a.T, dy)
    for index, factors in enumerate([da, db]):
        sides = list(zip("ab", factors, strict=True))
        arguments = {f"trans_{side}": 1 for side, factor in sides if factor.transposed}
        arguments |= {f"axis_{side}": f.axis for side, f in sides if f.axis is not None}
        like = [g.x[index]] if flattens else []
        g.emit(g.op.type, [factor.blob for factor in factors] + like, [g.dx(index)], **arguments)

"""Matrix products."""

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.registry import gradient, operator
from netrt.operators.shapes import as_matrix

__all__: list[str] = []


@operator("FC", ignores=("float16_compute",))
def fully_connected(
    xp: Arrays, x: Array, w: Array, b: Array, *, axis: int = 1, axis_w: int = 1
) -> Array:
    """X @ W.T + b, with the axes of X from `axis` on, and of W from `axis_w` on, flattened."""
    rows, weights = as_matrix(x, axis), as_matrix(w, axis_w)
    width, depth = weights.shape
    if rows.shape[1] != depth:
        raise Error(f"expected {depth} features from axis {axis} of X on, got {rows.shape[1]}")
    if b.size != width:
        raise Error(f"expected a bias of {width} elements, got {b.size}")
    return (rows @ weights.T + b.reshape((width,))).reshape((*x.shape[:axis], width))


@gradient("FC")
def _(g: Backward) -> None:
    g.emit_like("FCGradient", [g.x[0], g.x[1], g.dy()], [g.dx(1), g.dx(2), g.dx(0)])


@operator("FCGradient", outputs=(2, 3), ignores=("float16_compute",))
def fully_connected_gradient(
    xp: Arrays, x: Array, w: Array, dy: Array, *, axis: int = 1, axis_w: int = 1
) -> tuple[Array, Array, Array]:
    """The gradients of FC's W, b and X."""
    rows, weights = as_matrix(x, axis), as_matrix(w, axis_w)
    dy = dy.reshape((rows.shape[0], weights.shape[0]))
    return (dy.T @ rows).reshape(w.shape), xp.sum(dy, 0), (dy @ weights).reshape(x.shape)

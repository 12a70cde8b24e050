"""Sums, means and extremes over some axes."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.devices.eager import value_range
from netrt.errors import Error
from netrt.ir.composites.activations import sign
from netrt.operators.backward import Backward
from netrt.operators.dtypes import as_lengths, converted, expect_kind, widened
from netrt.operators.registry import gradient, operator
from netrt.operators.shapes import canonical_axis


class _Span(NamedTuple):
    """What is reduced: the `axes` of `shape`; with `lengths`, only so much of the one axis."""

    shape: Shape
    axes: Shape
    lengths: Array | None = None

    @property
    def kept(self) -> Shape:
        return tuple(1 if axis in self.axes else n for axis, n in enumerate(self.shape))

    @property
    def dropped(self) -> Shape:
        return tuple(n for axis, n in enumerate(self.shape) if axis not in self.axes)

    def masked(self, xp: Arrays, x: Array, outside: float) -> Array:
        if self.lengths is None:
            return x
        (axis,) = self.axes
        positions = xp.arange(self.shape[axis], np.int64)
        positions = positions.reshape((self.shape[axis],) + (1,) * (len(self.shape) - axis - 1))
        return xp.where(positions < self.lengths, x, outside)

    def averaged(self, xp: Arrays, total: Array) -> Array:
        """A sum over its number of terms. The mean of nothing is 0."""
        if self.lengths is None:
            return total / max(math.prod(self.shape[axis] for axis in self.axes), 1)
        return total / xp.maximum(self.lengths, 1).astype(total.dtype)

    def per_result(self, x: Array) -> Array:
        """A result or its gradient, lined up with the input."""
        if x.size != math.prod(self.kept):
            raise Error(f"expected a result of shape {list(self.dropped)}, got {list(x.shape)}")
        return x.reshape(self.kept)


def _sum(xp: Arrays, span: _Span, x: Array) -> Array:
    return xp.sum(span.masked(xp, x, 0), span.axes, keepdims=True)


def _mean(xp: Arrays, span: _Span, x: Array) -> Array:
    return converted(span.averaged(xp, _sum(xp, span, widened(x))), x)


def _max(xp: Arrays, span: _Span, x: Array) -> Array:
    return xp.max(span.masked(xp, x, value_range(x.dtype)[0]), span.axes, keepdims=True)


def _min(xp: Arrays, span: _Span, x: Array) -> Array:
    return xp.min(span.masked(xp, x, value_range(x.dtype)[1]), span.axes, keepdims=True)


def _sum_gradient(xp: Arrays, span: _Span, dy: Array, *_: Array) -> Array:
    return span.masked(xp, xp.broadcast_to(span.per_result(dy), span.shape), 0)


def _mean_gradient(xp: Arrays, span: _Span, dy: Array, *_: Array) -> Array:
    return _sum_gradient(xp, span, converted(span.averaged(xp, span.per_result(widened(dy))), dy))


def _extreme_gradient(xp: Arrays, span: _Span, dy: Array, x: Array, y: Array) -> Array:
    return xp.where(x == span.per_result(y), _sum_gradient(xp, span, dy), 0)


def mean_over(xp: Arrays, x: Array, axes: Shape) -> Array:
    """The mean, with the axes kept."""
    return _mean(xp, _Span(x.shape, axes), x)


def _l1(xp: Arrays, span: _Span, x: Array) -> Array:
    return _sum(xp, span, xp.abs(x))


def _l1_gradient(xp: Arrays, span: _Span, dy: Array, x: Array, *_: Array) -> Array:
    return span.per_result(dy) * sign(xp, x)


def _l2(xp: Arrays, span: _Span, x: Array) -> Array:
    wide = widened(x)
    return converted(xp.sqrt(_sum(xp, span, wide * wide)), x)


def _l2_gradient(xp: Arrays, span: _Span, dy: Array, x: Array, y: Array) -> Array:
    norm = span.per_result(y)
    return span.per_result(dy) * (x / xp.where(norm > 0, norm, 1))


class _Reduction(NamedTuple):
    noun: str
    forward: Callable[[Arrays, _Span, Array], Array]
    backward: Callable[..., Array]


_REDUCTIONS = {
    "Sum": _Reduction("sum", _sum, _sum_gradient),
    "Mean": _Reduction("mean", _mean, _mean_gradient),
    "Max": _Reduction("maximum", _max, _extreme_gradient),
    "Min": _Reduction("minimum", _min, _extreme_gradient),
    "L1": _Reduction("sum of absolute values", _l1, _l1_gradient),
    "L2": _Reduction("Euclidean norm", _l2, _l2_gradient),
}


def _over_axes(x: Array, axes: Shape = ()) -> _Span:
    expect_kind("numbers", x)
    chosen = {canonical_axis(axis, x.ndim) for axis in axes} or range(x.ndim)
    return _Span(x.shape, tuple(sorted(chosen)))


def _register_over_axes(name: str, reduction: _Reduction) -> None:
    def forward(xp: Arrays, x: Array, *, axes: Shape = (), keepdims: bool = True) -> Array:
        span = _over_axes(x, axes)
        return reduction.forward(xp, span, x).reshape(span.kept if keepdims else span.dropped)

    def backward(xp: Arrays, dy: Array, x: Array, y: Array, *, axes: Shape = ()) -> Array:
        return reduction.backward(xp, _over_axes(x, axes), dy, x, y)

    forward.__doc__ = f"The {reduction.noun} over `axes`; by default, over all."
    backward.__doc__ = f"The gradient of {name}'s input."
    operator(name)(forward)
    operator(f"{name}Gradient", ignores=("keepdims",))(backward)

    @gradient(name)
    def _(g: Backward) -> None:
        g.emit_like(f"{name}Gradient", [g.dy(), g.x[0], g.y[0]], [g.dx()])


def _at_end(xp: Arrays, x: Array, front: bool, count: int, lengths: Array | None) -> _Span:
    expect_kind("numbers", x)
    if not 0 <= count <= x.ndim:
        raise Error(f"expected num_reduce_dim from 0 to {x.ndim}, got {count}")
    span = _Span(x.shape, tuple(range(count) if front else range(x.ndim - count, x.ndim)))
    if lengths is None:
        return span
    if count != 1:
        raise Error(f"expected num_reduce_dim=1 along with lengths, got {count}")
    lengths = as_lengths(xp, lengths, math.prod(span.kept), most=x.shape[span.axes[0]])
    return span._replace(lengths=lengths.reshape(span.kept))


def _register_at_end(name: str, reduction: _Reduction, front: bool) -> None:
    results = int(reduction.backward is _extreme_gradient)  # only those gradients read Y

    def forward(
        xp: Arrays, x: Array, lengths: Array | None = None, *, num_reduce_dim: int = 1
    ) -> Array:
        span = _at_end(xp, x, front, num_reduce_dim, lengths)
        return reduction.forward(xp, span, x).reshape(span.dropped)

    def backward(xp: Arrays, dy: Array, x: Array, *rest: Array, num_reduce_dim: int = 1) -> Array:
        if not results and x.ndim == 1 and x.dtype == np.int64 and dy.dtype != np.int64:
            x = xp.broadcast_to(xp.full((), 0, dy.dtype), xp.to_extents(x))  # older nets: X's shape
        span = _at_end(xp, x, front, num_reduce_dim, rest[-1] if len(rest) > results else None)
        return reduction.backward(xp, span, dy, x, *rest[:results])

    forward.__doc__ = (
        f"The {reduction.noun} over the {'first' if front else 'last'} `num_reduce_dim` axes, "
        "or over as much of one as the second input's lengths say."
    )
    backward.__doc__ = f"The gradient of {name}'s input."
    operator(name)(forward)
    operator(f"{name}Gradient", inputs=(2 + results, 3 + results))(backward)

    @gradient(name)
    def _(g: Backward) -> None:
        g.emit_like(f"{name}Gradient", [g.dy(), g.x[0], *g.y[:results], *g.x[1:]], [g.dx()])


for _name, _reduction in _REDUCTIONS.items():
    _register_over_axes(f"Reduce{_name}", _reduction)
for _name in ("Sum", "Mean", "Max"):
    _register_at_end(f"ReduceFront{_name}", _REDUCTIONS[_name], front=True)
    _register_at_end(f"ReduceBack{_name}", _REDUCTIONS[_name], front=False)


@operator("SumElements")
def sum_elements(xp: Arrays, x: Array, *, average: bool = False) -> Array:
    """The sum, or the `average`, of all elements, as a scalar."""
    return (_mean if average else _sum)(xp, _over_axes(x), x).reshape(())


@gradient("SumElements")
def _(g: Backward) -> None:
    g.emit_like("SumElementsGradient", [g.x[0], g.dy()], [g.dx()])


@operator("SumElementsGradient")
def sum_elements_gradient(xp: Arrays, x: Array, dy: Array, *, average: bool = False) -> Array:
    """The gradient of SumElements' input."""
    return (_mean_gradient if average else _sum_gradient)(xp, _over_axes(x), dy)


@operator("SumSqrElements")
def sum_squared_elements(xp: Arrays, x: Array, *, average: bool = False) -> Array:
    """The sum, or the `average`, of all elements' squares, as a scalar."""
    wide = widened(x)
    return converted(sum_elements(xp, wide * wide, average=average), x)


@gradient("SumSqrElements")
def _(g: Backward) -> None:
    spread = g.scratch("spread")
    g.emit_like("SumElementsGradient", [g.x[0], g.dy()], [spread])
    g.emit("Scale", [spread], [spread], scale=2.0)
    g.emit("Mul", [spread, g.x[0]], [g.dx()])


@operator("LpNorm")
def lp_norm(xp: Arrays, x: Array, *, p: Literal[1, 2] = 2, average: bool = False) -> Array:
    """The sum, or the `average`, of all |X| ** p, as a vector of one element. No root is taken."""
    expect_kind("floats", x)
    if p == 1:
        return sum_elements(xp, xp.abs(x), average=average).reshape((1,))
    return sum_squared_elements(xp, x, average=average).reshape((1,))


@gradient("LpNorm")
def _(g: Backward) -> None:
    g.emit_like("LpNormGradient", [g.x[0], g.dy()], [g.dx()])


@operator("LpNormGradient")
def lp_norm_gradient(
    xp: Arrays, x: Array, dy: Array, *, p: Literal[1, 2] = 2, average: bool = False
) -> Array:
    """The gradient of LpNorm's input."""
    return sum_elements_gradient(xp, x, dy, average=average) * (sign(xp, x) if p == 1 else 2 * x)

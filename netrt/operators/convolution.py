"""Convolution in one to three dimensions, as one product with the patches of the image."""

import math
from collections.abc import Sequence

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.dtypes import expect_kind
from netrt.operators.pieces import padded, sliced, with_extent
from netrt.operators.registry import gradient, operator
from netrt.operators.shapes import expect_shape
from netrt.operators.windows import Sweep, Window, taps

__all__: list[str] = []

_NAMES = ("Conv", "Conv1D", "Conv2D", "Conv3D")
_FOR_CUDNN = ("algo", "cudnn_state", "enable_tensor_core", "float16_compute")


class _Convolution:
    """An image [N, *extents, C] and filters [M, *kernel, C / groups] that fit each other."""

    def __init__(self, x: Array, w: Array, groups: int, window: Window) -> None:
        expect_kind("floats", x, w)
        if not 3 <= x.ndim <= 5 or w.ndim != x.ndim:
            raise Error(f"expected X and W to both have 3, 4 or 5 axes, got {x.ndim} and {w.ndim}")
        self.x, self.w, self.groups = window.to_channels_last(x), window.to_channels_last(w), groups
        filters, *kernel, depth = self.w.shape
        batch, *extents, channels = self.x.shape
        if groups < 1 or filters % groups != 0 or channels != depth * groups:
            raise Error(
                f"expected X's {channels} channels in {groups} groups to fit "
                f"{filters} filters of depth {depth}"
            )
        self.sweeps = window.sweeps(tuple(extents), tuple(kernel))
        if (given := [sweep.kernel for sweep in self.sweeps]) != kernel:
            raise Error(f"expected filters of size {given}, got {kernel}")
        self.positions = tuple(map(Sweep.positions, self.sweeps, extents))
        self.result_shape = (batch, *self.positions, filters)

    def by_group(self, x: Array) -> Array:
        """[..., channels] as [groups, all other axes, channels of the group]."""
        shape = math.prod(x.shape[:-1]), self.groups, x.shape[-1] // self.groups
        return x.reshape(shape).transpose((1, 0, 2))

    def patches(self, xp: Arrays, views: Sequence[Array]) -> Array:
        return xp.concatenate([self.by_group(view) for view in views], 2)

    def image_patches(self, xp: Arrays) -> Array:
        x = self.x
        for axis, sweep in enumerate(self.sweeps, start=1):
            x = padded(xp, x, axis, sweep.before, sweep.after)
        return self.patches(xp, taps(x, self.sweeps, self.positions))

    def result(self, xp: Arrays) -> Array:
        filters = self.w.shape[0] // self.groups
        w = self.w.reshape((self.groups, filters, math.prod(self.w.shape[1:])))
        return _ungrouped(self.image_patches(xp) @ w.transpose((0, 2, 1)), self.result_shape)

    def filter_gradient(self, xp: Arrays, dy: Array) -> Array:
        dw = self.by_group(dy).transpose((0, 2, 1)) @ self.image_patches(xp)
        return dw.reshape(self.w.shape)

    def image_gradient(self, xp: Arrays, dy: Array) -> Array:
        """A convolution of stride 1, with the kernel reversed, over dY spaced out by the stride."""
        for axis, sweep in enumerate(self.sweeps, start=1):
            reach = sweep.span - 1
            dy = padded(xp, _spaced(xp, dy, axis, sweep.stride), axis, reach, reach + sweep.before)
            dy = sliced(dy, axis, sweep.before, sweep.before + self.x.shape[axis] + reach)
        dense = [sweep._replace(stride=1) for sweep in self.sweeps]
        patches = self.patches(xp, taps(dy, dense, self.x.shape[1:-1])[::-1])
        filters, *kernel, depth = self.w.shape
        filters, size = filters // self.groups, math.prod(kernel)
        w = self.w.reshape((self.groups, filters, size, depth)).transpose((0, 2, 1, 3))
        return _ungrouped(patches @ w.reshape((self.groups, size * filters, depth)), self.x.shape)


def _ungrouped(x: Array, shape: Shape) -> Array:
    return x.transpose((1, 0, 2)).reshape(shape)


def _spaced(xp: Arrays, x: Array, axis: int, stride: int) -> Array:
    """x with `stride - 1` zeros after each entry of one axis."""
    apart = x.reshape((*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
    spaced = padded(xp, apart, axis + 1, 0, stride - 1)
    return spaced.reshape(with_extent(x.shape, axis, x.shape[axis] * stride))


def convolution(
    xp: Arrays, x: Array, w: Array, b: Array | None = None, *, group: int = 1, window: Window
) -> Array:
    """The correlation of images X with filters W, plus a bias for each filter.

    X is [N, C, *extents] and W [M, C / group, *kernel]; with `order="NHWC"`, channels come last.
    """
    y = _Convolution(x, w, group, window).result(xp)
    if b is not None:
        expect_kind("floats", b)
        expect_shape("a bias", b, w.shape[:1])
        y = y + b
    return window.from_channels_last(y)


def convolution_gradient(
    xp: Arrays,
    x: Array,
    w: Array,
    dy: Array,
    *,
    group: int = 1,
    no_bias: bool = False,
    no_gradient_to_input: bool = False,
    window: Window,
) -> tuple[Array, ...]:
    """The gradients of Conv's W, of its bias unless `no_bias`, and of X."""
    conv = _Convolution(x, w, group, window)
    dy = window.to_channels_last(dy) if dy.ndim == x.ndim else dy
    expect_shape("a gradient, channels last,", dy, conv.result_shape)
    gradients = [window.from_channels_last(conv.filter_gradient(xp, dy))]
    if not no_bias:
        gradients.append(xp.sum(dy, tuple(range(dy.ndim - 1))))
    if not no_gradient_to_input:
        gradients.append(window.from_channels_last(conv.image_gradient(xp, dy)))
    return tuple(gradients)


for _name in _NAMES:
    operator(_name, ignores=(*_FOR_CUDNN, "no_bias", "no_gradient_to_input"))(convolution)
    operator(f"{_name}Gradient", outputs=(1, 3), ignores=_FOR_CUDNN)(convolution_gradient)


@gradient(*_NAMES)
def _(g: Backward) -> None:
    wanted = [*range(1, len(g.x)), *([] if g.argument("no_gradient_to_input") else [0])]
    no_bias = {"no_bias": len(g.x) == 2} if len(g.x) == 2 or g.argument("no_bias") else {}
    inputs = [g.x[0], g.x[1], g.dy()]
    g.emit_like(f"{g.op.type}Gradient", inputs, [g.dx(index) for index in wanted], **no_bias)

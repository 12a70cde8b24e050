"""The maximum, the mean or a norm of each window of an image, in one to three dimensions."""

import math
from dataclasses import dataclass

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.devices.windows import Windows, positions_in
from netrt.errors import Error
from netrt.ir.composites.activations import sign
from netrt.operators.backward import Backward
from netrt.operators.dtypes import converted, expect_kind, widened
from netrt.operators.nn.images import Geometry
from netrt.operators.registry import gradient, operator


@dataclass(frozen=True)
class Pool(Geometry):
    """With `global_pooling` the window is the image. `count_include_pad` counts the padding."""

    global_pooling: bool = False
    count_include_pad: bool = False

    def over(self, x: Array) -> tuple[Array, Windows | None]:
        """The images with channels first, and the windows; none if a window is a whole image."""
        expect_kind("floats", x)
        if not 3 <= x.ndim <= 5:
            raise Error(f"expected images with 3, 4 or 5 axes, got {x.ndim}")
        x = self.to_channels_first(x)
        if self.global_pooling:
            return x, None
        windows = self.windows(x.shape[2:], (0,) * (x.ndim - 2))
        pairs = zip(windows, x.shape[2:], strict=True)
        whole = all(s.kernel == s.span == n and s.before == s.after == 0 for s, n in pairs)
        return x, None if whole else windows

    def per_window(self, what: str, y: Array, x: Array, windows: Windows | None) -> Array:
        """A result or its gradient, with channels first."""
        positions = (1,) * (x.ndim - 2) if windows is None else positions_in(x.shape[2:], windows)
        return self.expect(what, y, x.shape[:2] + positions)

    def counts(self, xp: Arrays, x: Array, windows: Windows | None) -> Array | int:
        """How many terms each window's mean has."""
        if windows is None:
            return max(math.prod(x.shape[2:]), 1)
        if self.count_include_pad or not any(window.before or window.after for window in windows):
            return math.prod(window.kernel for window in windows)
        return xp.maximum(xp.sum_pool(xp.full((1, 1, *x.shape[2:]), 1, x.dtype), windows), 1)


def _spatial(x: Array) -> Shape:
    return tuple(range(2, x.ndim))


def window_sums(xp: Arrays, x: Array, windows: Windows | None) -> Array:
    return xp.sum(x, _spatial(x), keepdims=True) if windows is None else xp.sum_pool(x, windows)


def _spread(xp: Arrays, dy: Array, x: Array, windows: Windows | None) -> Array:
    """The gradient of `window_sums`."""
    if windows is None:
        return xp.broadcast_to(dy, x.shape)
    return xp.sum_pool_gradient(dy, x.shape[2:], windows)


def max_pool(xp: Arrays, x: Array, *, pool: Pool) -> Array:
    """The maximum of each window; padding takes no part."""
    x, windows = pool.over(x)
    y = xp.max(x, _spatial(x), keepdims=True) if windows is None else xp.max_pool(x, windows)
    return pool.from_channels_first(y)


def max_pool_gradient(xp: Arrays, x: Array, y: Array, dy: Array, *, pool: Pool) -> Array:
    """The gradient of MaxPool's input. Pixels that tie for a maximum each get all of it."""
    x, windows = pool.over(x)
    y, dy = (
        pool.per_window("a result", y, x, windows),
        pool.per_window("a gradient", dy, x, windows),
    )
    dx = xp.where(x == y, dy, 0) if windows is None else xp.max_pool_gradient(x, y, dy, windows)
    return pool.from_channels_first(dx)


def average_pool(xp: Arrays, x: Array, *, pool: Pool) -> Array:
    """The mean of each window."""
    wide, windows = pool.over(widened(x))
    y = window_sums(xp, wide, windows) / pool.counts(xp, wide, windows)
    return pool.from_channels_first(converted(y, x))


def average_pool_gradient(xp: Arrays, x: Array, y: Array, dy: Array, *, pool: Pool) -> Array:
    """The gradient of AveragePool's input."""
    wide, windows = pool.over(widened(x))
    dy = pool.per_window("a gradient", widened(dy), wide, windows)
    dx = _spread(xp, dy / pool.counts(xp, wide, windows), wide, windows)
    return pool.from_channels_first(converted(dx, x))


@operator("LpPool")
def norm_pool(xp: Arrays, x: Array, *, p: float = 2.0, pool: Pool) -> Array:
    """The p-norm of each window."""
    if not p > 0:
        raise Error(f"expected a positive p, got {p}")
    wide, windows = pool.over(widened(x))
    y = xp.power(window_sums(xp, xp.power(xp.abs(wide), p), windows), 1 / p)
    return pool.from_channels_first(converted(y, x))


@operator("LpPoolGradient")
def norm_pool_gradient(
    xp: Arrays, x: Array, y: Array, dy: Array, *, p: float = 2.0, pool: Pool
) -> Array:
    """The gradient of LpPool's input; zero where that is zero."""
    wide, windows = pool.over(widened(x))
    y = pool.per_window("a result", widened(y), wide, windows)
    dy = pool.per_window("a gradient", widened(dy), wide, windows)
    shares = _spread(xp, xp.where(y > 0, dy * xp.power(y, 1 - p), 0), wide, windows)
    dx = xp.where(wide == 0, 0, shares * sign(xp, wide) * xp.power(xp.abs(wide), p - 1))
    return pool.from_channels_first(converted(dx, x))


@gradient("LpPool")
def _pool_rule(g: Backward) -> None:
    g.emit_like(f"{g.op.type}Gradient", [g.x[0], g.y[0], g.dy()], [g.dx()])


for _suffix in ("", "1D", "2D", "3D"):
    operator(f"MaxPool{_suffix}")(max_pool)
    operator(f"MaxPool{_suffix}Gradient")(max_pool_gradient)
    operator(f"AveragePool{_suffix}")(average_pool)
    operator(f"AveragePool{_suffix}Gradient")(average_pool_gradient)
    gradient(f"MaxPool{_suffix}", f"AveragePool{_suffix}")(_pool_rule)

"""The two rules by which operands of different shapes meet."""

import math
from dataclasses import dataclass

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error


@dataclass(frozen=True)
class Broadcasting:
    """NumPy's rule; or, with `broadcast`, B matches a run of A's axes and the result is like A.

    That run starts at `axis`, or at the letter `axis_str` of `order`; by default it ends with A's
    last axis. Ones at either end of B's shape match anything.
    """

    broadcast: bool = False
    axis: int = -1
    axis_str: str = ""
    order: str = "NCHW"

    def aligned(self, a: Shape, b: Shape) -> Shape:
        """The shape that B must have for NumPy's rule to give this rule's result."""
        if not self.broadcast:
            if self.axis != -1 or self.axis_str:
                raise Error("expected broadcast=1 along with `axis` or `axis_str`")
            return b
        if math.prod(b) == 1 and (len(b) > len(a) or self.axis != -1):
            return ()
        start = self._first_axis(len(a) - len(b))
        stop = start + len(b)
        if start >= 0 and stop <= len(a):
            differ = [i for i, extent in enumerate(b) if extent != a[start + i]]
            if all(math.prod(b[: i + 1]) == 1 or math.prod(b[i:]) == 1 for i in differ):
                return b + (1,) * (len(a) - stop)
        raise Error(f"expected B's shape {list(b)} to match A's {list(a)} from axis {start} on")

    def operands(self, xp: Arrays, a: Array, b: Array) -> tuple[Array, Array]:
        """A and B, both in the shape of the result."""
        # The ranks first: comparing tuples would ask whether unrelated extents are equal.
        if a.ndim == b.ndim and a.shape == b.shape and self.axis == -1 and not self.axis_str:
            return a, b
        b = b.reshape(self.aligned(a.shape, b.shape))
        shape = common_shape(a.shape, b.shape)
        return xp.broadcast_to(a, shape), xp.broadcast_to(b, shape)

    def gradients(
        self, xp: Arrays, da: Array, db: Array, a: Shape, b: Shape
    ) -> tuple[Array, Array]:
        """Gradients in the shape of the result, summed to the shapes of A and B."""
        aligned = self.aligned(a, b)
        shape = common_shape(a, aligned)
        if da.shape != shape:
            raise Error(f"expected a gradient of shape {list(shape)}, got {list(da.shape)}")
        return sum_to(xp, da, a), sum_to(xp, db, aligned).reshape(b)

    def _first_axis(self, default: int) -> int:
        if not self.axis_str:
            return default if self.axis == -1 else self.axis
        if self.axis != -1:
            raise Error("expected `axis` or `axis_str`, got both")
        if len(self.axis_str) != 1 or self.axis_str not in self.order:
            raise Error(f"expected a letter of {self.order!r} as axis_str, got {self.axis_str!r}")
        return self.order.index(self.axis_str)


def common_shape(a: Shape, b: Shape) -> Shape:
    """The shape to which NumPy's rule takes both."""
    pairs = list(zip(_padded(a, len(b)), _padded(b, len(a)), strict=True))
    if any(m != n and n != 1 and m != 1 for m, n in pairs):
        raise Error(f"expected shapes that broadcast, got {list(a)} and {list(b)}")
    return tuple(m if m == n or n == 1 else n for m, n in pairs)


def sum_to(xp: Arrays, x: Array, shape: Shape) -> Array:
    """The gradient of broadcasting from `shape`."""
    padded = _padded(shape, x.ndim)
    axes = [axis for axis, extent in enumerate(x.shape) if extent != padded[axis]]
    return (xp.sum(x, axes, keepdims=True) if axes else x).reshape(shape)


def _padded(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape

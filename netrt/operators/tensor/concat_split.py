"""Joining arrays, and cutting them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.context import Context
from netrt.operators.dtypes import of_one_type
from netrt.operators.registry import MANY, gradient, operator
from netrt.operators.shapes import canonical_axis, expect_shape


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def sliced(x: Array, axis: int, start: int, stop: int) -> Array:
    return x[(slice(None),) * axis + (slice(start, stop),)]


def padded(xp: Arrays, x: Array, axis: int, before: int, after: int) -> Array:
    """x between zeros."""

    def zeros(count: int) -> list[Array]:
        return [xp.full(with_extent(x.shape, axis, count), 0, x.dtype)] if count != 0 else []

    parts = [*zeros(before), x, *zeros(after)]
    return xp.concatenate(parts, axis) if len(parts) > 1 else x


@dataclass(frozen=True)
class Seam:
    """Pieces meet along `axis`, which they lack with `add_axis`; else along `order`'s channels."""

    axis: int | None = None
    add_axis: bool = False
    order: Literal["NCHW", "NHWC"] = "NCHW"

    @property
    def stacks(self) -> bool:
        return self.add_axis and self.axis is not None

    def axis_of(self, ndim: int) -> int:
        return canonical_axis(self.order.index("C") if self.axis is None else self.axis, ndim)


@operator("Concat", inputs=(1, MANY), outputs=2, ignores=("split",))
def concat(xp: Arrays, *pieces: Array, seam: Seam) -> tuple[Array, Array]:
    """The inputs joined, and each one's extent along the seam."""
    axis = seam.axis_of(pieces[0].ndim + seam.stacks)
    if seam.stacks:
        pieces = tuple(x.reshape((*x.shape[:axis], 1, *x.shape[axis:])) for x in pieces)
    across = with_extent(pieces[0].shape, axis, 0)
    if any(x.ndim != len(across) or with_extent(x.shape, axis, 0) != across for x in pieces):
        shapes = ", ".join(str(list(x.shape)) for x in pieces)
        raise Error(f"expected shapes that differ only on axis {axis}, got {shapes}")
    extents = xp.from_extents([x.shape[axis] for x in pieces], np.int32)
    return xp.concatenate(of_one_type(*pieces), axis), extents


@gradient("Concat")
def _(g: Backward) -> None:
    if g.output_gradients[0] is not None:
        g.emit_like("Split", [g.dy(), g.y[1]], [g.dx(index) for index in range(len(g.x))])


@operator("Split", outputs=(1, MANY), any_device=(1,))
def split_up(
    xp: Arrays,
    x: Array,
    sizes: Array | None = None,
    *,
    split: tuple[int, ...] = (),
    seam: Seam,
    context: Context,
) -> tuple[Array, ...]:
    """X in one piece per output, of the extents in `split` or the second input, or else equal."""
    axis, count = seam.axis_of(x.ndim), len(context.op.output)
    total = x.shape[axis]
    if sizes is not None and split:
        raise Error("expected either the argument `split` or a second input, got both")
    extents = (split or (total // count,) * count) if sizes is None else xp.to_extents(sizes)
    if seam.stacks:
        extents = (1,) * count
    if len(extents) != count or sum(extents) != total or any(extent < 0 for extent in extents):
        raise Error(f"expected {count} extents that add up to {total}, got {list(extents)}")
    edges = itertools.pairwise(itertools.accumulate(extents, initial=0))
    pieces = [sliced(x, axis, start, stop) for start, stop in edges]
    if seam.stacks:
        return tuple(piece.reshape(x.shape[:axis] + x.shape[axis + 1 :]) for piece in pieces)
    return tuple(pieces)


@gradient("Split")
def _(g: Backward) -> None:
    dx = g.dx()
    g.emit_like("Concat", [g.dy(index) for index in range(len(g.y))], [dx, f"_{dx}_dims"])


@dataclass(frozen=True)
class Bounds:
    """Where a slice starts and ends on the first axes. -1 is the end, -2 one before it."""

    starts: tuple[int, ...] = ()
    ends: tuple[int, ...] = ()

    def within(self, xp: Arrays, shape: Shape, inputs: Sequence[Array]) -> list[tuple[int, int]]:
        """Each axis's start and stop; `inputs` may hold the starts and ends instead."""
        if len(inputs) == 1 or (inputs and (self.starts or self.ends)):
            raise Error("expected starts and ends either as two arguments or as two inputs")
        starts, ends = map(xp.to_extents, inputs) if inputs else (self.starts, self.ends)
        if not len(starts) == len(ends) <= len(shape):
            raise Error(
                f"expected as many starts as ends, and at most {len(shape)}, "
                f"got {len(starts)} and {len(ends)}"
            )
        bounds = [(0, extent) for extent in shape]
        for axis, pair in enumerate(zip(starts, ends, strict=True)):
            extent = shape[axis]
            start, stop = (extent + 1 + i if i < 0 else min(i, extent) for i in pair)
            if extent != 0:
                if not 0 <= start <= stop:
                    raise Error(f"expected a range within {extent} on axis {axis}, got {pair}")
                bounds[axis] = start, stop
        return bounds


@operator("Slice", inputs=(1, 3), any_device=(1, 2))
def slice_of(xp: Arrays, x: Array, *limits: Array, bounds: Bounds) -> Array:
    """The part of X from `starts` to `ends`, which are arguments or inputs."""
    return x[tuple(slice(*pair) for pair in bounds.within(xp, x.shape, limits))]


@gradient("Slice")
def _(g: Backward) -> None:
    g.emit_like("SliceGradient", [*g.x, g.dy()], [g.dx()])


@operator("SliceGradient", inputs=(2, 4), any_device=(0, -3, -2))
def slice_gradient(xp: Arrays, x: Array, *rest: Array, bounds: Bounds) -> Array:
    """The gradient of Slice's X, from its inputs and dY."""
    *limits, dy = rest
    pairs = bounds.within(xp, x.shape, limits)
    expect_shape("a gradient", dy, [stop - start for start, stop in pairs])
    for axis, (start, stop) in enumerate(pairs):
        dy = padded(xp, dy, axis, start, x.shape[axis] - stop)
    return dy

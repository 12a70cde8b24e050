"""Operators that keep every element: reshapes, transposes and aliases."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.operators.backward import Backward, SparseGradient
from netrt.operators.registry import gradient, no_gradient, operator
from netrt.operators.shapes import as_matrix, canonical_axis


@operator("Reshape", outputs=2, any_device=(1,))
def reshape(
    xp: Arrays, x: Array, new_shape: Array | None = None, *, shape: tuple[int, ...] | None = None
) -> tuple[Array, Array]:
    """X in the shape of the argument or of the second input, and X's old shape.

    An extent of 0 keeps X's extent on that axis, and one of -1 takes up the rest. For an empty X,
    a 0 in the second input is an extent, so that an old shape can be restored.
    """
    if new_shape is None and shape is not None:
        return x.reshape(_resolved(shape, x.shape, True)), xp.from_extents(x.shape, np.int64)
    if new_shape is None or shape is not None:
        raise Error("expected either the argument `shape` or a second input")
    extents = _resolved(xp.to_extents(new_shape), x.shape, zeros_keep=x.size != 0)
    return x.reshape(extents), xp.from_extents(x.shape, new_shape.dtype)


def _resolved(wanted: Shape, old: Shape, zeros_keep: bool) -> Shape:
    kept = [axis for axis, extent in enumerate(wanted[: len(old)]) if zeros_keep and extent == 0]
    free = [axis for axis, extent in enumerate(wanted) if extent < 0]
    # Kept axes cancel out, so the free extent is found from the others even if X is empty.
    others = [extent for axis, extent in enumerate(old) if axis not in kept]
    rest = math.prod(others) if others else min(math.prod(old), 1)
    given = math.prod(extent for axis, extent in enumerate(wanted) if axis not in kept + free)
    extents = [old[axis] if axis in kept else extent for axis, extent in enumerate(wanted)]
    if len(free) == 1 and wanted[free[0]] == -1:
        extents[free[0]] = rest // given if given != 0 else 0
    elif free:
        raise Error(f"expected at most one extent of -1 and none below, got {list(wanted)}")
    if math.prod(extents) == math.prod(old):
        return tuple(extents)
    if kept and math.prod(old) == 0:
        return _resolved(wanted, old, zeros_keep=False)
    raise Error(f"expected a shape that holds the elements of {list(old)}, got {list(wanted)}")


@gradient("Reshape")
def _(g: Backward) -> None:
    if g.output_gradients[0] is not None:
        dx = g.dx()
        g.emit("Reshape", [g.dy(), g.y[1]], [dx, f"_{dx}_dims"])


def _axes(dims: Sequence[int], ndim: int) -> list[int]:
    """A negative one counts from the end, which Caffe2 does not allow."""
    if not dims:
        raise Error("expected some axes as `dims`, got []")
    return sorted({canonical_axis(axis, ndim) for axis in dims})


@operator("Squeeze")
def squeeze(xp: Arrays, x: Array, *, dims: tuple[int, ...]) -> Array:
    """X without the axes `dims`, which have extent 1."""
    axes = _axes(dims, x.ndim)
    if any(x.shape[axis] != 1 for axis in axes):
        raise Error(f"expected extent 1 on the axes {list(dims)}, got shape {list(x.shape)}")
    return x.reshape([extent for axis, extent in enumerate(x.shape) if axis not in axes])


@operator("ExpandDims")
def expand_dims(xp: Arrays, x: Array, *, dims: tuple[int, ...]) -> Array:
    """X with new axes of extent 1, which are the axes `dims` of the result."""
    shape = list(x.shape)
    for axis in _axes(dims, x.ndim + len(set(dims))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@gradient("Squeeze", "ExpandDims")
def _(g: Backward) -> None:
    g.emit_like("Squeeze" if g.op.type == "ExpandDims" else "ExpandDims", [g.dy()], [g.dx()])


@operator("Flatten")
def flatten(xp: Arrays, x: Array, *, axis: int = 1) -> Array:
    """X as a matrix, with the axes before `axis` as rows."""
    return as_matrix(x, axis)


@operator("FlattenToVec")
def flatten_to_vector(xp: Arrays, x: Array) -> Array:
    """X as a vector."""
    return x.reshape((x.size,))


@operator("ResizeLike", ignores=("axis",), mixed_floats=True, any_device=(1,))
def resize_like(xp: Arrays, x: Array, like: Array) -> Array:
    """X in the shape of the second input."""
    if x.size != like.size:
        raise Error(f"expected inputs of equal size, got {x.size} and {like.size} elements")
    return x.reshape(like.shape)


@gradient("Flatten", "FlattenToVec", "ResizeLike")
def _(g: Backward) -> None:
    g.emit("ResizeLike", [g.dy(), g.x[0]], [g.dx()])


@operator("Transpose")
def transpose(xp: Arrays, x: Array, *, axes: tuple[int, ...] = ()) -> Array:
    """X with its axes in the order `axes`; by default, reversed. `[-1, -2]` swaps the last two."""
    if axes == (-1, -2) and x.ndim > 1:
        axes = (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    if axes and sorted(axes) != list(range(x.ndim)):
        raise Error(f"expected a permutation of {x.ndim} axes, got {list(axes)}")
    return x.transpose(axes or range(x.ndim)[::-1])


@gradient("Transpose")
def _(g: Backward) -> None:
    axes = g.argument("axes")
    inverse = {"axes": np.argsort(axes, axis=None)} if axes and np.min(axes) >= 0 else {}
    g.emit_like("Transpose", [g.dy()], [g.dx()], **inverse)


@operator("Shape", any_device=(0,))
def shape_of(xp: Arrays, x: Array, *, axes: tuple[int, ...] = ()) -> Array:
    """X's extents, or those on `axes`, as int64."""
    extents = [x.shape[canonical_axis(axis, x.ndim)] for axis in axes] or x.shape
    return xp.from_extents(extents, np.int64)


@operator("Size", any_device=(0,))
def size_of(xp: Arrays, x: Array) -> Array:
    """The number of X's elements, as an int64 scalar."""
    return xp.from_extents([x.size], np.int64).reshape(())


@operator("IsEmpty", any_device=(0,))
def is_empty(xp: Arrays, x: Array) -> Array:
    """Whether X has no elements, as a boolean scalar."""
    return size_of(xp, x) == 0


@operator("Alias")
@operator("EnsureDense")
@operator("StopGradient", stops_gradient=True)
def identity(xp: Arrays, x: Any) -> Any:
    """X itself: no operator writes to its inputs, so a copy is never needed."""
    return x


@gradient("Alias")
def _(g: Backward) -> None:
    g.set_dx(0, g.output_gradients[0])


@gradient("EnsureDense")
def _(g: Backward) -> None:
    if isinstance(given := g.output_gradients[0], SparseGradient):
        g.densify(given, g.y[0], g.dx())
    else:
        g.set_dx(0, given)


no_gradient("IsEmpty", "Shape", "Size", "StopGradient")

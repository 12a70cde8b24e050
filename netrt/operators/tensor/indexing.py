"""Picking rows by index, and adding them back."""

import math

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.operators.backward import Backward, SparseGradient
from netrt.operators.dtypes import as_int64, expect_kind
from netrt.operators.registry import gradient, operator
from netrt.operators.shapes import canonical_axis, expect_room, expect_shape


def _wrapped(xp: Arrays, indices: Array, extent: int, wrap: bool) -> Array:
    expect_kind("integers", indices, what="indices")
    if not wrap:
        return indices
    indices = as_int64(indices)
    return xp.where(indices < 0, indices + extent, indices)


def _flat_rows(
    xp: Arrays, shape: Shape, indices: Array, axis: int, match_outer: bool
) -> tuple[Array, Shape]:
    """The rows that `indices` pick once the axes up to `axis` are one, and that array's shape."""
    outer, extent = shape[:axis], shape[axis]
    if match_outer and indices.shape[:axis] != outer:
        raise Error(f"expected indices whose shape starts {list(outer)}, got {list(indices.shape)}")
    xp.require((indices >= 0) & (indices < extent), "expected indices within the gathered axis")
    count = math.prod(outer)
    inner = indices.ndim - axis if match_outer else indices.ndim
    firsts = (xp.arange(count, np.int64) * extent).reshape(outer + (1,) * inner)
    expect_room(indices.shape if match_outer else outer + indices.shape, firsts)
    return firsts + as_int64(indices), (count * extent, *shape[axis + 1 :])


@operator("Gather", ignores=("dense_gradient",))
def gather(
    xp: Arrays,
    data: Array,
    indices: Array,
    *,
    axis: int = 0,
    wrap_indices: bool | None = None,
    match_outer: bool = False,
) -> Array:
    """The entries `indices` of one axis. Negative ones count from its end; by default, on axis 0.

    With `match_outer`, each position on the axes before `axis` has indices of its own. On axis 0
    the gradient is sparse, unless `dense_gradient` is set.
    """
    wrap = axis == 0 if wrap_indices is None else wrap_indices
    axis = canonical_axis(axis, data.ndim)
    indices = _wrapped(xp, indices, data.shape[axis], wrap)
    if axis == 0:
        return xp.take(data, indices)
    rows, flat = _flat_rows(xp, data.shape, indices, axis, match_outer)
    return xp.take(data.reshape(flat), rows)


@gradient("Gather")
def _(g: Backward) -> None:
    indices = g.x[1]
    if g.argument("axis", 0) != 0:
        g.emit_like("BatchGatherGradient", [g.x[0], indices, g.dy()], [g.dx()])
    elif g.argument("dense_gradient"):
        g.densify(SparseGradient(indices, g.dy()), g.x[0], g.dx())
    else:
        g.set_dx(0, SparseGradient(indices, g.dy()))


@operator("BatchGather")
def batch_gather(xp: Arrays, data: Array, indices: Array, *, match_outer: bool = False) -> Array:
    """Gather on axis 1."""
    return gather(xp, data, indices, axis=1, match_outer=match_outer)


@gradient("BatchGather")
def _(g: Backward) -> None:
    g.emit_like("BatchGatherGradient", [*g.x, g.dy()], [g.dx()])


@operator("BatchGatherGradient", ignores=("dense_gradient",))
def batch_gather_gradient(
    xp: Arrays,
    data: Array,
    indices: Array,
    dy: Array,
    *,
    axis: int = 1,
    wrap_indices: bool = False,
    match_outer: bool = False,
) -> Array:
    """The dense gradient of the data of a Gather on `axis`."""
    axis = canonical_axis(axis, data.ndim)
    indices = _wrapped(xp, indices, data.shape[axis], wrap_indices)
    rows, flat = _flat_rows(xp, data.shape, indices, axis, match_outer)
    expect_shape("a gradient", dy, rows.shape + flat[1:])
    return _added_to_zeros(xp, flat, rows, dy).reshape(data.shape)


def _added_to_zeros(xp: Arrays, shape: Shape, indices: Array, values: Array) -> Array:
    updates = values.reshape((indices.size, *shape[1:]))
    return xp.scatter_add(
        xp.full(shape, 0, values.dtype), indices.reshape((indices.size,)), updates
    )


@operator("SparseToDense", ignores=("dense_gradient",), mixed_floats=True)
def sparse_to_dense(
    xp: Arrays,
    indices: Array,
    values: Array,
    like: Array | None = None,
    *,
    output_first_dim: int = 0,
) -> Array:
    """Zeros, with the rows `values` added at `indices`.

    There are as many rows as the third input has, or `output_first_dim`, or just enough.
    """
    expect_kind("integers", indices, what="indices")
    expect_kind("numbers", values)
    row = values.shape[indices.ndim :]
    expect_shape("values", values, indices.shape + row)
    if like is not None:
        count = like.shape[canonical_axis(0, like.ndim)]
        if output_first_dim not in (0, count):
            raise Error(f"expected a third input of {output_first_dim} rows, got {count}")
    else:
        count = output_first_dim or max(xp.to_extents(xp.max(indices))[0] + 1, 0)
    return _added_to_zeros(xp, (count, *row), indices, values)


@gradient("SparseToDense")
def _(g: Backward) -> None:
    g.emit("Gather", [g.dy(), g.x[0]], [g.dx(1)])

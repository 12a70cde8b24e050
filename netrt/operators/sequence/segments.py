"""Reducing rows by segment: named for each row, or consecutive and given by their lengths."""

import numpy as np

from netrt.devices import Array, Arrays
from netrt.operators.backward import Backward, SparseGradient
from netrt.operators.dtypes import converted, expect_kind, widened
from netrt.operators.registry import gradient, no_gradient, operator
from netrt.operators.sequence.ragged import expect_vector, row_count, segment_ids
from netrt.operators.shapes import expect_rows, expect_shape


@operator("Unique", outputs=(1, 2), traceable=False)
def unique(xp: Arrays, x: Array) -> tuple[Array, Array]:
    """The distinct integers of a vector in rising order, and where each element is among them."""
    expect_vector("indices", x)
    distinct, places = np.unique(np.array(xp.to_extents(x), x.dtype), return_inverse=True)
    return xp.constant(distinct, x.dtype), xp.constant(places, np.int32)


no_gradient("Unique")


def _per_row(values: Array, rows: Array) -> Array:
    return converted(values, rows).reshape((values.size,) + (1,) * (rows.ndim - 1))


def _sums(xp: Arrays, rows: Array, ids: Array, count: int) -> Array:
    expect_kind("numbers", rows)
    expect_rows("data", rows, ids.size)
    wide = widened(rows) if rows.dtype.kind == "f" else rows
    return converted(
        xp.scatter_add(xp.full((count, *rows.shape[1:]), 0, wide.dtype), ids, wide), rows
    )


def _averaged(xp: Arrays, sums: Array, sizes: Array) -> Array:
    """The mean of nothing is 0."""
    wide = widened(sums)
    return converted(wide / _per_row(xp.maximum(sizes, 1), wide), sums)


def _weighted(rows: Array, weights: Array) -> Array:
    expect_kind("floats", rows, weights)
    expect_rows("data", rows, weights.size)
    return rows * _per_row(weights, rows)


def _register_by_id(name: str, mean: bool) -> None:
    def scaled(xp: Arrays, segments: Array, ids: Array) -> Array:
        if not mean:
            return segments
        sizes = _sums(xp, xp.full(ids.shape, 1, np.int64), ids, segments.shape[0])
        return _averaged(xp, segments, sizes)

    def forward(xp: Arrays, rows: Array, ids: Array, *, num_segments: int = -1) -> Array:
        expect_vector("segment ids", ids)
        if num_segments < 0:
            num_segments = max(xp.to_extents(xp.max(ids))[0] + 1, 0)
        return scaled(xp, _sums(xp, rows, ids, num_segments), ids)

    def backward(xp: Arrays, dy: Array, ids: Array) -> Array:
        expect_vector("segment ids", ids)
        return xp.take(scaled(xp, dy, ids), ids)

    forward.__doc__ = (
        f"For each id below `num_segments`, or up to the largest, the {'mean' if mean else 'sum'} "
        "of the rows that have it."
    )
    backward.__doc__ = f"The gradient of {name}'s rows."
    operator(name)(forward)
    operator(f"{name}Gradient", ignores=("num_segments",))(backward)

    @gradient(name)
    def _(g: Backward) -> None:
        g.emit_like(f"{name}Gradient", [g.dy(), g.x[1]], [g.dx()])


for _order in ("Sorted", "Unsorted"):
    _register_by_id(f"{_order}SegmentSum", mean=False)
    _register_by_id(f"{_order}SegmentMean", mean=True)


def _reduced(xp: Arrays, rows: Array, lengths: Array, mean: bool = False) -> Array:
    sums = _sums(xp, rows, segment_ids(xp, lengths, row_count(rows)), lengths.size)
    return _averaged(xp, sums, lengths) if mean else sums


def _spread(xp: Arrays, dy: Array, lengths: Array, count: int, mean: bool = False) -> Array:
    """The gradient of `_reduced`'s rows."""
    expect_rows("a gradient", dy, lengths.size)
    ids = segment_ids(xp, lengths, count)
    return xp.take(_averaged(xp, dy, lengths) if mean else dy, ids)


def _picked(xp: Arrays, table: Array, indices: Array) -> Array:
    """A table of float16 is only stored so: its rows are float32."""
    expect_vector("indices", indices)
    rows = xp.take(table, indices)
    return widened(rows) if rows.dtype.kind == "f" else rows


def _register_by_length(noun: str) -> None:
    mean = noun == "Mean"

    def dense(xp: Arrays, rows: Array, lengths: Array) -> Array:
        return _reduced(xp, rows, lengths, mean)

    def sparse(xp: Arrays, table: Array, indices: Array, lengths: Array) -> Array:
        return _reduced(xp, _picked(xp, table, indices), lengths, mean)

    def backward(xp: Arrays, dy: Array, lengths: Array, rows_or_indices: Array) -> Array:
        return _spread(xp, dy, lengths, row_count(rows_or_indices), mean)

    dense.__doc__ = f"The {noun.lower()} of each run of rows; the second input has their lengths."
    sparse.__doc__ = f"Lengths{noun} of the rows that the second input picks from the first."
    backward.__doc__ = f"The gradient of the rows that Lengths{noun} reduces."
    operator(f"Lengths{noun}")(dense)
    operator(f"SparseLengths{noun}")(sparse)
    operator(f"LengthsIndicesInGradient{noun}Gradient")(backward)
    operator(f"SparseLengthsIndicesInGradient{noun}Gradient")(backward)

    @gradient(f"Lengths{noun}")
    def _(g: Backward) -> None:
        inputs = [g.dy(), g.x[1], g.x[0]]
        g.emit_like(f"LengthsIndicesInGradient{noun}Gradient", inputs, [g.dx()])

    @gradient(f"SparseLengths{noun}")
    def _(g: Backward) -> None:
        inputs = [g.dy(), g.x[2], g.x[1]]
        g.emit_like(f"SparseLengthsIndicesInGradient{noun}Gradient", inputs, [_rows_of(g, g.x[1])])


_register_by_length("Sum")
_register_by_length("Mean")


def _rows_of(g: Backward, indices: str) -> str:
    """Declare the first input's gradient sparse, and name the blob for its rows."""
    values = f"{g.dx()}_values"
    g.set_dx(0, SparseGradient(indices, values))
    return values


@operator("LengthsWeightedSum", ignores=("grad_on_weights",))
def lengths_weighted_sum(xp: Arrays, rows: Array, weights: Array, lengths: Array) -> Array:
    """LengthsSum of the rows times their weights, which get a gradient with `grad_on_weights`."""
    return _reduced(xp, _weighted(rows, weights), lengths)


@operator("SparseLengthsWeightedSum", ignores=("grad_on_weights",), mixed_floats=True)
def sparse_lengths_weighted_sum(
    xp: Arrays, table: Array, weights: Array, indices: Array, lengths: Array
) -> Array:
    """LengthsWeightedSum of the rows that the third input picks from the first."""
    return lengths_weighted_sum(xp, _picked(xp, table, indices), weights, lengths)


@operator("LengthsWeightedSumGradient", ignores=("grad_on_weights",))
@operator(
    "SparseLengthsIndicesInGradientWeightedSumGradient",
    ignores=("grad_on_weights",),
    mixed_floats=True,
)
def weighted_sum_gradient(
    xp: Arrays, weights: Array, dy: Array, lengths: Array, indices: Array | None = None
) -> Array:
    """The gradient of the rows that LengthsWeightedSum reduces."""
    return _weighted(_spread(xp, dy, lengths, weights.size), weights)


@operator("LengthsWeightedSumWithMainInputGradient", outputs=2, ignores=("grad_on_weights",))
@operator(
    "SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient",
    outputs=2,
    mixed_floats=True,
    ignores=("grad_on_weights",),
)
def weighted_sum_gradients(
    xp: Arrays, weights: Array, dy: Array, lengths: Array, rows: Array, indices: Array | None = None
) -> tuple[Array, Array]:
    """The gradients of the rows that LengthsWeightedSum reduces, and of their weights."""
    rows = rows if indices is None else _picked(xp, rows, indices)
    spread = _spread(xp, dy, lengths, weights.size)
    expect_shape("data", rows, spread.shape)
    dweights = xp.sum(spread * rows, tuple(range(1, rows.ndim)))
    return _weighted(spread, weights), dweights.reshape(weights.shape)


@gradient("LengthsWeightedSum", "SparseLengthsWeightedSum")
def _(g: Backward) -> None:
    data, weights, *indices, lengths = g.x
    stem = "SparseLengthsIndicesInGradientWeightedSum" if indices else "LengthsWeightedSum"
    inputs, rows = [weights, g.dy(), lengths], _rows_of(g, *indices) if indices else g.dx()
    if g.argument("grad_on_weights"):
        g.emit_like(f"{stem}WithMainInputGradient", [*inputs, data, *indices], [rows, g.dx(1)])
    else:
        g.emit_like(f"{stem}Gradient", [*inputs, *indices], [rows])

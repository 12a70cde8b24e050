"""Hypothesis strategies that draw operators' inputs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies
from numpy.typing import DTypeLike, NDArray

from netrt.errors import Error

Tensor: TypeAlias = NDArray[Any]
Elements: TypeAlias = st.SearchStrategy[Any] | None
Segments: TypeAlias = Callable[..., st.SearchStrategy[Tensor]]


def floats(
    min_value: float | None = None, max_value: float | None = None, **kwargs: Any
) -> st.SearchStrategy[float]:
    """`hypothesis.strategies.floats`, 32 bits wide by default, with its bounds rounded to fit."""
    width = kwargs.setdefault("width", 32)
    rounded = np.dtype(f"float{width}").type
    low, high = (None if x is None else float(rounded(x)) for x in (min_value, max_value))
    return st.floats(low, high, **kwargs)


def dims(min_value: int = 1, max_value: int = 5) -> st.SearchStrategy[int]:
    """The extent of one axis."""
    return st.integers(min_value, max_value)


def elements_of_type(
    dtype: DTypeLike = np.float32, filter_: Callable[[Any], object] | None = None
) -> st.SearchStrategy[Any]:
    """Floats from -1 to 1, integers from 0 to the type's largest, or booleans."""
    dtype = np.dtype(dtype)
    elements: st.SearchStrategy[Any]
    match dtype.kind:
        case "f":
            elements = floats(-1, 1, width=8 * dtype.itemsize)
        case "i" | "u":
            elements = st.integers(0, np.iinfo(dtype.name).max)
        case "b":
            elements = st.booleans()
        case _:
            raise Error(f"expected a type of number or a strategy for the elements, got {dtype}")
    return elements if filter_ is None else elements.filter(filter_)


def arrays(
    dims: int | Sequence[int],
    dtype: DTypeLike = np.float32,
    elements: Elements = None,
    unique: bool = False,
) -> st.SearchStrategy[Tensor]:
    """Arrays of the shape `dims`."""
    shape = tuple(int(extent) for extent in np.atleast_1d(dims))
    elements = elements_of_type(dtype) if elements is None else elements
    return array_strategies.arrays(np.dtype(dtype), shape, elements=elements, unique=unique)


def _shapes(min_dim: int, max_dim: int, **extents: int) -> st.SearchStrategy[list[int]]:
    return st.lists(dims(**extents), min_size=min_dim, max_size=max_dim)


def tensor(
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: DTypeLike = np.float32,
    elements: Elements = None,
    unique: bool = False,
    **kwargs: int,
) -> st.SearchStrategy[Tensor]:
    """Arrays with `min_dim` to `max_dim` axes, whose extents are `dims(**kwargs)`."""
    shapes = _shapes(min_dim, max_dim, **kwargs)
    return shapes.flatmap(lambda shape: arrays(shape, dtype, elements, unique))


def tensor1d(
    min_len: int = 1, max_len: int = 64, dtype: DTypeLike = np.float32, elements: Elements = None
) -> st.SearchStrategy[Tensor]:
    return tensor(1, 1, dtype, elements, min_value=min_len, max_value=max_len)


def tensors(
    n: int,
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: DTypeLike = np.float32,
    elements: Elements = None,
    **kwargs: int,
) -> st.SearchStrategy[list[Tensor]]:
    """Lists of n arrays of one shape."""
    shapes = _shapes(min_dim, max_dim, **kwargs)
    return shapes.flatmap(
        lambda shape: st.lists(arrays(shape, dtype, elements), min_size=n, max_size=n)
    )


def tensors1d(
    n: int,
    min_len: int = 1,
    max_len: int = 64,
    dtype: DTypeLike = np.float32,
    elements: Elements = None,
) -> st.SearchStrategy[list[Tensor]]:
    return tensors(n, 1, 1, dtype, elements, min_value=min_len, max_value=max_len)


def segment_ids(size: int, is_sorted: bool) -> st.SearchStrategy[Tensor]:
    """The int32 segment of each of `size` rows. Sorted ids start at 0 and leave no gap."""
    if not is_sorted or size == 0:
        return arrays(size, np.int32, st.integers(0, 2 * size))
    starts_segment = arrays(size - 1, np.bool_)
    return starts_segment.map(lambda starts: np.cumsum([0, *starts], dtype=np.int32))


def lengths(
    size: int, min_segments: int | None = None, max_segments: int | None = None, **kwargs: object
) -> st.SearchStrategy[Tensor]:
    """int32 lengths, zero among them, that add up to `size`. Other keywords are ignored."""
    least = max(min_segments or 0, min(size, 1))
    most = max(size, least) if max_segments is None else max_segments
    if least > most:
        raise Error(f"{size} rows cannot be cut into {least} to {most} segments")

    def in_segments(count: int) -> st.SearchStrategy[Tensor]:
        cuts = arrays(max(count - 1, 0), np.int32, st.integers(0, size))
        return cuts.map(lambda cuts: np.diff([0, *sorted(cuts), size])[:count].astype(np.int32))

    return st.integers(least, most).flatmap(in_segments)


def segmented_tensor(
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: DTypeLike = np.float32,
    is_sorted: bool = True,
    elements: Elements = None,
    segment_generator: Segments = segment_ids,
    allow_empty: bool = False,
    **kwargs: int,
) -> st.SearchStrategy[tuple[Tensor, Tensor]]:
    """Pairs of data and the segment ids of its rows. With `allow_empty` there may be no rows."""
    shapes = _shapes(min_dim, max_dim, **kwargs)
    if allow_empty:
        shapes |= shapes.map(lambda shape: [0, *shape[1:]])
    return shapes.flatmap(
        lambda shape: st.tuples(
            arrays(shape, dtype, elements), segment_generator(shape[0], is_sorted=is_sorted)
        )
    )


def lengths_tensor(
    min_segments: int | None = None, max_segments: int | None = None, *args: Any, **kwargs: Any
) -> st.SearchStrategy[tuple[Tensor, Tensor]]:
    """`segmented_tensor`, with lengths in place of ids."""
    segments = partial(lengths, min_segments=min_segments, max_segments=max_segments)
    return segmented_tensor(*args, **{**kwargs, "segment_generator": segments})


def sparse_segmented_tensor(
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: DTypeLike = np.float32,
    is_sorted: bool = True,
    elements: Elements = None,
    allow_empty: bool = False,
    segment_generator: Segments = segment_ids,
    itype: DTypeLike = np.int64,
    **kwargs: int,
) -> st.SearchStrategy[tuple[Tensor, Tensor, Tensor]]:
    """Triples of data, indices of its rows, and the segment ids of those indices."""
    shapes = _shapes(min_dim, max_dim, **kwargs).filter(lambda shape: shape[0] > 0)
    counts = dims(**kwargs) | st.just(0) if allow_empty else dims(**kwargs)

    def triples(shape: list[int], count: int) -> st.SearchStrategy[tuple[Tensor, Tensor, Tensor]]:
        return st.tuples(
            arrays(shape, dtype, elements),
            arrays(count, itype, st.integers(0, shape[0] - 1)),
            segment_generator(count, is_sorted=is_sorted),
        )

    return st.tuples(shapes, counts).flatmap(lambda drawn: triples(*drawn))


def sparse_lengths_tensor(**kwargs: Any) -> st.SearchStrategy[tuple[Tensor, Tensor, Tensor]]:
    """`sparse_segmented_tensor`, with lengths in place of ids."""
    return sparse_segmented_tensor(segment_generator=lengths, **kwargs)

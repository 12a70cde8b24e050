"""Lengths that cut the rows of an array into consecutive segments, and operators on them."""

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.operators.dtypes import as_lengths, expect_kind

__all__: list[str] = []


def expect_vector(what: str, x: Array) -> None:
    expect_kind("integers", x, what=what)
    if x.ndim != 1:
        raise Error(f"expected a vector of {what}, got shape {list(x.shape)}")


def running_total(xp: Arrays, x: Array) -> Array:
    """The cumulative sum of a vector, in a logarithmic number of shifted additions."""
    shift = 1
    while shift < x.size:
        x = xp.concatenate([x[:shift], x[shift:] + x[:-shift]])
        shift *= 2
    return x


def segment_starts(xp: Arrays, lengths: Array) -> Array:
    """Each segment's first row, as int64."""
    expect_vector("lengths", lengths)
    lengths = as_lengths(xp, lengths, lengths.size).astype(np.int64)
    return running_total(xp, lengths) - lengths


def segment_ids(xp: Arrays, lengths: Array, rows: int) -> Array:
    """The segment of each row, as int64. The lengths must add up to `rows`."""
    starts = segment_starts(xp, lengths)
    complete = xp.sum(lengths.astype(np.int64)) == rows
    xp.require(complete & (xp.max(lengths) <= rows), "expected lengths that add up to the rows")
    ones = xp.full(starts.shape, 1, np.int64)
    starting = xp.scatter_add(xp.full((rows + 1,), 0, np.int64), starts, ones)
    return running_total(xp, starting[:rows]) - 1

"""Checks on element types that many operators share."""

import functools

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.memory import SMALL_BYTES, check_allocation
from netrt.errors import Error

_KINDS = {"floats": "f", "integers": "iu", "numbers": "fiu", "booleans": "b", "bits": "iub"}


def expect_kind(kind: str, *arrays: Array, what: str = "") -> None:
    """Check that the arrays hold one of the `_KINDS` of element."""
    for x in arrays:
        if x.dtype.kind not in _KINDS[kind]:
            raise Error(f"expected {kind}{what and ' as '}{what}, got {x.dtype}")


def of_one_type(*arrays: Array) -> tuple[Array, ...]:
    """The arrays, which must share a type. Only integers may differ, and are then widened."""
    dtypes = [x.dtype for x in arrays]
    if all(dtype == dtypes[0] for dtype in dtypes):
        return arrays
    if any(dtype.kind not in "iu" for dtype in dtypes):
        raise Error(f"expected inputs of one type, got {', '.join(map(str, dtypes))}")
    widest = functools.reduce(np.promote_types, dtypes)
    return tuple(x.astype(widest) for x in arrays)


def converted(x: Array, like: Array) -> Array:
    """x in the type of `like`."""
    return x if x.dtype == like.dtype else x.astype(like.dtype)


def widened(x: Array) -> Array:
    """Floats in a type that is fit for sums: float16 overflows at 65,504."""
    expect_kind("floats", x)
    return x.astype(np.float32) if x.dtype == np.float16 else x


def widened_integers(x: Array) -> Array:
    """Integers in a type that is fit for counting: uint8 wraps around at 256."""
    return x.astype(np.int32) if x.dtype.itemsize < 4 else x


def as_int64(x: Array) -> Array:
    """Indices or lengths in the type to compute with, which may take eight times their memory."""
    if isinstance(x, np.ndarray) and x.size >= SMALL_BYTES:
        check_allocation(x.shape, np.int64)
    return x.astype(np.int64)


def as_scalar(what: str, x: Array) -> Array:
    if x.size != 1:
        raise Error(f"expected one element as {what}, got shape {list(x.shape)}")
    return x.reshape(())


def as_lengths(xp: Arrays, lengths: Array, count: int, most: int | None = None) -> Array:
    """A vector of `count` lengths, checked to lie between 0 and `most`."""
    expect_kind("integers", lengths, what="lengths")
    if lengths.size != count:
        raise Error(f"expected {count} lengths, got {lengths.size}")
    xp.require(lengths >= 0, "expected lengths that are not negative")
    if most is not None:
        xp.require(lengths <= most, "expected lengths that do not exceed the data's")
    return lengths.reshape((count,))

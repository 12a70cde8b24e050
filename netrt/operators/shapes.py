"""Shape arithmetic and checks that many operators share."""

import math
from collections.abc import Sequence

import numpy as np

from netrt.devices import Array
from netrt.devices.memory import check_allocation
from netrt.errors import Error


def canonical_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise Error(f"expected an axis of a {ndim}-D array, got {axis}")
    return axis % ndim


def as_matrix(x: Array, axis: int) -> Array:
    """x with the axes before `axis` as rows, and the rest as columns."""
    axis = axis if axis == x.ndim else canonical_axis(axis, x.ndim)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def expect_shape(what: str, x: Array, shape: Sequence[int]) -> None:
    if x.shape != tuple(shape):
        raise Error(f"expected {what} of shape {list(shape)}, got {list(x.shape)}")


def expect_rows(what: str, x: Array, count: int) -> None:
    if x.shape[:1] != (count,):
        raise Error(f"expected {what} with {count} rows, got shape {list(x.shape)}")


def expect_room(shape: Sequence[int], like: Array) -> None:
    """For a result far larger than its operands. Compiled code and GPUs check on their own."""
    if isinstance(like, np.ndarray):
        check_allocation(shape, like.dtype)

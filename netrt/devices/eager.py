"""The array protocol, computed at once by a library with NumPy's interface."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netrt.devices.arrays import Axes, Shape, Step, StepFunction
from netrt.devices.memory import check_allocation
from netrt.devices.sliding import EagerSliding, widened_half
from netrt.errors import Error

_MANY_ELEMENTS = 1024


def value_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The lowest and the highest value of a type."""
    if dtype.kind == "f":
        return -math.inf, math.inf
    if dtype.kind == "b":
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max


class EagerArrays(EagerSliding):
    """The protocol on NumPy, most of which serves CuPy too. `Arrays` documents the methods."""

    def __init__(self, library: Any) -> None:
        self.library = library
        self.exp, self.log, self.log1p = library.exp, library.log, library.log1p
        self.tanh, self.sqrt, self.power = library.tanh, library.sqrt, library.power
        self.abs, self.floor = library.abs, library.floor
        self.minimum = library.minimum

    def from_host(self, x: np.ndarray[Any, Any]) -> Any:
        """A copy on this device."""
        return self.library.array(x, order="C")

    def to_host(self, x: Any) -> np.ndarray[Any, Any]:
        """A copy in host memory."""
        return np.array(x, order="C")

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> Any:
        return self.library.asarray(values, dtype=dtype)

    def full(self, shape: Sequence[int], value: float, dtype: DTypeLike) -> Any:
        check_allocation(shape, dtype)
        return self.library.full(tuple(shape), value, dtype)

    def arange(self, count: int, dtype: DTypeLike) -> Any:
        check_allocation([count], dtype)
        return self.library.arange(count, dtype=dtype)

    def from_extents(self, extents: Sequence[int], dtype: DTypeLike) -> Any:
        return self.library.array(list(extents), dtype=dtype)

    def to_extents(self, x: Any) -> Shape:
        if x.dtype.kind not in "iu":
            raise Error(f"expected integers for a shape, got {x.dtype}")
        return tuple(x.ravel().tolist())

    def sigmoid(self, x: Any) -> Any:
        return 1 / (1 + self.exp(-x))

    def maximum(self, x: Any, y: Any) -> Any:
        if _is_rectifying(x, y):  # unlike NumPy's maximum, its clip has a fast loop for scalars
            return x.clip(x.dtype.type(0), x.dtype.type(math.inf))
        return self.library.maximum(x, y)

    def where(self, condition: Any, x: Any, y: Any) -> Any:
        # NumPy branches on each element, which is ten times slower than masking the bits.
        if _is_rectifying(x, y) and condition.dtype == np.bool_:
            return (x.view(f"i{x.itemsize}") * condition).view(x.dtype)
        return self.library.where(condition, x, y)

    def sum(self, x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
        accumulator = np.float32 if x.dtype == np.float16 else x.dtype
        total = x.sum(_as_tuple(axis), dtype=accumulator, keepdims=keepdims)
        return total.astype(x.dtype, copy=False)

    def max(self, x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
        if x.size == 0:
            return self.full(self.sum(x, axis, keepdims).shape, value_range(x.dtype)[0], x.dtype)
        return x.max(_as_tuple(axis), keepdims=keepdims)

    def min(self, x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
        if x.size == 0:
            return self.full(self.sum(x, axis, keepdims).shape, value_range(x.dtype)[1], x.dtype)
        return x.min(_as_tuple(axis), keepdims=keepdims)

    def broadcast_to(self, x: Any, shape: Sequence[int]) -> Any:
        check_allocation(shape, x.dtype)
        return self.library.broadcast_to(x, tuple(shape))

    def concatenate(self, parts: Sequence[Any], axis: int = 0) -> Any:
        check_allocation([sum(part.size for part in parts)], parts[0].dtype)
        return self.library.concatenate(list(parts), axis)

    def take(self, x: Any, indices: Any) -> Any:
        self._check_indices(x, indices)
        check_allocation(indices.shape + x.shape[1:], x.dtype)
        return self.library.take(x, indices, axis=0)

    def scatter_add(self, x: Any, indices: Any, updates: Any) -> Any:
        self._check_indices(x, indices)
        return self.scatter(self.library.add, x, indices, updates)

    def scatter(self, combine: Any, x: Any, indices: Any, updates: Any) -> Any:
        """x with the updates combined into its rows, by a ufunc of the library."""
        total = widened_half(x).copy()
        combine.at(total, indices, widened_half(updates))
        return total.astype(x.dtype, copy=False)

    def running_total(self, x: Any) -> Any:
        return x.cumsum(dtype=x.dtype)

    def top_k(self, x: Any, k: int) -> Any:
        library, count = self.library, x.shape[-1]
        keys = x.reshape(-1, count)
        if keys.dtype.kind == "f":
            keys = library.where(keys != keys, math.inf, keys)
        # Only the winners are sorted: all above the kth largest key, and its earliest equals.
        kth = library.partition(keys, count - k, axis=1)[:, count - k, None]
        above, tied = keys > kth, keys == kth
        wins = above | (tied & (tied.cumsum(1) <= k - above.sum(1, keepdims=True)))
        latest_first = library.nonzero(wins)[1].reshape(-1, k)[:, ::-1]
        rising = library.argsort(library.take_along_axis(keys, latest_first, 1), 1, kind="stable")
        ranked = library.take_along_axis(latest_first, rising[:, ::-1], 1)
        return ranked.astype(np.int64).reshape(*x.shape[:-1], k)

    def require(self, condition: Any, message: str) -> None:
        if not condition.all():
            raise Error(message)

    def assume(self, condition: Any) -> bool:
        return bool(condition.all())

    def scan(
        self,
        step: StepFunction,
        steps: int,
        initial: Sequence[Any],
        sequences: Sequence[Any],
        reverse: bool = False,
    ) -> Step:
        carried = list(initial)
        histories = [self._empty_stack(steps + 1, value) for value in carried]
        for history, value in zip(histories, carried, strict=True):
            history[steps if reverse else 0] = value
        times = self._times(steps)
        stacks: list[Any] | None = None
        sums: list[Any] = []
        for t in reversed(range(steps)) if reverse else range(steps):
            result = step(times[t, ...], carried, [sequence[t, ...] for sequence in sequences])
            carried = list(result.carried)
            if stacks is None:
                stacks = [self._empty_stack(steps, value) for value in result.stacked]
                sums = [widened_half(self.full(x.shape, 0, x.dtype)) for x in result.summed]
            _store_rows(histories, t if reverse else t + 1, carried)
            _store_rows(stacks, t, result.stacked)
            for total, value in zip(sums, result.summed, strict=True):
                total += value
        sums = [x.astype(y.dtype, copy=False) for x, y in zip(sums, result.summed, strict=True)]
        return Step(histories, stacks or [], sums)

    def _times(self, steps: int) -> Any:
        return self.arange(steps, np.int32)

    def _empty_stack(self, rows: int, like: Any) -> Any:
        check_allocation((rows, *like.shape), like.dtype)
        return self.library.empty((rows, *like.shape), like.dtype)

    def _check_indices(self, x: Any, indices: Any) -> None:
        if indices.dtype.kind not in "iu":
            raise Error(f"expected integer indices, got {indices.dtype}")
        self._check_range(indices, x.shape[0])

    def _check_range(self, indices: Any, rows: int) -> None:
        outside = (indices < 0) | (indices >= rows)
        if outside.any():
            raise Error(f"expected indices below {rows}, got {indices[outside].ravel()[0]}")


def _is_rectifying(x: Any, y: Any) -> bool:
    """Whether the operands are many floats and a zero, as in Relu and its gradient."""
    many = type(y) is int and y == 0 and getattr(x, "size", 0) > _MANY_ELEMENTS
    return many and x.dtype.kind == "f"


def _as_tuple(axis: Axes) -> int | tuple[int, ...] | None:
    return tuple(axis) if isinstance(axis, Sequence) else axis


def _store_rows(stacks: Sequence[Any], row: int, values: Sequence[Any]) -> None:
    for stack, value in zip(stacks, values, strict=True):
        if value.shape != stack.shape[1:]:
            raise Error(f"a value of shape {stack.shape[1:]} became {value.shape} in a later step")
        stack[row] = value

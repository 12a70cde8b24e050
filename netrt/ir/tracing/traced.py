"""The tracer's array: NumPy's rules for shapes and types, over nodes of the graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike, NDArray

from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.graph import Node

_MOST_ELEMENTS = 1 << 20  # that are worked out while tracing, where each is a Python object

# Works out the elements of an integer array that may serve as a shape: ints and SymbolicInts.
Elements: TypeAlias = Callable[[], NDArray[np.object_]]


class Untraceable(Error):
    """The code needs something that a graph cannot hold. The interpreter can still run it."""


def _binary(op: p.Elementwise, swapped: bool = False) -> Callable[[Traced, Any], Traced]:
    def method(self: Traced, other: Any) -> Traced:
        return self._apply(op, other, self) if swapped else self._apply(op, self, other)

    return method


class Traced:
    """Its `shape` has symbolic ints where its node's has polynomials."""

    __array_ufunc__ = None  # so that NumPy's scalars leave arithmetic to this class

    def __init__(
        self, xp: Any, node: Node, shape: Sequence[int], elements: Elements | None = None
    ) -> None:
        self.xp, self.node, self.shape = xp, node, tuple(shape)
        self.elements = elements if node.dtype.kind in "iu" and _is_small(node) else None
        self.every_row: Traced | None = None  # set if it is a stack of one value

    @property
    def dtype(self) -> p.DType:
        return self.node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Traced:
        return self.transpose(range(self.ndim)[::-1])

    __add__, __radd__ = _binary(p.add), _binary(p.add, swapped=True)
    __sub__, __rsub__ = _binary(p.sub), _binary(p.sub, swapped=True)
    __mul__, __rmul__ = _binary(p.mul), _binary(p.mul, swapped=True)
    __truediv__, __rtruediv__ = _binary(p.div), _binary(p.div, swapped=True)
    __floordiv__, __mod__ = _binary(p.floordiv), _binary(p.mod)
    __and__, __or__, __xor__ = _binary(p.and_), _binary(p.or_), _binary(p.xor)
    __lshift__, __rshift__ = _binary(p.shift_left), _binary(p.shift_right)
    __lt__, __gt__ = _binary(p.lt), _binary(p.lt, swapped=True)
    __le__, __ge__ = _binary(p.le), _binary(p.le, swapped=True)
    __eq__, __ne__ = _binary(p.eq), _binary(p.ne)  # type: ignore[assignment]

    def __neg__(self) -> Traced:
        return self._apply(p.neg, self)

    def __invert__(self) -> Traced:
        return self._apply(p.not_, self)

    def __matmul__(self, other: Traced) -> Traced:
        a, b = self, other
        if a.ndim == 1:
            return (a[None] @ b)[(..., 0) if b.ndim == 1 else (..., 0, slice(None))]
        if b.ndim == 1:
            return (a @ b[:, None])[..., 0]
        if a.shape[-1] != b.shape[-2]:
            raise Error(f"cannot multiply {list(a.shape)} and {list(b.shape)}")
        if a.ndim > 2 and b.ndim == 2:  # one tall matmul rather than a batch of them
            rows = a.reshape((math.prod(a.shape[:-1]), a.shape[-1]))
            return (rows @ b).reshape((*a.shape[:-1], b.shape[-1]))
        dtype = np.result_type(a.dtype, b.dtype)
        batch = p.broadcast_shape([a.shape[:-2], b.shape[:-2]])
        operands = [self.xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)]
        accumulator = p.FLOAT32 if dtype == np.float16 else dtype
        return self._apply(p.Matmul(accumulator), *operands).astype(dtype)

    def __bool__(self) -> bool:
        raise Untraceable("it reads an array's value in Python")

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        raise Untraceable("it hands an array to NumPy instead of xp")

    def astype(self, dtype: DTypeLike) -> Traced:
        return self if self.dtype == dtype else self._apply(p.Cast(np.dtype(dtype)), self)

    def reshape(self, shape: Sequence[int]) -> Traced:
        shape = list(shape)
        for axis in [axis for axis, dim in enumerate(shape) if dim < 0]:
            shape[axis] = self.size // math.prod(shape[:axis] + shape[axis + 1 :])
        return self._apply(p.Reshape(tuple(shape)), self)

    def transpose(self, axes: Sequence[int]) -> Traced:
        return self._apply(p.Transpose(normalize_axis_tuple(tuple(axes), self.ndim)), self)

    def __getitem__(self, index: Any) -> Traced:
        ranges, shape = [], []
        axes = iter(self.shape)
        for part in _one_part_per_axis(index, self.ndim):
            if part is None:
                shape.append(1)
            elif isinstance(part, slice):
                ranges.append(_range_of_slice(part, next(axes)))
                shape.append(ranges[-1][2])
            else:
                ranges.append((_position(part, next(axes)), 1, 1))
        starts, steps, counts = (tuple(triple[i] for triple in ranges) for i in range(3))
        return self._apply(p.Slice(starts, steps, counts), self).reshape(shape)

    def _apply(self, op: p.Primitive, *operands: Any) -> Traced:
        result: Any = op(self.xp, *operands)
        return result  # type: ignore[no-any-return]


def _one_part_per_axis(index: Any, ndim: int) -> list[Any]:
    parts = list(index) if isinstance(index, tuple) else [index]
    if not any(part is ... for part in parts):
        parts.append(...)
    missing = ndim - sum(part is not None and part is not ... for part in parts)
    if missing < 0:
        raise Error(f"too many indices for a {ndim}-D array")
    at = next(i for i, part in enumerate(parts) if part is ...)
    return parts[:at] + [slice(None)] * missing + parts[at + 1 :]


def _position(index: Any, dim: int) -> int:
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise Untraceable("it indexes with an array instead of calling xp.take")
    if not -dim <= index < dim:
        raise Error(f"expected an index below {dim}, got {index}")
    position: int = index + dim if index < 0 else index
    return position


def _range_of_slice(part: slice, dim: int) -> tuple[int, int, int]:
    """Start, step and count, like `slice.indices` but without pinning a symbolic dim."""
    if part.start is part.stop is part.step is None:
        return 0, 1, dim
    step = 1 if part.step is None else operator.index(part.step)
    low, high = (0, dim) if step > 0 else (-1, dim - 1)

    def clamped(bound: Any, default: int) -> int:
        if bound is None:
            return default
        position: int = bound + dim if bound < 0 else bound
        return low if position < low else high if position > high else position

    start = clamped(part.start, low if step > 0 else high)
    stop = clamped(part.stop, high if step > 0 else low)
    span = stop - start if step > 0 else start - stop
    if span > 0:
        return start, step, (span + abs(step) - 1) // abs(step)
    return 0, 1, 0


def _is_small(node: Node) -> bool:
    return math.prod(dim for dim in node.shape if isinstance(dim, int)) <= _MOST_ELEMENTS

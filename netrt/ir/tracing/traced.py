"""The tracer's array: NumPy's rules for shapes and types, over nodes of the graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike, NDArray

from netrt.errors import Error
from netrt.ir import build
from netrt.ir.graph import DType, Node

if TYPE_CHECKING:
    from netrt.ir.tracing.tracer import Tracer

__all__: list[str] = []

_MOST_ELEMENTS = 1 << 20  # that are worked out while tracing, where each is a Python object

# Works out the elements of an integer array that may serve as a shape: ints and SymbolicInts.
Elements: TypeAlias = Callable[[], NDArray[np.object_]]


class Untraceable(Error):
    """The code needs something that a graph cannot hold. The interpreter can still run it."""


def _binary(op: str, swapped: bool = False) -> Callable[[Traced, Any], Traced]:
    def method(self: Traced, other: Any) -> Traced:
        return self.tracer.apply(op, other, self) if swapped else self.tracer.apply(op, self, other)

    return method


class Traced:
    __array_ufunc__ = None  # so that NumPy's scalars leave arithmetic to this class

    def __init__(
        self, tracer: Tracer, node: Node, shape: Sequence[int], elements: Elements | None = None
    ) -> None:
        self.tracer, self.node, self.shape = tracer, node, tuple(shape)
        self.elements = elements if node.dtype.kind in "iu" and _is_small(node) else None
        self.every_row: Traced | None = None  # set if it is a stack of one value

    @property
    def dtype(self) -> DType:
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

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __floordiv__, __mod__ = _binary("floordiv"), _binary("mod")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __rshift__ = _binary("shift_right")
    __lt__, __gt__ = _binary("lt"), _binary("lt", swapped=True)
    __le__, __ge__ = _binary("le"), _binary("le", swapped=True)
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]

    def __neg__(self) -> Traced:
        return self.tracer.apply("neg", self)

    def __invert__(self) -> Traced:
        return self.tracer.apply("not", self)

    def __matmul__(self, other: Traced) -> Traced:
        return self.tracer.matmul(self, other)

    def __bool__(self) -> bool:
        raise Untraceable("it reads an array's value in Python")

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        raise Untraceable("it hands an array to NumPy instead of xp")

    def astype(self, dtype: DTypeLike) -> Traced:
        node = build.cast(self.node, self.tracer.supported(dtype))
        return self._derived(node, self.shape, lambda elements: elements)

    def reshape(self, shape: Sequence[int]) -> Traced:
        shape = list(shape)
        for axis in [axis for axis, dim in enumerate(shape) if dim < 0]:
            shape[axis] = self.size // math.prod(shape[:axis] + shape[axis + 1 :])
        if math.prod(shape) != self.size:
            raise Error(f"cannot reshape {list(self.shape)} to {shape}")
        node = build.reshape(self.node, self.tracer.dims(shape))
        return self._derived(node, shape, lambda elements: elements.reshape(shape))

    def transpose(self, axes: Sequence[int]) -> Traced:
        order = normalize_axis_tuple(tuple(axes), self.ndim)
        if len(order) != self.ndim:
            raise Error(f"expected {self.ndim} axes, got {len(order)}")
        node, shape = build.transpose(self.node, order), [self.shape[axis] for axis in order]
        return self._derived(node, shape, lambda elements: elements.transpose(order))

    def __getitem__(self, index: Any) -> Traced:
        parts = _one_part_per_axis(index, self.ndim)
        ranges, shape = [], []
        axes = iter(self.shape)
        for part in parts:
            if part is None:
                shape.append(1)
            elif isinstance(part, slice):
                ranges.append(_range_of_slice(part, next(axes)))
                shape.append(ranges[-1][2])
            else:
                ranges.append((_position(part, next(axes)), 1, 1))
        starts, steps, counts = ([triple[i] for triple in ranges] for i in range(3))
        dims = self.tracer.dims
        node = build.slice_(self.node, dims(starts), steps, dims(counts))
        node = build.reshape(node, dims(shape))
        return self._derived(node, shape, lambda elements: elements[(*parts, ...)])

    def _derived(
        self, node: Node, shape: Sequence[int], change: Callable[[NDArray[Any]], NDArray[Any]]
    ) -> Traced:
        elements = self.elements
        return Traced(self.tracer, node, shape, elements and (lambda: change(elements())))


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

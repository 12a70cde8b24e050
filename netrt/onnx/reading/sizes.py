"""Arithmetic on shapes, done while tracing even where a dim is symbolic."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.ir import primitives as p
from netrt.onnx.reading.graph import OnnxNode
from netrt.onnx.reading.table import dtype_of

_MOST_ELEMENTS = 256


@dataclass(eq=False)
class Sizes:
    """A small array of integers, some of which are symbolic."""

    items: NDArray[np.object_]
    dtype: p.DType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.items.shape

    @property
    def ndim(self) -> int:
        return self.items.ndim

    @property
    def size(self) -> int:
        return self.items.size


def sizes_or_array(items: Any, shape: Sequence[int], dtype: p.DType = p.INT64) -> Any:
    """From a flat list."""
    if all(isinstance(item, int | np.generic) for item in items):
        return np.array(items, dtype).reshape(shape)
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return Sizes(array.reshape(shape), dtype)


def is_shape_like(value: object) -> bool:
    is_small = isinstance(value, np.ndarray) and value.size <= _MOST_ELEMENTS
    return isinstance(value, Sizes) or (is_small and value.dtype.kind in "biu")  # type: ignore[attr-defined]


def _truncated(a: Any, b: Any) -> Any:
    quotient = abs(a) // abs(b)
    return quotient if (a >= 0) == (b >= 0) else -quotient


# A comparison answers as the example does, and leaves a guard.
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _truncated,
    "Neg": operator.neg,
    "Abs": abs,
    "Min": lambda *x: functools.reduce(min, x),
    "Max": lambda *x: functools.reduce(max, x),
    "Where": lambda condition, a, b: a if condition else b,
}


def computed(node: OnnxNode, inputs: Sequence[Any]) -> Any:
    """A node's result from shape-like inputs, or None if it is not such arithmetic."""
    function, dtype = _ARITHMETIC.get(node.type), inputs[-1].dtype
    if node.type in _COMPARISONS:
        function, dtype = _COMPARISONS[node.type], p.BOOL
    elif node.type == "Mod" and not node.attributes.get("fmod"):
        function = operator.mod
    elif node.type == "Cast" and (dtype := dtype_of(node.attributes["to"])) in (p.INT32, p.INT64):
        return Sizes(inputs[0].items, dtype)
    elif node.type == "ReduceProd" and inputs[0].ndim == 1 and len(inputs) == 1:
        shape = [1] * node.attributes.get("keepdims", 1)
        return sizes_or_array([math.prod(inputs[0].items)], shape)
    if function is None:
        return None
    arrays = np.broadcast_arrays(*map(items_of, inputs))
    results = [function(*each) for each in zip(*(x.flat for x in arrays), strict=True)]
    return sizes_or_array(results, arrays[0].shape, dtype)


def items_of(value: Sizes | NDArray[Any]) -> NDArray[np.object_]:
    return value.items if isinstance(value, Sizes) else value.astype(object)

"""Opaque blobs that hold arrays."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from netrt.devices import Array


class PyTree(ABC):
    """A blob that loops and compiled code can take apart into arrays, and put together again."""

    @property
    @abstractmethod
    def layout(self) -> Hashable:
        """Everything about it but its arrays."""

    @abstractmethod
    def arrays(self) -> list[Array]: ...

    @abstractmethod
    def with_arrays(self, arrays: Iterator[Array]) -> "PyTree":
        """One with the same layout, which takes as many of `arrays` as it needs."""

    def with_cache(self) -> "PyTree":
        """An equal one, whose arrays include those that only spare later work."""
        return self


def is_array(value: object) -> bool:
    return hasattr(value, "dtype")


def flatten(values: Sequence[Any]) -> list[Array]:
    """All the arrays among some blobs' values."""
    arrays = []
    for value in values:
        if isinstance(value, PyTree):
            arrays += value.arrays()
        elif is_array(value):
            arrays.append(value)
    return arrays


def unflatten(like: Sequence[Any], arrays: Iterator[Array]) -> list[Any]:
    """The inverse of `flatten`: the values `like`, with other arrays in them."""

    def rebuilt(value: Any) -> Any:
        if isinstance(value, PyTree):
            return value.with_arrays(arrays)
        return next(arrays) if is_array(value) else value

    return [rebuilt(value) for value in like]


def emptied(values: Sequence[Any]) -> list[Any]:
    """The values with a placeholder for each array: all that `unflatten` needs of them."""
    placeholder: Any = np.empty(0)
    return unflatten(values, repeat(placeholder))


def layout_of(value: object) -> Hashable:
    """What tells two values apart, once their arrays are set aside."""
    if isinstance(value, PyTree):
        return value.layout
    return "array" if is_array(value) else type(value).__qualname__

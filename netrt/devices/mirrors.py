"""Host copies of a GPU's small integer arrays, so that reading a shape waits for nothing."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

FEW = 1024  # elements


def may_be_extents(x: Any) -> bool:
    """Whether an array is small and exact, as shapes, lengths and conditions are."""
    return bool(x.dtype.kind in "biu" and x.size <= FEW)


class Mirrors:
    """An array that has a mirror must never be written to. Its views have mirrors too."""

    def __init__(self) -> None:
        self._by_id: dict[int, NDArray[Any]] = {}

    def add(self, x: Any, values: NDArray[Any]) -> None:
        """Note x's values, if it owns or spans its memory. Nobody may change `values` later."""
        owner = _owner(x)
        spans = x.nbytes == owner.nbytes and x.flags.c_contiguous and owner.flags.c_contiguous
        if spans and id(owner) not in self._by_id:
            self._by_id[id(owner)] = np.ascontiguousarray(values)
            weakref.finalize(owner, self._by_id.pop, id(owner))

    def get(self, x: Any) -> NDArray[Any] | None:
        if not x.size:
            return np.empty(x.shape, x.dtype)
        owner = _owner(x)
        if (memory := self._by_id.get(id(owner))) is None:
            return None
        return np.ndarray(x.shape, x.dtype, memory, x.data.ptr - owner.data.ptr, x.strides)


def _owner(x: Any) -> Any:
    while x.base is not None:
        x = x.base
    return x

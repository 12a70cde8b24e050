"""Refusing an allocation that cannot succeed, before it is tried."""

import functools
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from netrt.errors import Error

__all__: list[str] = []

_MOST_AXES = 64  # NumPy's limit


@functools.cache
def memory_limit() -> int:
    """The bytes that this process may use: physical memory, or less inside a container."""
    if not hasattr(os, "sysconf"):
        return sys.maxsize
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):  # no container, or the word "max"
        return physical


def check_allocation(shape: Sequence[int], dtype: DTypeLike) -> None:
    if any(extent < 0 for extent in shape):
        raise Error(f"expected a shape without negative extents, got {list(shape)}")
    if len(shape) > _MOST_AXES:
        raise Error(f"expected a shape of at most {_MOST_AXES} axes, got {len(shape)}")
    itemsize = np.dtype(dtype).itemsize
    size = math.prod(shape) * itemsize
    if size == 0 and math.prod(extent or 1 for extent in shape) * itemsize > sys.maxsize:
        raise Error(f"the shape {list(shape)} is empty, but its strides overflow")
    if size > memory_limit():
        raise Error(
            f"{np.dtype(dtype)}{list(shape)} needs {size:,} bytes, "
            f"over the memory limit of {memory_limit():,}"
        )

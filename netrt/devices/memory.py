"""Refusing an allocation that would take the process past its memory limit, before it is tried.

Each shape is compared with the limit. What the process already holds is dearer to find out, so that
is looked up only when a share of the limit has been asked for since the last look.
"""

import functools
import math
import mmap
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from netrt.devices import cgroups
from netrt.errors import Error

SMALL_BYTES = 1 << 14  # arrays below this are not worth counting
_MOST_AXES = 64  # NumPy's limit
_LOOKS_PER_LIMIT = 32
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


class OverLimit(Error):
    """There is no room for an array."""


class _Budget:
    def __init__(self, limit: int, free_of_charge: int = 0) -> None:
        self.limit, self._free_of_charge = limit, free_of_charge
        self._unseen = 0  # threads may lose an update, which only delays a look

    def __str__(self) -> str:
        return f"the memory limit of {self.limit:,} (NETRT_MEMORY_LIMIT)"

    def held_if_due(self, size: int) -> int:
        """The bytes that count against the limit, or 0 if it is not yet time to look."""
        self._unseen += size
        if self._unseen * _LOOKS_PER_LIMIT < self.limit:
            return 0
        self._unseen = 0
        return max(_resident_bytes() - self._free_of_charge, 0)


class DeviceMemory(_Budget):
    """That of a GPU. When it is full, CuPy raises an error and no process is killed."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__(size)
        self._name = name

    def __str__(self) -> str:
        return f"the {self.limit:,} that {self._name} has"

    def held_if_due(self, size: int) -> int:
        return 0


_DEVICE: ContextVar[DeviceMemory | None] = ContextVar("device", default=None)


@contextmanager
def held_to(memory: DeviceMemory) -> Iterator[None]:
    token = _DEVICE.set(memory)
    try:
        yield
    finally:
        _DEVICE.reset(token)


def _room() -> _Budget:
    return _DEVICE.get() or budget()


@functools.cache
def budget() -> _Budget:
    """A limit that the user sets is on top of what Python and its libraries have taken by now."""
    setting = os.environ.get("NETRT_MEMORY_LIMIT", "").strip()
    if not setting:
        return _Budget(min(_system_limits(), default=sys.maxsize))
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]+)?) ?(?:([KMGT])I?)?B?", setting.upper())
    if not match or (limit := int(float(match[1]) * _UNITS[match[2] or ""])) < 1:
        raise Error(
            f"expected NETRT_MEMORY_LIMIT as a number of bytes, like 512M or 4G, got {setting!r}"
        )
    return _Budget(min(limit, sys.maxsize), _resident_bytes())


def check_shape(shape: Sequence[int], dtype: DTypeLike) -> int:
    """The bytes of an array that may exist, though there need not be room for it just now.

    An empty one is held to the size of its other axes, which a sum or a loop would bring about.
    """
    if any(extent < 0 for extent in shape):
        raise Error(f"expected a shape without negative extents, got {list(shape)}")
    if len(shape) > _MOST_AXES:
        raise Error(f"expected a shape of at most {_MOST_AXES} axes, got {len(shape)}")
    itemsize = np.dtype(dtype).itemsize
    size = math.prod(shape) * itemsize
    if size == 0 and math.prod(extent or 1 for extent in shape) * itemsize > _room().limit:
        raise OverLimit(f"the shape {list(shape)} is empty, but its strides overflow {_room()}")
    if size > _room().limit:
        raise OverLimit(f"{_needs(shape, dtype, size)}, over {_room()}")
    return size


def check_allocation(shape: Sequence[int], dtype: DTypeLike) -> None:
    """For an array that is about to be made."""
    size = check_shape(shape, dtype)
    if size >= SMALL_BYTES and size + (held := _room().held_if_due(size)) > _room().limit:
        raise OverLimit(
            f"{_needs(shape, dtype, size)}, which with the {held:,} in use is over {_room()}"
        )


def note_allocation(size: int) -> None:
    """For an array that has just been made, and whose size nobody knew beforehand."""
    if (held := _room().held_if_due(size)) > _room().limit:
        raise OverLimit(f"with its result {held:,} bytes are in use, over {_room()}")


def _needs(shape: Sequence[int], dtype: DTypeLike, size: int) -> str:
    return f"{np.dtype(dtype)}{list(shape)} needs {size:,} bytes"


def _resident_bytes() -> int:
    """Without mapped files, which the system can take back. Only Linux tells; elsewhere it is 0."""
    try:
        _, resident, mapped, *_ = Path("/proc/self/statm").read_bytes().split()
    except OSError:
        return 0
    return (int(resident) - int(mapped)) * mmap.PAGESIZE


def _system_limits() -> Iterator[int]:
    if sys.platform != "win32":
        import resource

        yield mmap.PAGESIZE * os.sysconf("SC_PHYS_PAGES")
        limits = (resource.getrlimit(x)[0] for x in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        yield from (limit for limit in limits if limit > 0)  # infinity is -1, or huge
    yield from cgroups.memory_limits()

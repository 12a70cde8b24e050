"""Copying large arrays on the host. One core cannot draw all of the memory's bandwidth."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

_LARGE_BYTES = 1 << 19
_in_threads: Callable[[int, int, int], None] | None = None


def use_threads(copy_bytes: Callable[[int, int, int], None]) -> None:
    """Whoever has started threads offers `copy_bytes(target, source, size)`."""
    global _in_threads
    _in_threads = copy_bytes


def copy(target: NDArray[Any], source: NDArray[Any]) -> None:
    """The target is contiguous, and has the source's shape and type."""
    is_plain = source.flags.c_contiguous and not source.dtype.hasobject
    if _in_threads and source.nbytes >= _LARGE_BYTES and is_plain:
        _in_threads(target.ctypes.data, source.ctypes.data, source.nbytes)
    else:
        target[...] = source

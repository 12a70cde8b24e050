"""The memory that a program keeps between calls: its weights, packed, and its constants."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.compiler.schedule.layout import STALE_BITS, Layout
from netrt.compiler.schedule.memory import ALIGNMENT
from netrt.locks import ForkSafeLock

_Array = NDArray[Any]
_BYTE = np.dtype(np.uint8)
_WORTH_ALIGNING_BYTES = 1 << 14  # finding out an address takes a microsecond
_ALL_STALE = (1 << STALE_BITS) - 1


class Packing:
    """Once it is shared, it is never written to again."""

    def __init__(self, packed_bytes: int, constants: _Array) -> None:
        self.blocks = aligned(packed_bytes), constants
        self.is_shared = False
        # Each packed input's place, its bits and the array that it was. None while it is written.
        self.sources: list[tuple[int, int, _Array]] | None = None

    def stale_bits(self, inputs: Sequence[_Array]) -> int:
        if self.sources is None:
            return _ALL_STALE
        stale = 0
        for index, bits, source in self.sources:
            if inputs[index] is not source:
                stale |= bits
        return stale


class Packings:
    """Hands out packings, so that callers with the same weights use one."""

    def __init__(self, layout: Layout) -> None:
        self._packed_bytes, self._constants = (
            layout.packed_bytes,
            aligned(len(layout.constants), always=True),
        )
        self._constants[: len(layout.constants)] = np.frombuffer(layout.constants, _BYTE)
        self._constants.flags.writeable = False  # so a result that is a view of it gets copied
        self._weights = [(index, bits) for index, bits in enumerate(layout.stale_bits) if bits]
        self._latest: Packing | None = None
        if not layout.packed_bytes:
            self._latest = Packing(0, self._constants)
            self._latest.sources = []
        self._lock = ForkSafeLock()

    def bytes_to_come(self) -> int:
        return self._packed_bytes if self._latest is None else 0

    def share(self, inputs: Sequence[_Array]) -> Packing | None:
        with self._lock:
            latest = self._latest
            if latest is None or latest.stale_bits(inputs):
                return None
            latest.is_shared = True
            return latest

    def claim(self, inputs: Sequence[_Array], own: Packing | None) -> tuple[Packing, int]:
        """A packing in place of `own`, and the bits of what the call must pack into it."""
        with self._lock:
            if shared := self.share(inputs):
                return shared, 0
            if own is None or own.is_shared:
                own = Packing(self._packed_bytes, self._constants)
            stale, own.sources = own.stale_bits(inputs), None
            return own, stale

    def complete(self, packing: Packing, inputs: Sequence[_Array]) -> Packing:
        """The packing to keep: of threads that packed the same weights at once, the first one's."""
        with self._lock:
            if shared := self.share(inputs):
                return shared
            packing.sources = [(index, bits, inputs[index]) for index, bits in self._weights]
            self._latest = packing
            return packing


def aligned(size: int, always: bool = False) -> _Array:
    if size < _WORTH_ALIGNING_BYTES and not always:
        return np.empty(size, _BYTE)
    memory: Any = np.empty(size + ALIGNMENT, _BYTE)
    start: _Array = memory[-ctypes.addressof(ctypes.c_char.from_buffer(memory)) % ALIGNMENT :]
    return start

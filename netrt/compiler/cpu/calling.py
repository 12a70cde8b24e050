"""Python's side of a call: arrays become addresses, and Ctrl-C a request to stop."""

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from netrt.compiler.cpu.code import STOPPED
from netrt.compiler.cpu.pool import pool_address

_POINTER = ctypes.c_void_p
_START: Any = ctypes.c_char * 0
_Proceed = ctypes.CFUNCTYPE(ctypes.c_int)
# ctypes releases the GIL for the call.
Entry = ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, ctypes.c_int64, _POINTER, _POINTER, _POINTER)


class Caller:
    """Calls an entry, from one thread at a time."""

    def __init__(self, entry: Callable[..., int], blocks: int) -> None:
        self._entry, self._table = entry, (_POINTER * blocks)()
        self._known: list[Callable[[], object]] = [lambda: None] * blocks
        self._raised: list[BaseException] = []
        answers = _answers(self._raised)
        next(answers)
        self._callback = _Proceed(answers.__next__)
        self._proceed = ctypes.cast(self._callback, _POINTER)
        self._blocks = _POINTER(ctypes.addressof(self._table))

    def point_at(self, blocks: Sequence[NDArray[Any]]) -> None:
        """They must be contiguous, and stay alive. Looking up an address is slow, so few are."""
        known, table = self._known, self._table
        for index, block in enumerate(blocks):
            if known[index]() is not block:
                try:  # three times as quick as NumPy's way
                    table[index] = ctypes.addressof(_START.from_buffer(block))
                except TypeError:  # it is read-only
                    table[index] = block.ctypes.data
                known[index] = weakref.ref(block)

    def call(self, stale: int = 0, clocks: int | None = None) -> int:
        """The program's status. What a signal's handler raises meanwhile is raised from here."""
        status = self._entry(self._blocks, stale, pool_address(), clocks, self._proceed)
        if status == STOPPED:
            raise self._raised.pop()
        return status


def _answers(raised: list[BaseException]) -> Iterator[bool]:
    """Whether to go on. Python runs signal handlers when this resumes, which is inside the `try`.

    In a plain function they would run on entry, and ctypes would swallow what they raise.
    """
    while True:
        try:
            while True:
                yield not raised
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)

"""A stretch of work that the host queues on a GPU without waiting for any of it."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar

from netrt.errors import Error

_Result = TypeVar("_Result")


class Stretch:
    """Gathers what `require` is told in one flag for each GPU, and keeps what was uploaded."""

    def __init__(self, postpones: bool) -> None:
        self.postpones = postpones
        self.constants: dict[Hashable, Any] = {}
        self.failed = False
        self._flags: dict[int, Any] = {}

    def expect(self, gpu: int, holds: Any) -> None:
        self._flags[gpu] = self._flags[gpu] & holds if gpu in self._flags else holds

    def settle(self) -> None:
        """Wait for the flags."""
        flags, self._flags = self._flags, {}
        self.failed = self.failed or not all(flags.values())
        if self.failed:
            raise Error("a check failed on the GPU")


STRETCH: ContextVar[Stretch | None] = ContextVar("STRETCH", default=None)


def run_queued(work: Callable[[], _Result], repeatable: bool) -> _Result:
    """`work()`, with its checks read once at the end if it can be repeated.

    A flag cannot tell which check failed, or on what. A second run that waits for each check can,
    and so raises the error that the CPU would.
    """
    if repeatable:
        stretch = Stretch(postpones=True)
        try:
            return _run_in(stretch, work)
        except Error:
            if not stretch.failed:
                raise
    return _run_in(Stretch(postpones=False), work)


def _run_in(stretch: Stretch, work: Callable[[], _Result]) -> _Result:
    token = STRETCH.set(stretch)
    try:
        return work()
    finally:
        STRETCH.reset(token)
        stretch.settle()  # after an error too: an earlier check may have failed, and caused it

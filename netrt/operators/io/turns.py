"""The concurrent steps of a plan take turns, so that no net sees another's work half done."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Turns:
    """A lock that is granted in order, so that a busy loop cannot starve what it waits for."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._line: deque[int] = deque()  # of threads; it is the first one's turn

    @contextmanager
    def taken(self) -> Iterator[None]:
        token = _HELD.set(self)
        try:
            self._enter()
            yield
        finally:
            self._leave()
            _HELD.reset(token)

    def _enter(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            self._line.append(thread)
            self._changed.wait_for(lambda: self._line[0] == thread)

    def _leave(self) -> None:
        with self._changed:
            self._line.remove(threading.get_ident())
            self._changed.notify_all()


_HELD: ContextVar[Turns | None] = ContextVar("turns", default=None)


@contextmanager
def letting_others_run() -> Iterator[None]:
    """For an operator that may wait for another step."""
    turns = _HELD.get()
    if turns is None:
        yield
        return
    token = _HELD.set(None)
    turns._leave()
    try:
        yield
    finally:
        _HELD.reset(token)
        turns._enter()

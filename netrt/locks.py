"""A lock for work that may still be going on when another thread forks the process."""

import os
import threading
import weakref


class ForkSafeLock:
    """Reentrant. A child finds it free, since the thread that held it does not exist there."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def _free_in_child(self) -> None:
        if self._lock.acquire(blocking=False):  # it is free, or the forking thread's own
            self._lock.release()
        else:
            self._lock = threading.RLock()


def _free_all() -> None:
    for lock in list(_LOCKS):
        lock._free_in_child()


_LOCKS: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)

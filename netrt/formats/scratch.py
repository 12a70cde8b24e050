"""Hidden folders for unfinished files. Those that a kill leaves are removed by a later save."""

import os
import shutil
import socket
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_PREFIX = ".netrt-partial-"
_LOCK = "lock"
# Not every network file system shows one host the locks of another.
_OTHER_HOSTS_SECONDS = 24 * 3600


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder in `parent`, which is locked while it is in use and then removed."""
    own = f"{_PREFIX}{zlib.crc32(socket.gethostname().encode()):08x}-"
    with suppress(OSError):  # one may write to a folder without being able to list it
        for other in parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                if other.name.startswith(own) or _age(other) > _OTHER_HOSTS_SECONDS:
                    _remove_if_abandoned(other)
    while True:  # until the lock is taken, another save may think the folder abandoned
        folder = parent / f"{own}{os.urandom(6).hex()}"
        folder.mkdir()
        try:
            if lock := _locked(folder):
                with lock:
                    yield folder
                return
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _locked(folder: Path) -> BinaryIO | None:
    try:
        lock = (folder / _LOCK).open("wb")
    except FileNotFoundError:
        return None
    if sys.platform != "win32":  # there, being open is what keeps a file from being removed
        with suppress(OSError):  # on a file system without locks, no folder counts as abandoned
            fcntl.flock(lock, fcntl.LOCK_EX)
    if (folder / _LOCK).exists():
        return lock
    lock.close()
    return None


def _remove_if_abandoned(folder: Path) -> None:
    """It raises OSError if the folder is in use."""
    if folder.is_symlink():
        return
    if sys.platform == "win32":
        (folder / _LOCK).unlink(missing_ok=True)
        shutil.rmtree(folder)
        return
    # Made if it is missing, so that a save that has only just begun waits, and then starts anew.
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    with os.fdopen(os.open(folder / _LOCK, flags, 0o666), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)

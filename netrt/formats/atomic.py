"""Saving a file so that a kill or a full disk leaves the previous one whole."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from netrt.errors import Error

__all__: list[str] = []

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """An empty file beside `path`, with its suffix, that replaces it if the block succeeds."""
    with replacing_all([path]) as (temporary,):
        yield temporary


@contextmanager
def replacing_all(paths: Sequence[PathLike]) -> Iterator[list[Path]]:
    """`replacing` for several files: all are on the disk before the first is renamed."""
    drafts: list[_Draft] = []
    try:
        for path in paths:
            drafts.append(_Draft(Path(path)))
        yield [draft.path for draft in drafts]
        for draft in drafts:
            draft.flush()
        for draft in drafts:
            draft.rename()
    except OSError as error:
        names = " and ".join(repr(os.fspath(path)) for path in paths)
        raise Error(f"cannot write {names}: {error.strerror or error}") from None
    finally:
        for draft in drafts:
            draft.discard()


class _Draft:
    def __init__(self, target: Path) -> None:
        if "\0" in str(target):
            raise OSError(errno.EINVAL, "the name holds a null character")
        mode = target.stat().st_mode if target.exists() else None
        if mode is not None and stat.S_ISDIR(mode):
            raise OSError(errno.EISDIR, "it is a folder")
        if mode is not None and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
        # A pipe or a device is written to, since a rename would put a file in its place.
        self._direct = mode is not None and not stat.S_ISREG(mode)
        if self._direct:
            self.path = target
            return
        self._target = Path(os.path.realpath(target))
        name = f".{target.stem[:40]}.partial-{os.urandom(6).hex()}{target.suffix[:16]}"
        self.path = self._target.with_name(name)
        self.path.touch(0o666 if mode is None else 0o600, exist_ok=False)
        self._mode = stat.S_IMODE(self.path.stat().st_mode if mode is None else mode)

    def flush(self) -> None:
        if not self._direct:
            _sync(self.path, os.O_RDWR)
            with suppress(PermissionError):  # not every file system has modes
                self.path.chmod(self._mode)

    def rename(self) -> None:
        if not self._direct:
            self.path.replace(self._target)
            with suppress(OSError):  # not every system can open a folder
                _sync(self._target.parent, os.O_RDONLY)

    def discard(self) -> None:
        if not self._direct:
            with suppress(OSError):
                self.path.unlink()


def _sync(path: Path, flags: int) -> None:
    # In text mode, Windows cuts a final byte 0x1A off a file that it opens for update.
    descriptor = os.open(path, flags | getattr(os, "O_BINARY", 0))
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""Saving a file so that a kill or a full disk leaves the previous one whole."""

import errno
import glob
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from netrt.errors import Error
from netrt.formats.scratch import scratch_folder

PathLike: TypeAlias = str | os.PathLike[str]

_SPARE = ".netrt-spare-"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """An empty file with the suffix of `path`, that replaces it if the block succeeds."""
    with replacing_all([path]) as (temporary,):
        yield temporary


@contextmanager
def replacing_all(paths: Sequence[PathLike]) -> Iterator[list[Path]]:
    """`replacing` for several files: all are on the disk before they are renamed, in order."""
    try:
        with ExitStack() as cleanup:
            drafts = [_Draft(Path(path), cleanup) for path in paths]
            yield [draft.path for draft in drafts]
            for draft in drafts:
                draft.flush()
            for draft in drafts:
                draft.rename()
    except OSError as error:
        shown = [path for path in paths if _SPARE not in Path(path).name]
        names = " and ".join(repr(os.fspath(path)) for path in shown)
        raise Error(f"cannot write {names}: {error.strerror or error}") from None


def spare_path(path: Path, tag: str) -> Path:
    """For a hidden copy of `path`, which keeps two files that belong together whole in a save."""
    return path.with_name(f".{path.name}{_SPARE}{tag}")


def spares_of(path: Path) -> dict[str, Path]:
    """By their tags."""
    prefix = spare_path(path, "").name
    spares = path.parent.glob(f"{glob.escape(prefix)}*")
    return {spare.name.removeprefix(prefix): spare for spare in spares}


def remove_spares(path: Path) -> None:
    with suppress(OSError):
        for spare in spares_of(path).values():
            spare.unlink(missing_ok=True)


def replace_with_data(path: Path, data: Path, write: Callable[[Path, Path, str], None]) -> None:
    """Replace a file and the data file that it names, so that it never names the wrong one.

    `write` takes a draft of each, and the data file's name. Over old data it is called twice.
    """
    for target in [spare_path(data, os.urandom(6).hex())] * data.exists() + [data]:
        with replacing_all([target, path]) as (data_draft, draft):
            write(draft, data_draft, target.name)
    remove_spares(data)


class _Draft:
    def __init__(self, target: Path, cleanup: ExitStack) -> None:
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
        # In a folder of its own, since a library that writes it may make more files beside it.
        folder = cleanup.enter_context(scratch_folder(self._target.parent))
        self.path = folder / f"draft{target.suffix[:16]}"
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


def _sync(path: Path, flags: int) -> None:
    # In text mode, Windows cuts a final byte 0x1A off a file that it opens for update.
    descriptor = os.open(path, flags | getattr(os, "O_BINARY", 0))
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

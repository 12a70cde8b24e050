"""Compiled code on disk. A file that is damaged, or that others could have written, is not used."""

import contextlib
import functools
import hashlib
import os
import stat
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import llvmlite

MOST_FILES, MOST_BYTES = 1024, 1 << 30
_PATIENCE = 2.0  # seconds
_SUFFIX = ".netrt-code"


def cached(description: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives. Apart from netrt itself, it must depend only on `description`."""
    folder = _folder()
    if folder is None:
        return _with_progress(make)
    key = hashlib.sha256(_compiler_digest() + description.encode())
    path = folder / f"{key.hexdigest()}{_SUFFIX}"

    def checksum(payload: bytes) -> bytes:
        return hashlib.sha256(key.digest() + hashlib.sha256(payload).digest()).digest()

    with contextlib.suppress(OSError):
        stored = _read_if_private(path)
        payload = stored[key.digest_size :]
        if stored[: key.digest_size] == checksum(payload):
            with contextlib.suppress(OSError):
                path.touch()
            return payload
    payload = _with_progress(make)
    with contextlib.suppress(OSError):  # a full or read-only disk only costs time
        if len(payload) < MOST_BYTES // 2:
            _write(path, checksum(payload), payload)
            _evict(folder)
    return payload


def _with_progress(make: Callable[[], bytes]) -> bytes:
    """On a terminal, a line tells of work that takes over two seconds."""
    if not (sys.stderr and sys.stderr.isatty()):
        return make()
    from tqdm import tqdm

    done = threading.Event()

    def show() -> None:
        with tqdm(bar_format="netrt: compiling, {elapsed}", delay=_PATIENCE, leave=False) as line:
            while not done.wait(_PATIENCE / 4):
                line.update()

    (thread := threading.Thread(target=show, daemon=True)).start()
    try:
        return make()
    finally:
        done.set()
        thread.join()


def _folder() -> Path | None:
    chosen = os.environ.get("NETRT_CACHE_DIR")
    if chosen is not None:
        return Path(chosen) if chosen else None
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "netrt"
    except RuntimeError:  # a user without a home
        return None


@functools.cache
def _compiler_digest() -> bytes:
    digest = hashlib.sha256(f"{llvmlite.__version__} {sys.version} {object.__basicsize__}".encode())
    package = Path(__file__).parent.parent
    for folder, _, names in sorted(os.walk(package)):
        for name in sorted(name for name in names if name.endswith((".py", ".cuh"))):
            digest.update(Path(folder, name).read_bytes())
    return digest.digest()


def _read_if_private(path: Path) -> bytes:
    # Without waiting, in case it is a pipe.
    with os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)), "rb") as file:
        status = os.fstat(file.fileno())
        private = not hasattr(os, "geteuid") or (
            status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        )
        return file.read() if private and stat.S_ISREG(status.st_mode) else b""


def _write(path: Path, *parts: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # With the same suffix, so that one left by a crash is evicted in time.
    descriptor, name = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(parts)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def _evict(folder: Path) -> None:
    """Remove the files that were used longest ago, until the rest is within the bounds."""
    files = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")]
    size = 0
    for count, (status, path) in enumerate(sorted(files, key=lambda file: -file[0].st_mtime)):
        size += status.st_size
        if count >= MOST_FILES or size > MOST_BYTES:
            path.unlink(missing_ok=True)

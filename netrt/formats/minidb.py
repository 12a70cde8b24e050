"""Caffe2's minidb: records of two little-endian int32 lengths, a key and a value."""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from netrt.errors import Error
from netrt.formats.atomic import PathLike, replacing
from netrt.formats.identify import HEAD_BYTES, FileKind, identify
from netrt.formats.wire import MOST_BYTES

_LENGTHS = struct.Struct("<ii")


def check_db_type(db_type: str) -> None:
    if db_type.lower() != "minidb":
        raise Error(f"expected 'minidb' as the db_type of a checkpoint, got {db_type!r}")


def read_records(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Each key and its value. No length is believed before the file is known to be that long."""
    kind = identify(file.read(HEAD_BYTES))
    size, position = file.seek(0, os.SEEK_END), file.seek(0)
    if kind not in (FileKind.MINIDB, FileKind.UNKNOWN) and not _fits(file, size):
        raise Error(f"expected a minidb file, got {kind}")
    while position < size:
        header = _read_exactly(file, _LENGTHS.size, size)
        key_length, value_length = _LENGTHS.unpack(header)
        if key_length <= 0 or value_length <= 0:
            raise Error(
                f"it is corrupt: the record at byte {position:,} has a key of {key_length:,} "
                f"bytes and a value of {value_length:,}"
            )
        yield _read_exactly(file, key_length, size), _read_exactly(file, value_length, size)
        position = file.tell()


def write_records(path: PathLike, records: Iterable[tuple[bytes, bytes]]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        _write(file, records)


def append_records(path: PathLike, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Add all of them, or after an error none."""
    try:
        size = Path(path).stat().st_size if Path(path).exists() else 0
        try:
            with Path(path).open("ab") as file:
                _write(file, records)
        except BaseException:
            with suppress(OSError):
                os.truncate(path, size)
            raise
    except OSError as error:
        raise Error(f"cannot write {os.fspath(path)!r}: {error.strerror or error}") from None


def _write(file: BinaryIO, records: Iterable[tuple[bytes, bytes]]) -> None:
    for key, value in records:
        if len(value) > MOST_BYTES:
            raise Error(f"a record holds at most 2 GB, got {len(value):,} bytes for {key!r}")
        file.write(_LENGTHS.pack(len(key), len(value)) + key)
        file.write(value)


def _fits(file: BinaryIO, size: int) -> bool:
    """Whether the file starts like a record, whole or cut, although it also looks like another."""
    header = file.read(_LENGTHS.size)
    file.seek(0)
    if len(header) < _LENGTHS.size:
        return header[1:4] == b"\0\0\0"
    key_length, value_length = _LENGTHS.unpack(header)
    return 0 < key_length < max(size, HEAD_BYTES) and value_length > 0 and header[3] == 0


def _read_exactly(file: BinaryIO, count: int, size: int) -> bytes:
    end = file.tell() + count
    data = file.read(count) if end <= size else b""
    if len(data) < count:
        raise Error(f"it is cut short or corrupt: a record reaches byte {end:,} of {size:,}")
    return data

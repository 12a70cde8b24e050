"""Data sets: records of a key and a value, in a minidb file or in an LMDB folder."""

import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from netrt.errors import Error
from netrt.formats import minidb
from netrt.formats.identify import reading

DB_TYPES = ("minidb", "lmdb")
Record = tuple[bytes, bytes]

# LMDB allows a process to open a folder only once. By the data file's device and inode.
_ENVIRONMENTS: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()


def checked_db_type(db_type: str) -> str:
    if db_type.lower() not in DB_TYPES:
        raise Error(f"expected 'minidb' or 'lmdb' as the db_type, got {db_type!r}")
    return db_type.lower()


def read_records(db_type: str, path: str, first_key: bytes = b"") -> Iterator[Record]:
    """A minidb's in the order of writing. An LMDB's in that of their keys, from `first_key` on."""
    if checked_db_type(db_type) == "minidb":
        with reading(path) as file:
            if os.fstat(file.fileno()).st_size:
                yield from minidb.read_records(file)
        return
    with _lmdb_errors("read", path), _environment(path, writable=False).begin() as transaction:
        cursor = transaction.cursor()
        if cursor.set_range(first_key):
            yield from cursor


def create(db_type: str, path: str, keep: bool) -> None:
    """Make sure that there is a database; unless `keep`, an empty one."""
    if checked_db_type(db_type) == "minidb":
        minidb.append_records(path, [])
        if not keep:
            os.truncate(path, 0)
        return
    with _lmdb_errors("write", path):
        environment = _environment(path, writable=True)
        if not keep:
            with environment.begin(write=True) as transaction:
                transaction.drop(environment.open_db(txn=transaction), delete=False)


def add_records(db_type: str, path: str, records: Iterable[Record]) -> None:
    if checked_db_type(db_type) == "minidb":
        minidb.append_records(path, records)
        return
    records = list(records)
    with _lmdb_errors("write", path) as lmdb:
        environment = _environment(path, writable=True)
        while True:
            try:
                with environment.begin(write=True) as transaction:
                    transaction.cursor().putmulti(records)
                return
            except lmdb.MapFullError:
                environment.set_mapsize(2 * environment.info()["map_size"])


@contextmanager
def _lmdb_errors(verb: str, path: str) -> Iterator[Any]:
    try:
        import lmdb
    except ImportError:
        raise Error(
            f"the LMDB {path!r} needs the package lmdb: pip install 'netrt[lmdb]'"
        ) from None
    try:
        yield lmdb
    except (lmdb.Error, OSError, ValueError, Error) as error:
        raise Error(f"cannot {verb} the LMDB {path!r}: {error}") from None


def _environment(path: str, writable: bool) -> Any:
    import lmdb

    data = Path(path, "data.mdb")
    if data.is_file():
        if known := _ENVIRONMENTS.get(_identity(data)):
            if writable and known.flags()["readonly"]:
                raise Error("a reader or a cursor of this process has it open")
            return known
    elif not writable:
        raise Error("expected a folder with a file data.mdb")
    # Readers take no lock, as in Caffe2, so that a data set may be read-only.
    environment = lmdb.open(path, readonly=not writable, lock=writable)
    info = environment.info()
    if data.stat().st_size < (info["last_pgno"] + 1) * environment.stat()["psize"] and not writable:
        raise Error("data.mdb is cut short")  # reading its missing pages would kill the process
    _ENVIRONMENTS[_identity(data)] = environment
    return environment


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino

"""`workspace.C.create_db`: databases with Caffe2's cursors and transactions."""

import enum
import weakref
from pathlib import Path

from netrt.errors import Error
from netrt.formats import databases
from netrt.formats.atomic import PathLike
from netrt.formats.databases import Record

_MOST_PENDING_BYTES = 1 << 26


class Mode(enum.Enum):
    """`write` adds to a database, and `new` replaces it."""

    read = 0
    write = 1
    new = 2


class Cursor:
    """A place among the records, at first that of the first."""

    def __init__(self, db_type: str, path: str) -> None:
        self._db_type, self._path = db_type, path
        self.seek_to_first()

    def supports_seek(self) -> bool:
        return self._db_type == "lmdb"

    def seek(self, key: bytes | str) -> None:
        """Go to the first record whose key is not below this one."""
        if key and not self.supports_seek():
            raise Error("a minidb can only be read from its start")
        self._records = databases.read_records(self._db_type, self._path, _as_bytes(key))
        self.next()

    def seek_to_first(self) -> None:
        self.seek(b"")

    def next(self) -> None:
        self._record = next(self._records, None)

    def valid(self) -> bool:
        return self._record is not None

    def key(self) -> bytes:
        return self._present()[0]

    def value(self) -> bytes:
        return self._present()[1]

    def _present(self) -> Record:
        if self._record is None:
            raise Error(f"the cursor is past the last record of {self._path!r}")
        return self._record


class Transaction:
    """Records are written by `commit`, when the transaction is dropped, and whenever 64 MB wait."""

    def __init__(self, db_type: str, path: str) -> None:
        self._place, self._size = (db_type, path), 0
        self._pending: list[Record] = []
        weakref.finalize(self, _write, *self._place, self._pending)

    def put(self, key: bytes | str, value: bytes | str) -> None:
        record = _as_bytes(key), _as_bytes(value)
        if not all(record):
            raise Error("expected a key and a value that are not empty")
        self._pending.append(record)
        self._size += len(record[1])
        if self._size > _MOST_PENDING_BYTES:
            self.commit()

    def commit(self) -> None:
        _write(*self._place, self._pending)
        self._size = 0


class DB:
    def __init__(self, db_type: str, path: str, mode: Mode) -> None:
        self._place, self._mode = (db_type, path), mode
        self._transactions: weakref.WeakSet[Transaction] = weakref.WeakSet()

    def new_cursor(self) -> Cursor:
        return Cursor(*self._place)

    def new_transaction(self) -> Transaction:
        if self._mode is Mode.read:
            raise Error(f"{self._place[1]!r} was opened with Mode.read")
        self._transactions.add(transaction := Transaction(*self._place))
        return transaction

    def close(self) -> None:
        """Commit the transactions that are still open."""
        for transaction in list(self._transactions):
            transaction.commit()


def create_db(db_type: str, name: PathLike, mode: Mode) -> DB:
    """Open a "minidb" file or an "lmdb" folder."""
    db_type, path = databases.checked_db_type(db_type), str(Path(name).absolute())
    if not isinstance(mode, Mode):
        raise Error(f"expected Mode.read, Mode.write or Mode.new, got {mode!r}")
    if mode is Mode.read:
        next(databases.read_records(db_type, path), None)  # for its errors
    else:
        databases.create(db_type, path, keep=mode is Mode.write)
    return DB(db_type, path, mode)


def _write(db_type: str, path: str, pending: list[Record]) -> None:
    if pending:
        databases.add_records(db_type, path, pending)
        pending.clear()


def _as_bytes(text: bytes | str) -> bytes:
    if not isinstance(text, str | bytes):
        raise Error(f"expected bytes or a string, got {type(text).__name__}")
    return text.encode() if isinstance(text, str) else text

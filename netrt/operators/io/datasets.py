"""Reading batches from a data set."""

import itertools
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.formats.databases import Record, checked_db_type, read_records
from netrt.formats.tensors import tensor_from_proto
from netrt.formats.wire import decode
from netrt.operators.context import Context
from netrt.operators.registry import MANY, no_gradient, operator
from netrt.proto.caffe2_pb2 import TensorProtos


class Reader:
    """A place in a database. It gives every `shards`-th record, and starts over at the end."""

    def __init__(
        self, path: str, db_type: str = "minidb", key: bytes = b"", shards: int = 1, shard: int = 0
    ) -> None:
        self.path, self.db_type = path, db_type
        self._first_key, self._shards, self._shard = key, shards, shard
        self._records = self._rounds(path, db_type, key, shards, shard)  # it opens nothing yet
        self._next: Record | None = None
        self._lock = threading.Lock()

    def __str__(self) -> str:
        return f"a reader of {self.path!r}"

    @property
    def key(self) -> bytes:
        """That of the next record; empty for the first."""
        return self._next[0] if self._next else self._first_key

    def read(self) -> Record:
        with self._lock:
            try:
                record, self._next = self._next or next(self._records), next(self._records)
            except StopIteration:
                raise Error(f"the reader of {self.path!r} has failed: create it anew") from None
            return record

    @staticmethod  # so that a reader that is dropped closes its file at once
    def _rounds(path: str, db_type: str, key: bytes, shards: int, shard: int) -> Iterator[Record]:
        if key:
            yield from itertools.islice(read_records(db_type, path, key), 0, None, shards)
        while True:
            records = itertools.islice(read_records(db_type, path), shard, None, shards)
            if (first := next(records, None)) is None:
                raise Error(f"expected more than {shard} records in {path!r}")
            yield first
            yield from records


@operator("CreateDB", traceable=False, effectful=True)
def create_reader(
    xp: Arrays, *, db: str = "", db_type: str = "leveldb", num_shards: int = 1, shard_id: int = 0
) -> Reader:
    """A reader of the minidb or LMDB `db`, for TensorProtosDBInput or Load.

    It gives the records `shard_id`, `shard_id + num_shards` and so on.
    """
    if not 0 <= shard_id < num_shards:
        raise Error(f"expected a shard_id from 0 and below {num_shards}, got {shard_id}")
    if next(read_records(db_type, db), None) is None:
        raise Error(f"cannot read {db!r}: it is empty")
    return Reader(str(Path(db).absolute()), checked_db_type(db_type), b"", num_shards, shard_id)


@operator("TensorProtosDBInput", outputs=(1, MANY), traceable=False, effectful=True)
def read_batch(xp: Arrays, reader: Any, *, batch_size: int = 0, context: Context) -> list[Array]:
    """The next `batch_size` records, each a TensorProtos with one tensor for each output, stacked.

    A batch size of 0 gives the tensors of one record as they are.
    """
    if not isinstance(reader, Reader):
        raise Error("expected the output of CreateDB as the input")
    if batch_size < 0:
        raise Error(f"expected a batch_size of 0 or more, got {batch_size}")
    _, batch = _read_tensors(reader, len(context.op.output))
    if batch_size:
        check_allocation([batch_size, sum(x.nbytes for x in batch)], np.uint8)
        batch = [np.repeat(x[None], batch_size, axis=0) for x in batch]
    for row in range(1, batch_size):
        key, tensors = _read_tensors(reader, len(batch))
        for name, stacked, x in zip(context.op.output, batch, tensors, strict=True):
            if (x.dtype, x.shape) != (stacked.dtype, stacked.shape[1:]):
                raise Error(
                    f"the record {key!r}: expected {name!r} as {stacked.dtype}"
                    f"{list(stacked.shape[1:])}, like the one before, got {x.dtype}{list(x.shape)}"
                )
            stacked[row, ...] = x
    return [x if x.dtype.hasobject else xp.constant(x, x.dtype) for x in batch]


def _read_tensors(reader: Reader, count: int) -> tuple[bytes, list[Any]]:
    key, value = reader.read()
    try:
        tensors = [tensor_from_proto(tensor) for tensor in decode(TensorProtos, value).protos]
        if len(tensors) != count:
            raise Error(f"expected a tensor for each of {count} outputs, got {len(tensors)}")
    except Error as error:
        raise Error(f"the record {key!r} of {reader.path!r}: {error}") from None
    return key, tensors


no_gradient("CreateDB", "TensorProtosDBInput")

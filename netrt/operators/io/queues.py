"""Queues and counters: what the nets of different threads or steps share."""

import threading
from collections import deque
from typing import Any, TypeVar

import numpy as np

from netrt.devices import Arrays
from netrt.errors import Error
from netrt.operators.context import Context
from netrt.operators.io.turns import letting_others_run
from netrt.operators.registry import MANY, no_gradient, operator

_TRAITS: dict[str, Any] = {
    "traceable": False,
    "effectful": True,
    "mixed_floats": True,
    "any_device": range(MANY),
}
_Shared = TypeVar("_Shared")


class BlobsQueue:
    """Up to `capacity` records of `width` blobs each. Once closed, it is only emptied."""

    def __init__(self, capacity: int, width: int) -> None:
        self._capacity, self._width = capacity, width
        self._records: deque[tuple[Any, ...]] = deque()
        self._changed = threading.Condition()
        self._closed = False

    def __str__(self) -> str:
        return f"a queue with {len(self._records)} of {self._capacity} records"

    def check_width(self, count: int) -> None:
        if count != self._width:
            raise Error(f"expected the {self._width} blobs of a record of this queue, got {count}")

    def put(self, record: tuple[Any, ...]) -> bool:
        """Wait for room. False if the queue is closed and has none."""
        self.check_width(len(record))
        with letting_others_run(), self._changed:
            self._changed.wait_for(lambda: self._closed or len(self._records) < self._capacity)
            if len(self._records) == self._capacity:
                return False
            self._records.append(record)
            self._changed.notify_all()
            return True

    def get(self, seconds: float | None = None) -> tuple[Any, ...] | None:
        """Wait for a record. None if the queue is closed and empty."""
        with letting_others_run(), self._changed:
            if not self._changed.wait_for(lambda: self._closed or self._records, seconds):
                raise Error(f"the queue stayed empty for {seconds:g} seconds")
            self._changed.notify_all()
            return self._records.popleft() if self._records else None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def _made_by(maker: str, kind: type[_Shared], value: object) -> _Shared:
    if not isinstance(value, kind):
        raise Error(f"expected the output of {maker} as the first input")
    return value


def _queue(value: object) -> BlobsQueue:
    return _made_by("CreateBlobsQueue", BlobsQueue, value)


@operator("CreateBlobsQueue", ignores=("enforce_unique_name", "field_names"), **_TRAITS)
def create_queue(xp: Arrays, *, capacity: int = 1, num_blobs: int = 1) -> BlobsQueue:
    """An empty queue for `capacity` records of `num_blobs` blobs each."""
    if capacity < 1 or num_blobs < 1:
        raise Error(f"expected a positive capacity and num_blobs, got {capacity} and {num_blobs}")
    return BlobsQueue(capacity, num_blobs)


@operator("EnqueueBlobs", outputs=(1, MANY), **_TRAITS)
def enqueue(xp: Arrays, queue: object, *record: Any) -> tuple[Any, ...]:
    """Add the other inputs, which are also the outputs, as a record. It waits for room."""
    if not _queue(queue).put(record):
        raise Error("the queue is closed")
    return record


@operator("SafeEnqueueBlobs", outputs=(2, MANY), **_TRAITS)
def safe_enqueue(xp: Arrays, queue: object, *record: Any) -> tuple[Any, ...]:
    """EnqueueBlobs with a last output that is true, in place of an error, if it was closed."""
    return *record, np.array(not _queue(queue).put(record))


@operator("DequeueBlobs", outputs=(1, MANY), **_TRAITS)
def dequeue(
    xp: Arrays, queue: object, *, timeout_secs: float = 0.0, context: Context
) -> tuple[Any, ...]:
    """Take the oldest record. It waits for one, for `timeout_secs` at most if that is positive."""
    _queue(queue).check_width(len(context.op.output))
    record = _queue(queue).get(timeout_secs if 0 < timeout_secs < threading.TIMEOUT_MAX else None)
    if record is None:
        raise Error("the queue is closed and empty")
    return record


@operator("SafeDequeueBlobs", outputs=(2, MANY), **_TRAITS)
def safe_dequeue(
    xp: Arrays, queue: object, *, num_records: int = 1, context: Context
) -> tuple[Any, ...]:
    """Up to `num_records` records, joined on axis 0, and whether the queue is closed and empty.

    In that case the other outputs keep their values.
    """
    names = context.op.output[:-1]
    _queue(queue).check_width(len(names))
    if num_records < 1:
        raise Error(f"expected a positive num_records, got {num_records}")
    records: list[tuple[Any, ...]] = []
    while len(records) < num_records and (record := _queue(queue).get()):
        records.append(record)
    if not records:
        return *map(context.blobs.get, names), np.array(True)
    joined = records[0] if len(records) == 1 else map(xp.concatenate, zip(*records, strict=True))
    return *joined, np.array(False)


@operator("CloseBlobsQueue", outputs=0, **_TRAITS)
def close_queue(xp: Arrays, queue: object) -> tuple[()]:
    """End all waiting on a queue. What it holds can still be taken."""
    _queue(queue).close()
    return ()


class Counter:
    def __init__(self, count: int) -> None:
        self.count, self._lock = count, threading.Lock()

    def __str__(self) -> str:
        return f"a counter at {self.count}"

    def add(self, amount: int) -> int:
        """Returns the count before."""
        with self._lock:
            self.count += amount
            return self.count - amount

    def reset(self, count: int) -> int:
        with self._lock:
            before, self.count = self.count, count
            return before


def _counter(value: object) -> Counter:
    return _made_by("CreateCounter", Counter, value)


@operator("CreateCounter", **_TRAITS)
def create_counter(xp: Arrays, *, init_count: int = 0) -> Counter:
    """A count that threads can share."""
    return Counter(init_count)


@operator("CountUp", **_TRAITS)
def count_up(xp: Arrays, counter: object) -> Any:
    """Add one to a counter. The output is the count before, as an int64 scalar."""
    return np.array(_counter(counter).add(1), np.int64)


@operator("CountDown", **_TRAITS)
def count_down(xp: Arrays, counter: object) -> Any:
    """Take one from a counter. The output is true if there was nothing left."""
    return np.array(_counter(counter).add(-1) <= 0)


@operator("RetrieveCount", **_TRAITS)
def retrieve_count(xp: Arrays, counter: object) -> Any:
    """A counter's count, as an int64 scalar."""
    return np.array(_counter(counter).count, np.int64)


@operator("ResetCounter", outputs=(0, 1), **_TRAITS)
def reset_counter(xp: Arrays, counter: object, *, init_count: int = 0) -> Any:
    """Set a counter. The output is the count before."""
    return np.array(_counter(counter).reset(init_count), np.int64)


no_gradient(
    "CloseBlobsQueue",
    "CountDown",
    "CountUp",
    "CreateBlobsQueue",
    "CreateCounter",
    "DequeueBlobs",
    "EnqueueBlobs",
    "ResetCounter",
    "RetrieveCount",
    "SafeDequeueBlobs",
    "SafeEnqueueBlobs",
)

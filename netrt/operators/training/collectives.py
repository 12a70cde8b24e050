"""Operators that every rank of an MPI job runs together. On a single rank they move nothing.

Each takes many blobs and sends them in few messages, since a message costs more than its bytes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.device import HOST, device_of
from netrt.devices.ranks import HostArray, job
from netrt.errors import Error
from netrt.operators.dtypes import expect_kind
from netrt.operators.registry import MANY, operator
from netrt.operators.shapes import expect_shape

_BUCKET_BYTES = 1 << 24
_COLLECTIVE: dict[str, Any] = {
    "outputs": (1, MANY),
    "traceable": False,
    "effectful": True,
    "mixed_floats": True,
    "any_device": range(MANY),
}


@operator("Broadcast", inputs=(1, MANY), **_COLLECTIVE)
def broadcast(
    xp: Arrays, *blobs: Array, root: int = 0, bucket_bytes: int = _BUCKET_BYTES
) -> tuple[Array, ...]:
    """Each blob as the rank `root` has it. Shapes and types must be the same on all ranks."""
    if any(x.dtype.hasobject for x in blobs):
        raise Error("expected numbers or booleans, got strings")
    ranks = job()
    size = ranks.size if ranks else 1
    if not 0 <= root < size:
        raise Error(f"expected a root below {size}, the number of ranks, got {root}")
    if not ranks:
        return blobs
    ranks.roll_call(f"Broadcast {root} {bucket_bytes} {_layout(blobs)}")
    return _in_buckets(blobs, bucket_bytes, lambda bucket: ranks.broadcast(bucket, root))


@operator("Allreduce", inputs=(1, MANY), **_COLLECTIVE)
def allreduce(
    xp: Arrays, *blobs: Array, average: bool = False, bucket_bytes: int = _BUCKET_BYTES
) -> tuple[Array, ...]:
    """Each blob's sum, or `average`, over the ranks."""
    expect_kind("floats" if average else "numbers", *blobs)
    if not (ranks := job()):
        return blobs

    def reduce(bucket: HostArray) -> None:
        ranks.add_up(bucket)
        if average:
            bucket /= ranks.size

    ranks.roll_call(f"Allreduce {average} {bucket_bytes} {_layout(blobs)}")
    return _in_buckets(blobs, bucket_bytes, reduce)


@operator("SparseAllreduce", inputs=(2, MANY), **_COLLECTIVE)
def sparse_allreduce(xp: Arrays, *pairs: Array, average: bool = False) -> tuple[Array, ...]:
    """The sum, or `average`, over the ranks of sparse gradients, each given as indices and values.

    That is a vector of all ranks' indices in rank order, and their rows. Counts may differ by rank.
    """
    if len(pairs) % 2:
        raise Error(f"expected pairs of indices and values, got {len(pairs)} inputs")
    mine: list[Array] = []
    for indices, values in zip(pairs[::2], pairs[1::2], strict=True):
        expect_kind("integers", indices, what="indices")
        expect_kind("floats", values)
        row = values.shape[indices.ndim :]
        expect_shape("values", values, indices.shape + row)
        mine += [indices.reshape((indices.size,)), values.reshape((indices.size, *row))]
    if not (ranks := job()):
        return tuple(mine)

    message = _packed(mine)
    rows = [(x.dtype.str, x.shape[1:]) for x in mine]
    sizes = ranks.roll_call(f"SparseAllreduce {average} {rows}", message.size)
    of_ranks = [_unpacked(received, mine) for received in ranks.gather(message, sizes)]
    joined = [np.concatenate(parts) for parts in zip(*of_ranks, strict=True)]
    if average:
        for whole in joined[1::2]:
            whole /= ranks.size
    return tuple(map(_beside, joined, mine))


def _layout(blobs: Sequence[Array]) -> object:
    return [(x.dtype.str, x.shape) for x in blobs]


def _on_host(x: Any) -> HostArray:
    return np.asarray(x) if device_of(x) == HOST else device_of(x).arrays.to_host(x)


def _beside(x: Any, like: Array) -> Array:
    """A host array on the device of `like`."""
    moved: Array = x if device_of(like) == HOST else device_of(like).arrays.from_host(x)
    return moved


def _buckets(blobs: Sequence[Array], most_bytes: int) -> Iterator[list[int]]:
    """The blobs' positions, in groups of one type. Only a group of one exceeds `most_bytes`."""
    for dtype in dict.fromkeys(x.dtype for x in blobs):
        bucket: list[int] = []
        filled = 0
        for position, x in enumerate(blobs):
            if x.dtype == dtype:
                if bucket and filled + x.size * dtype.itemsize > most_bytes:
                    yield bucket
                    bucket, filled = [], 0
                bucket.append(position)
                filled += x.size * dtype.itemsize
        yield bucket


def _in_buckets(
    blobs: Sequence[Array], most_bytes: int, exchange: Callable[[HostArray], None]
) -> tuple[Array, ...]:
    """The blobs after `exchange` has changed, in place, a joined copy of each bucket of them."""
    results = list(blobs)
    for positions in _buckets(blobs, most_bytes):
        dtype = blobs[positions[0]].dtype
        wire = np.float32 if dtype == np.float16 else dtype  # MPI cannot add float16
        bucket = np.concatenate([_on_host(blobs[at]) for at in positions], axis=None, dtype=wire)
        exchange(bucket)
        ends = np.cumsum([blobs[at].size for at in positions])
        for at, part in zip(positions, np.split(bucket, ends[:-1]), strict=True):
            results[at] = _beside(
                part.astype(dtype, copy=False).reshape(blobs[at].shape), blobs[at]
            )
    return tuple(results)


def _packed(arrays: Sequence[Array]) -> HostArray:
    """One message: how many rows each array has, then the bytes of each."""
    parts = [np.array([x.shape[0] for x in arrays], np.int64), *map(_on_host, arrays)]
    return np.concatenate([part.ravel().view(np.uint8) for part in parts])


def _unpacked(message: HostArray, like: Sequence[Array]) -> list[HostArray]:
    counts = np.frombuffer(message, np.int64, len(like))
    arrays, start = [], counts.nbytes
    for count, x in zip(counts.tolist(), like, strict=True):
        shape = (count, *x.shape[1:])
        arrays.append(np.frombuffer(message, x.dtype, math.prod(shape), start).reshape(shape))
        start += arrays[-1].nbytes
    return arrays

"""A blob's value to and from BlobProtos, of which a large tensor takes several."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrt.devices.device import Device, device_of
from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.formats.tensors import elements_of, store_elements, stored_dtype
from netrt.formats.wire import MOST_BYTES
from netrt.proto import CPU, CUDA, BlobProto, DeviceOption

TENSOR, STRING = "Tensor", "std::string"
_TENSOR_TYPES = (TENSOR, "TensorCPU", "TensorCUDA")


@dataclass(frozen=True)
class Foreign:
    """A blob that is neither a tensor nor a string, as it is stored."""

    protos: tuple[BlobProto, ...]

    def __str__(self) -> str:
        return f"a blob of Caffe2's type {self.protos[0].type}"


class Encoding(NamedTuple):
    """How a tensor is written."""

    chunk_size: int = 1_000_000  # elements in a BlobProto; 0 for all
    bfloat16: bool = False  # for float32


def count_protos(value: Any, layout: Encoding) -> int:
    if isinstance(value, bytes | Foreign):
        return len(value.protos) if isinstance(value, Foreign) else 1
    return max(1, math.ceil(value.size / layout.chunk_size)) if layout.chunk_size else 1


def blob_to_protos(name: str, value: Any, layout: Encoding) -> Iterator[BlobProto]:
    """`value` is an array on any device, bytes or Foreign."""
    if isinstance(value, bytes):
        yield BlobProto(name=name, type=STRING, content=value)
    elif isinstance(value, Foreign):
        for stored in value.protos:
            proto = BlobProto()
            proto.CopyFrom(stored)
            proto.name = name
            yield proto
    else:
        yield from _tensor_protos(name, value, layout)


def _tensor_protos(name: str, array: Any, layout: Encoding) -> Iterator[BlobProto]:
    device = device_of(array)
    elements = (array if device.gpu is None else device.arrays.to_host(array)).ravel()
    step = layout.chunk_size or elements.size or 1
    if elements[:step].nbytes > MOST_BYTES:
        raise Error(f"a chunk of {name!r} would exceed 2 GB: expected a smaller chunk_size")
    for begin in range(0, elements.size or 1, step):
        proto = BlobProto(name=name, type=TENSOR)
        tensor, piece = proto.tensor, elements[begin : begin + step]
        tensor.name, tensor.dims[:] = name, array.shape
        tensor.segment.begin, tensor.segment.end = begin, begin + piece.size
        tensor.device_detail.CopyFrom(_option_of(device))
        store_elements(tensor, piece, layout.bfloat16)
        yield proto


def _option_of(device: Device) -> DeviceOption:
    if device.gpu is None:
        return DeviceOption(device_type=CPU)
    return DeviceOption(device_type=CUDA, device_id=device.gpu)


class Assembly:
    """One blob, from its BlobProtos in any order. Memory is taken only for what has come."""

    def __init__(self) -> None:
        self.device = DeviceOption()
        self._kind: object = None
        self._shape: tuple[int, ...] = ()
        self._pieces: dict[int, Any] = {}  # by where they start
        self._missing = 0
        self._whole: Any = None

    def add(self, proto: BlobProto) -> None:
        if proto.type in _TENSOR_TYPES:
            tensor = proto.tensor
            self._shape, dtype = tuple(tensor.dims), stored_dtype(tensor)
            check_allocation(self._shape, dtype)
            self.device.CopyFrom(tensor.device_detail)
            size, piece = math.prod(self._shape), elements_of(tensor)
            whole = not tensor.HasField("segment")
            begin, end = (0, size) if whole else (tensor.segment.begin, tensor.segment.end)
            if not 0 <= begin <= end <= size or end - begin != piece.size:
                raise Error(
                    f"{piece.size} values do not fill the elements {begin} to {end} "
                    f"of a tensor of shape {list(self._shape)}"
                )
            self._place((self._shape, dtype), size, begin, piece.size, piece)
        elif proto.type and isinstance(proto.type, str):
            count = proto.content_num_chunks or 1
            if not 0 <= proto.content_chunk_id < count:
                raise Error(f"it is corrupt: it has a chunk {proto.content_chunk_id} of {count}")
            self._place((proto.type, count), count, proto.content_chunk_id, 1, proto)
        else:
            raise Error("it is corrupt: it has no type")

    def value(self) -> NDArray[Any] | bytes | Foreign:
        if self._whole is None:
            raise Error("some of its chunks are missing, as in a file that is cut short")
        whole: NDArray[Any] | bytes | Foreign = self._whole
        return whole

    def _place(self, kind: object, size: int, begin: int, count: int, piece: Any) -> None:
        if self._kind is None:
            self._kind, self._missing = kind, size
        if self._whole is not None or begin in self._pieces or count > self._missing:
            raise Error("it is there more than once")
        if kind != self._kind:
            raise Error("it is corrupt: its chunks differ in type or shape")
        self._pieces[begin] = piece
        self._missing -= count
        if not self._missing:
            self._whole = self._joined()
            self._pieces.clear()

    def _joined(self) -> Any:
        starts = sorted(self._pieces)
        pieces = [self._pieces[start] for start in starts]
        if isinstance(pieces[0], BlobProto):
            if pieces[0].type == STRING:
                return b"".join(proto.content for proto in pieces)
            return Foreign(tuple(pieces))
        if starts != np.cumsum([0, *(piece.size for piece in pieces[:-1])]).tolist():
            raise Error("it is corrupt: its chunks overlap")
        return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces)).reshape(self._shape)

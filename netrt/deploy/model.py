"""A deployed model in memory: what every file format is written from and read into."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from netrt.devices.memory import check_shape
from netrt.formats.tensors import BLOB_DTYPES
from netrt.proto import NetDef

_DTYPES = {dtype.name: dtype for dtype in BLOB_DTYPES}


class TensorType(NamedTuple):
    """The type and shape that an input had at export. Its steps and batch size may vary."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @classmethod
    def from_json(cls, value: Any) -> "TensorType":
        dtype, shape = value
        return cls(_DTYPES[dtype], tuple(map(int, shape)))

    def to_json(self) -> list[object]:
        return [np.dtype(self.dtype).name, list(map(int, self.shape))]

    def zeros(self) -> np.ndarray[Any, Any]:
        """A read-only array of this type, which takes no memory."""
        check_shape(self.shape, self.dtype)
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)


@dataclass(frozen=True)
class Model:
    """A predict net and the blobs that it reads. Neither may be changed once they are in here."""

    net: NetDef
    weights: Mapping[str, Any]  # host arrays, or bytes
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    input_types: Mapping[str, TensorType] = field(default_factory=dict)  # those that are known

"""Arrays to and from TensorProto."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.proto import TensorProto

__all__: list[str] = []

# Each type's dtype and the field that holds its elements.
_TYPES: dict[int, tuple[np.dtype[Any], str]] = {
    TensorProto.FLOAT: (np.dtype(np.float32), "float_data"),
    TensorProto.DOUBLE: (np.dtype(np.float64), "double_data"),
    TensorProto.FLOAT16: (np.dtype(np.float16), "int32_data"),
    TensorProto.BOOL: (np.dtype(np.bool_), "int32_data"),
    TensorProto.INT8: (np.dtype(np.int8), "int32_data"),
    TensorProto.INT16: (np.dtype(np.int16), "int32_data"),
    TensorProto.INT32: (np.dtype(np.int32), "int32_data"),
    TensorProto.INT64: (np.dtype(np.int64), "int64_data"),
    TensorProto.UINT8: (np.dtype(np.uint8), "int32_data"),
    TensorProto.UINT16: (np.dtype(np.uint16), "int32_data"),
    TensorProto.STRING: (np.dtype(object), "string_data"),
}
_DATA_TYPES = {dtype: data_type for data_type, (dtype, _) in _TYPES.items()}

BLOB_DTYPES = frozenset(_DATA_TYPES)


def dtype_of(data_type: int) -> np.dtype[Any]:
    """The dtype for a `TensorProto.DataType`."""
    if data_type not in _TYPES:
        raise Error(f"expected one of the data types {sorted(_TYPES)}, got {data_type}")
    return _TYPES[data_type][0]


def data_type_of(dtype: DTypeLike) -> int:
    """The `TensorProto.DataType` for a dtype."""
    if np.dtype(dtype) not in _DATA_TYPES:
        raise Error(f"a tensor cannot have the type {np.dtype(dtype)}")
    return _DATA_TYPES[np.dtype(dtype)]


def tensor_to_proto(array: NDArray[Any]) -> TensorProto:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    data_type = data_type_of(array.dtype)
    field = _TYPES[data_type][1]
    elements = array.ravel()
    if array.dtype == np.float16:
        elements = elements.view(np.uint16)
    if field == "int32_data":
        elements = elements.astype(np.int32)
    fields: dict[str, Any] = {"data_type": data_type, field: elements.tolist()}
    return TensorProto(dims=array.shape, **fields)


def tensor_from_proto(tensor: TensorProto) -> NDArray[Any]:
    dtype = dtype_of(tensor.data_type)
    stored = getattr(tensor, _TYPES[tensor.data_type][1])
    shape = tuple(tensor.dims)
    if min(shape, default=0) < 0 or math.prod(shape) != len(stored):
        raise Error(f"{len(stored)} values do not fill a tensor of shape {list(shape)}")
    check_allocation(shape, dtype)
    if dtype == np.float16:
        return np.array(stored).astype(np.uint16).view(dtype).reshape(shape)
    return np.array(stored, dtype=object if dtype.hasobject else None).astype(dtype).reshape(shape)

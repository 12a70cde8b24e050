"""Arrays to and from TensorProto."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netrt.devices.memory import check_shape
from netrt.errors import Error
from netrt.formats.wire import extend_repeated, read_repeated
from netrt.proto import TensorProto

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
    tensor = TensorProto(dims=array.shape)
    store_elements(tensor, array.ravel())
    return tensor


def tensor_from_proto(tensor: TensorProto) -> NDArray[Any]:
    shape, elements = tuple(tensor.dims), elements_of(tensor)
    if min(shape, default=0) < 0 or math.prod(shape) != elements.size:
        raise Error(f"{elements.size} values do not fill a tensor of shape {list(shape)}")
    check_shape(shape, elements.dtype)
    return elements.reshape(shape)


def store_elements(tensor: TensorProto, elements: NDArray[Any], bfloat16: bool = False) -> None:
    """Set a tensor's type and data from a vector. `bfloat16` halves float32, and only that."""
    elements = elements.astype(elements.dtype.newbyteorder("="), copy=False)
    tensor.data_type = data_type_of(elements.dtype)  # type: ignore[assignment]
    if bfloat16 and elements.dtype == np.float32:
        tensor.data_format = TensorProto.FMT_BFLOAT16
        bits = np.where(np.isnan(elements), np.float32(np.nan), elements).view(np.uint32)
        tensor.raw_data = ((bits + 0x8000) >> 16).astype("<u2").tobytes()
    else:
        bits = elements.view(np.uint16) if elements.dtype == np.float16 else elements
        extend_repeated(tensor, _TYPES[tensor.data_type][1], bits)


def stored_dtype(tensor: TensorProto) -> np.dtype[Any]:
    is_byte = tensor.data_type == TensorProto.BYTE  # uint8, in older files
    return dtype_of(TensorProto.UINT8 if is_byte else tensor.data_type)


def elements_of(tensor: TensorProto) -> NDArray[Any]:
    """The elements that a tensor holds, in whichever field, as a new vector."""
    dtype = stored_dtype(tensor)
    if tensor.data_format == TensorProto.FMT_BFLOAT16 and dtype == np.float32:
        return (_from_bytes(tensor.raw_data, "<u2").astype(np.uint32) << 16).view(np.float32)
    if tensor.data_format != TensorProto.FMT_PROTOBUF:
        raise Error(f"{dtype} cannot have the data format {tensor.data_format}")
    field = _TYPES[data_type_of(dtype)][1]
    stored = getattr(tensor, field)
    if dtype.hasobject:
        return np.array(list(stored), object)
    if not stored and (data := tensor.byte_data or tensor.raw_data):
        return _from_bytes(data, np.uint8 if dtype == np.bool_ else dtype).astype(dtype)
    elements = read_repeated(stored, np.int32 if field == "int32_data" else dtype)
    if dtype == np.float16:
        return elements.astype(np.uint16).view(dtype)
    return elements.astype(dtype, copy=False)


def _from_bytes(data: bytes, dtype: DTypeLike) -> NDArray[Any]:
    dtype = np.dtype(dtype).newbyteorder("<")
    if len(data) % dtype.itemsize:
        raise Error(f"{len(data)} bytes are no whole number of {dtype.name} values")
    return np.frombuffer(data, dtype)

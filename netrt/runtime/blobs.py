"""How a workspace holds its blobs, and how values get in and out.

An array in a store is never written to, so blobs share memory freely, and an array's identity is
its version. The exception is `writable`, which hands out memory only while no other blob sees it.
"""

import operator
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netrt.devices import copying
from netrt.devices.device import HOST, Device, device_of, gpu_arrays, moved
from netrt.devices.memory import SMALL_BYTES, check_allocation
from netrt.errors import Error
from netrt.formats.tensors import BLOB_DTYPES
from netrt.ir.pytree import flatten, is_array

_NUMERIC_DTYPES = BLOB_DTYPES - {np.dtype(object)}
KIND_OF_ARRAY = operator.attrgetter("__class__", "shape", "dtype")
DLPACK_GPUS = (2, 13)  # kDLCUDA and kDLCUDAManaged


class BlobStore(dict[str, Any]):
    """Blobs by name; None for one without a value. Reads fall through to the parent's."""

    get = Mapping.get  # type: ignore[assignment]  # dict's own does not ask `__missing__`

    def __init__(self, parent: "BlobStore | None" = None) -> None:
        self._parent = parent
        # The ids of the arrays whose memory only one blob sees, in this store and its relatives.
        self._private: set[int] = set() if parent is None else parent._private

    def __missing__(self, name: str) -> Any:
        if self._parent is None:
            raise KeyError(name)
        return self._parent[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or (self._parent is not None and name in self._parent)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*(self._parent or ()), *self.keys()]))

    def __bool__(self) -> bool:
        return True

    def writable(self, name: str) -> Any:
        """A new version of a blob, to be updated in place. It is a copy unless nobody shares it."""
        value = self[name]
        if not super().__contains__(name) or id(value.base) not in self._private:
            value = value.copy()
            self._private.add(id(value))
            weakref.finalize(value, self._private.discard, id(value))
        return value.view()

    def lend(self, name: str) -> Any:
        """A blob's array for others to read. Whatever runs later leaves that memory as it is."""
        x = self[name]
        if not is_array(x) or x.dtype.hasobject:
            raise Error(f"expected numbers or booleans in the blob {name!r}, to share them")
        self.note_written([name])
        if any(stride < 0 for stride in x.strides):  # PyTorch, for one, cannot take those
            with device_of(x).current():
                x = x.copy()
        if isinstance(x, np.ndarray):
            x = x.view()
            x.flags.writeable = False
        return x

    def note_written(self, names: Iterable[str]) -> None:
        """These blobs may be views of others, whose memory is then no longer private."""
        if self._private:
            for array in flatten([self[name] for name in names if name in self]):
                self._private.discard(id(getattr(array, "base", None)))


def device_of_blob(value: object) -> Device | None:
    """Where an array is, or a pytree's first one; None for a blob that holds no array."""
    if type(value) is np.ndarray:
        return HOST
    return next(map(device_of, flatten([value])), None)


def to_blob(name: str, value: object, device: Device) -> Any:
    """A private copy of what a user feeds, contiguous and in the machine's byte order."""
    if type(value) is np.ndarray and device is HOST and value.dtype in _NUMERIC_DTYPES:
        return value.copy() if value.nbytes < SMALL_BYTES else checked_copy(name, value)
    x = _converted(name, value)
    if isinstance(x, bytes) or x.dtype.hasobject:
        return x
    if device_of(x) != device:
        return _placed(name, x, device)
    if device.gpu is None:
        return checked_copy(name, x)
    with device.current():
        copy = x.copy()
    gpu_arrays(device.gpu).wait()  # its owner may write to it at once, on another stream
    return copy


def as_array(name: str, value: object, device: Device) -> Any:
    """What a user hands in, on `device` and in the machine's byte order. Strings stay on the host.

    The result is a new object, so a new version, but it shares the value's memory where it can.
    """
    if type(value) is np.ndarray and device is HOST and value.dtype in _NUMERIC_DTYPES:
        return value.view() if value.flags.aligned else checked_copy(name, value)
    x = _converted(name, value)
    if isinstance(x, bytes) or x.dtype.hasobject or device_of(x) == device:
        return x
    return _placed(name, x, device)


def _converted(name: str, value: object) -> Any:
    """A string, or a new array object on whichever device the value is."""
    if isinstance(value, str | bytes):
        return _encoded(name, value)
    try:
        array = _imported(value)
    except (BufferError, MemoryError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"the blob {name!r} cannot be fed: {error}") from None
    if array.dtype.kind in "OSU":
        check_room(name, array.shape, object)
        strings = [_encoded(name, item) for item in array.flat]
        return np.array(strings, dtype=object).reshape(array.shape)
    dtype = array.dtype.newbyteorder("=")
    if dtype not in _NUMERIC_DTYPES:
        raise Error(f"the blob {name!r} cannot have the type {dtype}")
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype.isnative and array.flags.aligned:
        return array.view()
    check_room(name, array.shape, dtype)
    return array.astype(dtype)


def _imported(value: Any) -> Any:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return np.asarray(value)
    kind, index = value.__dlpack_device__()
    if kind in DLPACK_GPUS:
        return gpu_arrays(index).from_dlpack(value)
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError):  # DLPack has no strings, for one
        if not hasattr(value, "__array__"):
            raise
        return np.asarray(value)


def _placed(name: str, x: Any, device: Device) -> Any:
    """A copy of an array from another device."""
    source = device_of(x)
    try:
        if source == HOST:
            return device.arrays.from_host(x)
        return source.arrays.to_host(x) if device == HOST else moved(x, device)
    except (Error, MemoryError) as error:
        raise Error(f"the blob {name!r} cannot be fed: {error}") from None


def check_room(name: str, shape: Sequence[int], dtype: DTypeLike) -> None:
    try:
        check_allocation(shape, dtype)
    except Error as error:
        raise Error(f"the blob {name!r}: {error}") from None


def checked_copy(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """A view that repeats its elements may be far larger than the memory that it has."""
    check_room(name, array.shape, array.dtype)
    try:
        result = np.empty(array.shape, array.dtype)
    except MemoryError as error:
        raise Error(f"the blob {name!r}: {error}") from None
    copying.copy(result, array)
    return result


def _encoded(name: str, value: object) -> bytes:
    if not isinstance(value, str | bytes):
        raise Error(
            f"expected numbers or strings for the blob {name!r}, got {type(value).__name__}"
        )
    return value.encode() if isinstance(value, str) else bytes(value)


def from_blob(name: str, value: Any) -> Any:
    """A copy on the host; for an opaque blob, a description."""
    if type(value) is np.ndarray:
        return value.copy() if value.nbytes < SMALL_BYTES else checked_copy(name, value)
    if is_array(value):
        return device_of(value).arrays.to_host(value)
    if isinstance(value, bytes):
        return value
    return f"{name}: {'no value yet' if value is None else value}"


def blob_name(name: object) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)

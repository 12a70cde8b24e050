"""The functions of the fake's top level. None has a keyword that CuPy's lacks."""

import numpy as np

from tests.gpu.fake.array import (
    DLPACK_CUDA,
    UFUNCS,
    adopt,
    checked_dtype,
    matmul,
    may_share_memory,
    memory,
    ndarray,
    result,
    wrapped,
    writable,
)
from tests.gpu.fake.machine import MACHINE, note

__all__ = [
    "arange",
    "argsort",
    "array",
    "asarray",
    "ascontiguousarray",
    "asnumpy",
    "broadcast_to",
    "concatenate",
    "copyto",
    "empty",
    "from_dlpack",
    "full",
    "matmul",
    "may_share_memory",
    "ndarray",
    "nonzero",
    "searchsorted",
    "take",
    "where",
    "zeros",
]


def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if isinstance(obj, ndarray):
        if obj.device.id != MACHINE.current:
            obj, copy = obj.copy(order), False
        return obj.astype(obj.dtype if dtype is None else dtype, order, copy=bool(copy))
    host = np.array(obj, dtype, order="F" if order == "F" else "C")
    host = host.astype(checked_dtype(host.dtype.newbyteorder("=")), copy=False)
    note("allocation", "upload" if host.ndim else "kernel", *["sync"] * blocking)
    return adopt(host)


def asarray(a, dtype=None, order=None, *, blocking=False):
    return array(a, dtype, None, order or "K", blocking=blocking)


def asnumpy(a, stream=None, order="C"):
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def ascontiguousarray(a, dtype=None):
    if not isinstance(a, ndarray):
        raise TypeError(f"Unsupported type {type(a)}")
    contiguous = a.astype(a.dtype if dtype is None else dtype, "C", copy=False)
    return contiguous if a.ndim else contiguous.reshape(1)


def from_dlpack(array, *, copy=None):
    kind, device = array.__dlpack_device__()
    if kind != DLPACK_CUDA:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    return adopt(array.__dlpack__(stream=1, copy=copy).array._host.view(), device)


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def full(shape, fill_value, dtype=None):
    x = empty(shape, np.result_type(fill_value) if dtype is None else dtype)
    copyto(x, fill_value, casting="unsafe")
    return x


def zeros(shape, dtype=float):
    return full(shape, 0, dtype)


def copyto(dst, src, casting="same_kind"):
    if isinstance(src, ndarray) and src.device != dst.device:
        src = src.copy()
    note("kernel")
    source = src if isinstance(src, int | float | np.generic) else memory(src)
    with np.errstate(all="ignore"):
        np.copyto(writable(dst), source, casting)


def arange(start, stop=None, step=1, dtype=None):
    values = np.arange(start, stop, step, dtype)
    checked_dtype(values.dtype)
    return result(values)


def broadcast_to(array, shape):
    if not isinstance(array, ndarray):
        raise TypeError(f"Unsupported type {type(array)}")
    return array._view(np.broadcast_to(array._host, shape))


def concatenate(tup, axis=0):
    if len(tup) > 8:
        note("upload")  # of the arrays' addresses
    return result(np.concatenate(list(map(memory, tup)), axis))


def where(condition, x=None, y=None):
    memory(condition)
    return UFUNCS["where"](condition.astype(bool, copy=False), x, y)


def take(a, indices, axis=None):
    extent = a.size if axis is None else a.shape[axis]
    return result(np.take(memory(a), wrapped(indices, extent), axis))


def nonzero(a):
    note("sync")  # for the size of the result
    return tuple(map(result, np.nonzero(memory(a))))


def argsort(a, axis=-1, kind=None):
    return result(np.argsort(memory(a), axis, kind="stable"))


def searchsorted(a, v, side="left"):
    return result(np.searchsorted(memory(a), memory(v), side))


def as_strided(x, shape=None, strides=None):
    shape = x.shape if shape is None else tuple(shape)
    return ndarray(shape, x.dtype, x.data, x.strides if strides is None else tuple(strides))

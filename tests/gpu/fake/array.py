"""The fake's ndarray and element-wise functions.

Where CuPy would let a slip pass at a price (an upload for a list of indices, peer access to another
device's array, a write through a broadcast) or leaves the result undefined, this refuses.
"""

import ctypes
import weakref
from types import SimpleNamespace

import numpy as np

from tests.gpu.fake.loops import LOOPS, choose_loop
from tests.gpu.fake.machine import MACHINE, Device, note

DLPACK_CPU, DLPACK_CUDA = 1, 2
# The live arrays whose addresses were asked for, by device and id: all that a raw kernel may touch.
EXPOSED = weakref.WeakValueDictionary()
_SCALARS = (bool, int, float, np.bool_, np.integer, np.floating)


def checked_dtype(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf" or dtype.itemsize > 8 or not dtype.isnative:
        raise ValueError(f"Unsupported dtype {dtype}")
    return dtype


def adopt(host, device=None, base=None):
    """A device array whose memory is this NumPy array's."""
    x = object.__new__(ndarray)
    x._host, x.base = host, base
    x._device = MACHINE.current if device is None else device
    return x


def result(values):
    """What a kernel gives: a new C-ordered array on the current device, and never a scalar."""
    note("allocation", "kernel")
    return adopt(np.array(values, order="C", copy=None if np.ndim(values) else True))


def memory(x):
    """The NumPy array behind a kernel's operand, which must be on the current device."""
    if not isinstance(x, ndarray):
        raise TypeError(f"Unsupported type {type(x)}")
    if x._device != MACHINE.current:
        raise ValueError(f"the array is on device {x._device}, but {MACHINE.current} is current")
    return x._host


def writable(x):
    host = memory(x)
    if any(stride == 0 and n > 1 for stride, n in zip(x.strides, x.shape, strict=True)) and x.size:
        raise ValueError("threads would race to write to a broadcast array")
    return host


def _operand(x):
    return x if type(x) in (bool, int, float) or isinstance(x, _SCALARS[3:]) else memory(x)


def _kind(operand):
    if type(operand) is int:
        return np.dtype(np.uint64 if operand >= 1 << 63 else np.int64), True
    return np.result_type(operand), type(operand) is float


class ufunc:
    def __init__(self, name):
        self.name, self._numpy = name, getattr(np, name)

    @property
    def types(self):
        return LOOPS[self.name]

    def __call__(self, *args, out=None):
        operands = list(map(_operand, args))
        dtypes, dtype = choose_loop(self.name, tuple(map(_kind, operands)))
        with np.errstate(all="ignore"):
            values = self._numpy(*(np.asarray(x, t) for x, t in zip(operands, dtypes, strict=True)))
        if out is None:
            return result(values.astype(dtype, copy=False))
        note("kernel")
        np.copyto(writable(out), values.astype(dtype, copy=False))
        return out


UFUNCS = {name: ufunc(name) for name in LOOPS}


def wrapped(indices, extent):
    """Indices that are out of range wrap around, with no error."""
    host = memory(indices)
    if host.dtype.kind not in "iu":
        raise IndexError("arrays used as indices must be of integer or boolean type")
    if not extent and host.size:
        raise IndexError("cannot do a non-empty take from an empty axes.")
    return np.asarray(host.astype(np.int64) % max(extent, 1))


def matmul(x1, x2, /, out=None):
    a, b = memory(x1), memory(x2)
    dtype = np.promote_types(a.dtype, b.dtype)
    wide = np.float32 if dtype == np.float16 else dtype
    note("cublas")
    with np.errstate(all="ignore"):
        product = np.matmul(a.astype(wide, copy=False), b.astype(wide, copy=False)).astype(dtype)
    if out is None:
        return result(product)
    if out.shape != product.shape:
        raise ValueError("Output array has an invalid size")
    np.copyto(writable(out), product)
    return out


def may_share_memory(a, b):
    return a.device == b.device and np.may_share_memory(a._host, b._host)


class MemoryPointer:
    def __init__(self, owner, ptr, device_id):
        self._owner, self.ptr, self.device_id = owner, ptr, device_id

    def __int__(self):
        return self.ptr

    def __add__(self, offset):
        return MemoryPointer(self._owner, self.ptr + offset, self.device_id)


class Capsule:
    """What `__dlpack__` gives. Like a real one for a GPU, NumPy cannot take it."""

    def __init__(self, array):
        self.array = array


class ndarray:
    __slots__ = ("__weakref__", "_device", "_host", "base")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        self.base, dtype = None, checked_dtype(dtype)
        if memptr is None:
            note("allocation")
            self._device, self._host = MACHINE.current, np.empty(shape, dtype, order)
            self._host.reshape(-1, order="A").view(np.uint8).fill(0xFF)  # NaN: nobody may read it
            return
        owner = memptr._owner
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        low, high = np.lib.array_utils.byte_bounds(owner)
        buffer = (ctypes.c_char * (high - low)).from_address(low)
        buffer.owner = owner
        self._device = memptr.device_id
        self._host = np.ndarray(shape, dtype, buffer, memptr.ptr - low, strides, order)

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    device = property(lambda self: Device(self._device))
    T = property(lambda self: self._view(self._host.T))

    @property
    def data(self):
        EXPOSED[self._device, id(self._host)] = self._host
        return MemoryPointer(self._host, self._host.ctypes.data, self._device)

    @property
    def flags(self):
        flags = self._host.flags
        return SimpleNamespace(
            c_contiguous=flags.c_contiguous,
            f_contiguous=flags.f_contiguous,
            owndata=self.base is None,
        )

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __repr__(self):
        return repr(self.get())

    def __str__(self):
        return str(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    # Views

    def _view(self, host):
        return adopt(host, self._device, self if self.base is None else self.base)

    def view(self, dtype=None):
        return self._view(self._host.view(self.dtype if dtype is None else checked_dtype(dtype)))

    def transpose(self, *axes):
        return self._view(self._host.transpose(*axes))

    def reshape(self, *shape):
        host = self._host.reshape(*shape)
        if not self.size or np.may_share_memory(host, self._host):
            return self._view(host)
        return self.copy().reshape(*shape)

    def ravel(self):
        return (self if self._host.flags.c_contiguous else self.copy()).reshape(-1)

    def __getitem__(self, slices):
        index, basic = self._index(slices)
        return self._view(self._host[index]) if basic else result(memory(self)[index])

    def __setitem__(self, slices, value):
        index, basic = self._index(slices)
        note("kernel")
        if basic:
            target = writable(self._view(self._host[index]))
        elif len(index) == 1 and index[0].dtype != bool:
            target = memory(self)[index]
            if np.unique(index[0]).size < index[0].size:
                raise ValueError("what is stored at a repeated index is undefined")
        else:
            raise NotImplementedError("the fake assigns through one integer array only")
        with np.errstate(all="ignore"):
            self._host[index] = np.broadcast_to(_operand(value), target.shape)

    def _index(self, slices):
        """NumPy's index, and whether it gives a view."""
        parts = slices if isinstance(slices, tuple) else (slices,)
        if any(isinstance(part, list | np.ndarray) for part in parts):
            raise TypeError("an index on the host would be uploaded")
        if not any(isinstance(part, ndarray) for part in parts):
            return parts if any(part is ... for part in parts) else (*parts, ...), True
        if len(parts) > 1:
            raise NotImplementedError("the fake takes an array only as the whole index")
        if parts[0].dtype == bool:
            note("sync")  # for the size of the result
            return (memory(parts[0]),), False
        return (wrapped(parts[0], len(self)),), False

    # Kernels

    def copy(self, order="C"):
        if self._device == MACHINE.current or not self.size:
            return self.astype(self.dtype, order)
        note("allocation", "peer")
        return adopt(self._host.copy(order))

    def astype(self, dtype, order="K", *, copy=True):
        dtype = checked_dtype(dtype)
        if not copy and dtype == self.dtype and (order == "K" or self._host.flags[order]):
            return self
        note("allocation", "kernel")
        with np.errstate(all="ignore"):
            return adopt(memory(self).astype(dtype, order))

    def fill(self, value):
        note("sync" if isinstance(value, ndarray) else "kernel")  # it is compared with zero
        writable(self)[...] = np.asarray(_operand(value), self.dtype)

    def _reduced(self, name, axis, **keywords):
        if not (axis is None or isinstance(axis, int | tuple)) or axis == ():
            raise TypeError(f"Unsupported axis {axis!r}")
        with np.errstate(all="ignore"):
            return result(getattr(memory(self), name)(axis, **keywords))

    def sum(self, axis=None, dtype=None, *, keepdims=False):
        return self._reduced("sum", axis, dtype=dtype, keepdims=keepdims)

    def cumsum(self, axis=None, dtype=None):
        return self._reduced("cumsum", axis, dtype=dtype)

    def prod(self, axis=None, dtype=None, *, keepdims=False):
        return self._reduced("prod", axis, dtype=dtype, keepdims=keepdims)

    def cumprod(self, axis=None, dtype=None):
        return self._reduced("cumprod", axis, dtype=dtype)

    def max(self, axis=None, *, keepdims=False):
        return self._reduced("max", axis, keepdims=keepdims)

    def min(self, axis=None, *, keepdims=False):
        return self._reduced("min", axis, keepdims=keepdims)

    def all(self, axis=None, *, keepdims=False):
        return self._reduced("all", axis, keepdims=keepdims)

    def any(self, axis=None, *, keepdims=False):
        return self._reduced("any", axis, keepdims=keepdims)

    def __matmul__(self, other):
        return matmul(self, other)

    def __rmatmul__(self, other):
        return matmul(other, self)

    def __array_ufunc__(self, function, method, *inputs, **keywords):
        """CuPy serves NumPy's functions; so does this, for the sake of `np.float32(2) * x`."""
        name = {"divide": "true_divide"}.get(function.__name__, function.__name__)
        if method != "__call__" or keywords or name not in UFUNCS:
            return NotImplemented
        return UFUNCS[name](*inputs)

    def __array_function__(self, function, types, args, kwargs):
        if function is not np.may_share_memory:
            return NotImplemented
        return may_share_memory(*args, **kwargs)

    # Between host and device

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def get(self, stream=None, order="C"):
        if self.size:
            note("download", "sync")
        return self._host.copy(order)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __dlpack_device__(self):
        return DLPACK_CUDA, self._device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device == (DLPACK_CPU, 0) and copy is not False:
            return self.get().__dlpack__(max_version=max_version)
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("unsupported device or copy requested")
        memory(self)  # the taker would wait for another device's stream
        return Capsule(self)


def _add_operators():
    unary = {"neg": "negative", "abs": "absolute", "invert": "invert"}
    comparisons = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
    binary = {
        "add": "add",
        "sub": "subtract",
        "mul": "multiply",
        "truediv": "true_divide",
        "floordiv": "floor_divide",
        "mod": "remainder",
        "pow": "power",
        "and": "bitwise_and",
        "or": "bitwise_or",
        "xor": "bitwise_xor",
        "lshift": "left_shift",
        "rshift": "right_shift",
    }
    for short, name in (unary | comparisons | {"eq": "equal", "ne": "not_equal"} | binary).items():
        f = UFUNCS[name]
        setattr(ndarray, f"__{short}__", lambda *operands, f=f: f(*operands))
        if short in binary:
            setattr(ndarray, f"__r{short}__", lambda x, y, f=f: f(y, x))
            setattr(ndarray, f"__i{short}__", lambda x, y, f=f: f(x, y, out=x))


_add_operators()

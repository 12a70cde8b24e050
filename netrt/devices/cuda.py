"""The array protocol on CuPy, which is imported only when a GPU is asked for."""

import importlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from netrt.devices.arrays import Axes, Shape, Step, StepFunction
from netrt.devices.eager import EagerArrays
from netrt.devices.memory import DeviceMemory, held_to
from netrt.devices.mirrors import Mirrors, may_be_extents
from netrt.devices.queued import STRETCH
from netrt.devices.sliding import widened_half
from netrt.errors import Error

_NO_DEVICE = 100  # cudaErrorNoDevice
_MOST_PARTS = 8  # to concatenate more, CuPy uploads a table of their addresses


def gpu_count() -> int:
    """How many GPUs CuPy can use; 0 without CuPy or a driver."""
    try:
        return _find_gpus()[1]
    except Error:
        return 0


def _find_gpus() -> tuple[Any, int]:
    """CuPy, and the number of its devices."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        state = "is not installed" if absent else f"does not load ({_one_line(error)})"
        raise Error(
            f"CuPy {state}: install netrt with its extra 'cuda12' or 'cuda13', "
            "for the CUDA version that nvidia-smi shows"
        ) from None
    try:
        return cupy, int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:
        if getattr(error, "status", None) == _NO_DEVICE:
            return cupy, 0
        raise Error(
            f"CuPy finds no NVIDIA driver that it can use ({_one_line(error)}): "
            "install one for CuPy's version of CUDA"
        ) from None


def _open(index: int) -> Any:
    """CuPy, once it has run a kernel and a product on this device."""
    cupy, count = _find_gpus()
    if not 0 <= index < count:
        raise Error(f"there is no such device: the driver shows {count} (see CUDA_VISIBLE_DEVICES)")
    try:
        with cupy.cuda.Device(index):
            square = cupy.full((2, 2), 1, np.float32)
            cupy.matmul(square, square)
    except Exception as error:  # CuPy loads NVRTC, headers and cuBLAS only now, and fails many ways
        raise Error(
            f"CuPy cannot run a kernel on it ({_one_line(error)}): if a library is missing, "
            "install the CUDA Toolkit or CuPy's extra 'ctk'"
        ) from error
    return cupy


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


@dataclass(frozen=True)
class _ForeignStream:
    """CUDA's stream protocol, which older versions of PyTorch lack."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


class CudaArrays(EagerArrays):
    """Work is queued on the current stream. All but the transfers expect this device as current."""

    _patch_bytes = 1 << 28  # launches cost more than cache misses

    def __init__(self, index: int) -> None:
        try:
            super().__init__(_open(index))
        except Error as error:
            raise Error(f"cuda:{index} cannot be used, as {error}") from error.__cause__
        self._index = index
        self.mirrors = Mirrors()
        _, size = self.library.cuda.Device(index).mem_info
        self._memory = DeviceMemory(f"cuda:{index}", size)

    @contextmanager
    def current(self) -> Iterator[None]:
        """CuPy allocates and launches on the current device, and arrays are held to its size."""
        with self.library.cuda.Device(self._index), held_to(self._memory):
            yield

    @contextmanager
    def on_stream(self, address: int) -> Iterator[None]:
        """Queue work on another library's stream of this device."""
        with self.current(), self.library.cuda.Stream.from_external(_ForeignStream(address)):
            yield

    def wait(self) -> None:
        """Return when the current stream's work is done.

        A wait for the whole device would spoil a graph that any other thread is capturing.
        """
        with self.current():
            self.library.cuda.get_current_stream().synchronize()

    # Transfers

    def from_host(self, x: NDArray[Any]) -> Any:
        # Without waiting, a copy from pinned memory would race with its owner's next write.
        return self._uploaded(x, blocking=True)

    def to_host(self, x: Any) -> NDArray[Any]:
        with x.device:  # so that the copy is queued behind the work on x
            host: NDArray[Any] = x.get()
        return host

    def from_peer(self, x: Any) -> Any:
        """A copy of another GPU's array. CuPy orders it with the work of neither, so this waits."""
        if not x.size:
            return self._uploaded(np.empty(x.shape, x.dtype))
        with x.device:
            x = x.astype(x.dtype, order="C", copy=False)
            self.library.cuda.get_current_stream().synchronize()
        with self.current():
            copy = x.copy()
        self.wait()  # or x's memory could be used again before it has been read
        return copy

    def from_dlpack(self, x: Any) -> Any:
        """A new object for any library's array on this device, without a copy."""
        if type(x) is self.library.ndarray:  # unlike an import, a view keeps the array's mirror
            return x.view()
        with self.current():
            return self.library.from_dlpack(x)

    def values_of(self, x: Any) -> NDArray[Any]:
        """A copy on the host. It is downloaded unless the array has a mirror."""
        if (mirror := self.mirrors.get(x)) is not None:
            return mirror.copy()
        if stretch := STRETCH.get():
            stretch.settle()  # Python must not act on values that a check has refused
        return self.to_host(x)

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> Any:
        host, stretch = np.array(values, dtype, order="C"), STRETCH.get()
        if stretch is None or host.size <= 1 or host.dtype.hasobject:
            return self._uploaded(host)
        key = self._index, host.dtype, host.shape, host.tobytes()
        if key not in stretch.constants:
            stretch.constants[key] = self._uploaded(host)
        return stretch.constants[key]

    def _uploaded(self, host: NDArray[Any], blocking: bool = False) -> Any:
        if host.dtype.hasobject:
            raise Error("a GPU holds no strings")
        with self.current():
            if host.size == 0:
                x = self.library.empty(host.shape, host.dtype)
            elif host.size == 1:  # it travels as a kernel's argument
                x = self.library.full(host.shape, host.flat[0], host.dtype)
            else:
                x = self.library.array(host, order="C", blocking=blocking)
        if may_be_extents(host):
            self.mirrors.add(x, host.copy())
        return x

    # Values that Python reads

    def from_extents(self, extents: Sequence[int], dtype: DTypeLike) -> Any:
        return self.constant(list(extents), dtype)

    def to_extents(self, x: Any) -> Shape:
        return super().to_extents(x if isinstance(x, np.ndarray) else self.values_of(x))

    def assume(self, condition: Any) -> bool:
        mirror = self.mirrors.get(condition)
        return bool(self.values_of(condition.all()) if mirror is None else mirror.all())

    def require(self, condition: Any, message: str) -> None:
        stretch = STRETCH.get()
        if stretch and stretch.postpones:
            stretch.expect(self._index, condition.all())
        else:
            super().require(condition, message)

    def _check_range(self, indices: Any, rows: int) -> None:
        stretch = STRETCH.get()
        if rows and stretch and stretch.postpones:  # CuPy wraps a bad index, so it does no harm
            stretch.expect(self._index, ((indices >= 0) & (indices < rows)).all())
        else:
            super()._check_range(indices, rows)

    def scan(
        self,
        step: StepFunction,
        steps: int,
        initial: Sequence[Any],
        sequences: Sequence[Any],
        reverse: bool = False,
    ) -> Step:
        """Mirrored rows give a mirrored stack: a backward step reads the forward one's shapes."""
        mirrored: list[list[Any]] = []

        def mirroring(t: Any, carried: list[Any], rows: list[Any]) -> Step:
            result = step(t, carried, rows)
            mirrored.append([self.mirrors.get(x) for x in result.stacked])
            return result

        result = super().scan(mirroring, steps, initial, sequences, reverse)
        for stack, *rows in zip(result.stacked, *mirrored, strict=True):
            if all(row is not None for row in rows):
                self.mirrors.add(stack, np.stack(rows[::-1] if reverse else rows))
        return result

    def _times(self, steps: int) -> Any:
        times = super()._times(steps)
        self.mirrors.add(times, np.arange(steps, dtype=np.int32))
        return times

    # Where NumPy's way is slow on a GPU, waits for it, or gives other bits in each run

    def maximum(self, x: Any, y: Any) -> Any:
        return self.library.maximum(x, y)

    def where(self, condition: Any, x: Any, y: Any) -> Any:
        return self.library.where(condition, x, y)

    def sum(self, x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
        return x if _reduces_nothing(x, axis) else super().sum(x, axis, keepdims)

    def max(self, x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
        return x if _reduces_nothing(x, axis) else super().max(x, axis, keepdims)

    def min(self, x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
        return x if _reduces_nothing(x, axis) else super().min(x, axis, keepdims)

    def concatenate(self, parts: Sequence[Any], axis: int = 0) -> Any:
        if len(parts) > _MOST_PARTS:
            starts = range(0, len(parts), _MOST_PARTS)
            groups = [self.concatenate(parts[at : at + _MOST_PARTS], axis) for at in starts]
            return self.concatenate(groups, axis)
        return super().concatenate(parts, axis)

    def scatter(self, combine: Any, x: Any, indices: Any, updates: Any) -> Any:
        """By sorting the updates. Atomics would add in any order, and their maximum drops NaN."""
        library, count, width = self.library, indices.size, math.prod(x.shape[1:])
        updates = library.broadcast_to(updates, indices.shape + x.shape[1:])
        if not updates.size:
            return x.copy()
        rows = indices.astype(np.int64).ravel()
        order = library.argsort(rows)
        rows = library.take(rows, order)
        sums = library.take(widened_half(updates).reshape(count, width), order, axis=0)
        # Each pass doubles how far back a sum reaches among the updates of its row.
        for reach in (1 << power for power in range((count - 1).bit_length())):
            same_row = (rows[reach:] == rows[:-reach])[:, None]
            further = combine(sums[reach:], sums[:-reach])
            sums[reach:] = library.where(same_row, further, sums[reach:])
        every_row = library.arange(len(x), dtype=np.int64)
        last = library.maximum(library.searchsorted(rows, every_row, side="right") - 1, 0)
        touched = (library.take(rows, last) == every_row)[:, None]
        flat = x.reshape(len(x), width)
        total = library.where(touched, combine(flat, library.take(sums, last, axis=0)), flat)
        return total.astype(x.dtype, copy=False).reshape(x.shape)

    def top_k(self, x: Any, k: int) -> Any:
        """By a whole sort, as picking out the winners first would wait for their number."""
        if not x.size:
            return self.full((*x.shape[:-1], k), 0, np.int64)
        keys = widened_half(x)
        if keys.dtype.kind == "f":  # a radix sort may tell -0 from 0
            keys = self.where(keys != keys, math.inf, self.where(keys == 0, 0, keys))
        # The sort is stable: of equal keys in reverse order, the earliest ends up last.
        rising = self.library.argsort(keys[..., ::-1])
        return (x.shape[-1] - 1 - rising[..., ::-1][..., :k]).astype(np.int64, copy=False)


def _reduces_nothing(x: Any, axis: Axes) -> bool:
    """CuPy does not document a reduction over no axes."""
    return len(axis) == 0 if isinstance(axis, Sequence) else axis is None and x.ndim == 0

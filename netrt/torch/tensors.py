"""Tensors as arrays, and back, in the same memory."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import dlpack

from netrt.devices.device import HOST, Device, device_of, gpu_arrays
from netrt.errors import Error
from netrt.runtime.blobs import as_array

_WIDENED = (torch.float16, torch.bfloat16)
_NUMPY_TYPES: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, name): np.dtype(name)
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
}


def working_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which netrt computes on such a tensor."""
    return torch.float32 if dtype in _WIDENED else dtype


def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in _NUMPY_TYPES:
        raise Error(f"netrt cannot compute in {dtype}")
    return _NUMPY_TYPES[dtype]


def torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def device_for(tensor: Tensor) -> Device:
    return device_named(tensor.device)


def device_named(device: torch.device) -> Device:
    if device.type == "cpu":
        return HOST
    if device.type != "cuda":
        raise Error(f"expected tensors on the CPU or a CUDA device, got {device}")
    index: int | None = device.index
    return Device(torch.cuda.current_device() if index is None else index)


def on_current_stream(device: Device) -> AbstractContextManager[object]:
    """On a GPU netrt then queues its work behind PyTorch's, and neither waits for the other."""
    if device.gpu is None:
        return nullcontext()
    return gpu_arrays(device.gpu).on_stream(torch.cuda.current_stream(device.gpu).cuda_stream)


def check_plain(name: str, tensor: Tensor) -> None:
    """Raise unless an array can hold all that the tensor means."""
    if tensor.is_nested:
        raise Error(f"netrt cannot read {name!r}, a nested tensor: pad it, and pass `lengths`")
    if tensor.layout != torch.strided:
        raise Error(f"netrt cannot read {name!r} in the layout {tensor.layout}: call to_dense()")
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise Error(f"netrt cannot read {name!r}, a {type(tensor).__name__}: pass a plain tensor")
    if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
        raise Error(f"netrt has no forward-mode derivatives, but {name!r} has a tangent")


def to_array(tensor: Tensor) -> Any:
    """A new view each time, so that compiled code packs a weight again."""
    if not tensor.is_cuda:
        return tensor.numpy(force=True)
    return as_array("a tensor", tensor.detach(), device_for(tensor))


def to_tensors(arrays: Iterable[Any], in_use: Iterable[Any]) -> list[Tensor]:
    """Contiguous tensors that PyTorch may write to: none shares memory with another or `in_use`."""
    taken, tensors = {*map(_owner, in_use)}, []
    for array in arrays:
        if (
            _owner(array) in taken
            or not array.flags.c_contiguous
            or not getattr(array.flags, "writeable", True)
        ):
            tensors.append(_to_tensor(array, copy=True))
        else:
            taken.add(_owner(array))
            tensors.append(_to_tensor(array, copy=False))
    return tensors


def _owner(array: Any) -> int:
    while isinstance(array.base, type(array)):
        array = array.base
    return id(array)


def as_tensor(array: Any) -> Tensor:
    """For reading only. It is a copy where PyTorch cannot describe the array."""
    is_odd = any(stride < 0 for stride in array.strides) or not getattr(
        array.flags, "writeable", True
    )
    return _to_tensor(array, copy=is_odd)


def _to_tensor(array: Any, copy: bool) -> Tensor:
    if isinstance(array, np.ndarray):
        return torch.from_numpy(array.copy() if copy else array)
    # CuPy copies to the current device, and has the taker wait for that device's stream.
    with device_of(array).current():
        return dlpack.from_dlpack(array.copy() if copy else array)

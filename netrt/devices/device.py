"""Where an array lives or an operator runs."""

import functools
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from netrt import proto
from netrt.devices.cuda import CudaArrays
from netrt.devices.eager import EagerArrays
from netrt.devices.mirrors import FEW
from netrt.errors import Error


class Device(NamedTuple):
    """The host, or the GPU with this index."""

    gpu: int | None = None

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    @property
    def arrays(self) -> EagerArrays:
        """Raises, and says what to install, for a GPU that cannot be used."""
        return _HOST_ARRAYS if self.gpu is None else gpu_arrays(self.gpu)

    def current(self) -> AbstractContextManager[object]:
        """A context in which this device's arrays can be computed with."""
        return nullcontext() if self.gpu is None else gpu_arrays(self.gpu).current()


HOST = Device()
_HOST_ARRAYS = EagerArrays(np)


@functools.cache
def gpu_arrays(index: int) -> CudaArrays:
    return CudaArrays(index)


def device_from_option(option: proto.DeviceOption | None) -> Device:
    if option is None or option.device_type == proto.CPU:
        return HOST
    if option.device_type == proto.CUDA:
        return Device(option.device_id)
    raise Error(f"expected device type 0 (CPU) or 1 (CUDA), got {option.device_type}")


def parse_device(value: object) -> Device:
    """The device that a user names; None is the host. It need not exist."""
    if value is None or isinstance(value, proto.DeviceOption):
        return device_from_option(value)
    # By its text, so that a Device or a torch.device serves too.
    if match := re.fullmatch(r"cpu|(cuda)(?::([0-9]{1,9}))?", str(value)):
        return Device(int(match[2] or 0)) if match[1] else HOST
    raise Error(f"expected 'cpu', 'cuda', 'cuda:1' or a DeviceOption as the device, got {value!r}")


def device_of(value: Any) -> Device:
    if type(value) is np.ndarray:
        return HOST
    # CuPy may be missing, or be half imported by another thread.
    on_gpu = isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))
    return Device(value.device.id) if on_gpu else HOST


def moved(x: Any, device: Device) -> Any:
    """The array itself if it is on `device`, or else a copy there."""
    source = device_of(x)
    if source == device:
        return x
    if source.gpu is None:  # a loop uploads a constant only once
        return device.arrays.constant(x, x.dtype) if x.size <= FEW else device.arrays.from_host(x)
    if device.gpu is None:
        return gpu_arrays(source.gpu).values_of(x)
    return gpu_arrays(device.gpu).from_peer(x)

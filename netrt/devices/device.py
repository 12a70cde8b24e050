"""Where an array lives or an operator runs."""

import functools
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from netrt import proto
from netrt.devices.cuda import CudaArrays
from netrt.devices.eager import EagerArrays
from netrt.errors import Error

__all__: list[str] = []


class Device(NamedTuple):
    """The host, or the GPU with this index."""

    gpu: int | None = None

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    @property
    def arrays(self) -> EagerArrays:
        return _arrays_on(self.gpu)

    def current(self) -> AbstractContextManager[object]:
        """A context in which this device's arrays can be computed with."""
        arrays = self.arrays
        return arrays.current() if isinstance(arrays, CudaArrays) else nullcontext()


HOST = Device()


@functools.cache
def _arrays_on(gpu: int | None) -> EagerArrays:
    return EagerArrays(np) if gpu is None else CudaArrays(gpu)


def device_from_option(option: proto.DeviceOption | None) -> Device:
    if option is None or option.device_type == proto.CPU:
        return HOST
    if option.device_type == proto.CUDA:
        return Device(option.device_id)
    raise Error(f"expected device type 0 (CPU) or 1 (CUDA), got {option.device_type}")


def device_of(value: object) -> Device:
    cupy = sys.modules.get("cupy")
    return Device(value.device.id) if cupy and isinstance(value, cupy.ndarray) else HOST

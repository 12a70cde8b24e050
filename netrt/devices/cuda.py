"""The array protocol on CuPy. Only this module imports it, and only when a GPU is asked for."""

import importlib
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from netrt.devices.eager import EagerArrays
from netrt.errors import Error

__all__: list[str] = []


def gpu_count() -> int:
    """How many GPUs CuPy can use; 0 without CuPy or a driver."""
    try:
        return int(importlib.import_module("cupy").cuda.runtime.getDeviceCount())
    except (ImportError, RuntimeError):
        return 0


class CudaArrays(EagerArrays):
    _patch_bytes = 1 << 28  # launches cost more than cache misses

    def __init__(self, index: int) -> None:
        if not 0 <= index < gpu_count():
            raise Error(
                f"GPU {index} was asked for, but {gpu_count()} can be used. A GPU needs an NVIDIA "
                "driver and CuPy: install netrt with its extra 'cuda12' or 'cuda13'"
            )
        super().__init__(importlib.import_module("cupy"))
        self._index = index

    def current(self) -> AbstractContextManager[object]:
        """CuPy allocates and launches on the current device."""
        device: AbstractContextManager[object] = self._library.cuda.Device(self._index)
        return device

    def from_host(self, x: np.ndarray[Any, Any]) -> Any:
        with self.current():
            return super().from_host(x)

    def to_host(self, x: Any) -> np.ndarray[Any, Any]:
        host: np.ndarray[Any, Any] = self._library.asnumpy(x)
        return host

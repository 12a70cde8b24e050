"""A strict fake of the module `cupy`, on NumPy: it offers a part of CuPy, and nothing else.

An array's `data.ptr` is an address on the host, so an emulated kernel can use it.
"""

import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from unittest import mock

from netrt.devices.device import gpu_arrays
from tests.gpu.fake import machine, routines
from tests.gpu.fake.array import UFUNCS, MemoryPointer
from tests.gpu.fake.machine import traffic

__all__ = ["installed", "make_module", "traffic"]


def make_module():
    from tests.gpu.emulation import plug_into  # which builds on this package

    cupy = ModuleType("cupy")
    vars(cupy).update(UFUNCS, abs=UFUNCS["absolute"], divide=UFUNCS["true_divide"])
    vars(cupy).update({name: getattr(routines, name) for name in routines.__all__})
    cupy.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=routines.as_strided))
    runtime = SimpleNamespace(
        CUDARuntimeError=machine.CUDARuntimeError,
        getDevice=machine.getDevice,
        getDeviceCount=machine.getDeviceCount,
        setDevice=machine.setDevice,
    )
    cupy.cuda = SimpleNamespace(Device=machine.Device, MemoryPointer=MemoryPointer, runtime=runtime)
    plug_into(cupy)
    return cupy


@contextmanager
def installed(devices=2):
    """In this block `import cupy` gives a new fake. Afterwards netrt remembers none of it."""
    before = sys.modules.get("cupy")
    sys.modules["cupy"] = make_module()
    gpu_arrays.cache_clear()
    try:
        with mock.patch.object(machine.Machine, "devices", devices):
            yield sys.modules["cupy"]
    finally:
        machine.MACHINE.current = 0
        gpu_arrays.cache_clear()
        sys.modules.pop("cupy", None)
        if before is not None:
            sys.modules["cupy"] = before

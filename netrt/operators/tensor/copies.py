"""Copies between devices. On one device none is needed, as no operator writes to its inputs."""

from typing import Any

from netrt.devices import Array, Arrays
from netrt.devices.device import device_of, moved
from netrt.operators.backward import Backward, SparseGradient
from netrt.operators.registry import OPERATORS, gradient, no_gradient, operator

TO_HOST = ("CopyGPUToCPU", "EnsureCPUOutput")


@operator("Copy", moves=(0,))
@operator("CopyCPUToGPU", moves=(0,))
@operator("CopyFromCPUInput", moves=(0,))
def copy_here(xp: Arrays, x: Any) -> Any:
    """X on the operator's device."""
    return x


@operator("CopyGPUToCPU", moves=(0,), on_host=True)
@operator("EnsureCPUOutput", moves=(0,), on_host=True, stops_gradient=True)
def copy_to_host(xp: Arrays, x: Any) -> Any:
    """X on the host."""
    return x


@operator("CopyOnDeviceLike", mixed_floats=True, any_device=(0, 1))
def copy_on_device_like(xp: Arrays, x: Array, like: Array) -> Any:
    """X on the device of the second input."""
    return moved(x, device_of(like))


OPERATORS["CopyOnDeviceLike"].placed_like = 1


@gradient("Copy", "CopyFromCPUInput", "CopyOnDeviceLike")
def _(g: Backward) -> None:
    g.emit("CopyOnDeviceLike", [g.dy(), g.x[0]], [g.dx()])


@gradient("CopyCPUToGPU", "CopyGPUToCPU")
def _(g: Backward) -> None:
    back = "CopyGPUToCPU" if g.op.type == "CopyCPUToGPU" else "CopyCPUToGPU"
    if isinstance(given := g.output_gradients[0], SparseGradient):
        dx = g.dx()
        g.emit(back, [given.indices], [f"{dx}_indices"])
        g.emit(back, [given.values], [f"{dx}_values"])
        g.set_dx(0, SparseGradient(f"{dx}_indices", f"{dx}_values"))
    else:
        g.emit(back, [g.dy()], [g.dx()])


no_gradient("EnsureCPUOutput")

"""The GPU that code is generated for."""

from typing import Any, NamedTuple

from netrt.ir.dims import Extent, evaluate, symbols_of

__all__: list[str] = []

WARP = 32
# In every block. With so few, each thread may have the most registers that CUDA allows: 255.
THREADS = 256


class Target(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # the most that one block can ask for

    @classmethod
    def of(cls, device: Any) -> "Target":
        """The target for a `cupy.cuda.Device`."""
        attributes = device.attributes
        return cls(attributes["MultiProcessorCount"], attributes["MaxSharedMemoryPerBlockOptin"])


def typical(extent: Extent, symbol: int = 64) -> int:
    """A number that stands in for an extent when work is shared out. Any is right, if not quick."""
    if isinstance(extent, int):
        return extent
    return max(1, evaluate(extent, dict.fromkeys(symbols_of(extent), symbol)))


def pieces(count: int, size: int) -> int:
    return -(-count // size)

"""The GPU that code is generated for."""

from typing import Any, NamedTuple

from netrt.ir.dims import Dim, evaluate, symbols_of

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


def typical(dim: Dim, symbol: int = 64) -> int:
    """A number that stands in for a dim when work is shared out. Any is right, if not quick."""
    if isinstance(dim, int):
        return dim
    return max(1, evaluate(dim, dict.fromkeys(symbols_of(dim), symbol)))


def pieces(count: int, size: int) -> int:
    return -(-count // size)

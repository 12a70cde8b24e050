"""The processor that code is generated for."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from netrt.compiler.ir import DType
from netrt.errors import Error

__all__: list[str] = []


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str  # LLVM's list: "+avx2,-avx512f,..."
    threads: int = 1
    cache_bytes: int = 1 << 20  # of one core's second level

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    def lanes(self, dtype: DType) -> int:
        """Elements in a vector register. Narrow types are handled as many at a time as float32."""
        return self.vector_bytes // max(4, dtype.itemsize)


@functools.cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    target = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, _thread_count())
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return target._replace(cache_bytes=int(size.strip().removesuffix("K")) << 10)
    except (OSError, ValueError):
        return target


def _thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("NETRT_NUM_THREADS") or str(cores or 1)
    if not limit.isdecimal() or int(limit) < 1:
        raise Error(f"expected a positive number in NETRT_NUM_THREADS, got {limit!r}")
    return min(cores or 1, int(limit))

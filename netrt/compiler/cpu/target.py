"""The processor that code is generated for."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from netrt.devices.cores import thread_count
from netrt.errors import Error
from netrt.ir.primitives import DType

# The values of NETRT_MAX_ISA: LLVM's processor for each, and the features that it allows.
_SSE2 = "64bit cmov cx8 fxsr mmx sse sse2"
_SSE4 = f"{_SSE2} crc32 cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3"
_AVX = f"{_SSE4} avx xsave"
_AVX2 = f"{_AVX} avx2 bmi bmi2 f16c fma lzcnt movbe"
_AVX512 = f"{_AVX2} avx512bw avx512cd avx512dq avx512f avx512vl"
_X86_LEVELS = {
    "sse2": ("x86-64", _SSE2),
    "sse4": ("x86-64-v2", _SSE4),
    "avx": ("x86-64-v2", _AVX),
    "avx2": ("x86-64-v3", _AVX2),
    "avx512": ("x86-64-v4", _AVX512),
    "avx512vnni": ("x86-64-v4", f"{_AVX512} avx512vnni"),
}
_ARM_LEVELS = {"neon": ("generic", "")}  # every 64-bit ARM has it
_WASM_LEVELS = {"simd128": ("generic", "simd128")}


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str  # LLVM's list: "+avx2,-avx512f,..."
    threads: int = 1
    cache_bytes: int = 1 << 20  # of one core's second level
    small_stack: bool = False  # as an audio thread's may be

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_wasm(self) -> bool:
        return self.triple.startswith("wasm")

    @property
    def levels(self) -> dict[str, tuple[str, str]]:
        """The instruction sets of its family, the oldest first."""
        others = _ARM_LEVELS if self.is_arm else _WASM_LEVELS if self.is_wasm else {}
        return _X86_LEVELS if self.is_x86 else others

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if (self.is_x86 or self.is_wasm) and not self.has("avx512f") else 32

    def lanes(self, dtype: DType) -> int:
        """Elements in a vector register. Narrow types are handled as many at a time as float32."""
        return self.vector_bytes // max(4, dtype.itemsize)

    def capped(self, isa: str) -> "Target":
        """Without the features beyond an instruction set. It gains none that it lacks."""
        if isa not in (levels := self.levels):
            raise Error(f"expected NETRT_MAX_ISA as one of {tuple(levels)}, got {isa!r}")
        cpu, allowed = levels[isa]
        # What is allowed but absent is turned off by name, or the processor would bring it.
        flags = [("+" if self.has(name) else "-") + name for name in allowed.split()]
        return self._replace(cpu=cpu, features=",".join(flags))


@functools.cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    target = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, thread_count())
    if isa := os.environ.get("NETRT_MAX_ISA"):
        target = target.capped(isa)
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return target._replace(cache_bytes=int(size.strip().removesuffix("K")) << 10)
    except (OSError, ValueError):
        return target

"""The processor that code is generated for."""

import functools
from typing import NamedTuple

import llvmlite.binding as llvm

from netrt.compiler.ir import DType

__all__: list[str] = []


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str  # LLVM's list: "+avx2,-avx512f,..."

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
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

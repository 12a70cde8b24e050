"""A call of compiled code, with its kernels entered in a profile."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from netrt.runtime import profiling

if TYPE_CHECKING:
    from netrt.compiler.cpu.executable import Executable
    from netrt.compiler.cuda.executable import Executable as GpuExecutable
    from netrt.compiler.schedule.layout import Binding


def run_timed(
    name: str,
    executable: "Executable | GpuExecutable",
    instance: Any,
    binding: "Binding",
    inputs: Sequence[Any],
    recording: profiling.Profile,
) -> Sequence[Any] | None:
    kernels = getattr(executable, "descriptions", ())  # a GPU's are for its own profiler
    clocks = [np.zeros(1 + len(kernels), np.int64)] if kernels else []
    start = time.perf_counter()
    results: Sequence[Any] | None = instance.run(binding, inputs, *clocks)
    if gpu := getattr(executable, "device", None):
        gpu.arrays.wait()
    profiling.record("region", name, start)
    whole, *ticks = clocks[0].tolist() if clocks else [0]
    tick = recording.events[-1].seconds / max(whole, 1)
    for kernel, count in zip(kernels, ticks, strict=True):
        if count:
            recording.events.append(profiling.Event("kernel", kernel, start, count * tick))
            start += count * tick
    return results

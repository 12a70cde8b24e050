"""Rough cycle counts, which decide how work is shared between threads."""

import math

from netrt.compiler.cpu.target import Target
from netrt.compiler.primitives import Gemm
from netrt.compiler.schedule.kernels import Fused, Kernel
from netrt.ir.dims import Dim, Polynomial, product
from netrt.ir.primitives import Elementwise, Take

TICKS_PER_CYCLE = 256  # costs are polynomials of integers, so they count fractions of a cycle
WORTH_SHARING_CYCLES = 6_000
MEETING_CYCLES = 2_500  # for threads to start a kernel, finish it and see each other's results
SHARED_CACHE_BYTES_PER_CYCLE = 16


def ticks(kernel: Kernel, target: Target) -> Dim:
    elements, cycles_each = _cost(kernel, target)
    return elements * math.ceil(TICKS_PER_CYCLE * cycles_each)


def _cost(kernel: Kernel, target: Target) -> tuple[Dim, float]:
    lanes = target.lanes(kernel.reads[0].dtype)
    if isinstance(kernel, Fused):
        ops = [each.op for each in kernel.instructions]
        arithmetic = sum(op.cycles if isinstance(op, Elementwise) else 0.5 for op in ops)
        views = sum(view.buffer.in_memory for view in {*kernel.reads, *kernel.writes})
        return product(kernel.shape), (arithmetic + views) / lanes
    if isinstance(kernel.op, Gemm):
        *batch, rows, _ = kernel.result.shape
        depth = product(kernel.reads[0].shape[-kernel.op.depth_axes :])
        # Fewer rows than these wait for the panel, and are no quicker.
        rows = rows if isinstance(rows, Polynomial) else max(rows, 4)
        return product([*batch, rows, depth, kernel.result.shape[-1]]), 0.5 / lanes
    moved = kernel.result if isinstance(kernel.op, Take) else kernel.reads[-1]
    return product(moved.shape), 4 / lanes if moved.strides[-1] == 1 else 1.5

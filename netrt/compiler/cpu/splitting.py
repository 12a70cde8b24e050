"""Giving each thread its own batch rows for a whole loop, so that threads never meet in a step."""

from dataclasses import replace

from netrt.compiler.cpu import cost
from netrt.compiler.cpu.target import Target
from netrt.compiler.schedule.kernels import (
    For,
    Kernel,
    Schedule,
    Split,
    kernels_in,
    views_in,
    with_views,
)
from netrt.compiler.schedule.rows import Rows, find_rows, narrowed
from netrt.compiler.schedule.views import Buffer, View
from netrt.ir import dims
from netrt.ir.dims import Dim, symbol
from netrt.ir.regions import Scan, While

_TYPICAL_EXTENT = 16  # stands in for a symbolic one when costs are compared
_PRIVATE_GAP = 128  # elements between two parts' copies of a buffer


def part_symbols(loop: Scan | While) -> tuple[str, str, str]:
    """The symbols for a part's number, its first row and its count of rows."""
    return f"{loop.name}_part", f"{loop.name}_first", f"{loop.name}_rows"


def split_loops(schedule: Schedule, target: Target) -> Schedule:
    body = list(schedule.body)
    for index, scan in enumerate(body):
        if target.threads == 1 or not isinstance(scan, For):
            continue
        kernels = [each for each in scan.body if isinstance(each, Kernel)]
        others = views_in(body[:index] + body[index + 1 :])
        outside = {view.buffer for view in (*others, *schedule.outputs)}
        if len(kernels) == len(scan.body) and (rows := find_rows(kernels, outside)):
            parted = _parted(scan.loop, kernels, rows, outside, target.threads)
            if _cycles(parted, target) < _cycles(scan, target):
                body[index] = parted
    return schedule._replace(body=body)


def _parted(
    loop: Scan, kernels: list[Kernel], rows: Rows, outside: set[Buffer], threads: int
) -> For:
    parts = min(threads, rows.dim) if isinstance(rows.dim, int) else threads
    part, first, own = map(symbol, part_symbols(loop))
    height = rows.dim // parts if isinstance(rows.dim, int) and rows.dim % parts == 0 else own
    # The loop's own buffers exist once for each part, so that no two threads write one cache line.
    private = {
        view.buffer: replace(view.buffer, size=(view.buffer.size + _PRIVATE_GAP) * parts)
        for kernel in kernels
        for view in kernel.writes
        if view.buffer not in outside
    }

    def privately(view: View) -> View:
        if view.buffer not in private:
            return view
        offset = view.offset + part * (view.buffer.size + _PRIVATE_GAP)
        return replace(view, buffer=private[view.buffer], offset=offset)

    body = [
        narrowed(kernel, cut, rows.dim, first, height) if cut else kernel
        for kernel, cut in zip(kernels, rows.cuts, strict=True)
    ]
    return For(loop, [with_views(k, privately) for k in body], Split(rows.dim, parts))


def _cycles(scan: For, target: Target) -> float:
    """The time of one step, with all threads at work."""

    def typical(dim: Dim) -> int:
        values = dict.fromkeys(dims.symbols_of(dim), _TYPICAL_EXTENT)
        if scan.split:
            values[part_symbols(scan.loop)[2]] = -(-typical_rows // scan.split.parts)
        return dims.evaluate(dim, values)

    rows = scan.split.rows if scan.split else 0
    typical_rows = rows if isinstance(rows, int) else _TYPICAL_EXTENT
    kernels = kernels_in(scan.body)
    weights = {
        view.buffer
        for k in kernels
        for view in k.reads
        if view.buffer.kind in ("packed", "constant")
    }
    weight_bytes = sum(typical(buffer.size) * buffer.dtype.itemsize for buffer in weights)
    # Parts each read all the weights. Threads that share kernels each keep a slice in their cache.
    weight_bytes //= 1 if scan.split else target.threads
    cached = weight_bytes <= target.cache_bytes // 2  # the rest is for data, and a sibling thread
    total = 0 if cached else weight_bytes / cost.SHARED_CACHE_BYTES_PER_CYCLE
    for kernel in kernels:
        cycles = typical(cost.ticks(kernel, target)) / cost.TICKS_PER_CYCLE
        shared = not scan.split and cycles > cost.WORTH_SHARING_CYCLES
        total += cycles / target.threads + cost.MEETING_CYCLES if shared else cycles
    return total

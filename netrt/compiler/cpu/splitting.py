"""Giving each thread its own batch rows for a whole loop, so that threads need not meet in a step.

Nothing says which axis is the batch. The first axis of a carried value is a guess, which is
followed from buffer to buffer through the kernels. It holds if no kernel reads a row that is not
its own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from netrt.compiler import extents
from netrt.compiler.cpu import cost
from netrt.compiler.cpu.kernels import Fused, Kernel, Repeat, Schedule, Split, kernels_in
from netrt.compiler.cpu.target import Target
from netrt.compiler.cpu.views import Buffer, View
from netrt.compiler.extents import Extent, Extents, divide, surely_at_least, symbol
from netrt.compiler.ir import Loop

__all__: list[str] = []

_TYPICAL_EXTENT = 16  # stands in for a symbolic one when costs are compared
_PRIVATE_GAP = 128  # elements between two parts' copies of a buffer


def part_symbols(loop: Loop) -> tuple[str, str, str]:
    """The symbols for a part's number, its first row and its count of rows."""
    return f"{loop.name}_part", f"{loop.name}_first", f"{loop.name}_rows"


def split_loops(schedule: Schedule, target: Target) -> Schedule:
    body = list(schedule.body)
    for index, repeat in enumerate(body):
        if target.threads == 1 or not isinstance(repeat, Repeat):
            continue
        kernels = [each for each in repeat.body if not isinstance(each, Repeat)]
        others = kernels_in(body[:index] + body[index + 1 :])
        outside = {view.buffer for kernel in others for view in (*kernel.reads, *kernel.writes)}
        outside |= {view.buffer for view in schedule.outputs}
        if len(kernels) == len(repeat.body) and (rows := _find_rows(kernels, outside)):
            parted = _parted(repeat.loop, kernels, rows, outside, target.threads)
            if _cycles(parted, target) < _cycles(repeat, target):
                body[index] = parted
    return schedule._replace(body=body)


class _Cut(NamedTuple):
    """A kernel's axis as `[outer, rows, inner]`."""

    axis: int
    outer: Extent
    inner: Extent


class _Rows(NamedTuple):
    extent: Extent
    cuts: list[_Cut | None]  # None for a kernel that has nothing to do with the batch


def _find_rows(kernels: list[Kernel], outside: set[Buffer]) -> _Rows | None:
    written = {view.buffer for kernel in kernels for view in kernel.writes}
    for buffer in (view.buffer for kernel in kernels for view in kernel.writes):
        if buffer.carried_rows:
            count, stride = buffer.carried_rows
            if rows := _follow(kernels, count, {buffer: stride}, written, outside):
                return rows
    return None


def _follow(
    kernels: list[Kernel],
    count: Extent,
    strides: dict[Buffer, Extent],
    written: set[Buffer],
    outside: set[Buffer],
) -> _Rows | None:
    """`strides` has, for each buffer that is known to have rows, the distance between them."""
    cuts: list[_Cut | None] = [None] * len(kernels)
    progress = True
    while progress:
        progress = False
        for index, kernel in enumerate(kernels):
            views = [view for view in (*kernel.writes, *kernel.reads) if view.buffer in written]
            known = next((view for view in views if view.buffer in strides), None)
            if cuts[index] or not known:
                continue
            cut = cuts[index] = _cut(known, strides[known.buffer], count)
            if not cut or not _can_cut(kernel, cut, written):
                return None
            for view in views:
                if stride := view.strides[cut.axis] * cut.inner:
                    strides.setdefault(view.buffer, stride)
            progress = True
    for kernel, cut in zip(kernels, cuts, strict=True):
        # What has no rows is computed by every part for itself, so it must be the loop's own.
        if any(v.buffer not in strides and (cut or v.buffer in outside) for v in kernel.writes):
            return None
        for view in (view for view in (*kernel.reads, *kernel.writes) if view.buffer in strides):
            if not cut or not _stays_in_row(view, cut, strides[view.buffer], count):
                return None
    return _Rows(count, cuts)


def _cut(view: View, stride: Extent, count: Extent) -> _Cut | None:
    for axis, (extent, step) in enumerate(zip(view.shape, view.strides, strict=True)):
        inner = divide(stride, step)
        if inner and surely_at_least(inner, 1) and (outer := divide(extent, inner * count)):
            return _Cut(axis, outer, inner)
    return None


def _can_cut(kernel: Kernel, cut: _Cut, written: set[Buffer]) -> bool:
    if isinstance(kernel, Fused):
        return True
    if kernel.op not in ("product", "take") or cut.outer != 1 or cut.axis != 0:
        return False
    whole = kernel.reads[1 if kernel.op == "product" else 0]
    return len(kernel.result.shape) == 2 and whole.buffer not in written


def _stays_in_row(view: View, cut: _Cut, stride: Extent, count: Extent) -> bool:
    """Whether `position // stride % count` is the kernel's own row, for every element."""
    step = view.strides[cut.axis]
    if step * cut.inner != stride:
        return False
    period = stride * count
    low = high = extents.remainder(view.offset, period)
    spans = [*zip(view.shape, view.strides, strict=True)]
    spans[cut.axis] = cut.inner, step
    for extent, distance in spans:
        if divide(distance, period) is None:
            reach = (extent - 1) * distance
            low, high = (low, high + reach) if surely_at_least(distance, 0) else (low + reach, high)
    return surely_at_least(low, 0) and surely_at_least(stride - 1, high)


def _parted(
    loop: Loop, kernels: list[Kernel], rows: _Rows, outside: set[Buffer], threads: int
) -> Repeat:
    parts = min(threads, rows.extent) if isinstance(rows.extent, int) else threads
    part, first, own = map(symbol, part_symbols(loop))
    height = (
        rows.extent // parts if isinstance(rows.extent, int) and rows.extent % parts == 0 else own
    )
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

    def narrowed(kernel: Kernel, cut: _Cut) -> Kernel:
        def spliced(old: Extents, new: Extents) -> Extents:
            return (*old[: cut.axis], *new[cut.outer == 1 :], *old[cut.axis + 1 :])

        def own_rows(view: View) -> View:
            step = view.strides[cut.axis]
            shape = spliced(view.shape, (cut.outer, height * cut.inner))
            strides = spliced(view.strides, (step * cut.inner * rows.extent, step))
            return View(view.buffer, view.offset + first * cut.inner * step, shape, strides)

        if isinstance(kernel, Fused):
            shape = spliced(kernel.shape, (cut.outer, height * cut.inner))
            return _with_views(replace(kernel, shape=shape), own_rows)
        whole = kernel.reads[1 if kernel.op == "product" else 0]
        return _with_views(kernel, lambda view: view if view is whole else own_rows(view))

    body = [narrowed(k, cut) if cut else k for k, cut in zip(kernels, rows.cuts, strict=True)]
    return Repeat(loop, [_with_views(k, privately) for k in body], Split(rows.extent, parts))


def _with_views(kernel: Kernel, change: Callable[[View], View]) -> Kernel:
    if not isinstance(kernel, Fused):
        return replace(kernel, reads=list(map(change, kernel.reads)), result=change(kernel.result))
    instructions = [
        each._replace(
            operands=[change(x) if isinstance(x, View) else x for x in each.operands],
            result=each.result and change(each.result),
        )
        for each in kernel.instructions
    ]
    return replace(kernel, instructions=instructions)


def _cycles(repeat: Repeat, target: Target) -> float:
    """The time of one step, with all threads at work."""

    def typical(extent: Extent) -> int:
        values = dict.fromkeys(extents.symbols_of(extent), _TYPICAL_EXTENT)
        if repeat.split:
            values[part_symbols(repeat.loop)[2]] = -(-typical_rows // repeat.split.parts)
        return extents.evaluate(extent, values)

    rows = repeat.split.rows if repeat.split else 0
    typical_rows = rows if isinstance(rows, int) else _TYPICAL_EXTENT
    kernels = list(kernels_in(repeat.body))
    weights = {view.buffer for k in kernels for view in k.reads if view.buffer.kind == "packed"}
    weight_bytes = sum(typical(buffer.size) * buffer.dtype.itemsize for buffer in weights)
    # Parts each read all the weights. Threads that share kernels each keep a slice in their cache.
    weight_bytes //= 1 if repeat.split else target.threads
    cached = weight_bytes <= target.cache_bytes // 2  # the rest is for data, and a sibling thread
    total = 0 if cached else weight_bytes / cost.SHARED_CACHE_BYTES_PER_CYCLE
    for kernel in kernels:
        cycles = typical(cost.ticks(kernel, target)) / cost.TICKS_PER_CYCLE
        shared = not repeat.split and cycles > cost.WORTH_SHARING_CYCLES
        total += cycles / target.threads + cost.MEETING_CYCLES if shared else cycles
    return total

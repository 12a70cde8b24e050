"""Finding batch rows that never meet, so that a thread or a block can have some to itself.

Nothing says which axis is the batch. The first axis of a carried value is a guess, which is
followed from buffer to buffer through the kernels. It holds if no kernel reads a row that is not
its own.
"""

from dataclasses import replace
from typing import NamedTuple

from netrt.compiler.primitives import Gemm
from netrt.compiler.schedule.kernels import Fused, Kernel, Routine, with_views
from netrt.compiler.schedule.views import Buffer, View
from netrt.ir import dims
from netrt.ir.dims import Dim, Dims, divide, surely_at_least
from netrt.ir.primitives import Take


class Cut(NamedTuple):
    """A kernel's axis as `[outer, rows, inner]`."""

    axis: int
    outer: Dim
    inner: Dim


class Rows(NamedTuple):
    dim: Dim
    cuts: list[Cut | None]  # None for a kernel that has nothing to do with the batch
    strides: dict[Buffer, Dim]  # between the rows of each written buffer that has them


def find_rows(kernels: list[Kernel], outside: set[Buffer]) -> Rows | None:
    """The rows of a loop's kernels. `outside` has the buffers that something else uses too."""
    # One try for each layout: a state that looks far back has a buffer for each of its rows.
    seeds: dict[tuple[Dim, Dim], Buffer] = {}
    for buffer in (view.buffer for kernel in kernels for view in kernel.writes):
        if buffer.carried_rows:
            seeds.setdefault(buffer.carried_rows, buffer)
    for (count, stride), buffer in seeds.items():
        if rows := follow_rows(kernels, count, {buffer: stride}, outside):
            return rows
    return None


def follow_rows(
    kernels: list[Kernel], count: Dim, seeds: dict[Buffer, Dim], outside: set[Buffer]
) -> Rows | None:
    """`seeds` has, for each buffer that is known to have rows, the distance between them."""
    written = {view.buffer for kernel in kernels for view in kernel.writes}
    strides = {buffer: stride for buffer, stride in seeds.items() if buffer in written}
    cuts: list[Cut | None] = [None] * len(kernels)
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
    return Rows(count, cuts, strides)


def _cut(view: View, stride: Dim, count: Dim) -> Cut | None:
    for axis, (dim, step) in enumerate(zip(view.shape, view.strides, strict=True)):
        inner = divide(stride, step)
        if inner and surely_at_least(inner, 1) and (outer := divide(dim, inner * count)):
            return Cut(axis, outer, inner)
    return None


def _can_cut(kernel: Kernel, cut: Cut, written: set[Buffer]) -> bool:
    if isinstance(kernel, Fused):
        return True
    if not isinstance(kernel.op, Gemm | Take) or cut.outer != 1 or cut.axis != 0:
        return False
    is_plain = len(kernel.result.shape) == 2 and all(len(x.shape) <= 2 for x in kernel.reads[:1])
    return is_plain and _whole(kernel).buffer not in written


def _whole(kernel: Routine) -> View:
    """The operand that every row reads all of."""
    return kernel.reads[1 if isinstance(kernel.op, Gemm) else 0]


def _stays_in_row(view: View, cut: Cut, stride: Dim, count: Dim) -> bool:
    """Whether `position // stride % count` is the kernel's own row, for every element."""
    step = view.strides[cut.axis]
    if step * cut.inner != stride:
        return False
    period = stride * count
    low = high = dims.remainder(view.offset, period)
    spans = [*zip(view.shape, view.strides, strict=True)]
    spans[cut.axis] = cut.inner, step
    for dim, distance in spans:
        if divide(distance, period) is None:
            reach = (dim - 1) * distance
            low, high = (low, high + reach) if surely_at_least(distance, 0) else (low + reach, high)
    return surely_at_least(low, 0) and surely_at_least(stride - 1, high)


def narrowed(kernel: Kernel, cut: Cut, rows: Dim, first: Dim, height: Dim) -> Kernel:
    """The kernel's work on `height` of its `rows` rows, from `first` on."""

    def spliced(old: Dims, new: Dims) -> Dims:
        return (*old[: cut.axis], *new[cut.outer == 1 :], *old[cut.axis + 1 :])

    def own_rows(view: View) -> View:
        step = view.strides[cut.axis]
        shape = spliced(view.shape, (cut.outer, height * cut.inner))
        strides = spliced(view.strides, (step * cut.inner * rows, step))
        return View(view.buffer, view.offset + first * cut.inner * step, shape, strides)

    if isinstance(kernel, Fused):
        shape = spliced(kernel.shape, (cut.outer, height * cut.inner))
        return with_views(replace(kernel, shape=shape), own_rows)
    whole = _whole(kernel)
    return with_views(kernel, lambda view: view if view is whole else own_rows(view))

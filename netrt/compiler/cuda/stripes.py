"""A step as one launch, where its one product is too large for a block to have a whole row.

Element-wise work of width H often reads a product only at the columns j, H + j, 2H + j, ... for its
own j. A block can then take a stripe of the js, compute just those columns, and go on with them.
"""

from collections.abc import Iterator
from dataclasses import replace

from netrt.compiler.cuda.blocks import in_blocks
from netrt.compiler.cuda.launch import Launch, Stripes
from netrt.compiler.cuda.spreading import PART
from netrt.compiler.cuda.target import Target
from netrt.compiler.cuda.tiling import PANEL
from netrt.compiler.primitives import Gemm
from netrt.compiler.schedule.kernels import Fused, Kernel, Routine, with_views
from netrt.compiler.schedule.rows import Rows, follow_rows
from netrt.compiler.schedule.views import Buffer, View
from netrt.ir.dims import Dim, divide, symbol

_HEIGHTS, _WIDTHS = (1, 2, 4, 8), [PANEL << power for power in range(5)]
_MOST_STRIPES = 65_535  # CUDA's limit on a grid's second dim


def striped_launches(
    kernels: list[Kernel], rows: Rows | None, outside: set[Buffer], target: Target
) -> Iterator[Launch]:
    """The ways to do all the kernels in one launch, with a block for some rows of each stripe."""
    match [kernel for kernel in kernels if isinstance(kernel, Routine)]:
        case [Routine(op=Gemm()) as product] if product.panel_width:
            at = next(number for number, kernel in enumerate(kernels) if kernel is product)
        case _:
            return
    for tall in _taller(kernels, rows, outside, product.result.shape[0]):
        if launch := in_blocks(kernels, tall, outside, None, target):
            yield from _in_stripes(launch, at)


def _taller(
    kernels: list[Kernel], rows: Rows | None, outside: set[Buffer], count: Dim
) -> Iterator[Rows]:
    """Groups of rows, as rows: a block that has several reads each weight once for all of them."""
    if count == 1 and all(isinstance(n, int) for kernel in kernels for n in kernel.writes[0].shape):
        yield Rows(1, [None] * len(kernels), {})
    for height in _HEIGHTS:
        if rows and (groups := divide(rows.dim, height)):
            seeds = {buffer: stride * height for buffer, stride in rows.strides.items()}
            if found := follow_rows(kernels, groups, seeds, outside):
                yield found


def _in_stripes(launch: Launch, at: int) -> Iterator[Launch]:
    """Every block repeats the stages before the product, and does its stripe of the others.

    What those earlier stages and the product read is safe from other blocks: a step never writes
    to an element that it has read.
    """
    before, product, after = launch.stages[:at], launch.stages[at], launch.stages[at + 1 :]
    assert isinstance(product, Routine)
    if any(view.buffer.kind != "shared" for stage in before for view in stage.writes):
        return
    fused = [stage for stage in after if isinstance(stage, Fused)]
    periods = [*{stage.shape[-1] if stage.shape else 1 for stage in fused}]
    if len(periods) != 1 or not isinstance(period := periods[0], int):
        return
    if not (repeats := divide(product.result.shape[-1], period)):
        return
    striped = {view.buffer for stage in (product, *after) for view in stage.writes}
    views = [product.result, *product.reads[2:], *(v for x in fused for v in (*x.reads, *x.writes))]
    if not all(_keeps_columns(view, period) for view in views if view.buffer in striped):
        return
    for width in _WIDTHS:
        if period % width or period // width > _MOST_STRIPES:
            continue
        own = product.result.shape[0], repeats * width
        narrow = replace(product, result=replace(product.result, shape=own))
        stages = [*before, narrow, *(_stripe_of(stage, width) for stage in fused)]
        yield replace(launch, stages=stages, stripes=Stripes(width, period))


def _keeps_columns(view: View, period: int) -> bool:
    """Whether every element's position and its last index differ by a multiple of the period."""
    axes = zip(view.shape[:-1], view.strides[:-1], strict=True)
    others = [view.offset, *(stride for dim, stride in axes if dim != 1)]
    return view.strides[-1] == 1 and all(divide(each, period) is not None for each in others)


def _stripe_of(stage: Fused, width: int) -> Kernel:
    shape, ndim = (*stage.shape[:-1], width), len(stage.shape)
    starts = (*[0] * (ndim - 1), width * symbol(PART))
    return with_views(replace(stage, shape=shape), lambda x: x.sliced(starts, [1] * ndim, shape))

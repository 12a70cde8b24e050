"""How the elements of a fused kernel are spread over threads."""

from dataclasses import replace
from typing import NamedTuple

from netrt.compiler.cuda.target import THREADS, WARP, Target, pieces, typical
from netrt.compiler.schedule.axes import Axis, merged_axes
from netrt.compiler.schedule.kernels import Fused, Instruction, with_views
from netrt.compiler.schedule.views import View
from netrt.ir.dims import Dim, product, symbol
from netrt.ir.primitives import Reduce

PART = "part"  # the symbol for a block's part of a long reduction, or its stripe
_SECTOR = 8  # so many threads on adjacent float32s waste none of what the cache fetches
_LONG = 1024  # stands in for a symbolic count of terms: too many threads do less harm than too few
_TERMS_WORTH_A_LAUNCH, _FEWEST_TERMS_OF_A_PART = 128, 16  # for each thread


class Spread(NamedTuple):
    """Each kept element has `group` threads, `spacing` apart, which share its reductions."""

    kept: list[Axis]  # the last varies fastest from thread to thread
    reduced: list[Axis]
    group: int
    spacing: int

    @property
    def results(self) -> Dim:
        return product(axis.dim for axis in self.kept)

    @property
    def terms(self) -> Dim:
        return product(axis.dim for axis in self.reduced)

    @property
    def tiles(self) -> int:
        """How many blocks it has work for."""
        return pieces(typical(self.results), THREADS // self.group)


def without_ones(kernel: Fused) -> Fused:
    """The kernel without its axes of dim 1."""
    axes = [axis for axis, dim in enumerate(kernel.shape) if dim != 1]
    shape = tuple(kernel.shape[axis] for axis in axes)
    return with_views(replace(kernel, shape=shape), lambda view: view.transposed(axes))


def spread(kernel: Fused, blocks: int) -> Spread:
    """Neighbouring threads touch neighbouring memory, and groups grow while threads are idle."""
    axes = sorted(merged_axes(kernel), key=_adjacent_views)
    kept, reduced = ([axis for axis in axes if axis.reduced == flag] for flag in (False, True))
    alone = Spread(kept, reduced, 1, 1)
    results, terms = typical(alone.results), typical(alone.terms, _LONG if blocks > 1 else 64)
    along_terms = axes[-1].reduced or results < _SECTOR
    group, most = 1, THREADS if along_terms else THREADS // _SECTOR
    while group < min(terms, most):
        idle = 2 * group * results <= blocks * THREADS
        # Beyond a warp a group needs barriers, which cost as much as a few terms.
        pays = terms > 4 * group or (along_terms and group < WARP)
        if not ((idle and pays) or (along_terms and group < _SECTOR)):
            break
        group *= 2
    return Spread(kept, reduced, group, 1 if along_terms or group == 1 else THREADS // group)


def count_parts(kernel: Fused, target: Target) -> int:
    """Into how many parts to cut reductions that are long, and too few to fill the GPU."""
    shares = spread(kernel, target.multiprocessors)
    terms = typical(shares.terms, _LONG) // shares.group
    parts = min(
        2 * target.multiprocessors // max(shares.tiles, 1), terms // _FEWEST_TERMS_OF_A_PART
    )
    return parts if terms >= _TERMS_WORTH_A_LAUNCH and parts >= 4 else 1


def in_two_stages(kernel: Fused, parts: int) -> tuple[Fused, Fused]:
    """One kernel that reduces each part, and one that reduces the parts. No atomics are needed."""
    first, second = [], []
    for each in kernel.instructions:
        if not isinstance(each.op, Reduce) or each.result is None:
            first.append(each)
            continue
        pairs = zip(kernel.shape, each.result.strides, strict=True)
        kept = tuple(1 if stride == 0 else dim for dim, stride in pairs)
        shape = (parts, *kept)
        partial = View.new(shape, each.dtype)
        first.append(each._replace(result=partial.row(symbol(PART)).broadcast(kernel.shape)))
        result = replace(each.result, shape=shape, strides=(0, *each.result.strides))
        second.append(Instruction(each.op, each.dtype, [partial], result))
    return replace(kernel, instructions=first), without_ones(Fused(shape, second))


def _adjacent_views(axis: Axis) -> int:
    return sum(view.buffer.in_memory and stride in (1, -1) for view, stride in axis.strides.items())

"""The axes that a fused kernel loops over."""

from dataclasses import dataclass

from netrt.compiler.schedule.kernels import Fused
from netrt.compiler.schedule.views import View
from netrt.ir.dims import Dim, typical
from netrt.ir.primitives import Reduce


@dataclass(eq=False)
class Axis:
    dim: Dim
    strides: dict[View, Dim]
    reduced: bool


def merged_axes(kernel: Fused) -> list[Axis]:
    """The kernel's axes, with neighbours joined where every view runs evenly through both."""
    views = [*kernel.reads, *kernel.writes]
    reduction = next((x.result for x in kernel.instructions if isinstance(x.op, Reduce)), None)
    axes: list[Axis] = []
    # In the order of memory: that of the first view which has every element.
    lead = next((x for x in (*kernel.writes, *kernel.reads) if all(x.strides)), views[0])
    for i in sorted(range(len(kernel.shape)), key=lambda i: -abs(typical(lead.strides[i]))):
        dim = kernel.shape[i]
        reduced = reduction is not None and reduction.strides[i] == 0
        axis = Axis(dim, {view: view.strides[i] for view in views}, reduced)
        if axes and all(axes[-1].strides[view] == dim * s for view, s in axis.strides.items()):
            axis.dim = dim * axes.pop().dim
        axes.append(axis)
    return axes or [Axis(1, dict.fromkeys(views, 0), reduced=False)]

"""Writes in place as new values.

A write to a part is kept aside until something reads across it. So `out[:, t] = h` in a loop ends
as one concatenation, and reading `out[:, t - 1]` gives the very value that was written there.
"""

import bisect
from collections.abc import Callable

from netrt.torch.replay.blocks import Operand, Slot, Type, Unreplayable, aten
from netrt.torch.replay.views import View, Views, narrow, permute

# From an operation, its result's type, its operands and its arguments.
Emit = Callable[[object, Type, list[Operand], tuple[object, ...]], Operand]


class Memory:
    """What a tensor and all its views hold: `value`, but for the parts that have been written."""

    __slots__ = ("_parts", "_starts", "value")

    def __init__(self, value: Operand) -> None:
        self.value = value
        self._parts: dict[View, Memory] = {}  # disjoint ranges of one axis, or any one view
        self._starts: list[tuple[int, View]] = []  # in order, if they are ranges

    def read(self, views: Views, emit: Emit) -> Operand:
        if self._parts:
            if views and views[0] in self._parts:
                return self._parts[views[0]].read(views[1:], emit)
            if not (views and self._is_beside(views[0])):
                self._merge(emit)
        value = self.value
        return value.viewed(*views) if value.views else Operand(value.node, value.result, views)

    def write(self, views: Views, value: Operand, emit: Emit) -> None:
        if not views:
            self.value, self._parts, self._starts = value, {}, []
            return
        if (first := views[0]) not in self._parts:
            if first.kind == "expand":
                raise Unreplayable("it writes to an expanded tensor")
            if self._parts and not self._is_beside(first):
                self._merge(emit)
            self._parts[first] = Memory(self.value.viewed(first))
            if _is_range(first):
                bisect.insort(self._starts, (first.start, first))
        self._parts[first].write(views[1:], value, emit)

    def _is_beside(self, view: View) -> bool:
        starts = self._starts
        if not (starts and _is_range(view) and view.axis == starts[0][1].axis):
            return False
        at = bisect.bisect(starts, (view.start,))
        clears_last = at == 0 or _end(starts[at - 1][1]) <= view.start
        return clears_last and (at == len(starts) or _end(view) <= starts[at][0])

    def _merge(self, emit: Emit) -> None:
        old, parts = self.value, {view: x.read((), emit) for view, x in self._parts.items()}
        view, part = next(iter(parts.items()))
        axis, both = view.axis, (Slot.TENSOR, Slot.TENSOR)
        if view.kind == "reshape":
            new = part.viewed(View("reshape", old.shape))
        elif view.kind == "permute":
            new = part.viewed(permute(part.shape, [*map(view.order.index, range(len(view.order)))]))
        elif view.kind == "detach":
            new = part
        elif len(parts) == 1 and view.shape[axis] == 1:  # so that its place may differ by the step
            row = part.viewed(View("reshape", view.shape[:axis] + view.shape[axis + 1 :]))
            new = emit(aten.select_scatter.default, old.type, [old, row], (*both, axis, view.start))
        elif not self._starts:
            span = axis, view.start, view.start + view.shape[axis] * view.step, view.step
            new = emit(aten.slice_scatter.default, old.type, [old, part], (*both, *span))
        else:
            pieces, end = [], 0
            for start, each in [*self._starts, (old.shape[axis], None)]:
                if start > end:
                    pieces.append(old.viewed(narrow(old.shape, axis, end, start - end)))
                if each:
                    pieces.append(parts[each])
                    end = _end(each)
            new = emit(aten.cat.default, old.type, pieces, ((Slot.TENSOR,) * len(pieces), axis))
        self.write((), new, emit)


def _is_range(view: View) -> bool:
    return view.kind == "narrow" and view.step == 1


def _end(view: View) -> int:
    return view.start + view.shape[view.axis]

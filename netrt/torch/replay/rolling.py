"""Rolling the runs of nodes that repeat into loops, inner ones first.

Equal operations only suggest a loop. The data flow of every step is checked: an operand is from the
same step, from one at a fixed distance before it, or from outside the loop.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from netrt.torch.replay.blocks import Block, Loop, Node, Operand, Slot, Special, aten
from netrt.torch.replay.bodies import STEADY, LoopBuilder, differ_only_in_starts
from netrt.torch.replay.periods import repeats
from netrt.torch.replay.views import View, for_each_row, move_axis, narrow

FEWEST_STEPS = 6

# Where an operation may have a Python number that differs from step to step.
_NUMBERS = {
    **dict.fromkeys(["add", "sub", "rsub", "mul", "div", "remainder", "fill"], (1,)),
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge", "full", "full_like"], (1,)),
    "pow": (0, 1),
    "scalar_tensor": (0,),
    "masked_fill": (2,),
    "select_scatter": (3,),
}


def rolled(
    nodes: Sequence[Node], outputs: Sequence[Operand], literal: Callable[[Tensor], Operand]
) -> Block:
    """The block has no inputs of its own. The nodes are used up."""
    names: dict[Hashable, int] = {}
    tokens: dict[Node, int] = {}
    while True:
        tokens = {
            x: tokens[x]
            if x in tokens and x.op is not aten.cat.default
            else names.setdefault(_token(x), len(names))
            for x in nodes
        }
        current = _Pass(nodes, literal)
        if not any(current.roll(*each) for each in repeats([*tokens.values()], FEWEST_STEPS)):
            return Block((), nodes, outputs)
        nodes, outputs = current.finish(), [*map(current.moved, outputs)]


def _token(node: Node) -> Hashable:
    """Equal for nodes that could be the same one in two steps."""
    arguments = node.arguments
    for place in _number_places(node.op):
        if place < len(arguments) and type(arguments[place]) in (bool, int, float):
            arguments = (*arguments[:place], type(arguments[place]), *arguments[place + 1 :])
    types = tuple([x.type for x in node.operands])
    return node.op, arguments, node.keywords, types, node.types, node.layout


@functools.lru_cache(1024)
def _number_places(op: Any) -> Sequence[int]:
    name = getattr(op, "overloadpacket", None)
    return (1,) if op is Special.CHECK else _NUMBERS.get(str(name)[5:].rstrip("_"), ())


class _Pass:
    """Rolls all the runs of one period."""

    def __init__(self, nodes: Sequence[Node], literal: Callable[[Tensor], Operand]) -> None:
        self._nodes, self._literal = nodes, literal
        self._places = {node: place for place, node in enumerate(nodes)}
        self._done: list[Node] = []
        self._next = self._updated = 0  # places among the old nodes
        # For a node that is now in a loop: that, the step, and the first of its results there.
        self._moved: dict[Node, tuple[Node, int, int]] = {}

    def roll(self, period: int, runs: Sequence[range]) -> bool:
        for run in runs:
            start = max(run.start, self._next)
            if spare := (run.stop - start) % period:  # the steps begin at either end's phase
                start = min(
                    start, start + spare, key=lambda at: self._crossing(at + period, period)
                )
            while (most := (run.stop - start) // period) >= FEWEST_STEPS:
                if (steps := self._steps(start, period, most)) >= FEWEST_STEPS:
                    self._add_loop(start, period, steps)
                start += period * (steps if steps >= FEWEST_STEPS else 1)
        return bool(self._moved)

    def finish(self) -> list[Node]:
        self._update(len(self._nodes))
        return [*self._done, *self._nodes[self._next :]]

    def moved(self, x: Operand) -> Operand:
        if x.node not in self._moved:
            return x
        loop, step, first = self._moved[x.node]
        row = narrow((loop.op.steps, *(shape := x.whole[0])), 0, step, 1)
        return Operand(loop, first + x.result, (row,)).viewed(View("reshape", shape), *x.views)

    def _update(self, end: int) -> None:
        """Up to there, nodes read the loops so far."""
        for node in self._nodes[self._updated : end] if self._moved else ():
            node.operands = [*map(self.moved, node.operands)]
            if node.op is aten.cat.default:
                _join_rows(node)
        self._updated = max(self._updated, end)

    def _crossing(self, start: int, period: int) -> int:
        """The elements that a step which starts there takes from the one before."""
        read = {x[:2]: x for node in self._nodes[start : start + period] for x in node.operands}
        carried = (
            x for x in read.values() if start - period <= self._places.get(x.node, -period) < start
        )
        return sum(torch.Size(x.whole[0]).numel() for x in carried)

    def _steps(self, start: int, period: int, most: int) -> int:
        """How many have the data flow of the `STEADY` one."""
        nodes, places = self._nodes, self._places
        first = start + STEADY * period
        self._update(first + period)
        # For an operand from within the loop, the place that it has in step 0, which may be before.
        pattern = [
            [
                (x, at - STEADY * period if (at := places.get(x.node, -1)) >= start else None)
                for x in node.operands
            ]
            for node in nodes[first : first + period]
        ]
        # A view that stands still at first may not move later: that is an outer loop's next step.
        moving = {
            y
            for before, node in zip(
                nodes[first - period : first], nodes[first : first + period], strict=True
            )
            for x, y in zip(before.operands, node.operands, strict=False)
            if x.views != y.views
        }
        for step in range(most):
            shift = step * period
            self._update(start + shift + period)
            for node, expected in zip(
                nodes[start + shift : start + shift + period], pattern, strict=True
            ):
                if len(node.operands) != len(expected):
                    return step
                for x, (like, place) in zip(node.operands, expected, strict=True):
                    if place is not None and place + shift < start:  # a carry's first value
                        if places.get(x.node, -1) >= start or x.type != like.type:
                            return step
                    elif (
                        x.node is not (like.node if place is None else nodes[place + shift])
                        or x.result != like.result
                        or (
                            x.views != like.views
                            and (
                                (place is not None and place < start)
                                or like not in moving
                                or not differ_only_in_starts(x, like)
                            )
                        )
                    ):
                        return step
        return most

    def _add_loop(self, start: int, period: int, steps: int) -> None:
        end = start + steps * period
        rows = [self._nodes[at : at + period] for at in range(start, end, period)]
        self._done += self._nodes[self._next : start]
        loop = LoopBuilder(rows, self._literal, self._done).build()
        self._done.append(loop)
        firsts = [0, *itertools.accumulate(len(node.types) for node in rows[0])]
        for step, row in enumerate(rows):
            self._moved.update(
                {node: (loop, step, at) for node, at in zip(row, firsts, strict=False)}
            )
        self._next = self._updated = end


def _join_rows(cat: Node) -> None:
    """Parts that are consecutive rows of a loop's stack become one."""
    assert cat.types[0]
    axis = (*cat.arguments, dict(cat.keywords).get("dim", 0))[1] % len(cat.types[0][0])
    groups: list[list[Operand]] = []
    for x in cat.operands:
        if groups and _follows(groups[-1], x) and len(x.shape) == len(cat.types[0][0]):
            groups[-1].append(x)
        else:
            groups.append([x])
    cat.operands = [_joined(rows, axis) if rows[1:] else rows[0] for rows in groups]
    cat.arguments, cat.keywords = ((Slot.TENSOR,) * len(groups), axis), ()


def _is_row(x: Operand) -> bool:
    is_stack = type(x.node.op) is Loop and bool(x.views)
    return is_stack and x.views[0] == narrow(x.whole[0], 0, x.views[0].start, 1)


def _follows(rows: Sequence[Operand], x: Operand) -> bool:
    last = rows[-1]
    if x[:2] != last[:2] or x.views[1:] != last.views[1:] or not (_is_row(x) and _is_row(last)):
        return False
    step = x.views[0].start - last.views[0].start
    return step != 0 and (len(rows) == 1 or step == rows[1].views[0].start - rows[0].views[0].start)


def _joined(rows: Sequence[Operand], axis: int) -> Operand:
    (node, result, (first, *views)), count, shape = rows[0], len(rows), rows[0].shape
    step = rows[1].views[0].start - first.start
    return Operand(node, result).viewed(
        narrow(rows[0].whole[0], 0, first.start, count, step),
        View("reshape", (count, *first.shape)),
        *(for_each_row(view, count) for view in views),
        move_axis((count, *shape), 0, axis),
        View("reshape", (*shape[:axis], count * shape[axis], *shape[axis + 1 :])),
    )

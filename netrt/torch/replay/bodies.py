"""Making one loop of steps whose data flow agrees, and taking out of a block what nothing needs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from netrt.torch.replay.blocks import Block, Loop, Node, Operand, Slot, aten, new_input
from netrt.torch.replay.views import View, move_axis, narrow
from netrt.torch.tensors import working_type

STEADY = 3  # the step that stands for all. So a step may read the three before it


def differ_only_in_starts(x: Operand, y: Operand) -> bool:
    return len(x.views) == len(y.views) and all(
        a[:3] == b[:3] and a[4:] == b[4:] for a, b in zip(x.views, y.views, strict=True)
    )


class LoopBuilder:
    """Nodes that must run before the loop are appended to `before`."""

    def __init__(
        self,
        steps: Sequence[Sequence[Node]],
        literal: Callable[[Tensor], Operand],
        before: list[Node],
    ) -> None:
        self._steps, self._literal, self._before = steps, literal, before
        self._places = {
            node: (STEADY - step, offset)
            for step in range(STEADY + 1)
            for offset, node in enumerate(steps[step])
        }
        self._copies = [node.on(()) for node in steps[STEADY]]
        self._nodes: list[Node] = []
        self._carries: dict[tuple[Operand, Operand], Node] = {}  # by first and next value
        self._sequences: dict[Operand, Node] = {}
        self._invariants: dict[Operand, Node] = {}

    def build(self) -> Node:
        """Every value of the body is stacked, until `pruned` finds which are read."""
        steps = len(self._steps)
        for copy, uses in zip(self._copies, zip(*self._steps, strict=True), strict=True):
            copy.operands = [*map(self._operand, zip(*(x.operands for x in uses), strict=True))]
            if any(node.arguments != copy.arguments for node in uses):
                self._take_numbers(copy, uses)
            self._nodes.append(copy)
        values = [Operand(node, i) for node in self._copies for i in range(len(node.types))]
        inputs = [*self._carries.values(), *self._sequences.values(), *self._invariants.values()]
        body = Block(inputs, self._nodes, [*(y for _, y in self._carries), *values])
        return Node(
            Loop(body, steps, len(self._carries), len(self._sequences), len(values)),
            [x.whole and ((steps, *x.whole[0]), x.whole[1]) for x in values],
            [*(first for first, _ in self._carries), *self._sequences, *self._invariants],
            source=self._copies[0].source,
        )

    def _operand(self, uses: Sequence[Operand]) -> Operand:
        like = uses[STEADY]
        distance, offset = self._places.get(like.node, (None, 0))
        if distance:
            return self._carried(like._replace(node=self._copies[offset]), uses[:distance])
        value = Operand(like.node if distance is None else self._copies[offset], like.result)
        is_outside, varies = distance is None, any(x.views != like.views for x in uses)
        for place, view in enumerate(like.views):
            starts = [x.views[place].start for x in uses] if varies else ()
            if len({*starts}) < 2:
                value = value.viewed(view)
            elif is_outside and (sequence := _rows_of(value, view, starts)):
                value, is_outside = self._row(sequence).viewed(View("reshape", view.shape)), False
            else:
                value = self._picked(self._invariant(value) if is_outside else value, view, starts)
                is_outside = False
        return self._invariant(value) if is_outside else value

    def _carried(self, following: Operand, firsts: Sequence[Operand]) -> Operand:
        """Views that it has in every step are left out of the carry, which others then share."""
        every, views = [following, *firsts], list[View]()
        while all(x.views for x in every):
            shorter = [x._replace(views=x.views[:-1]) for x in every]
            if len({(x.views[-1], y.shape) for x, y in zip(every, shorter, strict=True)}) > 1:
                break
            views.insert(0, every[0].views[-1])
            every = shorter
        following = every[0]
        for first in reversed(every[1:]):
            following = Operand(self._carries.setdefault((first, following), new_input(first.type)))
        return following.viewed(*views)

    def _invariant(self, x: Operand) -> Operand:
        return Operand(self._invariants.setdefault(x, new_input(x.type)))

    def _row(self, sequence: Operand) -> Operand:
        row = new_input((sequence.shape[1:], sequence.whole[1]))
        return Operand(self._sequences.setdefault(sequence, row))

    def _number(self, values: Sequence[Any], dtype: torch.dtype) -> Operand:
        """One for each step. Counting needs no table, and so serves for any number of steps."""
        first, step = values[0], values[1] - values[0]
        span = first, first + len(values) * step, step
        if type(first) is int and step and [*values] == [*range(*span)]:
            count = Node(
                aten.arange.start_step, [((len(values),), dtype)], (), span, (("dtype", dtype),)
            )
            self._before.append(count)
            return self._row(Operand(count))
        return self._row(
            self._literal(
                torch.tensor(values, dtype=torch.float64 if type(first) is float else None).to(
                    dtype
                )
            )
        )

    def _picked(self, x: Operand, view: View, starts: Sequence[int]) -> Operand:
        count = view.shape[view.axis]
        span = Node(
            aten.arange.start_step, [((count,), torch.int64)], (), (0, count * view.step, view.step)
        )
        both = Slot.TENSOR, Slot.TENSOR
        index = Node(
            aten.add.Tensor, span.types, [Operand(span), self._number(starts, torch.int64)], both
        )
        arguments = Slot.TENSOR, view.axis, Slot.TENSOR
        picked = Node(
            aten.index_select.default, [(view.shape, x.whole[1])], [x, Operand(index)], arguments
        )
        self._nodes += span, index, picked
        return Operand(picked)

    def _take_numbers(self, copy: Node, uses: Sequence[Node]) -> None:
        """A Python number that differs from step to step becomes an operand."""
        for place, values in enumerate(zip(*(node.arguments for node in uses), strict=True)):
            if len({*values}) > 1:
                at = sum(isinstance(x, Slot) for x in copy.arguments[:place])
                number = self._number(values, _number_type(copy, values[0]))
                copy.operands = [*copy.operands[:at], number, *copy.operands[at:]]
                copy.arguments = (
                    *copy.arguments[:place],
                    Slot.NUMBER,
                    *copy.arguments[place + 1 :],
                )


def _number_type(node: Node, number: float) -> torch.dtype:
    """That in which the operation takes it."""
    if node.op is aten.select_scatter.default:
        return torch.int64
    dtype = node.operands[0].whole[1] if node.operands else node.types[0][1]  # type: ignore[index]
    if node.name == "aten.full_like":
        dtype = node.types[0][1]  # type: ignore[index]
    return working_type(torch.result_type(torch.empty(0, dtype=dtype), number))


def _rows_of(x: Operand, view: View, starts: Sequence[int]) -> Operand | None:
    """A sequence whose rows have the elements of these narrows, if they are evenly apart."""
    axis, width, steps, stride = (
        view.axis,
        view.shape[view.axis],
        len(starts),
        starts[1] - starts[0],
    )
    if not stride or [*starts] != [*range(starts[0], starts[0] + steps * stride, stride)]:
        return None
    if width == 1:
        x = x.viewed(narrow(x.shape, axis, starts[0], steps, stride))
        return x.viewed(move_axis(x.shape, axis, 0))
    if abs(stride) != width or view.step != 1:
        return None
    split = (*x.shape[:axis], steps, *view.shape[axis:])
    x = x.viewed(
        narrow(x.shape, axis, min(starts), steps * width),
        View("reshape", split),
        move_axis(split, axis, 0),
    )
    return x if stride > 0 else x.viewed(narrow(x.shape, 0, steps - 1, steps, -1))


def pruned(block: Block) -> Block:
    """Without unread nodes and stacks. A stack whose last row alone is read becomes that."""
    readers: dict[Node, list[list[Operand]]] = {}  # the lists that have some result of a node
    outputs, nodes = [*block.outputs], []

    def note(operands: list[Operand]) -> None:
        for node in {x.node for x in operands}:
            readers.setdefault(node, []).append(operands)

    note(outputs)
    for node in reversed(block.nodes):
        if node in readers or node.has_effect:
            if type(node.op) is Loop:
                _prune_loop(node, readers.get(node, ()))
            node.operands = [*node.operands]
            note(node.operands)
            nodes.append(node)
    return Block(block.inputs, nodes[::-1], outputs)


def _prune_loop(node: Node, readers: Sequence[list[Operand]]) -> None:
    body, steps, carries, sequences, _ = node.op

    def is_last(x: Operand) -> bool:
        return x.views[:1] == (narrow(x.whole[0], 0, steps - 1, 1),)

    uses = [(each, at, x) for each in readers for at, x in enumerate(each) if x.node is node]
    stacks = sorted({x.result for *_, x in uses if not is_last(x)})
    lasts = sorted({x.result for *_, x in uses} - {*stacks})
    values = [body.outputs[carries + result] for result in (*stacks, *lasts)]
    node.types = (
        *(node.types[result] for result in stacks),
        *(x.type for x in values[len(stacks) :]),
    )
    numbers = {result: number for number, result in enumerate((*stacks, *lasts))}
    for operands, at, x in uses:
        new = Operand(node, numbers[x.result])
        row = [View("reshape", x.views[0].shape), *x.views[1:]] if x.result in lasts else x.views
        operands[at] = new.viewed(*row)
    body = pruned(Block(body.inputs, body.nodes, [*body.outputs[:carries], *values]))
    read = {
        x.node for operands in (body.outputs, *(y.operands for y in body.nodes)) for x in operands
    }
    kept = [at for at, x in enumerate(body.inputs) if at < carries or x in read]
    node.operands = [node.operands[at] for at in kept]
    body = Block([body.inputs[at] for at in kept], body.nodes, body.outputs)
    node.op = Loop(
        body, steps, carries, sum(carries <= at < carries + sequences for at in kept), len(stacks)
    )

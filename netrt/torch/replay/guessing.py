"""Guessing, from one block, how its integers go with the number of steps.

A wrong guess only costs a compilation at the second length.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from netrt.ir.dims import symbol
from netrt.torch.replay.blocks import Block, Loop, Node, Operand, aten
from netrt.torch.replay.sizes import MOST_PEELED, Formulas, taken_apart
from netrt.torch.replay.views import Shape, View


def guessed(block: Block, sequences: Sequence[bool]) -> Formulas | None:
    """The first loop's steps are the symbol. Some inputs may be `sequences`."""
    if (loop := next((x.op for x in block.nodes if type(x.op) is Loop), None)) is None:
        return None
    guess = _Guess(loop.steps)
    guess.outermost = {*block.inputs, *block.nodes}
    for node, may_vary in zip(block.inputs, sequences, strict=True):
        shape = Operand(node).shape
        guess.types[node] = [guess.fresh(shape, MOST_PEELED) if may_vary else shape]
        guess.shape(Operand(node))
    for node in block.nodes:
        guess.follow(node)
    # As the block would be with one step more, so that `fitted` can tell the formulas.
    examples = [taken_apart(each)[1] for each in (block, guess.longer(block))]
    steps = next(
        at
        for at, pair in enumerate(zip(*examples, strict=True))
        if pair == (loop.steps, loop.steps + 1)
    )
    formulas = [a + (b - a) * (symbol("n0") - loop.steps) for a, b in zip(*examples, strict=True)]
    return Formulas(formulas, {"n0": steps})


class _Guess:
    """`types` has the shapes of each node's results, as they would be with one step more."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self.types: dict[Node, Sequence[Shape | None]] = {}
        self._grown: dict[int, int] = {}  # each size that has been found to vary
        self.outermost: set[Node] = set()
        self._steps_of: dict[Node, int] = {}
        self._views: dict[Operand, tuple[View, ...]] = {}
        self._arguments: dict[Node, tuple[Any, ...]] = {}

    def fresh(self, shape: Shape, spare: int = 1) -> Shape:
        """Nothing tells about it. Of its axes, the one nearest to the steps is taken for time."""
        near = [n for n in shape if 0 <= n - self._steps <= spare or self._grown.get(n) == n + 1]
        axis = shape.index(min(near)) if near else None
        return tuple(n + (at == axis) for at, n in enumerate(shape))

    def follow(self, node: Node) -> None:
        pairs = [(x.shape, self.shape(x)) for x in node.operands]
        shapes = [kind and kind[0] for kind in node.types]
        if type(node.op) is Loop:
            self._follow_loop(node, [new for _, new in pairs])
            return
        is_new = node in self.outermost and (not pairs or node.name.startswith("aten.new_"))
        self.types[node] = [x and (self.fresh(x) if is_new else _like(x, pairs)) for x in shapes]
        if node.op is aten.cat.default:
            axis, (shape,) = (*node.arguments, 0)[1], self.types[node]
            parts = [new for _, new in pairs if len(new) == len(shape or ())]
            self.types[node] = [
                tuple(
                    sum(x[axis] for x in parts) if at == axis % len(parts[0]) else n
                    for at, n in enumerate(parts[0])
                )
            ]
        old, new = (shapes[0], self.types[node][0]) if shapes else ((), ())
        arguments: list[Any] = [new if x == old else x for x in node.arguments]
        if node.name == "aten.arange":
            arguments[min(len(arguments), 2) - 1] += (*arguments, 1, 1)[2] * (old != new)
        elif node in self.outermost:  # a size, or one less, as a variance is divided by
            grown = {n - 1: m - 1 for n, m in self._grown.items()} | self._grown
            arguments = [grown.get(x, x) if type(x) is int else x for x in arguments]
        self._arguments[node] = tuple(arguments)

    def _follow_loop(self, node: Node, operands: Sequence[Shape]) -> None:
        body, steps, carries, sequences, stacks = node.op
        self._steps_of[node] = more = (
            operands[carries][0]
            if sequences
            else self.fresh((steps,))[0]
            if node in self.outermost
            else steps
        )
        for at, (x, shape) in enumerate(zip(body.inputs, operands, strict=True)):
            self.types[x] = [shape[carries <= at < carries + sequences :]]
        for each in body.nodes:
            self.follow(each)
        results = enumerate(map(self.shape, body.outputs[carries:]))
        self.types[node] = [(more, *shape) if at < stacks else shape for at, shape in results]

    def longer(self, block: Block) -> Block:
        copies: dict[Node, Node] = {}

        def operand(x: Operand) -> Operand:
            self.shape(x)
            return Operand(copies[x.node], x.result, self._views[x])

        for node in (*block.inputs, *block.nodes):
            copies[node] = copy = node.on([*map(operand, node.operands)])
            copy.types = tuple(
                old and (new or (), old[1])
                for old, new in zip(node.types, self.types[node], strict=True)
            )
            copy.arguments = self._arguments.get(node, node.arguments)
            if type(node.op) is Loop:
                copy.op = node.op._replace(
                    body=self.longer(node.op.body), steps=self._steps_of[node]
                )
        inputs, nodes = ([copies[x] for x in part] for part in (block.inputs, block.nodes))
        return Block(inputs, nodes, [*map(operand, block.outputs)])

    def shape(self, x: Operand) -> Shape:
        old, new, views = x.whole[0], self.types[x.node][x.result] or (), []
        for view in x.views:
            views.append(self._view(view, old, new, x.node in self.outermost))
            old, new = view.shape, views[-1].shape
        self._views[x] = tuple(views)
        self._grown.update((a, b) for a, b in zip(old, new, strict=True) if a != b)
        return new

    def _view(self, view: View, old: Shape, new: Shape, is_outermost: bool) -> View:
        match view.kind:
            case (
                "narrow"
            ):  # a short part keeps its distance from the nearer end, and a long one both
                axis, count = view.axis, view.shape[view.axis]
                more = new[axis] - old[axis]
                is_long = 2 * count * abs(view.step) > old[axis]
                count += is_long * more // abs(view.step)
                start = view.start + more * (2 * view.start > old[axis])
                return view._replace(shape=(*new[:axis], count, *new[axis + 1 :]), start=start)
            case "reshape":
                return view._replace(shape=self._reshaped(view.shape, old, new))
            case "permute":
                return view._replace(shape=tuple(new[axis] for axis in view.order))
            case "expand":
                sizes = zip(
                    self.fresh(view.shape) if old == new and is_outermost else view.shape,
                    old,
                    new,
                    strict=True,
                )
                return view._replace(shape=tuple(n if a == 1 else b for n, a, b in sizes))
        return view._replace(shape=new)

    def _reshaped(self, shape: Shape, old: Shape, new: Shape) -> Shape:
        """Time is on the axis that has as many elements before it as it had, or fewer."""
        for axis in (at for at, (a, b) in enumerate(zip(old, new, strict=True)) if a != b):
            before, grows = math.prod(old[:axis]), new[axis] - old[axis]
            fitting = [
                at
                for at, n in enumerate(shape)
                if n > 1 and n * grows % old[axis] == 0 and math.prod(shape[: at + 1]) > before
            ]
            at = next(
                (at for at in fitting if shape[at] * grows == old[axis]), next(iter(fitting), None)
            )
            shape = tuple(n + (i == at) * (n * grows // old[axis]) for i, n in enumerate(shape))
        return shape


def _like(shape: Shape, operands: Sequence[tuple[Shape, Shape]]) -> Shape:
    """An axis does as one of that size in an operand that varies: at best, in the same place."""

    operands = [(old, new) for old, new in operands if old != new]

    def size(axis: int, n: int) -> int:
        back = axis - len(shape)
        aligned = [(a[back], b[back]) for a, b in operands if len(a) >= -back]
        others = [pair for a, b in operands for pair in zip(a, b, strict=True)]
        for pairs in aligned, others:
            if same := [b for a, b in pairs if a == n]:
                return max(same)
        near = (
            n + b[axis] - a[axis]
            for a, b in operands[:1]
            if len(a) == len(shape) and a[axis] < 2 * n < 4 * a[axis]
        )
        return next(near, n)  # padded, or cut

    return tuple(itertools.starmap(size, enumerate(shape)))

"""A recorded call as a pure function: ATen operations and loops, on views of earlier results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import torch

from netrt.errors import Error
from netrt.ir.program import Program
from netrt.torch.replay.views import Shape, View, Views, then

aten = torch.ops.aten

Type: TypeAlias = tuple[Shape, torch.dtype]
Source: TypeAlias = tuple[str, int]  # a file and a line


class Unreplayable(Error):
    """A call does something that only running its Python can repeat."""


class Slot(Enum):
    """In a node's arguments, where its next operand goes."""

    TENSOR = 1
    NUMBER = 2  # a tensor without axes, that stands for a Python number


class Special(Enum):
    """Nodes that are not ATen's."""

    INPUT = 1
    CHECK = 2  # that its two arguments are equal, as they were when Python read the first


class Node:
    __slots__ = ("arguments", "keywords", "layout", "op", "operands", "source", "types")

    def __init__(
        self,
        op: Any,
        types: Sequence[Type | None],
        operands: Sequence[Operand] = (),
        arguments: tuple[Any, ...] = (),
        keywords: tuple[tuple[str, Any], ...] = (),
        source: Source = ("", 0),
        layout: Shape | None = None,
    ) -> None:
        """Only a random operation has a `layout`: the axes of what it fills, outermost first."""
        self.op, self.types, self.operands, self.source = op, tuple(types), operands, source
        self.arguments, self.keywords, self.layout = arguments, keywords, layout

    def on(self, operands: Sequence[Operand]) -> Node:
        parts = self.arguments, self.keywords, self.source, self.layout
        return Node(self.op, self.types, operands, *parts)

    def call(self, values: Iterable[Any], number: Callable[[Any], Any] = lambda x: x) -> Any:
        """Its arguments and keywords, with a value for each operand."""
        rest = iter(values)
        return _filled(self.arguments, rest, number), {
            name: _filled(x, rest, number) for name, x in self.keywords
        }

    @property
    def name(self) -> str:
        return str(getattr(self.op, "overloadpacket", self.op))

    @property
    def has_effect(self) -> bool:
        if type(self.op) is Loop:
            return any(node.has_effect for node in self.op.body.nodes)
        return self.op is Special.CHECK or self.layout is not None


def _filled(x: Any, rest: Iterator[Any], number: Callable[[Any], Any]) -> Any:
    if type(x) is tuple:
        return [_filled(each, rest, number) for each in x]
    return next(rest) if x is Slot.TENSOR else number(next(rest)) if x is Slot.NUMBER else x


class Operand(NamedTuple):
    node: Node
    result: int = 0
    views: Views = ()

    @property
    def whole(self) -> Type:
        """The type before the views."""
        return self.node.types[self.result]  # type: ignore[return-value]

    @property
    def shape(self) -> Shape:
        return self.views[-1].shape if self.views else self.whole[0]

    @property
    def type(self) -> Type:
        return self.shape, self.whole[1]

    def viewed(self, *more: View) -> Operand:
        views, shape = self.views, self.whole[0]
        for view in more:
            views = then(views, shape, view)
        return Operand(self.node, self.result, views)


def new_input(kind: Type) -> Node:
    return Node(Special.INPUT, [kind])


@dataclass(frozen=True, eq=False)
class Block:
    """Equal blocks compute the same."""

    inputs: Sequence[Node]
    nodes: Sequence[Node]
    outputs: Sequence[Operand]

    @functools.cached_property
    def key(self) -> Hashable:
        numbers = {node: number for number, node in enumerate((*self.inputs, *self.nodes))}

        def named(operands: Sequence[Operand]) -> Hashable:
            return tuple([(numbers[node], result, views) for node, result, views in operands])

        # As text, since 1 equals 1.0, and 0.0 equals -0.0.
        nodes = (
            (x.op, x.types, named(x.operands), repr((x.arguments, x.keywords)), x.layout)
            for x in numbers
        )
        return *nodes, named(self.outputs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Block) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def walk(self) -> Iterator[Node]:
        """Its nodes, and those of its loops."""
        for node in self.nodes:
            yield node
            if type(node.op) is Loop:
                yield from node.op.body.walk()


class Loop(NamedTuple):
    """Its operands are the carries' first values, sequences with a row for each step, and the rest.

    The body takes the same, and gives the next carries, and then a value for each of the loop's
    results. Of those, the first are stacked over the steps, and the others are the last step's.
    """

    body: Block
    steps: int
    carries: int
    sequences: int
    stacks: int


class TopK(NamedTuple):
    """`torch.topk`, which takes equal elements in an order of its own. Only it knows that."""

    has_ties: bool

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return aten.topk.default(*args, **kwargs)

    def __str__(self) -> str:
        return "aten.topk"


class FunctionCall(NamedTuple):
    """The `apply` of a `torch.autograd.Function`."""

    function: Any

    def __str__(self) -> str:
        return str(self.function.__name__)


class ProgramCall(NamedTuple):
    """The loop of a `Recurrent`, and a function of tensors that runs it."""

    program: Program
    run: Callable[..., Sequence[torch.Tensor]]

    def __str__(self) -> str:
        return "Recurrent"


class CustomGradient(NamedTuple):
    """The body takes the operands and then a cotangent for each result.

    It gives the results, and then the gradients of the operands at these places.
    """

    body: Block
    places: tuple[int, ...]


def where(source: Source) -> str:
    return f"{source[0]}, line {source[1]}" if source[1] else "the call"


def closed(nodes: Sequence[Node], outputs: Sequence[Operand]) -> tuple[Block, list[Operand]]:
    """Copies of some nodes as a block, and the values from outside that are its inputs."""
    inputs: dict[Operand, Node] = {}
    copies: dict[Node, Node] = {}

    def inside(x: Operand) -> Operand:
        if x.node in copies:
            return Operand(copies[x.node], x.result, x.views)
        if (value := Operand(x.node, x.result)) not in inputs:
            inputs[value] = new_input(x.whole)
        return Operand(inputs[value], 0, x.views)

    for node in nodes:
        copies[node] = node.on([*map(inside, node.operands)])
    results = [*map(inside, outputs)]
    return Block([*inputs.values()], [*copies.values()], results), [*inputs]


def alone(node: Node, results: Sequence[int] = ()) -> Block:
    inputs = [new_input(x.type) for x in node.operands]
    copy = node.on([*map(Operand, inputs)])
    return Block(inputs, [copy], [Operand(copy, result) for result in results])


def inlined(
    block: Block, operands: Sequence[Operand], nodes: list[Node], source: Source | None = None
) -> list[Operand]:
    """Append copies of its nodes, and give its outputs."""
    given, copies = dict(zip(block.inputs, operands, strict=True)), dict[Node, Node]()

    def outside(x: Operand) -> Operand:
        return (
            given[x.node].viewed(*x.views) if x.node in given else x._replace(node=copies[x.node])
        )

    for node in block.nodes:
        copies[node] = copy = node.on([*map(outside, node.operands)])
        copy.source = source or node.source
        nodes.append(copy)
    return [*map(outside, block.outputs)]

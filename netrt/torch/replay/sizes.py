"""Which of a block's integers vary with the sizes of a call, and how.

A recording shows only numbers. These formulas are guesses, and no result rests on them: code made
with them serves another block only if they give every one of its integers.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from netrt.ir import dims
from netrt.ir.dims import Dim, Polynomial, symbol
from netrt.torch.replay.blocks import Block, CustomGradient, Loop, Node, Operand
from netrt.torch.replay.views import View

MOST_PEELED = 3  # steps that a sequence may have beyond those of its loop
_STRIDES = (2, 3, 4, 5, 8)


def with_sizes(block: Block, size: Callable[[int], Any]) -> Block:
    """A copy, with `size(n)` for each of its integers, which come in a fixed order."""
    copies: dict[Node, Node] = {}

    def each(x: Any) -> Any:
        return tuple(map(each, x)) if type(x) is tuple else size(x) if type(x) is int else x

    def operand(x: Operand) -> Operand:
        views = (View(v.kind, each(v.shape), v.axis, size(v.start), *v[4:]) for v in x.views)
        return Operand(copies[x.node], x.result, tuple(views))

    for node in (*block.inputs, *block.nodes):
        copies[node] = copy = node.on([*map(operand, node.operands)])
        copy.arguments, copy.keywords, copy.types = each(
            (node.arguments, node.keywords, node.types)
        )
        if type(node.op) is Loop:
            copy.op = node.op._replace(steps=size(node.op.steps))
        if type(node.op) in (Loop, CustomGradient):
            copy.op = copy.op._replace(body=with_sizes(node.op.body, size))
    inputs, nodes = ([copies[x] for x in part] for part in (block.inputs, block.nodes))
    return Block(inputs, nodes, [*map(operand, block.outputs)])


def taken_apart(block: Block) -> tuple[Block, list[int]]:
    """The block without its integers, and those."""
    numbers: list[int] = []
    return with_sizes(block, lambda n: numbers.append(n) or 0), numbers  # type: ignore[func-returns-value]


class Formulas(NamedTuple):
    """A dim for each of a block's integers. Each symbol is the one at some place."""

    dims: Sequence[Dim]
    places: dict[str, int]

    def symbols_for(self, numbers: Sequence[int]) -> dict[str, int] | None:
        """None unless they give these very numbers."""
        sizes = {name: numbers[place] for name, place in self.places.items()}
        values = {dim: dims.evaluate(dim, sizes) for dim in {*self.dims}}
        holds = [*map(values.get, self.dims)] == [*numbers] and all(n > 0 for n in sizes.values())
        return sizes if holds else None


def fitted(examples: Sequence[Sequence[int]], named: Mapping[str, int] = {}) -> Formulas:
    """From the integers of some blocks. Those at the `named` places are symbols in any case."""
    columns = [*zip(*examples, strict=True)]
    places = dict(named)
    symbols = {symbol(name): columns[place] for name, place in named.items()}
    found: dict[tuple[int, ...], Dim] = {values: each for each, values in symbols.items()}
    for place in sorted(
        range(len(columns)), key=lambda at: (min(columns[at]) < 1, max(columns[at]))
    ):
        if (values := columns[place]) not in found:
            formula = values[0] if len({*values}) == 1 else _formula(values, symbols)
            if formula is None:
                places[name := f"n{len(places)}"] = place
                symbols[formula := symbol(name)] = values
            found[values] = formula
    return Formulas([found[values] for values in columns], places)


def _formula(values: Sequence[int], symbols: dict[Polynomial, tuple[int, ...]]) -> Dim | None:
    for term, terms in _terms(symbols):
        low, high = terms.index(min(terms)), terms.index(max(terms))
        factor = (values[high] - values[low]) // max(terms[high] - terms[low], 1)
        offset = values[low] - factor * terms[low]
        is_likely = len(values) > 2 or abs(offset) <= 64 * abs(factor)  # two points fit any line
        if is_likely and [factor * x + offset for x in terms] == [*values]:
            return factor * term + offset
    return None


def _terms(symbols: dict[Polynomial, tuple[int, ...]]) -> Iterator[tuple[Dim, Sequence[int]]]:
    yield from symbols.items()
    for (a, xs), (b, ys) in itertools.product(symbols.items(), repeat=2):
        for shift in sorted(range(-MOST_PEELED, MOST_PEELED + 1), key=abs):
            yield a * (b + shift), [x * (y + shift) for x, y in zip(xs, ys, strict=True)]
    for (a, xs), stride in itertools.product(symbols.items(), _STRIDES):
        for shift in range(stride):
            yield (a + shift) // stride, [(x + shift) // stride for x in xs]

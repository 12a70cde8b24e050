"""The intermediate representation: an immutable graph of array values.

Nodes point only at their inputs, so a value that nothing uses is simply not in the graph. Loops
have no body of their own either: a node is inside a loop exactly when it depends on that loop's
`step` or on one of its `carry` values, so whatever is invariant is outside from the start.

`build` makes each kind of node, and says what it means.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from netrt.ir.dims import Dim, Dims, product

__all__: list[str] = []

DType: TypeAlias = np.dtype[Any]

VIEWS = frozenset({"reshape", "transpose", "broadcast", "slice", "row"})
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
ELEMENTWISE = COMPARISONS | {
    *("neg", "abs", "floor", "sqrt", "exp", "log", "tanh", "sigmoid", "not", "cast"),
    *("add", "sub", "mul", "div", "floordiv", "mod", "pow", "maximum", "minimum"),
    *("and", "or", "xor", "shift_right", "where"),
}
REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum"}  # with the step that each repeats
LOOP_RESULTS = frozenset({"history", "final", "stack", "total"})


@dataclass(frozen=True, eq=False)
class Loop:
    """What stays the same about a loop while passes rewrite the nodes in it."""

    name: str
    steps: Dim
    reverse: bool
    parent: Loop | None

    def __repr__(self) -> str:
        return self.name


def depth(loop: Loop | None) -> int:
    return 0 if loop is None else 1 + depth(loop.parent)


class Node:
    """One value. `scope` is the innermost loop in whose steps it changes."""

    __slots__ = ("attribute", "dtype", "inputs", "op", "scope", "shape")

    def __init__(
        self, op: str, inputs: Sequence[Node], shape: Dims, dtype: DType, attribute: Any = None
    ) -> None:
        self.op, self.inputs, self.attribute = op, tuple(inputs), attribute
        self.shape, self.dtype = shape, dtype
        self.scope: Loop | None
        if op in ("step", "carry"):
            self.scope = self.loop
        elif op == "loop" or op in LOOP_RESULTS:
            self.scope = self.loop.parent
        else:
            self.scope = max((x.scope for x in inputs if x.scope), key=depth, default=None)

    @property
    def loop(self) -> Loop:
        """The loop of a `step`, a `carry`, a `loop` or one of its results."""
        if self.op in LOOP_RESULTS:
            return self.inputs[0].loop
        loop: Loop = self.attribute[0] if self.op == "carry" else self.attribute
        return loop

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        if tuple(inputs) == self.inputs:
            return self
        return Node(self.op, inputs, self.shape, self.dtype, self.attribute)

    def key(self) -> Hashable:
        """Equal for nodes that compute the same from the same inputs."""
        # As text, -0.0 differs from 0.0, and NaN equals itself.
        attribute = repr(self.attribute) if self.op == "scalar" else self.attribute
        return self.op, self.inputs, self.shape, self.dtype, attribute


Graph: TypeAlias = tuple[Node, ...]  # its outputs
Rule: TypeAlias = Callable[[Node], Node | None]


class _HasInputs(Protocol):
    @property
    def inputs(self) -> Sequence[Self]: ...


_Vertex = TypeVar("_Vertex", bound=_HasInputs)


def walk(roots: Iterable[_Vertex], known: Container[_Vertex] = ()) -> list[_Vertex]:
    """Every node that the roots depend on, each after its inputs. It stops at `known` inputs."""
    order: dict[_Vertex, None] = {}
    pending = list(roots)[::-1]
    while pending:
        node = pending[-1]
        inputs = () if node in order else node.inputs
        waiting = [x for x in inputs if x not in order and x not in known]
        if waiting:
            pending += reversed(waiting)
        else:
            order[pending.pop()] = None
    return list(order)


def users(graph: Graph) -> dict[Node, list[Node | None]]:
    """The nodes that read each node, with None for the graph's caller."""
    found: dict[Node, list[Node | None]] = {}
    for node in walk(graph):
        found[node] = []
        for x in node.inputs:
            found[x].append(node)
    for node in graph:
        found[node].append(None)
    return found


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Apply `rule` from the inputs up, and again to whatever it builds. Equal nodes become one."""
    rewritten: dict[Node, Node] = {}
    by_key: dict[Hashable, Node] = {}

    def visit(original: Node) -> Iterator[Node]:
        """Yields what must be rewritten before it can go on: a graph may be too deep to recurse."""
        yield from original.inputs
        node = original.with_inputs([rewritten[x] for x in original.inputs])
        key = node.key()
        if key not in by_key:
            by_key[key] = node
            if (replacement := rule(node)) is not None:
                yield replacement
                by_key[key] = rewritten[replacement]
        rewritten[original] = rewritten[by_key[key]] = by_key[key]

    visits: list[Iterator[Node]] = [iter(graph)]
    while visits:
        if (needed := next(visits[-1], None)) is None:
            visits.pop()
        elif needed not in rewritten:
            visits.append(visit(needed))
    return tuple(rewritten[node] for node in graph)


def replace(graph: Graph, rule: Callable[[Node, Node], Node | None]) -> Graph:
    """Apply `rule(original, rebuilt)` once to each node: for a pass that analyses first."""
    rebuilt: dict[Node, Node] = {}
    for original in walk(graph):
        node = original.with_inputs([rebuilt[x] for x in original.inputs])
        rebuilt[original] = rule(original, node) or node
    return tuple(rebuilt[node] for node in graph)


def fingerprint(graph: Graph) -> str:
    """Equal, in any process, only for graphs that are the same."""
    numbers = {node: number for number, node in enumerate(walk(graph))}
    digest = hashlib.sha256(repr([numbers[node] for node in graph]).encode())
    for node in numbers:
        loop = (node.loop.steps, node.loop.reverse, node.loop.parent) if node.op == "loop" else None
        inputs = [numbers[x] for x in node.inputs]
        digest.update(
            repr((node.op, inputs, node.shape, node.dtype.str, node.attribute, loop)).encode()
        )
    return digest.hexdigest()


def without_reshapes(node: Node) -> Node:
    while node.op == "reshape":
        node = node.inputs[0]
    return node

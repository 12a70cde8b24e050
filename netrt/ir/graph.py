"""An immutable graph of array values, and the ways to walk and rewrite it.

Nodes point only at their inputs, so a value that nothing uses is simply not in the graph.
"""

from __future__ import annotations

import dataclasses
import hashlib
import operator
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from netrt.ir.dims import Dim, Dims, product
from netrt.ir.primitives import ArrayType, DType, Primitive, Reshape
from netrt.ir.regions import Region


class Node:
    """One value: a primitive applied to inputs. `scope` is the innermost region that it is in."""

    __slots__ = ("dtype", "inputs", "op", "scope", "shape")

    def __init__(self, op: Primitive, inputs: Sequence[Node], type_: ArrayType | None = None):
        """The type is the primitive's to tell. Giving it saves the time, and the checks."""
        self.op, self.inputs = op, tuple(inputs)
        self.shape: Dims
        self.dtype: DType
        self.shape, self.dtype = type_ or op.result_type(*inputs)
        self.scope: Region | None = op.scope([x.scope for x in inputs])

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        """For other inputs of the same types."""
        return self if tuple(inputs) == self.inputs else Node(self.op, inputs, self.type)

    def key(self) -> Hashable:
        """Equal for nodes that compute the same from the same inputs."""
        return self.op, self.inputs


Graph: TypeAlias = tuple[Node, ...]  # its outputs
Rule: TypeAlias = Callable[[Node], Node | None]

_Vertex = TypeVar("_Vertex")


def walk(
    roots: Iterable[_Vertex],
    known: Container[_Vertex] = (),
    inputs_of: Callable[[_Vertex], Sequence[_Vertex]] = operator.attrgetter("inputs"),
) -> list[_Vertex]:
    """Every node that the roots depend on, each after its inputs. It stops at `known` inputs."""
    order: dict[_Vertex, None] = {}
    pending = list(roots)[::-1]
    while pending:
        node = pending[-1]
        inputs = () if node in order else inputs_of(node)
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


def regions_in(graph: Graph) -> list[Region]:
    return [*dict.fromkeys(region for node in walk(graph) for region in node.op.regions)]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Apply `rule` from the inputs up, and again to whatever it builds. Equal nodes become one."""
    rewritten: dict[Node, Node] = {}
    by_key: dict[Hashable, Node] = {}

    def visit(original: Node) -> Iterator[Node]:
        """Yields what must be rewritten before it can go on: a graph may be too deep to recurse."""
        yield from original.inputs
        node = original.with_inputs([rewritten[x] for x in original.inputs])
        key = node.key()
        if (result := by_key.get(key)) is None:
            result = by_key[key] = node
            if (replacement := rule(node)) is not None:
                yield replacement
                result = by_key[key] = rewritten[replacement]
        rewritten[original] = rewritten[result] = result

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
        regions = [
            [type(region).__name__, *(getattr(region, x.name) for x in dataclasses.fields(region))]
            for region in node.op.regions
        ]
        inputs = [numbers[x] for x in node.inputs]
        attributes = {
            name: hashlib.sha256(x).digest() if isinstance(x, bytes) else x
            for name, x in node.op.attributes.items()
        }
        digest.update(repr((node.op.name, attributes, regions, inputs)).encode())
    return digest.hexdigest()


def without_reshapes(node: Node) -> Node:
    while isinstance(node.op, Reshape):
        node = node.inputs[0]
    return node

"""A program: a typed function of named arrays. Front ends make one, and back ends take it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from netrt.errors import Error
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Polynomial, evaluate, substitute, symbol, symbols_of
from netrt.ir.graph import Graph, Node, replace, walk
from netrt.ir.primitives import ArrayType, Typed
from netrt.ir.printer import format_graph
from netrt.ir.substitution import with_dims
from netrt.ir.verifier import InvalidGraph, verify

ASSUMPTION = "an assumption does not hold"  # the message of the check that `xp.assume` makes


class Check(NamedTuple):
    """Something that the values must satisfy, such as an index being in range."""

    message: str
    failed: Node  # an int32 scalar, which is zero if all is well


class Guard(NamedTuple):
    """Something that the dims must satisfy: `dim != 0`, or else `dim >= 0`."""

    dim: Polynomial
    nonzero: bool

    def holds(self, sizes: Mapping[str, int]) -> bool:
        value = evaluate(self.dim, sizes)
        return value != 0 if self.nonzero else value >= 0

    def __str__(self) -> str:
        return f"{self.dim} {'!=' if self.nonzero else '>='} 0"


class Mismatch(Error):
    """Arrays are not of the types and shapes that a program is for."""


@dataclass(frozen=True, eq=False)
class Program:
    """An `Input` node's number is a place in `inputs`.

    A dynamic dimension is a symbol. It is the whole size of some input's axis, and at least 1.
    """

    inputs: Mapping[str, ArrayType]
    outputs: Mapping[str, Node]
    checks: Sequence[Check] = ()
    guards: Sequence[Guard] = ()
    weights: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # inputs that are stored
    states: Mapping[str, str] = field(default_factory=dict)  # from an output to the input it feeds

    @functools.cached_property
    def symbols(self) -> list[str]:
        shapes = (x.shape for x in self.inputs.values())
        return [*dict.fromkeys(name for dims in shapes for x in dims for name in symbols_of(x))]

    @property
    def rests_on_assumptions(self) -> bool:
        """Whether valid inputs may fail a check, and must then be left to the array code."""
        return any(check.message == ASSUMPTION for check in self.checks)

    @property
    def roots(self) -> Graph:
        """The outputs, and then the flag of each check."""
        return (*self.outputs.values(), *(check.failed for check in self.checks))

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return walk(self.roots)

    @functools.cached_property
    def graph(self) -> Graph:
        """What a back end computes: the outputs, and then a status.

        That is an int32 scalar: 0, or the number from 1 of the first check that failed.
        """
        status = zero = build.scalar(0, p.INT32)
        for number, (_, failed) in reversed(list(enumerate(self.checks, start=1))):
            is_set = build.elementwise(p.ne, failed, zero)
            status = build.elementwise(p.where, is_set, build.scalar(number, p.INT32), status)
        return (*self.outputs.values(), status)

    def transformed(self, transform: Callable[[Graph], Graph]) -> Program:
        roots = transform(self.roots)
        outputs, flags = roots[: len(self.outputs)], roots[len(self.outputs) :]
        checks = [Check(x.message, flag) for x, flag in zip(self.checks, flags, strict=True)]
        named = dict(zip(self.outputs, outputs, strict=True))
        return dataclasses.replace(self, outputs=named, checks=checks)

    def with_dims(self, values: Mapping[str, Dim]) -> Program:
        """With these in place of its symbols. It has no guards."""
        inputs = {
            name: ArrayType(tuple(substitute(dim, values) for dim in shape), dtype)
            for name, (shape, dtype) in self.inputs.items()
        }
        changed = self.transformed(lambda graph: with_dims(graph, values))
        return dataclasses.replace(changed, inputs=inputs, guards=())

    def without_unused_inputs(self) -> Program:
        """It keeps an unused input only where no other tells the size of a symbol."""
        types = list(self.inputs.values())
        kept = {node.op.index for node in walk(self.roots) if isinstance(node.op, p.Input)}
        for dim in map(symbol, self.symbols):
            telling = [index for index, x in enumerate(types) if dim in x.shape]
            kept.update(telling[:1] if kept.isdisjoint(telling) else ())
        numbers = {index: number for number, index in enumerate(sorted(kept))}

        def renumbered(_: Node, node: Node) -> Node | None:
            if isinstance(node.op, p.Input):
                return build.input_(numbers[node.op.index], *node.type)
            return None

        inputs = {name: x for index, (name, x) in enumerate(self.inputs.items()) if index in kept}
        return dataclasses.replace(
            self.transformed(lambda graph: replace(graph, renumbered)),
            inputs=inputs,
            weights={name: x for name, x in self.weights.items() if name in inputs},
            states={output: name for output, name in self.states.items() if name in inputs},
        )

    def bind(self, arrays: Sequence[Typed], empty: bool = False) -> dict[str, Any]:
        """Each symbol's size, for an array for each input. It raises `Mismatch` if they do not fit.

        Traced arrays give symbolic ints, and the guards then become guards of that trace.
        With `empty` a size may be zero, and then no guard counts.
        """
        if len(arrays) != len(self.inputs):
            raise Mismatch(f"expected {len(self.inputs)} inputs, got {len(arrays)}")
        pairs = list(zip(self.inputs.items(), arrays, strict=True))
        found: dict[Dim, Any] = {}
        for (name, expected), x in pairs:
            if (len(x.shape), x.dtype) != (len(expected.shape), expected.dtype):
                raise _mismatch(name, expected, x, {})
            for dim, size in zip(expected.shape, x.shape, strict=True):
                found.setdefault(dim, size)
        sizes = {name: found[symbol(name)] for name in self.symbols}
        for (name, expected), x in pairs:
            if tuple(x.shape) != tuple(evaluate(dim, sizes) for dim in expected.shape):
                raise _mismatch(name, expected, x, sizes)
        if empty and 0 in sizes.values():
            return sizes
        for guard in (*(Guard(symbol(name), nonzero=True) for name in sizes), *self.guards):
            if not guard.holds(sizes):
                raise Mismatch(f"expected shapes with {guard}{_given(sizes, [guard.dim])}")
        return sizes

    def verify(self) -> None:
        types = list(self.inputs.values())
        axes = {dim for x in types for dim in x.shape}
        known = {name for name in self.symbols if symbol(name) in axes}
        used = {*self.symbols, *(name for x in self.guards for name in symbols_of(x.dim))}
        for node in walk(self.roots):
            used.update(name for dim in node.op.dims for name in symbols_of(dim))
            if isinstance(node.op, p.Input) and types[node.op.index :][:1] != [node.type]:
                raise InvalidGraph(f"there is no input {node.op.index} of the type {node.type}")
        if used - known:
            raise InvalidGraph(f"no input tells the size of {sorted(used - known)}")
        if any(check.failed.type != ((), p.INT32) for check in self.checks):
            raise InvalidGraph("a check is not an int32 scalar")
        if not (
            {*self.weights, *self.states.values()} <= self.inputs.keys()
            and self.states.keys() <= self.outputs.keys()
        ):
            raise InvalidGraph("a weight or a state is not among the inputs and outputs")
        verify(self.roots)

    def __str__(self) -> str:
        inputs = ", ".join(f"{name!r}: {type_}" for name, type_ in self.inputs.items())
        results = [*map(repr, self.outputs), *(f"check {x.message!r}" for x in self.checks)]
        guards = "".join(f" if {guard}" for guard in self.guards)
        return f"({inputs}) -> ({', '.join(results)}){guards}\n{format_graph(self.roots)}"


def _mismatch(name: str, expected: ArrayType, x: Typed, sizes: Mapping[str, int]) -> Mismatch:
    given = _given(sizes, expected.shape)
    return Mismatch(f"expected the input {name!r} as {expected}{given}, got {x.dtype}{[*x.shape]}")


def _given(sizes: Mapping[str, int], dims: Sequence[Dim]) -> str:
    names = dict.fromkeys(name for dim in dims for name in symbols_of(dim) if name in sizes)
    return f" (where {', '.join(f'{name} = {sizes[name]}' for name in names)})" if names else ""

"""Recording primitives as nodes, and the bodies of loops and branches as regions."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from netrt.errors import Error
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Dims, Polynomial
from netrt.ir.graph import Node
from netrt.ir.program import Check
from netrt.ir.regions import Branch, Region, encloses
from netrt.ir.simplify import uniform_value
from netrt.ir.tracing.elements import chosen_elements, elements_of
from netrt.ir.tracing.guards import Guards, unwrap
from netrt.ir.tracing.traced import Traced, Untraceable

# Some windows are unrolled, and a wider one would take minutes to compile.
WIDEST_WINDOW = 1024
_MOST_DECISIONS = 4  # on one branch path: the body is traced once for each path

Body: TypeAlias = Callable[[], Sequence[Traced]]


_Result = TypeVar("_Result")


class Recorded(NamedTuple):
    """What a region's body gave."""

    results: list[Traced]
    checks: list[Check]


@dataclass
class _Frame:
    region: Region | None
    decided: dict[Node, bool] = field(default_factory=dict)  # predicates that are known in it
    checks: list[Check] = field(default_factory=list)


class _Decision(NamedTuple):
    cond: Node
    answer: bool


@dataclass
class _Path:
    """One run of a body. Its first decisions are given, and any further ones are "true"."""

    given: Sequence[_Decision]
    taken: list[_Decision] = field(default_factory=list)


class Recorder:
    def __init__(
        self, guards: Guards, taken: Collection[str] = (), differentiable: bool = False
    ) -> None:
        """No region gets one of the `taken` names. Only if `differentiable` do pullbacks count."""
        self.guards, self.differentiable = guards, differentiable
        self.widest_window = 0  # of those that will be unrolled
        self.step_counts: list[Dim] = []  # of the scans
        self.is_rehearsing = False
        self._frames = [_Frame(None)]
        self._path: _Path | None = None
        self._names = (name for n in itertools.count() if (name := f"t{n}") not in taken)

    @property
    def region(self) -> Region | None:
        return self._frames[-1].region

    @property
    def checks(self) -> list[Check]:
        """Those of the current region so far."""
        return self._frames[-1].checks

    def dim(self, size: SupportsIndex) -> Dim:
        """A node's dim. While probing it is the example's, since only the guards matter."""
        return self.guards.example(unwrap(size)) if self.guards.probing else unwrap(size)

    def example(self, size: SupportsIndex) -> int:
        """Its value in the traced call. Asking leaves no guard."""
        return self.guards.example(unwrap(size))

    def dims(self, shape: Iterable[SupportsIndex]) -> Dims:
        return tuple(map(self.dim, shape))

    def supported(self, dtype: DTypeLike) -> p.DType:
        dtype = np.dtype(dtype)
        if dtype.kind not in p.ANY:
            raise Untraceable(f"it computes with the type {dtype}")
        return dtype

    def wrap(self, node: Node) -> Traced:
        return Traced(self, node, [*map(self.guards.wrap, node.shape)])

    def record(self, op: p.Primitive, *operands: Traced) -> Traced:
        shape, dtype = op.result_type(*operands)
        type_ = p.ArrayType(self.dims(p.ints(shape)), self.supported(dtype))
        for size in shape:  # asking makes it a guard that no axis becomes empty
            if isinstance(dim := unwrap(size), Polynomial):
                self.guards.is_zero(dim)
        if isinstance(op, p.Sliding):
            self.note_window(op.unrolled)
        nodes = [x.node for x in operands]
        if isinstance(op, p.Reshape | p.Broadcast | p.Reduce) and nodes[0].shape == type_.shape:
            node = nodes[0]
        elif op is p.where and nodes[1] is nodes[2]:
            node = nodes[1]
        else:
            node = Node(op.map_dims(self.dim), nodes if op.is_view else self._pinned(nodes), type_)
        elements = elements_of(op, operands) if dtype.kind in p.INTEGERS else None
        return Traced(self, node, p.ints(shape), elements)

    def note_window(self, parts: int) -> None:
        self.widest_window = max(self.widest_window, parts)

    def _pinned(self, operands: list[Node]) -> list[Node]:
        """The operands of work that must stay in the current branch."""
        branch = self.region
        while branch and not isinstance(branch, Branch):
            branch = branch.parent
        if isinstance(branch, Branch) and not any(encloses(branch, x.scope) for x in operands):
            for index, x in enumerate(operands):
                if uniform_value(x) is None:
                    return [*p.replaced(operands, index, Node(p.Capture(branch), [x]))]
        return operands

    # Regions

    def new_name(self) -> str:
        return next(self._names)

    def in_region(
        self, region: Region | None, body: Body, decided: dict[Node, bool] | None = None
    ) -> Recorded:
        """A body in which a shape depends on a predicate is run for each answer to it."""
        return self._in_every_path(_Frame(region, decided or {}), body, [])

    def rehearse(self, function: Callable[[], _Result]) -> _Result:
        """What array code gives, just for its types: nothing that it records counts."""
        outer = self._frames, self._path, self.is_rehearsing
        self._frames, self._path = [*self._frames, _Frame(self.region)], _Path([])
        self.is_rehearsing = True
        try:
            return function()
        finally:
            self._frames, self._path, self.is_rehearsing = outer

    def cond(self, predicate: Traced, if_true: Body, if_false: Body) -> list[Traced]:
        cond = self._new_cond(predicate.node)
        sides = [
            self.in_region(branch, body, {predicate.node: answer})
            for branch, body, answer in zip(
                cond.op.regions, (if_true, if_false), (True, False), strict=True
            )
        ]
        results, checks = self._merged(cond, *sides)
        self.checks.extend(checks)
        return results

    def decide(self, predicate: Node) -> bool:
        """Take one side of a cond, which lasts for the rest of the body being recorded."""
        for frame in self._frames:
            if predicate in frame.decided:
                return frame.decided[predicate]
        if self._path is None or not encloses(predicate.scope, self.region):
            raise Untraceable("a shape depends on computed values")
        index, given = len(self._path.taken), self._path.given
        if index == _MOST_DECISIONS:
            raise Untraceable(f"a step branches more than {_MOST_DECISIONS} times")
        cond, answer = given[index] if given[index:] else (self._new_cond(predicate), True)
        self._path.taken.append(_Decision(cond, answer))
        self._frames.append(_Frame(cond.op.regions[not answer], {predicate: answer}))
        return answer

    def none_failed(self, checks: Iterable[Check] | None = None) -> Traced:
        """By default, of all checks so far."""
        failed = zero = build.scalar(0, p.INT32)
        for check in [x for f in self._frames for x in f.checks] if checks is None else checks:
            failed = build.elementwise(p.or_, failed, check.failed)
        return self.wrap(build.elementwise(p.eq, failed, zero))

    def _new_cond(self, predicate: Node) -> Node:
        branches = (Branch(self.new_name(), self.region) for _ in range(2))
        return Node(p.Cond(*branches), [build.reshape(predicate, ())])

    def _in_every_path(self, start: _Frame, body: Body, given: Sequence[_Decision]) -> Recorded:
        """The checks are those made after the given decisions."""
        outer = self._frames, self._path
        frames = self._frames = [*self._frames, _Frame(start.region, start.decided)]
        path = self._path = _Path(given)
        try:
            results = list(body())
        finally:
            self._frames, self._path = outer
        frames = frames[len(self._frames) :]
        for index in reversed(range(len(given), len(path.taken))):
            cond = path.taken[index].cond
            other = self._in_every_path(start, body, [*path.taken[:index], _Decision(cond, False)])
            results, checks = self._merged(cond, Recorded(results, frames[index + 1].checks), other)
            frames[index].checks += checks
        return Recorded(results, frames[len(given)].checks)

    def _merged(self, cond: Node, if_true: Recorded, if_false: Recorded) -> Recorded:
        types: list[Any] = [
            [(x.shape, x.dtype) for x in side.results] for side in (if_true, if_false)
        ]
        if types[0] != types[1]:
            raise Untraceable("the shapes or types of its results depend on which way it branches")
        results, predicate = [], self.wrap(cond.inputs[0])
        for x, y in zip(if_true.results, if_false.results, strict=True):
            node = Node(p.Merge(), [cond, x.node, y.node], x.node.type)
            merged = Traced(self, node, x.shape, chosen_elements(predicate, x, y))
            results.append(x if x.node is y.node else merged)
        zero = build.scalar(0, p.INT32)
        checks = [Check(text, build.merge(cond, flag, zero)) for text, flag in if_true.checks]
        checks += [Check(text, build.merge(cond, zero, flag)) for text, flag in if_false.checks]
        return Recorded(results, checks)


def expect_same_types(before: Sequence[p.Typed], after: Sequence[p.Typed]) -> None:
    if [(x.shape, x.dtype) for x in before] != [(x.shape, x.dtype) for x in after]:
        raise Error("a carried value changes its shape or type")

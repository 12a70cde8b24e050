"""The backward pass: each active node's derivative, from the last node to the first.

The gradient of a scan is a scan in the other direction, and that of a cond is a cond on the same
predicate.
"""

import functools
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Any, TypeAlias

from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.autodiff.activity import Activity
from netrt.ir.autodiff.values import ForwardValues
from netrt.ir.dims import Dim, surely_at_least, typical
from netrt.ir.graph import Node
from netrt.ir.interpreter import Interpreter
from netrt.ir.regions import Branch, Region, Scan
from netrt.ir.tracing.tracer import Tracer

Shares: TypeAlias = dict[Node, list[Node]]  # for a forward node, the terms of its cotangent


class ReversePass:
    """Its graph's inputs are the program's, then the cotangents, and then `values.saved`."""

    def __init__(self, activity: Activity, recomputed: Container[Node]) -> None:
        program, self._activity, self._nesting = activity.program, activity, activity.nesting
        self._xp = Tracer.beside(())
        self.values = ForwardValues(
            self._nesting, recomputed, len(program.inputs) + len(activity.of)
        )
        outputs = [program.outputs[name] for name in activity.of]
        seeds = [(y, build.input_(i, *y.type)) for i, y in enumerate(outputs, len(program.inputs))]
        shares = self._pull_back(None, seeds)
        self.gradients = {
            name: _sum(x, shares[x]) for name, x in activity.inputs.items() if shares[x]
        }

    def _pull_back(self, region: Region | None, seeds: Iterable[tuple[Node, Node]]) -> Shares:
        """Through a region's nodes. What is left is for its inputs, and for nodes outside it."""
        shares: Shares = defaultdict(list)

        def add(pairs: Iterable[tuple[Node, Node]]) -> None:
            for node, share in pairs:
                if node in self._activity.active:
                    shares[node].append(share)

        def body() -> list[Any]:
            add(seeds)
            for node in reversed(self._nesting.bodies[region]):
                if isinstance(node.op, p.Control):
                    results = [y for y in self._nesting.results[node] if shares[y]]
                    cotangents = {y: _sum(y, shares.pop(y)) for y in results}
                    add(self._through_control(node, cotangents) if results else ())
                elif shares[node] and not isinstance(node.op, p.Result | p.Input | p.Carry | p.Row):
                    add(self._through_primitive(node, _sum(node, shares.pop(node))))
            return []

        self._xp.in_region(self.values.mirrors[region], body)
        return defaultdict(list, {node: terms for node, terms in shares.items() if terms})

    def _through_primitive(self, node: Node, g: Node) -> list[tuple[Node, Node]]:
        xp: Any = self._xp
        y, *operands = (xp.wrap(self.values[x]) for x in (node, *node.inputs))
        cotangents: Any = node.op.map_dims(xp.guards.wrap).vjp(xp, xp.wrap(g), y, *operands)
        pairs = zip(node.inputs, cotangents, strict=True)
        return [(x, share.node) for x, share in pairs if share is not None]

    def _through_control(self, node: Node, cotangents: dict[Node, Node]) -> list[tuple[Node, Node]]:
        if isinstance(node.op, p.Loop):
            return self._through_scan(node, cotangents)
        if isinstance(node.op, p.Cond):
            return self._through_cond(node, cotangents)
        interpreter = Interpreter(self._xp, self._nesting, self._xp.guards.wrap)
        interpreter.values = _Outside(self._xp, self.values)
        given: Any = {y: self._xp.wrap(g) for y, g in cotangents.items()}
        shares: list[Any] = interpreter.pull_back(node, given)
        return [(x, share.node) for x, share in zip(node.inputs, shares, strict=False)]

    def _through_scan(self, run: Node, cotangents: dict[Node, Node]) -> list[tuple[Node, Node]]:
        scan, carried = build.scan_of(run), build.carried_values(run)
        mirror = Scan(self._xp.new_name(), self._xp.region, scan.steps, not scan.reverse)
        self.values.mirrors[scan] = mirror
        carries = {index: self._activity.carry(run, index) for index in range(len(carried))}
        carries = {index: x for index, x in carries.items() if x in self._activity.active}
        seeds = [
            (carried[index][1], build.carry(mirror, number, x))
            for number, (index, x) in enumerate(carries.items())
        ]
        initial, outside = {index: build.zeros_like(x) for index, x in carries.items()}, []
        for y, g in cotangents.items():
            match y.op:
                case p.Final(index):
                    initial[index] = g
                case p.History(index):
                    first, following = carried[index]
                    own_row = build.slice_along(g, 0, scan.steps * scan.reverse, 1)
                    other_rows = build.slice_along(g, 0, int(not scan.reverse), scan.steps)
                    outside.append((first, build.reshape(own_row, first.shape)))
                    seeds.append((following, build.row(other_rows, mirror)))
                case p.Stack():
                    seeds.append((y.inputs[1], build.row(g, mirror)))
                case _:
                    seeds.append((y.inputs[1], g))

        shares = self._pull_back(scan, seeds)
        passed_on = [_sum(x, shares.pop(x, [])) for x in carries.values()]
        back = build.run_loop(mirror, list(initial.values()), passed_on)
        outside += [(carried[index][0], build.final(back, n)) for n, index in enumerate(carries)]
        for x, terms in shares.items():
            if x.scope is scan:  # a row
                outside.append((x.inputs[0], build.stack(back, _sum(x, terms))))
            else:  # a total for each term, so that passes can turn each into one large matmul
                outside += [(x, build.total(back, term)) for term in terms]
        return outside

    def _through_cond(self, cond: Node, cotangents: dict[Node, Node]) -> list[tuple[Node, Node]]:
        mirrors = [Branch(self._xp.new_name(), self._xp.region) for _ in cond.op.regions]
        self.values.mirrors.update(zip(cond.op.regions, mirrors, strict=True))
        sides = [
            self._pull_back(branch, [(y.inputs[side], g) for y, g in cotangents.items()])
            for side, branch in enumerate(cond.op.regions, start=1)
        ]
        back = Node(p.Cond(*mirrors), [self.values[cond.inputs[0]]])
        reached = dict.fromkeys([*sides[0], *sides[1]])
        return [(x, build.merge(back, *(_sum(x, side[x]) for side in sides))) for x in reached]


class _Outside(dict[Node, Any]):
    """The values for a custom gradient's code, which may read any forward value."""

    def __init__(self, xp: Tracer, forward: ForwardValues) -> None:
        self._xp, self._forward = xp, forward

    def __missing__(self, node: Node) -> Any:
        return self._xp.wrap(self._forward[node])


def _sum(like: Node, terms: Sequence[Node]) -> Node:
    for axis in range(len(like.shape)):
        terms = _with_joined_pads(terms, axis)
    add = functools.partial(build.elementwise, p.add)
    return functools.reduce(add, terms) if terms else build.zeros_like(like)


def _with_joined_pads(terms: Sequence[Node], axis: int) -> Sequence[Node]:
    """The cotangents of disjoint slices make one concatenation, with nothing to add."""
    starts = {term: start for term in terms if (start := _start_along(term, axis)) is not None}
    others = [term for term in terms if term not in starts]
    if len(starts) < 2 or len(starts) + len(others) < len(terms):  # the latter: one comes twice
        return terms
    parts: list[Node] = []
    end: Dim = 0

    def zeros_up_to(stop: Dim) -> Node:
        return build.full(p.replaced(terms[0].shape, axis, stop - end), 0, terms[0].dtype)

    for term in sorted(starts, key=lambda term: typical(starts[term])):
        if surely_at_least(starts[term], end):
            parts += [zeros_up_to(starts[term]), term.inputs[0]]
            end = starts[term] + term.inputs[0].shape[axis]
        else:
            others.append(term)
    return [build.concat([*parts, zeros_up_to(terms[0].shape[axis])], axis), *others]


def _start_along(term: Node, axis: int) -> Dim | None:
    """Where its operand starts, if the term pads that with zeros along this axis alone."""
    op = term.op
    if not isinstance(op, p.Pad) or op.value != 0 or any(op.between):
        return None
    is_alone = p.replaced(term.inputs[0].shape, axis, term.shape[axis]) == term.shape
    return op.before[axis] if is_alone else None

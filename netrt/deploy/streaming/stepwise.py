"""Following the time axis through the nodes that treat each step alone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netrt.deploy.streaming.causality import mixed_axes
from netrt.deploy.streaming.flows import Flow, time_axes
from netrt.deploy.streaming.refusal import CannotStream
from netrt.ir import dims
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Polynomial
from netrt.ir.graph import Node


class TimeAxis(NamedTuple):
    axis: int
    outer: int | None  # None: all entries along it are equal


def mixes(node: Node) -> CannotStream:
    if isinstance(node.op, p.Scalar):
        return CannotStream("it computes with the number of steps, as a mean over time does")
    shapes = " and ".join(str(list(x.shape)) for x in node.inputs[:2])
    return CannotStream(f"a {node.op.name} of {shapes} reads steps that may be any distance away")


def time_axis(node: Node, known: Mapping[Node, TimeAxis]) -> TimeAxis | None:
    """It raises unless each step of the node depends only on the same step of its operands."""
    operands, axes = (
        [(i, x, known[x]) for i, x in enumerate(node.inputs) if x in known],
        time_axes(node.shape),
    )
    if isinstance(node.op, p.Control):
        return None
    if not operands and not axes and not any(isinstance(x, Polynomial) for x in node.op.dims):
        return None
    if len(axes) != 1 or (
        not operands and not isinstance(node.op, p.Broadcast | p.Carry | p.Result)
    ):
        raise mixes(node)
    (axis,) = axes
    if isinstance(node.op, p.Reshape):
        return _reshaped(node, axis, *operands[0][1:])
    if isinstance(node.op, p.Slice):
        starts, steps = node.op.starts, node.op.steps
        if (starts[axis], steps[axis]) != (0, 1) or time_axes(starts):
            raise mixes(node)
    is_plain = isinstance(node.op, p.Result | p.Parameter)
    for number, x, own in operands:
        is_mixed = not is_plain and own.axis in mixed_axes(node.op, number, len(x.shape))
        if is_mixed or x.shape[own.axis] != node.shape[axis]:
            raise mixes(node)
    outers = {own.outer for _, _, own in operands} - {None}
    if len(outers) > 1:
        raise mixes(node)
    return TimeAxis(axis, next(iter(outers), None))


def _reshaped(node: Node, axis: int, x: Node, own: TimeAxis) -> TimeAxis:
    if own.outer is None and dims.divide(inner_size(node, axis), inner_size(x, own.axis)):
        return TimeAxis(axis, None)
    before = dims.product(x.shape[: own.axis]) * (own.outer or 1)
    outer = dims.divide(before, dims.product(node.shape[:axis]))
    if not isinstance(outer, int) or dims.divide(node.shape[axis], outer) is None:
        raise mixes(node)
    return TimeAxis(axis, outer)


def inner_size(node: Node, axis: int) -> int:
    (size,) = p.ints([dims.product(node.shape[axis + 1 :])])
    return size


def through_region(nodes: Sequence[Node], outside: Mapping[Node, TimeAxis]) -> dict[Node, TimeAxis]:
    """For the nodes in a loop or a branch, and its results, where time is only a batch axis."""
    known = dict(outside)
    loops = {node.op.region: node for node in nodes if isinstance(node.op, p.Loop)}
    for _ in range(len(nodes) + 1):  # until what each carry is given agrees with what it gives
        before = dict(known)
        for node in nodes:
            run = node.inputs[0] if isinstance(node.op, p.Final | p.History) else None
            run = loops[node.op.region] if isinstance(node.op, p.Carry) else run
            if run is not None:
                values = run.inputs[node.op.attributes["index"] :: len(run.inputs) // 2]
                found = time_axis(Node(p.Merge(), [run, *values], node.type), known)
            else:
                found = time_axis(node, known)
            if found:
                known[node] = found
        if known == before:
            break
    return known


def axis_of(flow: Flow) -> TimeAxis:
    return TimeAxis(flow.axis, None if flow.delay is None else flow.outer)


def length_of(node: Node, found: TimeAxis) -> Dim:
    length = dims.divide(node.shape[found.axis], found.outer or 1)
    if length is None:
        raise mixes(node)
    return length

"""If, Loop and Scan."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from onnx import TensorProto

from netrt.devices import Array
from netrt.devices.arrays import Step
from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.ir import control
from netrt.ir import primitives as p
from netrt.ir.tracing.traced import Traced, Untraceable
from netrt.ir.tracing.tracer import Tracer
from netrt.onnx.reading.graph import OnnxGraph
from netrt.onnx.reading.table import Operation, Value, axis_of, dtype_of, rule

_MOST_UNROLLED_NODES = 2000


class _BranchFails(Exception):
    """For inputs of these shapes. So it may be the branch for others."""


@rule("If")
def if_(
    op: Operation, condition: Value, *, then_branch: OnnxGraph, else_branch: OnnxGraph
) -> list[Value]:
    branches = {True: then_branch, False: else_branch}
    if not isinstance(condition, Traced):
        return op.run(branches[bool(op.known(condition).item())], [])
    predicate = op.array(condition).reshape(())

    def side(answer: bool) -> list[Array]:
        try:
            results = op.run(branches[answer], [])
        except Untraceable:
            raise
        except Error as error:
            raise _BranchFails(answer, str(error)) from None
        return _tensors(op, results)

    try:
        return control.cond(op.xp, predicate, lambda: side(True), lambda: side(False))
    except _BranchFails as failure:
        answer, reason = failure.args
        op.xp.require(predicate != answer, f"{op.node} takes a branch that fails: {reason}")
        return op.run(branches[not answer], [])
    except Untraceable:
        op.known(condition)  # which raises: the code must be specialized on the branch
        raise


def _tensors(op: Operation, values: Sequence[Value]) -> list[Array]:
    if any(x is None or isinstance(x, tuple) for x in values):
        raise Untraceable("it passes a sequence on")
    return [*map(op.array, values)]


@rule("Loop")
def loop(
    op: Operation, count: Value = None, condition: Value = None, *initial: Value, body: OnnxGraph
) -> list[Value]:
    if op.is_traced:
        try:
            return _traced_loop(op, count, condition, initial, body)
        except Untraceable:
            is_short = isinstance(count, np.ndarray) and (
                count.item() * len([*body.walk()]) <= _MOST_UNROLLED_NODES
            )
            if not is_short:
                raise
    carried, steps = list(initial), []
    for t in itertools.count() if count is None else range(op.known(count).item()):
        if condition is not None and not op.known(condition).item():
            break
        goes_on, *results = op.run(body, [np.array(t), np.array(True), *carried], t)
        condition = None if condition is None else goes_on
        carried = results[: len(initial)]
        steps.append([*map(op.array, results[len(initial) :])])
        check_allocation([len(steps) * sum(x.size for x in steps[-1])], np.uint8)
    if not steps:
        return [*carried, *_no_rows(op, body, 1 + len(initial))]
    columns = zip(*steps, strict=True)
    return [*carried, *(p.Concat(0)(op.xp, *(x[None] for x in rows)) for rows in columns)]


def _no_rows(op: Operation, body: OnnxGraph, first: int) -> list[Array]:
    """Only the file's declarations tell their types."""
    types = [kind.tensor_type for kind in body.output_types[first:]]
    return [
        op.xp.full(
            [0, *(dim.dim_value for dim in kind.shape.dim)],
            0,
            dtype_of(kind.elem_type or TensorProto.FLOAT),
        )
        for kind in types
    ]


def _traced_loop(
    op: Operation, count: Value, condition: Value, initial: Sequence[Value], body: OnnxGraph
) -> list[Value]:
    xp, first = cast(Any, op.xp), _tensors(op, initial)

    def turn(t: Array, carried: list[Array]) -> tuple[Value, list[Array], list[Array]]:
        goes_on, *results = op.run(body, [t.astype(np.int64), np.array(True), *carried], t)
        arrays = _tensors(op, results)
        if [(x.shape, x.dtype) for x in carried] != [
            (x.shape, x.dtype) for x in arrays[: len(first)]
        ]:
            raise Untraceable("a carried value changes its shape")
        return goes_on, arrays[: len(first)], arrays[len(first) :]

    def is_true(value: Value) -> bool:
        return isinstance(value, np.ndarray) and bool(value.item())

    assert isinstance(xp, Tracer)
    goes_on, _, rows = xp.rehearse(lambda: turn(xp.full((), 0, np.int32), first))
    only_counts = count is not None and (
        condition is None or (is_true(condition) and is_true(goes_on))
    )
    if only_counts and (rows or not isinstance(count, Traced)):
        (steps,) = op.ints(count)
        if steps < 1:
            return [*first, *(op.xp.full((0, *x.shape), 0, x.dtype) for x in rows)]
        ends = control.scan(op.xp, lambda t, carried, _: Step(*turn(t, carried)[1:]), steps, first)
        return [*ends.carried, *ends.stacked]
    if rows:
        raise Untraceable("the number of its rows depends on values")

    def holds(condition: Value, done: Array) -> Array:
        result = op.array(np.array(True) if condition is None else condition).reshape(())
        return result if count is None else result & (done < op.array(count).reshape(()))

    def step(t: Array, carried: list[Array]) -> control.Turn:
        goes_on, following, _ = turn(t, carried)
        return control.Turn(holds(None if condition is None else goes_on, t + 1), following)

    starts = holds(condition, op.xp.full((), 0, np.int32))
    return [*control.while_loop(op.xp, step, starts, first).carried]


@rule("Scan")
def scan(
    op: Operation,
    *operands: Array | None,
    body: OnnxGraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Array]:
    if op.node.version < 9:
        raise Error("netrt lacks the Scan of opset 8, which had a batch axis")
    arrays, count = _tensors(op, operands), len(operands) - num_scan_inputs
    sequences = [
        _flipped(p.move_axis(x, axis_of(x, axis), 0), backward)
        for x, axis, backward in _with_defaults(
            arrays[count:], scan_input_axes, scan_input_directions
        )
    ]
    steps = sequences[0].shape[0]
    if any(x.shape[0] != steps for x in sequences):
        raise Error("expected sequences of one length")

    def step(t: Array, carried: list[Array], rows: list[Array]) -> Step:
        results = _tensors(op, op.run(body, [*carried, *rows], t))
        return Step(results[:count], results[count:])

    if steps == 0:
        ends = Step(arrays[:count], _no_rows(op, body, count))
    else:
        ends = control.scan(op.xp, step, steps, arrays[:count], sequences)
    stacks = _with_defaults(ends.stacked, scan_output_axes, scan_output_directions)
    outputs = [p.move_axis(_flipped(y, back), 0, axis_of(y, axis)) for y, axis, back in stacks]
    return [*ends.carried, *outputs]


def _with_defaults(
    arrays: Sequence[Array], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[Array, int, int]]:
    zeros = [0] * len(arrays)
    return list(zip(arrays, axes or zeros, directions or zeros, strict=True))


def _flipped(x: Array, backward: int) -> Array:
    return x[::-1] if backward else x

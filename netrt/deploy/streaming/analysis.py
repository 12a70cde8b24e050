"""A net traced with any number of steps, and what each of its operators read and wrote there."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from netrt.deploy.model import TensorType
from netrt.deploy.streaming.scans import scans_over_time
from netrt.errors import Error
from netrt.graph import rewrite
from netrt.ir.graph import Node, walk
from netrt.ir.primitives import replaced
from netrt.ir.pytree import is_array
from netrt.ir.tracing.trace import SMALLEST_SYMBOL, NewInput, Trace, trace
from netrt.ir.tracing.traced import Traced
from netrt.ir.tracing.tracer import Tracer
from netrt.operators.random import RandomKey
from netrt.proto import DeviceOption, NetDef
from netrt.runtime.calls import Call, prepare
from netrt.runtime.traced_calls import trace_call

_MOST_GUESSES = 64


class TracedCall(NamedTuple):
    call: Call
    read: dict[str, Node]
    written: dict[str, Node]

    @property
    def scans(self) -> list[Node]:
        """Those of a program that have any number of steps."""
        if not self.call.program:
            return []
        return scans_over_time(walk(self.written.values(), known=set(self.read.values())))

    @property
    def has_fixed_steps(self) -> bool:
        if self.call.program:
            return len(self.scans) < len(scans_over_time(self.call.program.nodes))
        return self.call.record.loops and not self.has_any_steps

    @property
    def has_any_steps(self) -> bool:
        return self.call.record.loops and not isinstance(
            self.read[self.call.inputs[0]].shape[0], int
        )


class Analysis(NamedTuple):
    calls: list[TracedCall]
    inputs: dict[str, Node]
    outputs: dict[str, Node]
    key: list[Node]  # of random numbers
    trace: Trace

    @property
    def fixed_loops(self) -> int:
        return sum(each.has_fixed_steps for each in self.calls)


def analyze(
    net: NetDef, weights: Mapping[str, Any], examples: Mapping[str, Any], outputs: Sequence[str]
) -> Analysis:
    """A dim of 0 or 1 is never symbolic, so a chunk that short is tried as a longer one."""
    net = rewrite.clone(net)
    rewrite.drop_padding_fills(net)
    rewrite.place(net, DeviceOption())
    calls = prepare(net)
    traced = _trace(calls, weights, examples, outputs)
    guesses = _lengthened(examples)
    for _ in range(_MOST_GUESSES):
        if not traced.fixed_loops or (longer := next(guesses, None)) is None:
            break
        with contextlib.suppress(Error):
            attempt = _trace(calls, weights, longer, outputs)
            if attempt.fixed_loops < traced.fixed_loops:
                traced, guesses = attempt, _lengthened(longer)
    return traced


def _lengthened(examples: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The examples with more steps, for each guess of which are sequences. The fewest first."""
    shapes = {name: x.shape for name, x in examples.items() if is_array(x)}
    ndim = max(map(len, shapes.values()), default=0)
    for least_ndim in (2, 1):  # a vector is more likely the rows' lengths
        for count, axis in itertools.product(range(1, len(shapes) + 1), range(ndim)):
            short = [
                name
                for name, shape in shapes.items()
                if len(shape) >= max(least_ndim, axis + 1) and shape[axis] < SMALLEST_SYMBOL
            ]
            for names in itertools.combinations(short, count):
                yield {**examples, **{name: with_steps(examples[name], axis) for name in names}}


def with_steps(example: Any, axis: int, width: int = 1) -> Any:
    """Zeros like the example, with just enough steps for their number to be symbolic."""
    shape = replaced(example.shape, axis, SMALLEST_SYMBOL * width)
    return TensorType(example.dtype, cast(tuple[int, ...], shape)).zeros()


def _trace(
    calls: Sequence[Call],
    weights: Mapping[str, Any],
    examples: Mapping[str, Any],
    outputs: Sequence[str],
) -> Analysis:
    last: list[Any] = []

    def function(tracer: Tracer, new_input: NewInput) -> list[Traced]:
        values = {**weights, **examples}
        names = [name for name in rewrite.free_blobs(call.op for call in calls) if name in values]
        blobs = {name: values[name] for name in names}  # a mutex or a string stays as it is
        blobs |= {name: new_input(name, x) for name, x in blobs.items() if is_array(x)}
        inputs, traced = _nodes(blobs, names), []
        key = RandomKey(*(cast(Any, new_input(part, np.zeros(1, np.uint64))) for part in (0, 1)))
        for call in calls:
            read = _nodes(blobs, rewrite.blobs_read(call.op))
            trace_call(call, blobs, key, tracer)
            traced.append(TracedCall(call, read, _nodes(blobs, call.written)))
        last[:] = traced, inputs, _nodes(blobs, outputs), [cast(Any, part).node for part in key]
        return []

    varying = [(name, axis) for name in examples for axis in (0, 1)]
    whole = trace(function, varying)
    traced, inputs, results, key = last
    return Analysis(traced, inputs, results, key, whole)


def _nodes(blobs: Mapping[str, Any], names: Iterable[str]) -> dict[str, Node]:
    return {name: blobs[name].node for name in names if isinstance(blobs.get(name), Traced)}

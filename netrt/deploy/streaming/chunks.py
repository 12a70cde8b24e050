"""Running a subgraph chunk by chunk: for streams, and to bound the memory of a long sequence."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from netrt.deploy.streaming.analysis import with_steps
from netrt.deploy.streaming.refusal import CannotStream
from netrt.deploy.streaming.stateful import make_stateful
from netrt.deploy.subgraph import Subgraph, devices_of_blobs
from netrt.devices.device import HOST, device_of
from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.graph import rewrite
from netrt.ir.dims import evaluate
from netrt.ir.pytree import is_array
from netrt.ir.tracing.trace import Trace
from netrt.operators.recurrent.forward import as_rows
from netrt.runtime.blobs import as_array, check_room

# The blobs of one chunk take about this much, unless that leaves too few steps to be efficient.
_CHUNK_BYTES, _FEWEST_STEPS = 1 << 22, 16
_MOST_TRACES, _MOST_SHAPES = 16, 1024


class Stepper:
    """`advance` reads the blobs `states`, and gives the outputs, then the next states."""

    def __init__(self, subgraph: Subgraph, examples: Mapping[str, Any]) -> None:
        subgraph.require(examples)
        examples = {name: examples[name] for name in subgraph.inputs}
        self._plan = plan = make_stateful(
            subgraph.net, subgraph.loaded.weights, examples, subgraph.outputs
        )
        self._subgraph = subgraph
        self.depths = {state.before: state.depth for state in plan.nets.states}
        self.states = tuple(self.depths)
        afters = [state.after for state in plan.nets.states]
        self.advance = Subgraph(subgraph.loaded, plan.nets.advance, [*subgraph.outputs, *afters])
        self.devices = devices_of_blobs(plan.nets.advance)
        starts = [name for state in plan.nets.states for name in (state.initial, state.sequence)]
        self._start = Subgraph(subgraph.loaded, plan.nets.start, starts)
        self._admitted: set[Hashable] = set()
        self._traces: list[Trace] = []

    def admit(self, blobs: Mapping[str, Any]) -> None:
        """Raise if the net cannot stream chunks of these shapes, whatever it did with the examples.

        A reshape that keeps the steps apart for one row may interleave them for two.
        """
        names = (*self.advance.inputs, *self.states)
        shapes = tuple(getattr(blobs[name], "shape", None) for name in names)
        if shapes in self._admitted or None in shapes:
            return
        examples = {name: blobs[name] for name in names}
        for name, (axis, width) in self._plan.sequences.items():
            if name in examples and examples[name].shape[axis : axis + 1] in ((0,), (width,)):
                examples[name] = with_steps(examples[name], axis, width)
        is_new = all(self._symbols(known, examples) is None for known in self._traces)
        if is_new and all(x.size for x in examples.values()):
            subgraph = self._subgraph
            net = rewrite.prune(self.advance.net, (), subgraph.outputs)
            try:
                plan = make_stateful(net, subgraph.loaded.weights, examples, subgraph.outputs)
            except CannotStream:
                raise
            except Error:  # the inputs are at fault, and the run will say how
                return
            if len(plan.nets.states) != len(self.states):
                raise CannotStream("other loops would carry states than with the first shapes")
            self._traces = [plan.trace, *self._traces[:_MOST_TRACES]]
        if len(self._admitted) >= _MOST_SHAPES:
            self._admitted = set()
        self._admitted.add(shapes)

    def initial_states(self, blobs: Mapping[str, Any]) -> dict[str, Any]:
        """The states that the net itself would start from, with these inputs."""
        self._start.require(blobs)
        for name in self._subgraph.inputs:
            if name in blobs and not is_array(blobs[name]):
                raise Error(f"expected an array as the input {name!r}, got a string")
        try:
            values = iter(self._start.run(self._chunk(blobs, 0, 1)))
        except Error:  # again, for a message with the shapes that the caller knows
            values = iter(self._start.run(blobs))
        states = {}
        for state, initial, sequence in zip(self._plan.nets.states, values, values, strict=True):
            rows = sequence.shape[1] if sequence.ndim > 1 else 1
            whole: Any = as_rows(
                HOST.arrays, as_array(state.before, initial, HOST), rows, state.depth == 1
            )
            if whole.shape[:2] != (state.depth, rows):
                raise Error(
                    f"expected the initial value of {state.before!r} for {rows} rows, "
                    f"got the shape {list(initial.shape)}"
                )
            states[state.before] = as_array(state.before, whole.copy(), self.devices[state.before])
        return states

    def run_in_chunks(self, blobs: Mapping[str, Any]) -> Sequence[Any] | None:
        """The subgraph's outputs. None if it does as well to run whole, or has to."""
        self._subgraph.require(blobs)
        bounds = self._bounds(blobs) if all(map(is_array, blobs.values())) else []
        if len(bounds) < 3:
            return None
        names, steps = self._subgraph.outputs, bounds[-1]
        states, outputs = self.initial_states(blobs), dict.fromkeys(names)
        for start, stop in itertools.pairwise(bounds):
            chunk = self._chunk(blobs, start, stop if stop < steps else None)
            results = self.advance.run(chunk | states)
            states = dict(zip(self.states, results[len(names) :], strict=True))
            for name, part in zip(names, results, strict=False):
                if (axis := self._plan.results.get(name)) is None:
                    outputs[name] = part
                    continue
                width = part.shape[axis] // (stop - start)
                if start == 0:
                    shape = (*part.shape[:axis], steps * width, *part.shape[axis + 1 :])
                    check_allocation(shape, part.dtype)
                    outputs[name] = np.empty(shape, part.dtype)
                whole: Any = outputs[name]
                whole[_steps(axis, width, start, stop)] = part
        return [outputs[name] for name in names]

    def _bounds(self, blobs: Mapping[str, Any]) -> list[int]:
        """Where the chunks start, and where the last one ends."""
        plan = self._plan
        symbols = self._symbols(plan.trace, blobs)
        counts = {blobs[name].shape[axis] / width for name, (axis, width) in plan.sequences.items()}
        if symbols is None or len(counts) != 1:
            return []
        steps, step_bytes = int(counts.pop()), evaluate(plan.bytes_per_step, symbols)
        chunks = math.ceil(steps / max(_FEWEST_STEPS, _CHUNK_BYTES // max(step_bytes, 1)))
        return [steps * index // chunks for index in range(chunks + 1)]

    def _symbols(self, trace: Trace, blobs: Mapping[str, Any]) -> dict[str, int] | None:
        key = np.zeros(1, np.uint64)  # the inputs that have no name are the random key
        values: dict[Any, Any] = {**self._subgraph.loaded.weights, **blobs}
        return trace.match([values.get(label, key) for label in trace.labels])

    def _chunk(self, blobs: Mapping[str, Any], start: int, stop: int | None) -> dict[str, Any]:
        chunk = dict(blobs)
        for name, (axis, width) in self._plan.sequences.items():
            if name in blobs and blobs[name].ndim > axis:
                chunk[name] = blobs[name][_steps(axis, width, start, stop)]
        for name in self._plan.lengths & blobs.keys():
            # A length that is negative, or too great for the last chunk, is for the net to refuse.
            check_room(name, (3, *blobs[name].shape), np.int64)
            lengths = as_array(name, blobs[name], HOST).astype(np.int64)
            left = np.clip(lengths - start, 0, None if stop is None else stop - start)
            left = np.minimum(lengths, left).astype(blobs[name].dtype)
            chunk[name] = as_array(name, left, device_of(blobs[name]))
        return chunk


def _steps(axis: int, width: int, start: int, stop: int | None) -> tuple[slice, ...]:
    return *[slice(None)] * axis, slice(start * width, stop and stop * width)

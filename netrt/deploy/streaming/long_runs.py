"""A long sequence, without holding every blob for all of its steps at once.

A net that can stream runs in chunks. Any other is cut into stages, so that at least its loops do.
"""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from netrt.deploy.feeds import unshared
from netrt.deploy.subgraph import Blobs, Loaded, Subgraph
from netrt.errors import Error
from netrt.graph import rewrite
from netrt.locks import ForkSafeLock
from netrt.runtime.calls import Call, prepare
from netrt.runtime.liveness import live_after

if TYPE_CHECKING:
    from netrt.deploy.streaming.chunks import Stepper


# Steps times rows, from which chunks are worth a look, and stages their own compiled code.
_LONG, _VERY_LONG = 1 << 10, 1 << 14
_MOST_KINDS = 32


class LongRuns:
    """Runs a subgraph, in whichever way suits the inputs' length."""

    def __init__(self, subgraph: Subgraph, *, is_stage: bool = False) -> None:
        self.subgraph, self._is_stage = subgraph, is_stage
        self._steppers: dict[Hashable, Stepper | None] = {}
        self._analysing = ForkSafeLock()

    def run(self, blobs: Blobs) -> Sequence[Any]:
        if not self.subgraph.may_chunk or (length := _length(blobs)) < _LONG:
            return self.subgraph.run(blobs)
        self.subgraph.require(blobs)
        shapes = (np.shape(blobs[name]) for name in self.subgraph.inputs)
        kind = tuple((*(min(dim, 2) for dim in shape[:2]), *shape[2:]) for shape in shapes)
        if stepper := self._stepper(kind, blobs):
            return stepper.run_in_chunks(blobs) or self.subgraph.run(blobs)
        try:
            in_stages = length >= _VERY_LONG and self._stages
            return self._in_stages(blobs) if in_stages else self.subgraph.run(blobs)
        except Error:
            self._steppers.pop(kind, None)  # the inputs were at fault, so others may yet stream
            raise

    def _stepper(self, kind: Hashable, blobs: Blobs) -> "Stepper | None":
        from netrt.deploy.streaming.chunks import Stepper  # loads the tracer

        with self._analysing:
            if (stepper := self._steppers.get(kind)) or kind in self._steppers:
                return stepper
            with suppress(Error):
                stepper = Stepper(self.subgraph, blobs)
            if len(self._steppers) >= _MOST_KINDS:
                self._steppers.clear()
            self._steppers[kind] = stepper
            return stepper

    @cached_property
    def _stages(self) -> "list[tuple[LongRuns, frozenset[str]]]":
        """Each with the blobs that are needed after it."""
        subgraph, calls = self.subgraph, prepare(self.subgraph.net)
        if self._is_stage or not all(map(_is_plain, calls)):
            return []
        live = live_after(calls, frozenset(subgraph.outputs))
        stages, changing = [], set(subgraph.inputs)
        for start, stop in itertools.pairwise(sorted({0, *_cuts(calls), len(calls)})):
            ops, kept = subgraph.net.op[start:stop], live[calls[stop - 1]] or frozenset()
            weights = {
                name: x for name, x in subgraph.loaded.weights.items() if name not in changing
            }
            inputs = tuple(name for name in rewrite.free_blobs(ops) if name in changing)
            loaded = Loaded(weights, inputs, subgraph.loaded.jit)
            written = {name for op in ops for name in op.output}
            stage = Subgraph(loaded, rewrite.clone(subgraph.net, ops), sorted(written & kept))
            stages.append((LongRuns(stage, is_stage=True), kept))
            changing |= written
        return stages

    def _in_stages(self, given: Blobs) -> Sequence[Any]:
        blobs = dict(given)
        for stage, kept in self._stages:
            read = {name: blobs[name] for name in stage.subgraph.inputs}
            blobs.update(zip(stage.subgraph.outputs, stage.run(read), strict=True))
            blobs = {name: value for name, value in blobs.items() if name in kept}
        blobs = {**self.subgraph.loaded.weights, **blobs}
        return unshared(self.subgraph.outputs, [blobs[name] for name in self.subgraph.outputs])


def _length(blobs: Blobs) -> int:
    return max((math.prod(x.shape[:2]) for x in blobs.values() if type(x) is np.ndarray), default=0)


def _is_plain(call: Call) -> bool:
    """Whether only arrays pass into it, and its results do not depend on its place in the net."""
    draws = any(each.record.random and not each.keywords.get("is_test") for each in call.walk())
    record = call.record
    return not (draws or record.effectful or record.control_flow or call.op.is_gradient_op)


def _cuts(calls: Sequence[Call]) -> Iterator[int]:
    """Around each loop, with the projection of its input: that is the largest of its blobs."""
    for index, call in enumerate(calls):
        if call.record.loops:
            makers = [each for each in calls[:index] if call.inputs[0] in each.outputs]
            is_projected = makers and makers[-1].record.causal and not makers[-1].record.loops
            yield from (makers[-1].position if is_projected else index, index + 1)

"""A run of operators that is compiled as a whole, and the decision of when to compile it.

That decision depends on shapes and on the count of runs, never on a clock, so equal programs give
equal bits.
"""

import logging
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from netrt.devices.memory import OverLimit
from netrt.errors import Error
from netrt.locks import ForkSafeLock
from netrt.operators.definition import free_blobs
from netrt.operators.pytree import flatten, is_array, layout_of
from netrt.operators.random import RandomKey
from netrt.runtime import profiling
from netrt.runtime.blobs import BlobStore
from netrt.runtime.calls import Call
from netrt.runtime.interpreter import interpret
from netrt.runtime.liveness import Kept, dead_after, live_after

if TYPE_CHECKING:
    from netrt.runtime.specialization import Runner, Variant


_LOG = logging.getLogger("netrt.runtime")

KIND_OF_ARRAY = operator.attrgetter("__class__", "shape", "dtype")
_MOST_VARIANTS = 16
_MOST_RUNNERS = 512
_VALUES_BEFORE_SYMBOLIC = 3  # the code is specialised on a dim until it has had so many

# Rough microseconds. Compiling pays once interpreting has cost as much as compiling would.
_COMPILE_BASE, _COMPILE_PER_CALL = 100_000, 10_000
_INTERPRET_PER_CALL, _INTERPRET_PER_ELEMENT = 25, 0.002


Region: TypeAlias = "Interpreted | Compilable"


def run_regions(regions: Sequence[Region], blobs: BlobStore, key: RandomKey | None) -> None:
    """A region that returns parts has not run: they run in its place, and may have parts too."""
    for region in regions:
        if parts := region.run(blobs, key):
            pending = [*reversed(parts)]
            while pending:
                pending += reversed(pending.pop().run(blobs, key))


class Interpreted:
    """Operators that run one by one, with the reason if a user may wonder."""

    def __init__(self, calls: Sequence[Call], reason: str | None = None, kept: Kept = None) -> None:
        self.calls, self._reason = calls, reason
        self._dead = dead_after(calls, kept)

    def run(self, blobs: BlobStore, key: RandomKey | None) -> Sequence[Region]:
        if self._reason and (recording := profiling.ACTIVE.get()):
            loops = [call for call in self.calls if call.record.loops]
            recording.reasons.update(dict.fromkeys(map(str, loops or self.calls), self._reason))
        with np.errstate(all="ignore"):
            for call, dead in zip(self.calls, self._dead, strict=True):
                interpret([call], blobs, key)
                if not call.record.updates:
                    blobs.note_written(call.outputs)
                for name in dead:
                    blobs.pop(name, None)
        return ()


class Compilable:
    """With `eager` it compiles at the first run, and a loop that cannot be compiled is an error."""

    def __init__(self, calls: Sequence[Call], eager: bool, kept: Kept = None) -> None:
        self.calls, self._eager, self._kept = calls, eager, kept
        self._kept_after = live_after(calls, kept)
        self._free = free_blobs(call.op for call in calls)
        self._reads: list[str] = []  # those of the free blobs that existed when last looked for
        written = dict.fromkeys(name for call in calls for name in call.outputs)
        self.outputs = [name for name in written if kept is None or name in kept]
        self._random = any(call.random for call in calls)
        self._variants: list[Variant] = []
        self._runners: dict[Hashable, Runner] = {}
        self._dims: dict[tuple[Hashable, int], set[int]] = {}
        self._effort = 0.0
        self._deciding = ForkSafeLock()
        self._parts: list[Region] = []  # once one call has proved untraceable

    def run(self, blobs: BlobStore, key: RandomKey | None) -> Sequence[Region]:
        if self._parts:
            return self._parts
        try:
            values = list(map(blobs.__getitem__, self._reads))
        except KeyError:
            values = []
        if self._random and key:
            values += key
        runner = self._runners.get(_shapes(values))
        ran = runner and runner(values, blobs)
        try:
            if not ran and (parts := self._run_slowly(blobs, key)):
                return parts
        except OverLimit as error:  # the code's own: an operator's would be an OperatorError
            if self._eager:
                Interpreted(self.calls).run(BlobStore(blobs), key)  # to name an operator if it can
                raise Error(f"the compiled code of {self.calls[-1]}: {error}") from None
            return [Interpreted(self.calls, f"compiled, {error}", self._kept)]
        blobs.note_written(self.outputs)
        return ()

    def progress(self) -> float | None:
        """What interpreting has cost so far, for a checkpoint; None once it is compiled."""
        return None if self._variants or self._effort == np.inf else self._effort

    def resume(self, progress: float | None) -> None:
        """Compile at the same run as the region that made this progress would."""
        if progress is None:
            self._effort = self._effort if self._variants else np.inf
        elif not self._eager:
            self._effort, self._variants, self._runners = progress, [], {}

    def variant_for(self, values: Mapping[str | int, Any]) -> "Variant | None":
        try:
            return next((variant for variant in self._variants if variant.runner(values)), None)
        except OverLimit:
            return None

    def _run_slowly(self, blobs: BlobStore, key: RandomKey | None) -> Sequence[Region]:
        reads = [name for name in self._free if name in blobs]
        if reads != self._reads:
            self._reads, self._runners = reads, {}
        values: dict[str | int, Any] = {name: blobs[name] for name in reads}
        values.update(enumerate(key if self._random and key else ()))
        with self._deciding:
            self._note_dims(values)
            runner = self._compiled_for(values)
        if runner is None and not self._eager and self._interpret_while_cheaper(blobs, key):
            return ()
        if runner is None:
            with self._deciding:  # of the threads that come at once, one compiles
                if not self._parts:
                    runner = self._compiled_for(values) or self._compile(values, blobs, key)
        if runner is None:
            return self._parts
        if len(self._runners) >= _MOST_RUNNERS:
            self._runners = {}
        self._runners[_shapes(list(values.values()))] = runner
        if not runner(list(values.values()), blobs):
            Interpreted(self.calls).run(blobs, key)  # which raises, and says what check failed
        return ()

    def _compiled_for(self, values: dict[str | int, Any]) -> "Runner | None":
        return next(filter(None, (variant.runner(values) for variant in self._variants)), None)

    def _interpret_while_cheaper(self, blobs: BlobStore, key: RandomKey | None) -> bool:
        """Gives up, having changed nothing, at the call that makes compiling pay."""
        price = _COMPILE_BASE + _COMPILE_PER_CALL * sum(len(list(c.walk())) for c in self.calls)
        draft = BlobStore(blobs)
        try:
            for call in self.calls:
                self._effort += _interpreting_effort(call, draft)
                if self._effort > price:
                    self._effort = 0
                    draft.clear()
                    return False
                reason = "it has not run enough for compiling to pay" if call.record.loops else None
                Interpreted([call], reason, self._kept_after[call]).run(draft, key)
        finally:
            blobs.update(draft.items())
        return True

    def _compile(
        self, values: dict[str | int, Any], blobs: BlobStore, key: RandomKey | None
    ) -> "Runner | None":
        """Returns None if instead it has given this region parts, to run in its place."""
        from netrt.runtime.specialization import TraceFailure, Variant  # loads the compiler

        varying = {
            axis for axis, seen in self._dims.items() if len(seen) >= _VALUES_BEFORE_SYMBOLIC
        }
        try:
            variant = Variant(self.calls, self.outputs, values, varying, self._kept is not None)
        except TraceFailure as failure:
            call, reason = failure.call, str(failure)
        except Error:
            raise
        except Exception as fault:  # the compiler's own, which must not cost the user a result
            reason = f"the compiler failed with {fault!r}"
            if self._eager:
                raise Error(f"{reason} (NETRT_JIT=auto would interpret the net)") from fault
            _LOG.warning("%s; the net is interpreted", reason, exc_info=True)
            self._parts = [Interpreted(self.calls, reason, self._kept)]
            return None
        else:
            _LOG.info("compiled %s", variant.name)
            self._variants = [*self._variants[1 - _MOST_VARIANTS :], variant]
            self._runners = {}  # some may hold a variant that was just dropped
            runner = variant.runner(values)
            assert runner, "code must accept the inputs that it was traced with"
            return runner
        self._split_around(call, reason, blobs, key)
        return None

    def _split_around(
        self, call: Call, reason: str, blobs: BlobStore, key: RandomKey | None
    ) -> None:
        at = self.calls.index(call)
        # This raises if the input is at fault.
        Interpreted(self.calls[: at + 1]).run(BlobStore(blobs), key)
        parts: list[Region] = [
            Compilable(self.calls[:at], self._eager, self._kept_after[self.calls[at - 1]]),
            uncompiled(call, reason, self._eager, self._kept_after[call]),
            Compilable(self.calls[at + 1 :], self._eager, self._kept),
        ]
        self._parts = [part for part in parts if part.calls]

    def _note_dims(self, values: dict[str | int, Any]) -> None:
        for name, value in values.items():
            for place, array in enumerate(flatten([value])):
                for axis, dim in enumerate(array.shape):
                    seen = self._dims.setdefault(((name, place), axis), set())
                    if len(seen) < _VALUES_BEFORE_SYMBOLIC:
                        seen.add(dim)


def uncompiled(call: Call, reason: str, loops_must_compile: bool, kept: Kept) -> Interpreted:
    message = f"{call} is not compiled: {reason}"
    if call.record.loops and loops_must_compile:
        raise Error(f"{message} (NETRT_JIT=auto would interpret it)")
    _LOG.info("%s", message)
    return Interpreted([call], reason, kept)


def _shapes(values: list[Any]) -> Hashable:
    try:
        return tuple(map(KIND_OF_ARRAY, values))
    except AttributeError:  # an opaque blob
        return tuple(map(layout_of, values)), tuple(map(KIND_OF_ARRAY, flatten(values)))


def _interpreting_effort(call: Call, blobs: BlobStore) -> float:
    first = blobs[call.inputs[0]] if call.inputs and call.inputs[0] in blobs else None
    if first is None or not is_array(first):
        return _INTERPRET_PER_CALL
    steps = len(first) if call.record.loops and first.ndim else 1
    count = len(list(call.walk()))
    return float(count * (steps * _INTERPRET_PER_CALL + first.size * _INTERPRET_PER_ELEMENT))

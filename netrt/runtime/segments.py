"""Segments of a net: each is compiled as a whole or, where that fails, interpreted."""

import logging
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from netrt.devices.memory import OverLimit
from netrt.errors import Error
from netrt.locks import ForkSafeLock
from netrt.operators.definition import free_blobs
from netrt.operators.random import RandomKey
from netrt.runtime import profiling
from netrt.runtime.blobs import BlobStore
from netrt.runtime.calls import Call
from netrt.runtime.code_cache import CodeCache, Values
from netrt.runtime.effort import CHARGED, CompilingPays, Effort
from netrt.runtime.interpreter import interpret
from netrt.runtime.liveness import Kept, dead_after, live_after
from netrt.runtime.specialization import Runner, Specialization, TraceFailure

_LOG = logging.getLogger("netrt.runtime")

Segment: TypeAlias = "Interpreted | Compilable"


def run_segments(segments: Sequence[Segment], blobs: BlobStore, key: RandomKey | None) -> None:
    """A segment that returns parts has not run: they run in its place, and may have parts too."""
    for segment in segments:
        if parts := segment.run(blobs, key):
            pending = [*reversed(parts)]
            while pending:
                pending += reversed(pending.pop().run(blobs, key))


class Interpreted:
    """Operators that run one by one, with the reason if a user may wonder."""

    def __init__(self, calls: Sequence[Call], reason: str | None = None, kept: Kept = None) -> None:
        self.calls, self._reason = calls, reason
        self._dead = dead_after(calls, kept)

    def run(self, blobs: BlobStore, key: RandomKey | None) -> Sequence[Segment]:
        if self._reason and (recording := profiling.ACTIVE.get()):
            loops = [call for call in self.calls if call.has_loop]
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
    """With `eager` it compiles at the first run. If `strict`, a loop that it cannot is an error."""

    def __init__(
        self, calls: Sequence[Call], eager: bool, kept: Kept = None, strict: bool = False
    ) -> None:
        self.calls, self._eager, self._kept, self._strict = calls, eager, kept, strict
        self._kept_after = live_after(calls, kept)
        self._free = free_blobs(call.op for call in calls)
        self._reads: list[str] = []  # those of the free blobs that existed when last looked for
        written = dict.fromkeys(name for call in calls for name in call.written)
        self.outputs = [name for name in written if kept is None or name in kept]
        self._random = any(call.random for call in calls)
        self.cache, self._effort = CodeCache(), Effort(calls)
        self._deciding = ForkSafeLock()
        self._parts: list[Segment] = []  # once one call has proved untraceable

    def run(self, blobs: BlobStore, key: RandomKey | None) -> Sequence[Segment]:
        if self._parts:
            return self._parts
        try:
            values = list(map(blobs.__getitem__, self._reads))
        except KeyError:
            values = []
        if self._random and key:
            values += key
        runner = self.cache.ready(values)
        ran = runner and runner(values, blobs)
        try:
            if not ran and (parts := self._run_slowly(blobs, key)):
                return parts
        except OverLimit as error:  # the code's own: an operator's would be an OperatorError
            if self._strict:
                Interpreted(self.calls).run(BlobStore(blobs), key)  # to name an operator if it can
                raise Error(f"the compiled code of {self.calls[-1]}: {error}") from None
            return [Interpreted(self.calls, f"compiled, {error}", self._kept)]
        blobs.note_written(self.outputs)
        return ()

    def progress(self) -> float | None:
        """What interpreting has cost so far, for a checkpoint; None once it is compiled."""
        spent = self._effort.spent
        return None if self.cache.specializations or spent == math.inf else spent

    def resume(self, progress: float | None) -> None:
        """Compile at the same run as the segment that made this progress would."""
        if progress is None:
            if not self.cache.specializations:
                self._effort.expect_many_runs()
        elif not self._eager:
            self._effort.spent = progress
            self.cache.forget_code()

    def _run_slowly(self, blobs: BlobStore, key: RandomKey | None) -> Sequence[Segment]:
        reads, cache = [name for name in self._free if name in blobs], self.cache
        if reads != self._reads:
            self._reads = reads
            cache.forget_runners()
        values: dict[str | int, Any] = {name: blobs[name] for name in reads}
        values.update(enumerate(key if self._random and key else ()))
        with self._deciding:
            cache.note_dims(values)
            runner = cache.new_runner(values)
        if runner is None and not self._eager and self._interpret_while_cheaper(blobs, key):
            return ()
        if runner is None:
            with self._deciding:  # of the threads that come at once, one compiles
                if not self._parts:
                    runner = cache.new_runner(values) or self._compile(values, blobs, key)
        if runner is None:
            return self._parts
        if not runner(list(values.values()), blobs):
            Interpreted(self.calls).run(blobs, key)  # which raises, and says what check failed
        return ()

    def _interpret_while_cheaper(self, blobs: BlobStore, key: RandomKey | None) -> bool:
        """Gives up, having changed nothing, at the call that makes compiling pay."""
        draft, charged = BlobStore(blobs), CHARGED.set(self._effort)
        try:
            for call in self.calls:
                self._effort.charge([call], draft)
                reason = "it has not run enough for compiling to pay" if call.has_loop else None
                Interpreted([call], reason, self._kept_after[call]).run(draft, key)
        except CompilingPays:
            draft.clear()
            return False
        finally:
            CHARGED.reset(charged)
            blobs.update(draft.items())
        return True

    def _compile(self, values: Values, blobs: BlobStore, key: RandomKey | None) -> Runner | None:
        """Returns None if instead it has given this segment parts, to run in its place."""
        varying, keep_caches = self.cache.varying, self._kept is not None
        try:
            code = Specialization(self.calls, self.outputs, values, varying, keep_caches)
        except TraceFailure as failure:
            call, reason = failure.call, str(failure)
        except Error:
            raise
        except Exception as fault:  # the compiler's own, which must not cost the user a result
            reason = f"the compiler failed with {fault!r}"
            if self._strict:
                raise Error(f"{reason} (NETRT_JIT=auto would interpret the net)") from fault
            _LOG.warning("%s; the net is interpreted", reason, exc_info=True)
            self._parts = [Interpreted(self.calls, reason, self._kept)]
            return None
        else:
            _LOG.info("compiled %s", code.name)
            if cause := self.cache.add(code, values):
                _LOG.warning("%s is compiled again and again, for each new %s", code.name, cause)
            runner = self.cache.new_runner(values)
            assert runner, "code must accept the inputs that it was traced with"
            return runner
        self._split_around(call, reason, blobs, key)
        return None

    def _split_around(
        self, call: Call, reason: str, blobs: BlobStore, key: RandomKey | None
    ) -> None:
        at = self.calls.index(call)
        # This raises if the input is at fault. Control flow may run for long, and says so itself.
        Interpreted(self.calls[: at + (not call.record.control_flow)]).run(BlobStore(blobs), key)
        parts: list[Segment] = [
            Compilable(
                self.calls[:at], self._eager, self._kept_after[self.calls[at - 1]], self._strict
            ),
            uncompiled(call, reason, self._strict, self._kept_after[call]),
            Compilable(self.calls[at + 1 :], self._eager, self._kept, self._strict),
        ]
        self._parts = [part for part in parts if part.calls]


def uncompiled(call: Call, reason: str, loops_must_compile: bool, kept: Kept) -> Interpreted:
    message = f"{call} is not compiled: {reason}"
    if (call.record.loops or call.program) and loops_must_compile:
        raise Error(f"{message} (NETRT_JIT=auto would interpret it)")
    _LOG.info("%s", message)
    return Interpreted([call], reason, kept)

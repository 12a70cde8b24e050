"""A net that is ready to run, cut into the segments that are compiled or interpreted as a whole."""

import functools
import itertools

from netrt.devices.device import HOST
from netrt.operators.random import RandomKey
from netrt.proto import NetDef
from netrt.runtime.blobs import BlobStore
from netrt.runtime.calls import Call, prepare
from netrt.runtime.effort import CHARGED
from netrt.runtime.finite import watch
from netrt.runtime.interpreter import Blobs
from netrt.runtime.liveness import Kept, live_after
from netrt.runtime.segments import Compilable, Interpreted, Segment, run_segments, uncompiled

WHOLE = "whole"  # a Predictor's "auto": as "all", but what does not compile is interpreted


class Executor:
    """`kept` has the blobs that are read after a run. By default any may be."""

    def __init__(
        self, net: NetDef, jit: str, check_finite: bool = False, kept: Kept = None
    ) -> None:
        calls = prepare(net)
        self.random = any(call.random for call in calls)
        if check_finite:  # compiled code does not stop between operators
            watch(calls)
        self.segments = _segments(calls, "never" if check_finite else jit, kept)
        self.run = functools.partial(run_segments, self.segments)


def _segments(
    calls: list[Call], jit: str, kept: Kept = None, is_nested: bool = False
) -> list[Segment]:
    for call in (call for call in calls if call.record.control_flow):
        call.run_nested = _Nested(call, jit).run
    loops = {call.device for call in calls if call.has_loop}
    is_whole = jit in ("all", WHOLE)
    if jit == "never":
        return [Interpreted(calls, "the jit mode is 'never'" if loops else None, kept)]
    strict = jit not in ("auto", WHOLE)
    kept_after = live_after(calls, kept)
    segments: list[Segment] = []
    groups = itertools.groupby(calls, lambda call: (call.device, obstacle_to_compiling(call)))
    for (device, obstacle), group in groups:
        run = list(group)
        is_plain = not is_whole and device not in loops
        # A nested net is compiled with its operator, and CuPy's own kernels do nearly as well.
        if is_plain and (obstacle or is_nested or device != HOST):
            segments.append(Interpreted(run, None, kept_after[run[-1]]))
        elif obstacle:
            segments += [uncompiled(call, obstacle, strict, kept_after[call]) for call in run]
        elif is_plain:
            segments.append(Compilable(run, False, kept_after[run[-1]]))
        else:
            segments.append(Compilable(run, jit != "auto", kept_after[run[-1]], strict))
    return segments


class _Nested:
    """The nets of control flow that is interpreted. Each may still be compiled on its own."""

    def __init__(self, call: Call, jit: str) -> None:
        self._nets, self._jit = call.nested, jit
        self._segments = {
            key: _segments(calls, jit, is_nested=True) for key, (_, calls) in call.nested.items()
        }

    def run(self, net_id: int, blobs: Blobs, key: RandomKey | None) -> None:
        _, calls = self._nets[net_id]
        if net_id not in self._segments:  # it came in a scope
            self._segments[net_id] = _segments(calls, self._jit, is_nested=True)
        store = blobs if isinstance(blobs, BlobStore) else BlobStore()
        if store is not blobs:
            store.update(blobs)
        if effort := CHARGED.get():
            effort.charge(calls, store)
        run_segments(self._segments[net_id], store, key)
        if store is not blobs:
            blobs.update(store.items())


def obstacle_to_compiling(call: Call) -> str | None:
    """What keeps a call from being compiled, whatever its inputs are."""
    for each in call.walk():
        if not each.record.traceable:
            return f"the operator {each.op.type} cannot be traced"
        if each.device != call.device:
            return f"it runs on {call.device}, but its operator {each.op.type} on {each.device}"
    return None

"""Which blobs must outlive each call, when only some are read after the run."""

from collections.abc import Sequence
from typing import TypeAlias

from netrt.operators.definition import blobs_read
from netrt.runtime.calls import Call

Kept: TypeAlias = frozenset[str] | None  # None: all blobs


def live_after(calls: Sequence[Call], kept: Kept) -> dict[Call, Kept]:
    live = {}
    for call in reversed(calls):
        live[call] = kept
        if kept is None or call.record.effectful:  # it may read blobs that it does not name
            kept = None
        elif call.record.control_flow:  # a branch may leave an output as it was
            kept = kept.union(blobs_read(call.op))
        else:
            kept = kept.difference(call.outputs).union(blobs_read(call.op))
    return live


def dead_after(calls: Sequence[Call], kept: Kept) -> list[list[str]]:
    """For each call, the blobs that it is the last to need."""
    if kept is None:
        return [[]] * len(calls)
    live = live_after(calls, kept)
    return [
        [] if after is None else sorted({*blobs_read(call.op), *call.outputs} - after)
        for call, after in zip(calls, map(live.get, calls), strict=True)
    ]

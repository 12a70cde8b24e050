"""A net that is ready to run, cut into the regions that are compiled or interpreted as a whole."""

import functools
import itertools

from netrt.operators.random import RandomKey
from netrt.proto import NetDef
from netrt.runtime.blobs import BlobStore
from netrt.runtime.calls import Call, prepare
from netrt.runtime.finite import watch
from netrt.runtime.interpreter import Blobs
from netrt.runtime.liveness import Kept, live_after
from netrt.runtime.segments import Compilable, Interpreted, Region, run_regions, uncompiled


class Executor:
    """`kept` has the blobs that are read after a run. By default any may be."""

    def __init__(
        self, net: NetDef, jit: str, check_finite: bool = False, kept: Kept = None
    ) -> None:
        calls = prepare(net)
        self.random = any(call.random for call in calls)
        if check_finite:  # compiled code does not stop between operators
            watch(calls)
        self.regions = _regions(calls, "never" if check_finite else jit, kept)
        self.run = functools.partial(run_regions, self.regions)


def _regions(calls: list[Call], jit: str, kept: Kept = None) -> list[Region]:
    for call in (call for call in calls if call.record.control_flow):
        for net_id, (_, nested) in call.nested.items():
            call.runners[net_id] = functools.partial(_run_nested, _regions(nested, jit))
    # Without a loop, NumPy's own kernels do nearly as well as compiled code would.
    loops = {call.device for call in calls if call.record.loops}
    if jit == "never" or (jit != "all" and not loops):
        return [Interpreted(calls, "the jit mode is 'never'" if loops else None, kept)]
    eager = jit != "auto"
    kept_after = live_after(calls, kept)
    regions: list[Region] = []
    groups = itertools.groupby(calls, lambda call: (call.device, obstacle_to_compiling(call)))
    for (device, obstacle), group in groups:
        run = list(group)
        if obstacle:
            regions += [uncompiled(call, obstacle, eager, kept_after[call]) for call in run]
        elif jit != "all" and device not in loops:
            regions.append(Interpreted(run, None, kept_after[run[-1]]))
        else:
            regions.append(Compilable(run, eager, kept_after[run[-1]]))
    return regions


def _run_nested(regions: list[Region], blobs: Blobs, key: RandomKey | None) -> None:
    store = blobs if isinstance(blobs, BlobStore) else BlobStore()
    if store is not blobs:
        store.update(blobs)
    run_regions(regions, store, key)
    if store is not blobs:
        blobs.update(store.items())


def obstacle_to_compiling(call: Call) -> str | None:
    """What keeps a call from being compiled, whatever its inputs are."""
    if call.record.control_flow:
        return "it is control flow outside a step net"
    for each in call.walk():
        if not each.record.traceable:
            return f"the operator {each.op.type} cannot be traced"
        if each.device != call.device:
            return f"it runs on {call.device}, but its operator {each.op.type} on {each.device}"
    return None

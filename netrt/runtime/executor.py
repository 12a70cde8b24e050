"""A net that is ready to run, cut into the regions that are compiled or interpreted as a whole."""

import functools
import itertools
from typing import Literal, TypeAlias

from netrt.devices.device import HOST
from netrt.operators.random import RandomKey
from netrt.proto import NetDef
from netrt.runtime.blobs import BlobStore
from netrt.runtime.calls import Call, prepare
from netrt.runtime.finite import watch
from netrt.runtime.interpreter import Blobs
from netrt.runtime.regions import Compilable, Interpreted, Region, run_regions, uncompiled

__all__: list[str] = []

JitMode: TypeAlias = Literal["never", "auto", "always", "all"]


class Executor:
    def __init__(self, net: NetDef, jit: str, check_finite: bool = False) -> None:
        calls = prepare(net)
        self.random = any(call.random for call in calls)
        if check_finite:  # compiled code does not stop between operators
            watch(calls)
        self.run = functools.partial(run_regions, _regions(calls, "never" if check_finite else jit))


def _regions(calls: list[Call], jit: str) -> list[Region]:
    for call in (call for call in calls if call.record.control_flow):
        for net_id, (_, nested) in call.nested.items():
            call.runners[net_id] = functools.partial(_run_nested, _regions(nested, jit))
    # Without a loop, NumPy's own kernels do nearly as well as compiled code would.
    loops = any(call.record.loops for call in calls)
    if jit == "never" or (jit != "all" and not loops):
        return [Interpreted(calls, "the jit mode is 'never'" if loops else None)]
    eager = jit != "auto"
    regions: list[Region] = []
    for obstacle, group in itertools.groupby(calls, _obstacle):
        if obstacle:
            regions += [uncompiled(call, obstacle, eager) for call in group]
        else:
            regions.append(Compilable(list(group), eager))
    return regions


def _run_nested(regions: list[Region], blobs: Blobs, key: RandomKey | None) -> None:
    store = blobs if isinstance(blobs, BlobStore) else BlobStore()
    if store is not blobs:
        store.update(blobs)
    run_regions(regions, store, key)
    if store is not blobs:
        blobs.update(store.items())


def _obstacle(call: Call) -> str | None:
    """What keeps a call from being compiled, whatever its inputs are."""
    if call.record.control_flow:
        return "it is control flow outside a step net"
    for each in call.walk():
        if not each.record.traceable:
            return f"the operator {each.op.type} cannot be traced"
        if each.device != HOST:
            return f"it runs on {each.device}, and only CPU code is generated"
    return None

"""A net that is ready to run, cut into the regions that are compiled or interpreted as a whole."""

import itertools
from typing import Literal, TypeAlias

from netrt.devices.device import HOST
from netrt.operators.random import RandomKey
from netrt.proto import NetDef
from netrt.runtime.blobs import BlobStore
from netrt.runtime.calls import Call, prepare
from netrt.runtime.regions import Compilable, Interpreted, uncompiled

__all__: list[str] = []

JitMode: TypeAlias = Literal["never", "auto", "always", "all"]


class Executor:
    def __init__(self, net: NetDef, jit: str) -> None:
        calls = prepare(net)
        self.random = any(call.random for call in calls)
        self._regions: list[Interpreted | Compilable] = []
        # Without a loop, NumPy's own kernels do nearly as well as compiled code would.
        if jit == "never" or (jit != "all" and not any(call.record.loops for call in calls)):
            self._regions.append(Interpreted(calls))
            return
        eager = jit != "auto"
        for obstacle, group in itertools.groupby(calls, _obstacle):
            if obstacle:
                self._regions += [uncompiled(call, obstacle, eager) for call in group]
            else:
                self._regions.append(Compilable(list(group), eager))

    def run(self, blobs: BlobStore, key: RandomKey | None) -> None:
        for region in self._regions:
            region.run(blobs, key)


def _obstacle(call: Call) -> str | None:
    """What keeps a call from being compiled, whatever its inputs are."""
    for each in call.walk():
        if not each.record.traceable:
            return f"the operator {each.op.type} cannot be traced"
        if each.device != HOST:
            return f"it runs on {each.device}, and only CPU code is generated"
    return None

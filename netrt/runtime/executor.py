"""A net that is ready to run, cut into the regions that are compiled or interpreted as a whole."""

import itertools

import numpy as np

from netrt.operators.random import RandomKey
from netrt.proto import NetDef
from netrt.runtime.blobs import BlobStore
from netrt.runtime.calls import prepare
from netrt.runtime.interpreter import interpret

__all__: list[str] = []


class Executor:
    def __init__(self, net: NetDef, jit: str) -> None:
        self._calls = prepare(net)
        self.random = any(call.random for call in self._calls)
        self.loops = any(call.record.loops for call in self._calls)

    def run(self, blobs: BlobStore, key: RandomKey | None) -> None:
        with np.errstate(all="ignore"):
            for updates, group in itertools.groupby(self._calls, lambda c: bool(c.record.updates)):
                calls = list(group)
                interpret(calls, blobs, key)
                if not updates:
                    blobs.note_written(name for call in calls for name in call.outputs)

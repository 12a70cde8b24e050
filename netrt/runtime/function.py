"""A net as a pure function, which any number of threads may call at once."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from netrt.devices.device import Device
from netrt.errors import Error, did_you_mean
from netrt.graph import rewrite
from netrt.operators.random import RandomKey, run_key
from netrt.operators.tensor.copies import TO_HOST
from netrt.proto import CPU, CUDA, DeviceOption, NetDef
from netrt.runtime import profiling
from netrt.runtime.blobs import KIND_OF_ARRAY, BlobStore
from netrt.runtime.executor import WHOLE, Executor
from netrt.runtime.segments import Compilable
from netrt.runtime.settings import checks_finite, jit_mode

if TYPE_CHECKING:
    from netrt.compiler.cpu.executable import Shortcut


_MOST_SHORTCUTS = 64


class NetFunction:
    """Blobs that are not among `outputs` are dropped as soon as possible, or never stored.

    It copies nothing, so a result may be a view of an input or of another result. An array's
    identity is its version: pass a new view of memory that may have changed since the last call.
    A `step_workspaces` among the outputs keeps its saved arrays, for a gradient net to read.

    Args:
        device: where all operators run, whatever the net says.
        constants: blobs that every call reads. A call cannot replace them.
        whole: in the mode "auto", compile all that can be at the first call, loops or not.
    """

    def __init__(
        self,
        net: NetDef,
        outputs: Sequence[str],
        jit: str | None = None,
        device: Device | None = None,
        constants: Mapping[str, Any] | None = None,
        whole: bool = False,
    ) -> None:
        net = rewrite.clone(net) if device is None else placed(net, device)
        self._constants = dict(constants or {})
        self.outputs = tuple(outputs)
        mode = WHOLE if whole and jit_mode(jit) == "auto" else jit_mode(jit)
        self._executor = Executor(net, mode, checks_finite(None), frozenset(outputs))
        self._runs = itertools.count()
        self._changing = [
            name for name in rewrite.free_blobs(net.op) if name not in self._constants
        ]
        self._shortcuts: dict[Hashable, Shortcut | None] = {}

    def __call__(self, blobs: Mapping[str, Any]) -> list[Any]:
        """Each call draws new random numbers."""
        store = BlobStore()
        store.update(blobs)
        store.update(self._constants)
        self._executor.run(store, self._next_key() if self._executor.random else None)
        try:
            return [store[name] for name in self.outputs]
        except KeyError as missing:
            name = missing.args[0]
            raise Error(f"the net makes no blob {name!r}{did_you_mean(name, store)}") from None

    def expect_many_calls(self) -> None:
        """In the mode "auto", let the next call compile what has never been compiled."""
        for segment in self._executor.segments:
            if isinstance(segment, Compilable):
                segment.resume(None)

    def expect_sizes(self, examples: Sequence[Mapping[str, Any]]) -> None:
        """An axis whose size differs between these inputs is dynamic from now on."""
        for segment in self._executor.segments:
            if isinstance(segment, Compilable):
                segment.cache.expect_sizes(examples)

    def quickly(self, blobs: Mapping[str, Any]) -> list[Any] | None:
        """The outputs as new arrays, for a small call like one that has run compiled; else None."""
        try:
            values = [*map(blobs.__getitem__, self._changing)]
            kind = tuple(map(KIND_OF_ARRAY, values))
        except (KeyError, AttributeError):  # a blob that is missing, or opaque
            return None
        shortcut = self._shortcuts.get(kind) or self._find_shortcut(kind, blobs)
        if shortcut is None or profiling.ACTIVE.get():
            return None
        if self._executor.random:
            values += self._next_key()
        return shortcut.run(values)

    def _find_shortcut(self, kind: Hashable, blobs: Mapping[str, Any]) -> "Shortcut | None":
        segment = self._executor.segments[0] if len(self._executor.segments) == 1 else None
        if kind in self._shortcuts or not isinstance(segment, Compilable):
            return None
        key = dict(enumerate(run_key(0, 0) if self._executor.random else ()))
        values: dict[Any, Any] = {**blobs, **self._constants}
        values.update(key)
        if (code := segment.cache.find(values)) is None or not code.has_packed:
            return None
        if len(self._shortcuts) >= _MOST_SHORTCUTS:
            self._shortcuts = {}
        self._shortcuts[kind] = found = code.shortcut(values, [*self._changing, *key], self.outputs)
        return found

    def _next_key(self) -> RandomKey:
        return run_key(0, next(self._runs))


def placed(net: NetDef, device: Device) -> NetDef:
    """A copy of the net, all of which runs on one device."""
    copy, kind = rewrite.clone(net), CPU if device.gpu is None else CUDA
    rewrite.place(copy, DeviceOption(device_type=kind, device_id=device.gpu or 0))
    if device.gpu is not None:
        _without_copies_to_host(copy)
    return copy


def _without_copies_to_host(net: NetDef) -> None:
    """The operators that read them are no longer there."""
    for op in net.op:
        if op.type in TO_HOST:
            op.type = "Copy"
        rewrite.edit_held_nets(op, _without_copies_to_host)

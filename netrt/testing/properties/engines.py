"""The ways to run a net, with each run in a workspace of its own."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from netrt.devices.device import device_from_option
from netrt.graph.rewrite import all_operators, clone
from netrt.operators.registry import find_operator
from netrt.proto import DeviceOption, NetDef
from netrt.runtime.calls import prepare
from netrt.runtime.executor import Executor
from netrt.runtime.settings import JitMode
from netrt.runtime.workspace import CreatedNet, Workspace


class Run(NamedTuple):
    """What a run was fed, as it is now, and what the run left."""

    fed: Workspace
    left: Workspace


class Engine:
    """Keeps each net that it has run, with its compiled code and that code's buffers.

    Random operators draw the same numbers in every run.
    """

    def __init__(self, jit: JitMode, device: DeviceOption | None = None) -> None:
        self.compiles, self.on_gpu = jit != "never", device is not None
        self._jit, self._device = jit, device
        self._executors: dict[bytes, Executor] = {}
        self._notes: dict[bytes, list[str]] = {}  # what the runtime has logged for each net

    def __str__(self) -> str:
        how = "compiled" if self.compiles else "interpreted"
        return f"{how} on {device_from_option(self._device)}" if self.on_gpu else how

    def accepts(self, net: NetDef) -> bool:
        """False if the records say that compiling it would be an error, or would do nothing."""
        if not self.compiles:
            return True
        whole = [all(find_operator(x.type).traceable for x in all_operators([op])) for op in net.op]
        loops = (find_operator(op.type).loops for op in net.op)
        return any(whole) and all(ok or not loop for ok, loop in zip(whole, loops, strict=True))

    def run(
        self, net: NetDef, inputs: Mapping[str, Any], stale: Mapping[str, Any] | None = None
    ) -> Run:
        """`stale` is what other blobs hold beforehand."""
        fed = Workspace()
        left, needed = fed.child(), {*self._needed_on_device(net), *(stale or ())}
        for workspace, values in (fed, inputs), (left, stale or {}):
            for name, value in values.items():
                workspace.feed(name, value, self._device if name in needed else None)
        key = net.SerializeToString()
        notes = self._notes.setdefault(key, [])
        with _listening(notes) if self.compiles else contextlib.nullcontext():
            if key not in self._executors:
                placed = clone(net)
                placed.device_option.MergeFrom(self._device or DeviceOption())
                self._executors[key] = Executor(placed, self._jit)
            CreatedNet(left, self._executors[key]).run()
        return Run(fed, left)

    def obstacles(self, net: NetDef) -> list[str]:
        """Why parts of a net that has run were not compiled."""
        return [note for note in self._notes[net.SerializeToString()] if "not compiled" in note]

    def _needed_on_device(self, net: NetDef) -> set[str]:
        """The blobs that some operator needs on its own device. The others are fed on the host."""
        if self._device is None:
            return set()
        return {
            name
            for call in prepare(net, device_from_option(self._device))
            for index, name in enumerate(call.inputs)
            if index not in call.any_device | call.moves
        }


class _Listener(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__()
        self._messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append(record.getMessage())


@contextlib.contextmanager
def _listening(messages: list[str]) -> Iterator[None]:
    logger, listener = logging.getLogger("netrt.runtime"), _Listener(messages)
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(listener)
    try:
        yield
    finally:
        logger.removeHandler(listener)
        logger.setLevel(level)

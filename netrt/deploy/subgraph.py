"""The part of a loaded model that leads to some of its blobs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from netrt.deploy.effects import effects_of
from netrt.deploy.feeds import unshared
from netrt.devices.device import HOST, Device
from netrt.errors import Error
from netrt.graph import rewrite
from netrt.proto import NetDef
from netrt.runtime.calls import prepare
from netrt.runtime.function import NetFunction

Blobs: TypeAlias = Mapping[str, Any]


class Loaded(NamedTuple):
    """What all subgraphs through one model share."""

    weights: Mapping[str, Any]
    inputs: tuple[str, ...]
    jit: str


class Subgraph:
    def __init__(self, loaded: Loaded, net: NetDef, outputs: Sequence[str]) -> None:
        self.loaded, self.outputs = loaded, tuple(outputs)
        self.net = rewrite.clone(net) if effects_of(net) else rewrite.prune(net, (), self.outputs)
        rewrite.drop_padding_fills(self.net)
        read = {*rewrite.free_blobs(self.net.op), *self.outputs}
        self.inputs = tuple(name for name in loaded.inputs if name in read)
        weights = {name: value for name, value in loaded.weights.items() if name in read}
        calls = prepare(self.net)
        self.may_chunk = any(call.record.loops or call.program for call in calls) and all(
            call.device == HOST for call in calls
        )
        self._function = NetFunction(
            self.net, self.outputs, loaded.jit, constants=weights, whole=True
        )

    def run(self, blobs: Blobs, admit: Callable[[Blobs], None] | None = None) -> list[Any]:
        """The results share their memory with nothing else.

        `admit` may refuse the blobs. It is spared those that fit code which is already compiled.
        """
        if results := self._function.quickly(blobs):
            return results
        self.require(blobs)
        if admit:
            admit(blobs)
        return unshared(self.outputs, self._function(blobs))

    def expect(self, examples: Sequence[Blobs]) -> None:
        """An axis whose size differs between these is dynamic from now on."""
        self._function.expect_sizes(examples)

    def require(self, blobs: Blobs) -> None:
        for name in self.inputs:
            if name not in blobs:
                missing = [repr(name) for name in self.inputs if name not in blobs]
                raise Error(f"no value was given for the input {', '.join(missing)}")


def devices_of_blobs(net: NetDef) -> dict[str, Device]:
    """Where each blob is first needed. It raises if the net needs a device that is not there."""
    devices: dict[str, Device] = {}
    preferred: dict[str, Device] = {}  # by an operator that would also copy it over
    for call in prepare(net):
        with call.device.current():
            anywhere = {call.inputs[index] for index in call.any_device}
        movable = {call.inputs[index] for index in call.moves}
        for name in rewrite.blobs_read(call.op):
            if name not in anywhere:
                (preferred if name in movable else devices).setdefault(name, call.device)
    return preferred | devices

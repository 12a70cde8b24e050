"""Serving a net."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from netrt.deploy.effects import refuse_effects
from netrt.deploy.feeds import feeder_for, frozen
from netrt.deploy.input_shapes import InputShapes
from netrt.deploy.model import Model
from netrt.deploy.net_code import NetCode
from netrt.deploy.served import MOST_ROUTES, Feeds, Outputs, Served
from netrt.deploy.streaming.long_runs import LongRuns
from netrt.deploy.streaming.loop_stream import LoopStream
from netrt.deploy.streaming.refusal import CannotStream
from netrt.deploy.streaming.stream import Stream
from netrt.deploy.subgraph import Loaded, Subgraph, devices_of_blobs
from netrt.devices.device import HOST, Device
from netrt.errors import Error, did_you_mean
from netrt.graph import rewrite
from netrt.locks import ForkSafeLock
from netrt.operators.definition import is_known_argument
from netrt.proto import NetDef
from netrt.runtime.blobs import as_array
from netrt.runtime.function import placed

if TYPE_CHECKING:
    from netrt.deploy.streaming.chunks import Stepper


class ServedNet(Served):
    def __init__(self, model: Model, device: Device | None, jit: str, allow_effects: bool) -> None:
        self._net = rewrite.clone(model.net) if device is None else placed(model.net, device)
        devices = devices_of_blobs(self._net)
        _without_unknown_arguments(self._net)
        if not allow_effects:
            refuse_effects(self._net, "predict net")
        weights = {
            name: frozen(name, x, devices.get(name, HOST)) for name, x in model.weights.items()
        }
        own = device or max(devices.values(), key=lambda x: x != HOST, default=HOST)
        feeder = feeder_for(model, devices)
        super().__init__(model.inputs, model.outputs, model.input_types, feeder, own, jit)
        self._loaded, self._shapes = Loaded(weights, model.inputs, jit), InputShapes(model)
        self._runs_to = functools.lru_cache(MOST_ROUTES)(
            functools.partial(_new_runs, self._loaded, self._net)  # no cycle: `del` frees weights
        )
        self._whole = self._runs_to(model.outputs)
        self._steppers: dict[Outputs, Stepper] = {}
        self._analysing = ForkSafeLock()

    @property
    def model(self) -> Model:
        weights = {name: as_array(name, x, HOST) for name, x in self._loaded.weights.items()}
        return Model(self._net, weights, self.inputs, self.outputs, dict(self.input_types))

    def run(self, inputs: Feeds, outputs: Outputs | None) -> dict[str, Any]:
        runs = self._whole if outputs is None else self._runs_to(outputs)
        blobs = self.feeder.blobs(inputs)
        try:
            results = runs.run(blobs)
        except Error as error:
            self._shapes.blame(error, blobs)
            raise
        return self.feeder.outputs(runs.subgraph.outputs, results, inputs)

    def prepare(self, examples: Sequence[Feeds]) -> None:
        self._whole.subgraph.expect([*map(self.feeder.blobs, examples)])
        for feeds in examples:
            self.run(feeds, None)

    def code(self, outputs: Outputs) -> NetCode:
        return NetCode(self._runs_to(outputs).subgraph, self.device)

    def batch_axis(self, state: str) -> int | None:
        """States are `[N, D]` or `[layers, N, D]`."""
        ndim = len(self.input_types[state].shape) if state in self.input_types else 0
        return ndim - 2 if ndim in (2, 3) else None

    def loop_stream(self, fixed: Mapping[str, Any], outputs: Outputs | None) -> Stream:
        from netrt.deploy.streaming.stateful import check_operators

        subgraph = (self._whole if outputs is None else self._runs_to(outputs)).subgraph
        if subgraph.outputs not in self._steppers:
            check_operators(subgraph.net)
            try:
                self._stepper(subgraph, {name: x.zeros() for name, x in self.input_types.items()})
            except CannotStream:
                raise
            except Error:  # the file tells no shapes, or none that fit: the first chunk will
                pass
        find_stepper = functools.partial(self._stepper, subgraph)
        return LoopStream(self.feeder, self._shapes, fixed, subgraph.outputs, find_stepper)

    def _stepper(self, subgraph: Subgraph, examples: Mapping[str, Any]) -> "Stepper":
        """All streams with the same outputs share one."""
        from netrt.deploy.streaming.chunks import Stepper

        with self._analysing:
            if subgraph.outputs not in self._steppers:
                if len(self._steppers) >= MOST_ROUTES:
                    self._steppers.clear()
                self._steppers[subgraph.outputs] = Stepper(subgraph, examples)
            return self._steppers[subgraph.outputs]


def _new_runs(loaded: Loaded, net: NetDef, outputs: tuple[str, ...]) -> LongRuns:
    made = (name for op in net.op for name in rewrite.blobs_written(op))
    known = {*loaded.inputs, *loaded.weights, *made}
    for name in outputs:
        if name not in known:
            raise Error(f"the model has no blob {name!r}{did_you_mean(name, sorted(known))}")
    return LongRuns(Subgraph(loaded, net, outputs))


def _without_unknown_arguments(net: NetDef) -> None:
    """They have been warned of once, and the net is prepared again for each choice of outputs."""
    for op in net.op:
        known = [argument for argument in op.arg if is_known_argument(op, argument.name)]
        if len(known) < len(op.arg):
            del op.arg[:]
            op.arg.extend(known)
        rewrite.edit_held_nets(op, _without_unknown_arguments)

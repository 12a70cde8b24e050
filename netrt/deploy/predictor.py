"""Serving a model."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from netrt.deploy.effects import refuse_effects
from netrt.deploy.feeds import Feeder, frozen
from netrt.deploy.files import read_model
from netrt.deploy.model import Model
from netrt.deploy.streaming.long_runs import LongRuns
from netrt.deploy.streaming.refusal import CannotStream
from netrt.deploy.streaming.stream import Stream
from netrt.deploy.subgraph import Loaded, Subgraph, devices_of_blobs
from netrt.devices.device import HOST, parse_device
from netrt.errors import Error, did_you_mean
from netrt.graph import rewrite
from netrt.graph.blobs import Blob, BlobReference
from netrt.locks import ForkSafeLock
from netrt.operators.definition import is_known_argument
from netrt.proto import DeviceOption, NetDef
from netrt.runtime.blobs import as_array
from netrt.runtime.function import placed
from netrt.runtime.settings import JitMode, jit_mode
from netrt.runtime.workspace import blob_name

if TYPE_CHECKING:
    from netrt.deploy.streaming.chunks import Stepper


_MOST_ROUTES = 32


class Predictor:
    """A model that is ready to run, from any number of threads at once. Make one with `load`."""

    def __init__(
        self,
        model: Model,
        device: str | DeviceOption | None = None,
        *,
        jit: JitMode | None = None,
        allow_effects: bool = False,
    ) -> None:
        if not isinstance(model, Model):
            raise Error("a Predictor is made from a file, with Predictor.load(path)")
        self._net = (
            placed(model.net, parse_device(device))
            if device is not None
            else rewrite.clone(model.net)
        )
        devices = devices_of_blobs(self._net)
        _without_unknown_arguments(self._net)
        if not allow_effects:
            refuse_effects(self._net, "predict net")
        weights = {
            name: frozen(name, x, devices.get(name, HOST)) for name, x in model.weights.items()
        }
        self._loaded = Loaded(weights, model.inputs, jit_mode(jit))
        self._feeder = Feeder(model, devices)
        self._runs_to = functools.lru_cache(_MOST_ROUTES)(
            functools.partial(_new_runs, self._loaded, self._net)  # no cycle: `del` frees weights
        )
        self._whole = self._runs_to(model.outputs)
        self._steppers: dict[tuple[str, ...], Stepper] = {}
        self._analysing = ForkSafeLock()
        self._input_types = model.input_types

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str | DeviceOption | None = None,
        *,
        jit: JitMode | None = None,
        allow_effects: bool = False,
    ) -> Self:
        """Open netrt's `.safetensors` file, a folder with Caffe2's two nets, or a minidb.

        Args:
            device: "cpu", "cuda" or "cuda:1", for all operators. By default, as the net says.
            jit: when the net is compiled. By default NETRT_JIT's choice.
            allow_effects: let the model read and write files, and call Python.
        """
        model = read_model(path, allow_effects=allow_effects)
        return cls(model, device, jit=jit, allow_effects=allow_effects)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the net and the weights, and compiles for itself."""
        weights = {name: as_array(name, x, HOST) for name, x in self._loaded.weights.items()}
        parts = weights, self.inputs, self.outputs, dict(self._input_types)
        return _unpickled, (type(self), self._net.SerializeToString(), self._loaded.jit, *parts)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._loaded.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._whole.subgraph.outputs

    def run(
        self, inputs: Mapping[Any, object], outputs: Blob | Iterable[Blob] | None = None
    ) -> dict[str, Any]:
        """The outputs, or any other blobs, by name. Nothing is kept from one call to the next.

        An input is an array, a list, or anything with `__dlpack__`. The results are NumPy arrays,
        or stay on the GPU if an input came from there.
        """
        runs = self._runs(outputs)
        blobs = self._feeder.blobs(inputs)
        try:
            results = runs.run(blobs)
        except Error as error:
            self._feeder.shapes.blame(error, blobs)
            raise
        return self._feeder.outputs(runs.subgraph.outputs, results, inputs)

    def stream(
        self,
        inputs: Mapping[Any, object] | None = None,
        outputs: Blob | Iterable[Blob] | None = None,
    ) -> Stream:
        """A new stream, which carries the states from each chunk of a sequence to the next.

        Args:
            inputs: those that are the same for every chunk, such as initial states.
        """
        from netrt.deploy.streaming.stateful import check_operators  # loads the tracer

        subgraph = self._runs(outputs).subgraph
        fixed = self._feeder.copies({} if inputs is None else inputs)
        if subgraph.outputs not in self._steppers:
            check_operators(subgraph.net)
            try:
                self._stepper(subgraph, {name: x.zeros() for name, x in self._input_types.items()})
            except CannotStream:
                raise
            except Error:  # the file tells no shapes, or none that fit: the first chunk will
                pass
        return Stream(
            self._feeder, fixed, subgraph.outputs, functools.partial(self._stepper, subgraph)
        )

    def _runs(self, outputs: Blob | Iterable[Blob] | None) -> LongRuns:
        if outputs is None:
            return self._whole
        listed = [outputs] if isinstance(outputs, str | bytes | BlobReference) else outputs
        return self._runs_to(tuple(dict.fromkeys(map(blob_name, listed))))

    def _stepper(self, subgraph: Subgraph, examples: Mapping[str, Any]) -> "Stepper":
        """All streams with the same outputs share one."""
        from netrt.deploy.streaming.chunks import Stepper  # loads the tracer

        with self._analysing:
            if subgraph.outputs not in self._steppers:
                if len(self._steppers) >= _MOST_ROUTES:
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


def _unpickled(cls: type[Predictor], net: bytes, jit: JitMode, *parts: Any) -> Predictor:
    return cls(Model(NetDef.FromString(net), *parts), jit=jit, allow_effects=True)


def _without_unknown_arguments(net: NetDef) -> None:
    """They have been warned of once, and the net is prepared again for each choice of outputs."""
    for op in net.op:
        known = [argument for argument in op.arg if is_known_argument(op, argument.name)]
        if len(known) < len(op.arg):
            del op.arg[:]
            op.arg.extend(known)
        rewrite.edit_held_nets(op, _without_unknown_arguments)

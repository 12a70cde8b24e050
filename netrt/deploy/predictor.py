"""Serving a model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from netrt.deploy.files import read_model
from netrt.deploy.model import Model
from netrt.deploy.onnx.model import OnnxModel
from netrt.deploy.served import Outputs, Served
from netrt.deploy.served_onnx import ServedOnnx
from netrt.deploy.streaming.feedback import FeedbackStream
from netrt.deploy.streaming.stream import Stream
from netrt.devices.device import parse_device
from netrt.errors import Error
from netrt.proto import DeviceOption, NetDef
from netrt.runtime.blobs import blob_name
from netrt.runtime.settings import JitMode, jit_mode

if TYPE_CHECKING:
    from netrt.graph.blobs import Blob


class Predictor:
    """A model that is ready to run, from any number of threads at once. Make one with `load`."""

    def __init__(
        self,
        model: Model | OnnxModel,
        device: str | DeviceOption | None = None,
        *,
        jit: JitMode | None = None,
        allow_effects: bool = False,
    ) -> None:
        self._served = serve(model, device, jit_mode(jit), allow_effects)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str | DeviceOption | None = None,
        *,
        jit: JitMode | None = None,
        allow_effects: bool = False,
    ) -> Self:
        """Open an `.onnx` or `.safetensors` file, a folder with Caffe2's two nets, or a minidb.

        Args:
            device: "cpu", "cuda" or "cuda:1", for all operators. By default, as the net says.
            jit: when the net is compiled. By default NETRT_JIT's choice.
            allow_effects: let the model read and write files, and call Python.
        """
        model = read_model(path, allow_effects=allow_effects)
        return cls(model, device, jit=jit, allow_effects=allow_effects)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the net and the weights, and compiles for itself."""
        served = self._served
        if isinstance(model := served.model, OnnxModel):
            return _unpickled_onnx, (type(self), model, str(served.device), served.jit)
        parts = model.weights, model.inputs, model.outputs, model.input_types
        return _unpickled, (type(self), model.net.SerializeToString(), served.jit, *parts)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._served.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._served.outputs

    def run(
        self, inputs: Mapping[Any, object], outputs: Blob | Iterable[Blob] | None = None
    ) -> dict[str, Any]:
        """The outputs, or any other blobs, by name. Nothing is kept from one call to the next.

        An input is an array, a list, or anything with `__dlpack__`. The results are NumPy arrays,
        or stay on the GPU if an input came from there.
        """
        return self._served.run(inputs, None if outputs is None else output_names(outputs))

    def prepare(self, *examples: Mapping[Any, object]) -> None:
        """Compile now, so that no call with such inputs has to. It runs each example once.

        An axis whose size differs between the examples is compiled for all sizes.
        """
        listed = [each for x in examples for each in (x if isinstance(x, list | tuple) else [x])]
        if not listed:
            raise Error("expected at least one dict of example inputs")
        self._served.prepare(listed)

    def stream(
        self,
        inputs: Mapping[Any, object] | None = None,
        outputs: Blob | Iterable[Blob] | None = None,
        *,
        states: Mapping[str, str] | None = None,
        time_axes: Mapping[str, int] | None = None,
    ) -> Stream:
        """A new stream, which carries states from each chunk of a sequence to the next.

        By default those are the states of the model's loops.

        Args:
            inputs: those that are the same for every chunk, and the first values of states.
            states: for a model that takes one chunk: from each output that is a state to the
                input that it is fed to. A state starts as zeros, and is not among the results.
            time_axes: for a model that takes whole sequences: each such input's time axis.
        """
        served, names = self._served, None if outputs is None else output_names(outputs)
        for what, given in ("states", states), ("time_axes", time_axes):
            if not isinstance(given, Mapping | None):
                raise Error(f"expected a dict as {what}, got a {type(given).__name__}")
        if states is not None and time_axes is not None:
            raise Error("expected states, for a model of one chunk, or time_axes, but not both")
        fixed = {} if inputs is None else served.feeder.copies(inputs)
        if states is not None:
            return FeedbackStream(served.wiring(states, names), fixed)
        if time_axes is not None:
            return served.time_stream(time_axes, fixed, names)
        return served.loop_stream(fixed, names)


def serve(
    model: Model | OnnxModel, device: str | DeviceOption | None, jit: str, allow_effects: bool
) -> Served:
    if isinstance(model, OnnxModel):
        return ServedOnnx(model, parse_device(device), jit)
    if not isinstance(model, Model):
        raise Error("a Predictor is made from a file, with Predictor.load(path)")
    from netrt.deploy.served_net import ServedNet  # with all the operators

    return ServedNet(model, None if device is None else parse_device(device), jit, allow_effects)


def output_names(outputs: Blob | Iterable[Blob]) -> Outputs:
    if isinstance(outputs, str | bytes) or not isinstance(outputs, Iterable):
        return (blob_name(outputs),)
    return tuple(dict.fromkeys(map(blob_name, outputs)))


# Pickles name these.


def _unpickled(cls: type[Predictor], net: bytes, jit: JitMode, *parts: Any) -> Predictor:
    return cls(Model(NetDef.FromString(net), *parts), jit=jit, allow_effects=True)


def _unpickled_onnx(cls: type[Predictor], model: OnnxModel, device: str, jit: JitMode) -> Predictor:
    return cls(model, device, jit=jit)

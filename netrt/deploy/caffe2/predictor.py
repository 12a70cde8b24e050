"""`workspace.Predictor`: Caffe2's way to serve an init net and a predict net."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netrt.deploy.caffe2 import signature
from netrt.deploy.caffe2.files import check_order, run_init_net
from netrt.deploy.effects import refuse_effects
from netrt.deploy.feeds import feeder_for, frozen, unshared
from netrt.deploy.input_shapes import InputShapes
from netrt.deploy.model import Model, TensorType
from netrt.devices.device import HOST
from netrt.errors import Error, did_you_mean
from netrt.formats.net_files import read_net
from netrt.graph import rewrite
from netrt.ir.pytree import is_array
from netrt.proto import NetDef
from netrt.runtime.blobs import from_blob
from netrt.runtime.function import NetFunction


class Predictor:
    """Runs a predict net on the CPU, from any number of threads. No call affects another.

    Each net is bytes, a path, a Net or a NetDef.

    Args:
        allow_effects: let the nets hold operators that touch files or call Python.
    """

    def __init__(self, init_net: Any, predict_net: Any, *, allow_effects: bool = False) -> None:
        init = NetDef() if isinstance(init_net, bytes) and not init_net else read_net(init_net)
        net = rewrite.clone(read_net(predict_net))
        check_order(init, net)
        if not allow_effects:
            refuse_effects(net, "predict net")
        made = run_init_net(init, allow_effects=allow_effects)
        inputs, types = signature.take_declared(net)
        stand_ins = signature.placeholders(init, net, made) if inputs is None else inputs

        self._needed = rewrite.free_blobs(net.op)
        self._inputs = tuple(dict.fromkeys([*net.external_input, *self._needed]))
        self._outputs = list(net.external_output) or signature.real_outputs(net, [])
        wanted = (*self._inputs, *self._outputs)
        self._defaults = {name: frozen(name, made[name], HOST) for name in wanted if name in made}
        weights = {name: x for name, x in self._defaults.items() if name not in stand_ins}
        for name, x in weights.items():
            if is_array(x) and x.dtype.kind == "f":
                types.setdefault(name, TensorType(x.dtype, x.shape))
        model = Model(net, weights, self._inputs, tuple(self._outputs), types)
        self._feeder, self._shapes = feeder_for(model, {}), InputShapes(model)
        known = set(self._needed).union(made, *map(rewrite.blobs_written, net.op))
        computed = [name for name in dict.fromkeys(self._outputs) if name in known]
        self._function = NetFunction(net, computed, device=HOST)

    def run(self, inputs: Sequence[Any] | Mapping[Any, Any]) -> list[Any]:
        """The net's external outputs, for external inputs that are given in order or by name.

        One that is left out has the init net's value. A scratch blob among the outputs keeps its
        place: it is a description if it is opaque, and an empty array if nothing makes it.
        """
        if isinstance(inputs, list | tuple):
            if len(inputs) > len(self._inputs):
                raise Error(
                    f"expected at most {len(self._inputs)} inputs, for "
                    f"{', '.join(map(repr, self._inputs))}, got {len(inputs)}"
                )
            inputs = dict(zip(self._inputs, inputs, strict=False))
        if not isinstance(inputs, Mapping):
            raise Error(f"expected the inputs in a list or a dict, got {type(inputs).__name__}")
        blobs = self._defaults | self._feeder.blobs(inputs)
        if missing := [name for name in self._needed if name not in blobs]:
            listed, hint = ", ".join(map(repr, missing)), did_you_mean(missing[0], blobs)
            raise Error(f"no value was given for the input {listed}{hint}")
        try:
            values = dict(zip(self._function.outputs, self._function(blobs), strict=True))
        except Error as error:
            self._shapes.blame(error, blobs)
            raise
        tensors = {name: value for name, value in values.items() if is_array(value)}
        results = {name: from_blob(name, values[name]) for name in values.keys() - tensors.keys()}
        results |= dict(zip(tensors, unshared(list(tensors), list(tensors.values())), strict=True))
        return [results.get(name, np.empty(0, np.float32)) for name in self._outputs]

    run_map = run

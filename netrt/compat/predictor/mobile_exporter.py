"""`caffe2.python.predictor.mobile_exporter`: a trained net as an init net and a predict net."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from netrt.compat.predictor.source import has_value, values_of, workspace_of
from netrt.deploy.caffe2 import signature
from netrt.deploy.caffe2.files import predict_net_of, weight_operators
from netrt.deploy.caffe2.init_net import fill_operators
from netrt.deploy.model import Model
from netrt.devices.device import HOST, moved
from netrt.formats.net_files import read_net
from netrt.graph import rewrite
from netrt.ir.pytree import is_array
from netrt.proto import NetDef
from netrt.runtime.blobs import to_blob

__all__ = ["Export", "add_tensor"]

# The inputs that are a layer's parameters, whether or not anything trains them.
_AFTER_THE_DATA, _TABLE = slice(1, None), slice(1)
_PARAMETERS = {
    "Conv": _AFTER_THE_DATA,
    "ElementwiseLinear": _AFTER_THE_DATA,
    "FC": _AFTER_THE_DATA,
    "Gather": _TABLE,
    "InstanceNorm": _AFTER_THE_DATA,
    "LayerNorm": _AFTER_THE_DATA,
    "PRelu": _AFTER_THE_DATA,
    "SparseLengths": _TABLE,
    "SpatialBN": _AFTER_THE_DATA,
}


def Export(workspace: object, net: Any, params: Iterable[object]) -> tuple[NetDef, NetDef]:
    """An init net that makes every blob that `net` reads, and the predict net.

    The external inputs are first those that are not parameters, in the net's order. The init net
    has an empty placeholder for the first of them and for those without a value, and saves the
    others, since any of them may be a constant.
    """
    source, net = workspace_of(workspace), read_net(net)
    free = rewrite.free_blobs(net.op)
    read = [name for name in dict.fromkeys([*net.external_input, *free]) if name in free]
    weights = values_of(source, list(dict.fromkeys(map(str, params))))
    of_layers = _parameters_of_layers(net)
    weights |= values_of(source, [n for n in read if n in of_layers and has_value(source, n)])
    inputs = [name for name in read if name not in weights]
    kept = values_of(source, [name for name in inputs[1:] if has_value(source, name)])
    blobs = {name: np.empty(0, np.float32) for name in inputs} | kept | weights
    blobs = {name: moved(x, HOST) if is_array(x) else x for name, x in blobs.items()}

    outputs = signature.real_outputs(net, net.external_output)
    model = Model(net, blobs, tuple(inputs), tuple(outputs))
    init = NetDef(name=f"{net.name}_init", op=weight_operators(model))
    return init, predict_net_of(model)


def add_tensor(net: NetDef, name: object, blob: object) -> None:
    """Append the operators that make the blob `name` with this value."""
    scratch = rewrite.unused_name(f"{name}_scratch", rewrite.all_names(net.op))
    net.op.extend(fill_operators({str(name): to_blob(str(name), blob, HOST)}, scratch))


def _parameters_of_layers(net: NetDef) -> set[str]:
    return {
        name
        for op in rewrite.all_operators(net.op)
        for prefix, inputs in _PARAMETERS.items()
        if op.type.startswith(prefix)
        for name in op.input[inputs]
    }

"""From a trained net and its workspace to a file."""

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeAlias, cast, get_args

from netrt.deploy.caffe2 import signature
from netrt.deploy.dynamic_axes import DynamicAxes
from netrt.deploy.files import write_model
from netrt.deploy.model import Model
from netrt.deploy.narrow_weights import NarrowType
from netrt.devices.device import HOST
from netrt.errors import Error
from netrt.formats.arguments import find_argument
from netrt.graph import rewrite
from netrt.graph.blobs import Blob, BlobReference
from netrt.ir.pytree import is_array
from netrt.models.extract import ExtractPredictorNet
from netrt.operators.registry import OPERATORS
from netrt.proto import NetDef, OperatorDef
from netrt.runtime.blobs import as_array, blob_name
from netrt.runtime.current import current_workspace
from netrt.runtime.workspace import HasProto, Workspace

Names: TypeAlias = Blob | Iterable[Blob]
Inputs: TypeAlias = Names | Mapping[Any, object]


class Exportable(Protocol):
    """Something that holds its own weights, such as a PyTorch layer."""

    def export_model(self, inputs: Any, outputs: Any) -> Model: ...


def export(
    model: HasProto | NetDef | Exportable | Callable[..., Any],
    path: str | os.PathLike[str],
    inputs: Inputs | None = None,
    outputs: Names | None = None,
    *,
    workspace: Workspace | None = None,
    dynamic_axes: DynamicAxes | None = None,
    weights: NarrowType | None = None,
) -> None:
    """Write the part of a model that computes `outputs` from `inputs`, with all that it reads.

    Dropout and batch norm are put in test mode. Neither the model nor the workspace is changed.

    Args:
        model: a ModelHelper, a Net or a NetDef; a `netrt.torch.Recurrent`; or any PyTorch module
            that `netrt.torch.compile` takes whole.
        path: `*.safetensors` for netrt's own format, `*.onnx` for ONNX, or a folder for Caffe2's
            pair of nets.
        inputs: their names, or a dict with an example of each. Without examples, their values in
            the workspace tell their types and shapes.
        workspace: where the weights are. By default the current one.
        dynamic_axes: for a PyTorch module, the axes that may differ from the examples', by input:
            `{"x": {1: "steps"}}`. Axes of one name have one size.
        weights: store the matrices as "int8", "bfloat16" or "float16". By default, as they are.
    """
    weights = weights or _own_narrow_type(model, path)
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if any(hasattr(type(item), "__dlpack__") for item in listed):
        raise Error("export: expected names as the inputs, or examples by name: inputs={'x': x}")
    given = inputs.items() if isinstance(inputs, Mapping) else ()
    is_layer = hasattr(type(model), "export_model")  # a Net takes any attribute for an operator
    if not is_layer and _is_module(model):
        # By its name: PyTorch's front end lies above this module.
        deployed = importlib.import_module("netrt.torch.module_export").deployed_module
        write_model(
            deployed(model, inputs, outputs and _names(outputs), dynamic_axes), path, None, weights
        )
        return
    if dynamic_axes is not None:
        raise Error("export: dynamic_axes is for a PyTorch module. Here every axis varies that can")
    examples = {blob_name(name): as_array(blob_name(name), value, HOST) for name, value in given}
    if is_layer:
        write_model(cast(Exportable, model).export_model(inputs, outputs), path, examples, weights)
        return
    net = model.Proto() if hasattr(model, "Proto") else model
    if not isinstance(net, NetDef):
        raise Error(
            "export: expected a ModelHelper, a Net, a NetDef or a PyTorch module, "
            f"got {type(model).__name__}"
        )
    if inputs is None or not (output_names := _names(outputs or ())):
        raise Error("export: expected the names of the model's inputs and outputs")
    workspace = workspace or current_workspace()
    input_names = _names(inputs)
    predict, others = ExtractPredictorNet(_in_test_mode(net), input_names, output_names)
    examples = _last_inputs(predict.Proto(), input_names, workspace) | examples
    deployed = Model(predict.Proto(), _weights(others, workspace), input_names, output_names)
    write_model(deployed, path, examples, weights)


def _own_narrow_type(model: Any, path: object) -> NarrowType | None:
    """That of a PyTorch module in half precision. netrt's file keeps it, and so loses nothing."""
    if not _is_module(model) or not str(path).lower().endswith(".safetensors"):
        return None
    tensors = (*model.parameters(), *model.buffers())
    types = {str(x.dtype).removeprefix("torch.") for x in tensors if x.is_floating_point()}
    return next((kind for kind in get_args(NarrowType) if types == {kind}), None)


def _is_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _names(blobs: Inputs) -> tuple[str, ...]:
    listed = [blobs] if isinstance(blobs, str | bytes | BlobReference) else blobs
    return tuple(dict.fromkeys(map(blob_name, listed)))


def _last_inputs(net: NetDef, names: Iterable[str], workspace: Workspace) -> dict[str, Any]:
    """Not an init net's placeholders, nor what the net overwrites, perhaps with another type."""
    ops = (op for op in net.op if op.type != "StopGradient" or op.input != op.output)
    written = set().union(*map(rewrite.blobs_written, ops))
    values = {name: workspace._value(name) for name in names if name in workspace}
    arrays = {name: as_array(name, x, HOST) for name, x in values.items() if is_array(x)}
    return {
        name: x
        for name, x in arrays.items()
        if name not in written and not (x.size == 1 and signature.is_blank(x))
    }


def _weights(names: Iterable[str], workspace: Workspace) -> dict[str, Any]:
    values = {name: workspace._value(name) if name in workspace else None for name in names}
    if missing := [repr(name) for name, value in values.items() if value is None]:
        raise Error(
            f"export: the net reads {', '.join(missing)}, which the workspace has no value for. "
            "List an input in `inputs`; for a parameter, run the init net or pass its `workspace`"
        )
    for name, value in values.items():
        if not is_array(value) and not isinstance(value, bytes):
            raise Error(f"export: the net reads {name!r}, which is no tensor and cannot be saved")
    # A workspace never writes to an array, so those on the host need no copy.
    return {name: as_array(name, value, HOST) for name, value in values.items()}


def _in_test_mode(net: NetDef) -> NetDef:
    copy = rewrite.clone(net)
    _switch_net(copy)
    return copy


def _switch_net(net: NetDef) -> None:
    for op in net.op:
        if op.type in OPERATORS and "is_test" in OPERATORS[op.type].parameters:
            _switch_operator(op)
        elif op.type == "CarriedState":  # the last batch of training is no part of the model
            op.type = "Copy"
            del op.input[1:]
        rewrite.edit_held_nets(op, _switch_net)


def _switch_operator(op: OperatorDef) -> None:
    argument = find_argument(op, "is_test") or op.arg.add(name="is_test")
    argument.i = 1
    # Their other outputs, and the sums over several batches, exist only in training.
    if op.type in ("Dropout", "SpatialBN"):
        del op.input[5:], op.output[1:]
        if batches := find_argument(op, "num_batches"):
            op.arg.remove(batches)

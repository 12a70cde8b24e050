"""As much of a model as its files tell, even where it cannot be loaded."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from netrt.deploy.caffe2 import signature
from netrt.deploy.caffe2.files import run_init_net
from netrt.deploy.caffe2.folder import find_init_net, read_lone_net, read_nets
from netrt.deploy.caffe2.minidb import confine_loads, parts_of, read_meta
from netrt.deploy.files import is_onnx, read_model
from netrt.deploy.model import Model, TensorType
from netrt.deploy.onnx.model import OnnxModel
from netrt.errors import Error
from netrt.formats.identify import FileKind, identify_file
from netrt.formats.net_files import read_net
from netrt.graph import rewrite
from netrt.operators.registry import OPERATORS
from netrt.proto import NetDef, OperatorDef

_NET_KINDS = (FileKind.BINARY_NET, FileKind.TEXT_NET, FileKind.TEXT)


class Outline(NamedTuple):
    model: Model  # a weight whose value is not known is None
    format: str
    init_ops: Sequence[OperatorDef] = ()  # those that keep the model from loading
    is_lone: bool = False

    @property
    def may_be_fed(self) -> list[str]:
        """A lone net does not tell its inputs from its weights."""
        return [*self.model.inputs, *(self.model.weights if self.is_lone else ())]

    def with_inputs(self, names: Iterable[str]) -> "Outline":
        inputs = tuple(dict.fromkeys([*self.model.inputs, *names]))
        weights = {name: x for name, x in self.model.weights.items() if name not in inputs}
        return self._replace(model=replace(self.model, inputs=inputs, weights=weights))


def read_outline(path: str) -> Outline | OnnxModel:
    if Path(path).is_dir():
        if not find_init_net(Path(path)):
            return _lone(read_lone_net(Path(path)))
        description = "Caffe2's init net and predict net"
    elif is_onnx(Path(path), kind := identify_file(path)):
        return OnnxModel.read(Path(path), check=False)
    elif kind in _NET_KINDS:
        return _lone(read_net(path))
    else:
        description = "netrt's own" if kind is FileKind.SAFETENSORS else "a predictor's minidb"
    try:
        model = read_model(path)
        return model if isinstance(model, OnnxModel) else Outline(model, description)
    except Error:
        if not (outline := _despite_init_net(Path(path), description)):
            raise
        return outline


def is_runnable(op: OperatorDef) -> bool:
    """Whether netrt has all of it, and none of it reaches outside the net."""
    types = {each.type for each in rewrite.all_operators([op])}
    return all(name in OPERATORS and not OPERATORS[name].effectful for name in types)


def _despite_init_net(path: Path, description: str) -> Outline | None:
    """The model with those weights that can be made safely; None if that is not the trouble."""
    inputs: Sequence[str] = ()
    if path.is_dir():
        init, net = read_nets(path)
        ops, outputs = list(init.op), list(net.external_output)
    elif identify_file(path) is FileKind.MINIDB:
        global_init, predict_init, net, inputs, outputs = parts_of(read_meta(path))
        ops = [*global_init.op, *predict_init.op]
    else:
        return None
    trusted = [] if path.is_dir() else confine_loads(ops, path)
    obstacles = [op for op in ops if not is_runnable(op) and op not in trusted]
    if not obstacles:
        return None
    safe, unknown = NetDef(name="init"), set[str]()
    for op in ops:
        if op not in obstacles and unknown.isdisjoint(rewrite.blobs_read(op)):
            safe.op.append(op)
            unknown.difference_update(op.output)
        else:
            unknown.update(op.output)
    made = run_init_net(safe, allow_effects=False, trusted=trusted) | dict.fromkeys(unknown)
    declared, types = signature.take_declared(net)
    if declared is None:
        fed = {*inputs, *signature.placeholders(safe, net, made)}
        declared = [name for name in rewrite.free_blobs(net.op) if name in fed or name not in made]
        outputs = signature.real_outputs(net, outputs)
    return Outline(_model(net, made, declared, outputs, types), description, obstacles)


def _lone(net: NetDef) -> Outline:
    """Operators take their data first and their parameters after it, which allows a guess."""
    inputs, types = signature.take_declared(net)
    outputs = list(net.external_output)
    if inputs is None:
        operands = {name for op in net.op for name in rewrite.blobs_read(op)[1:]}
        read = rewrite.free_blobs(net.op)
        inputs = [name for name in read if name not in operands] or read[:1]
        outputs = signature.real_outputs(net, outputs)
    return Outline(_model(net, {}, inputs, outputs, types), "a lone net", is_lone=True)


def _model(
    net: NetDef,
    made: Mapping[str, object],
    inputs: Sequence[str],
    outputs: Sequence[str],
    types: Mapping[str, TensorType],
) -> Model:
    weights = {name: made.get(name) for name in rewrite.free_blobs(net.op) if name not in inputs}
    return Model(net, weights, tuple(inputs), tuple(outputs), types)

"""Caffe2's own model files: an init net with a predict net, and a predictor's minidb."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import EncodeError

from netrt.deploy.caffe2 import signature
from netrt.deploy.caffe2.folder import DIGITS_IN_NAME, INIT_NET, PREDICT_NET, read_nets
from netrt.deploy.caffe2.init_net import check_size, fill_operators
from netrt.deploy.caffe2.minidb import confine_loads, parts_of, read_meta
from netrt.deploy.effects import refuse_effects
from netrt.deploy.model import Model
from netrt.devices.device import HOST
from netrt.errors import Error, did_you_mean
from netrt.formats.arguments import make_argument
from netrt.formats.atomic import PathLike, remove_spares, replacing_all, spare_path
from netrt.formats.net_files import read_net
from netrt.formats.wire import MOST_BYTES, field_header
from netrt.graph import rewrite
from netrt.operators.quantized.tensors import FILLS
from netrt.proto import CPU, NetDef, OperatorDef
from netrt.runtime.executor import Executor
from netrt.runtime.function import placed
from netrt.runtime.workspace import CreatedNet, Workspace


def read_pair(folder: PathLike, *, allow_effects: bool = False) -> Model:
    """The model in a folder with an init net and a predict net, binary or text."""
    init, predict = read_nets(Path(folder))
    try:
        return model_from_nets(init, predict, allow_effects=allow_effects)
    except Error as error:
        raise Error(f"cannot read {os.fspath(folder)!r}: {error}") from None


def model_from_nets(init: Any, predict: Any, *, allow_effects: bool = False) -> Model:
    """The model that two nets make up; each is a path, bytes, a Net or a NetDef."""
    init, predict = read_net(init), read_net(predict)
    check_order(init, predict)
    made = run_init_net(init, allow_effects=allow_effects)
    # A quantized blob is no array, so the operator that makes it stands in its place.
    fills = {name: op for op in init.op if op.type in FILLS for name in op.output}
    kept = [fills[name] for name in _read_in_order(predict) if name in fills]
    net = rewrite.clone(predict, [*kept, *predict.op])
    inputs, types = signature.take_declared(net)
    outputs = list(net.external_output)
    if inputs is None:
        inputs = sorted(signature.placeholders(init, net, made))
        inputs = [name for name in _read_in_order(net) if name in inputs or name not in made]
        outputs = signature.real_outputs(net, outputs)
    return _model(net, made, inputs, outputs, types)


def read_minidb(path: PathLike, *, allow_effects: bool = False) -> Model:
    """The model in a file of Caffe2's predictor_exporter. Its init net may load from that file."""
    meta = read_meta(path)
    try:
        global_init, predict_init, predict, inputs, outputs = parts_of(meta)
        init = NetDef(name="init", op=[*global_init.op, *predict_init.op])
        made = run_init_net(init, allow_effects=allow_effects, trusted=confine_loads(init.op, path))
        net = rewrite.clone(predict)
        signature.undeclare(net)
        read = _read_in_order(net)
        # Old files list the blobs of a step net, such as `timestep`, among their inputs.
        inputs = [name for name in inputs if name in read] + [n for n in read if n not in made]
        outputs = signature.real_outputs(net, outputs)
        return _model(net, made, list(dict.fromkeys(inputs)), outputs, {})
    except Error as error:
        raise Error(f"cannot read {os.fspath(path)!r}: {error}") from None


def write_pair(model: Model, folder: PathLike) -> None:
    """Write `init_net.pb` and `predict_net.pb` into a folder, which is made if need be.

    The model changes with the rename of the init net. Until the predict net follows, readers find
    a spare copy of it by the digest in the init net.
    """
    predict = predict_net_of(model)
    digest = hashlib.sha256(predict.SerializeToString()).hexdigest()
    pair = make_argument(signature.PAIR, digest)
    predict.arg.append(pair)
    folder = Path(folder)
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise Error(f"cannot make the folder {str(folder)!r}: {error}") from None
    try:
        spare = spare_path(folder / PREDICT_NET, digest[:DIGITS_IN_NAME])
        with replacing_all([spare, folder / INIT_NET, folder / PREDICT_NET]) as drafts:
            for draft in (drafts[0], drafts[2]):
                draft.write_bytes(predict.SerializeToString())
            _write_init_net(model, NetDef(name=f"{predict.name}_init", arg=[pair]), drafts[1])
        remove_spares(folder / PREDICT_NET)
    except Error:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise


def predict_net_of(model: Model) -> NetDef:
    """The model's net as Caffe2's Predictor wants it: the inputs come first, in order."""
    rewrite.drop_padding_fills(net := rewrite.clone(model.net))
    net.external_input[:] = dict.fromkeys([*model.inputs, *sorted(model.weights)])
    net.external_output[:] = model.outputs
    signature.declare_inputs(net, model.inputs, model.input_types)
    return net


def weight_operators(model: Model) -> Iterator[OperatorDef]:
    """The operators of the model's init net."""
    scratch = rewrite.unused_name("init_scratch", {*rewrite.all_names(model.net.op), *model.inputs})
    return fill_operators({name: model.weights[name] for name in sorted(model.weights)}, scratch)


def check_order(init: NetDef, predict: NetDef) -> None:
    """Refuse an init net that reads what the predict net makes out of nothing."""
    needed = rewrite.free_blobs(init.op)
    if init.op and predict.op and not rewrite.free_blobs(predict.op) and needed:
        raise Error(
            "the init net and the predict net are swapped: "
            f"the init net reads {needed[0]!r}, and the predict net reads nothing"
        )


def run_init_net(
    init: NetDef, *, allow_effects: bool, trusted: Sequence[OperatorDef] = ()
) -> dict[str, Any]:
    """The blobs that an init net makes, on the host. `trusted` operators may have effects."""
    if not allow_effects:
        refuse_effects(init, "init net", trusted)
    options = [init.device_option, *(op.device_option for op in rewrite.all_operators(init.op))]
    if any(option.device_type != CPU for option in options):
        init = placed(init, HOST)
    workspace = Workspace()
    CreatedNet(workspace, Executor(init, "never")).run()  # `workspace.run` would copy the net
    return {name: value for name, value in workspace._store.items() if value is not None}


def _model(
    net: NetDef,
    made: Mapping[str, Any],
    inputs: Sequence[str],
    outputs: Sequence[str],
    types: Mapping[str, Any],
) -> Model:
    written = {name for op in net.op for name in rewrite.blobs_written(op)}
    read = [*_read_in_order(net), *(name for name in outputs if name not in written)]
    weights = {name: made[name] for name in read if name in made and name not in inputs}
    if missing := [name for name in read if name not in weights and name not in inputs]:
        raise Error(
            f"the net reads {missing[0]!r}, which is neither an input nor in the init net"
            f"{did_you_mean(missing[0], [*inputs, *made])}"
        )
    if not outputs:
        raise Error(f"the predict net {net.name!r} computes nothing")
    net.external_input[:] = dict.fromkeys([*inputs, *weights])
    net.external_output[:] = outputs
    known = {name: types[name] for name in inputs if name in types}
    return Model(net, weights, tuple(inputs), tuple(outputs), known)


def _read_in_order(net: NetDef) -> list[str]:
    """The blobs that the net needs from outside, in the order of its external inputs."""
    read = dict.fromkeys(rewrite.free_blobs(net.op))
    return list(dict.fromkeys([*(name for name in net.external_input if name in read), *read]))


def _write_init_net(model: Model, header: NetDef, path: Path) -> None:
    """One operator at a time, so that the whole net is never in memory."""
    with path.open("wb") as file:
        size = file.write(header.SerializeToString())
        for op in weight_operators(model):
            try:
                data = op.SerializeToString()
            except EncodeError:  # this operator alone is over the limit
                check_size(MOST_BYTES + 1)
            size += file.write(field_header(header, "op", len(data))) + file.write(data)
            check_size(size)

"""The ways into netrt. Each damages something, and returns a function from a jit mode to blobs."""

import json
import os
from unittest import mock

import numpy as np
import safetensors.numpy
from google.protobuf import text_format

from netrt import Error, Predictor, Workspace, workspace
from netrt.compat.predictor import predictor_exporter
from netrt.deploy import safetensors_file
from netrt.deploy.effects import refuse_effects
from netrt.deploy.files import write_model
from netrt.deploy.model import Model, TensorType
from netrt.formats.minidb import read_records, write_records
from netrt.formats.net_files import read_net
from netrt.proto import BlobProto
from netrt.proto.metanet_pb2 import MetaNetDef
from tests.mutation.onnx_graphs import OnnxSubject, damage_graph


def in_workspace(subject, mutator, folder):
    net, blobs = subject.net.SerializeToString(), subject.weights | subject.inputs
    if mutator.random.random() < 0.6:
        net = _net_file(subject.net, mutator)
    else:
        blobs = mutator.blobs(blobs)

    def run(jit):
        refuse_effects(read_net(net), "mutant")
        return run_in(fed(blobs, jit), net, subject.outputs)

    return run


def checkpoint(subject, mutator, folder):
    path = folder / "checkpoint"
    saved = fed(subject.weights | subject.inputs | {"words": [b"a", b""], "text": b"b"}, "never")
    saved.create_net(subject.net)
    saved.save(path)
    _damage_minidb(path, mutator)

    def run(jit):
        loaded = Workspace(jit=jit)
        loaded.load(path)
        return run_in(loaded, subject.net, subject.outputs)

    return run


def predictor_minidb(subject, mutator, folder):
    path = folder / "model.minidb"
    parts = subject.net, list(subject.weights), list(subject.inputs), subject.outputs
    with workspace.WorkspaceGuard(fed(subject.weights | subject.inputs, "never")):
        meta = predictor_exporter.PredictorExportMeta(*parts)
        predictor_exporter.save_to_db("minidb", path, meta)
    _damage_minidb(path, mutator)
    return _predicting(path, subject.inputs)


def pair(subject, mutator, folder):
    write_model(_model(subject), folder)
    paths = [folder / "init_net.pb", folder / "predict_net.pb"]
    path = mutator.random.choice(paths)
    mutator.log.append(path.name)
    path.write_bytes(_net_file(read_net(path), mutator))
    if mutator.random.random() < 0.7:
        return _predicting(folder, subject.inputs)

    def run(jit):
        with mock.patch.dict(os.environ, NETRT_JIT=jit):
            return dict(enumerate(workspace.Predictor(*paths).run(subject.inputs)))

    return run


def own_file(subject, mutator, folder):
    """Unless its bytes are damaged, its checksum is right."""
    path, inputs = folder / "model.safetensors", subject.inputs
    how = mutator.random.choice(["net"] * 4 + ["inputs"] * 3 + ["description"] * 2 + ["bytes"])
    write_model(_model(subject, mutator.net(subject.net) if how == "net" else None), path)
    if how == "inputs":
        return _predicting(path, inputs, mutator.blobs(inputs))
    if how == "bytes":
        path.write_bytes(mutator.bytes(path.read_bytes()))
    elif how == "description":
        _damage_description(path, mutator)
    return _predicting(path, inputs)


def stream(subject, mutator, folder):
    inputs, how = subject.inputs, mutator.random.choice(["snapshot", "inputs", "net", "rows"])
    sound = Predictor(_model(subject), jit="never").stream()
    sound.run(inputs)
    snapshot, rows = sound.snapshot(), {"rows": [0]}
    sound.reset([0])
    snapshot = mutator.random.choice([snapshot, sound.snapshot()])
    model = _model(subject, mutator.net(subject.net) if how == "net" else None)
    snapshot = mutator.blobs(snapshot) if how == "snapshot" else snapshot
    inputs = mutator.blobs(inputs) if how == "inputs" else inputs
    rows = mutator.blobs(rows) if how == "rows" else {}

    def run(jit):
        resumed = Predictor(model, jit=jit).stream()
        resumed.restore(snapshot)
        for value in rows.values():
            resumed.reset(value)
        resumed.run(inputs)
        return resumed.run(inputs) | resumed.snapshot()

    return run


def onnx_file(subject, mutator, folder):
    path, inputs = folder / "model.onnx", subject.inputs
    if isinstance(subject, OnnxSubject):
        path.write_bytes(subject.data)
    else:
        write_model(_model(subject), path)
    how = mutator.random.choice(["graph"] * 7 + ["inputs"] * 2 + ["bytes"])
    if how == "inputs":
        return _predicting(path, inputs, mutator.blobs(inputs))
    data = path.read_bytes()
    path.write_bytes(mutator.bytes(data) if how == "bytes" else damage_graph(data, mutator))
    return _predicting(path, inputs)


DOORS = {
    in_workspace: 8,
    own_file: 4,
    pair: 2,
    stream: 3,
    checkpoint: 1,
    predictor_minidb: 1,
    onnx_file: 2,
}


def draw_door(subject, mutator, folder):
    """A door that refuses the sound subject, as a stream does most nets, is passed over."""
    while True:
        (door,) = mutator.random.choices(list(DOORS), list(DOORS.values()))
        door = onnx_file if isinstance(subject, OnnxSubject) else door
        mutator.log[:] = [door.__name__]
        try:
            return door(subject, mutator, folder)
        except Error:
            continue


def _model(subject, net=None):
    types = {name: TensorType(x.dtype, x.shape) for name, x in _arrays(subject.inputs).items()}
    names = tuple(subject.inputs), tuple(subject.outputs)
    return Model(subject.net if net is None else net, subject.weights, *names, types)


def _arrays(blobs):
    held = fed(blobs, "never")
    return {name: x for name in blobs if isinstance(x := held.fetch(name), np.ndarray)}


def fed(blobs, jit):
    held = Workspace(jit=jit)
    for name, value in blobs.items():
        held.feed(name, value)
    return held


def run_in(held, net, outputs):
    held.run(net)
    return {name: held.fetch(name) for name in outputs if name in held}


def _predicting(path, inputs, later=None):
    """The second call meets code that was made for the first, and may take a quicker way."""

    def run(jit):
        predictor = Predictor.load(path, jit=jit)
        given = {name: x for name, x in inputs.items() if name in predictor.inputs}
        predictor.run(given)
        return predictor.run(given if later is None else later)

    return run


def _net_file(net, mutator):
    how = mutator.random.choice(["structure"] * 5 + ["binary", "text"])
    if how == "text":
        return mutator.text(text_format.MessageToString(net))
    if how == "binary":
        return mutator.bytes(net.SerializeToString())
    return mutator.net(net).SerializeToString()


def _damage_minidb(path, mutator):
    if mutator.random.random() < 0.3:
        path.write_bytes(mutator.bytes(path.read_bytes()))
        return
    with path.open("rb") as file:
        records = list(read_records(file))
    at = mutator.random.choice([0, mutator.random.randrange(len(records))])
    key, blob = records[at][0], BlobProto.FromString(records[at][1])
    mutator.log.append(f"the record {key!r}")
    if key.startswith(b"META_NET_DEF"):
        meta = MetaNetDef.FromString(blob.content)
        mutator.message(meta, [entry.key for entry in (*meta.nets, *meta.blobs)])
        blob.content = meta.SerializeToString()
    elif blob.netrt_note and mutator.random.random() < 0.6:
        blob.netrt_note = json.dumps(mutator.json(json.loads(blob.netrt_note))).encode()
    else:
        mutator.message(blob)
    records[at] = key, blob.SerializeToString()
    write_records(path, records)


def _damage_description(path, mutator):
    with safetensors.safe_open(path, "np") as file:
        description = json.loads(file.metadata()["netrt"])
    tensors = safetensors.numpy.load_file(path)
    del description["sha256"]
    key = mutator.random.choice(sorted(description))
    mutator.log.append(key)
    description[key] = mutator.json(description[key])
    description["sha256"] = safetensors_file._checksum(description, tensors)
    safetensors.numpy.save_file(tensors, path, {"netrt": json.dumps(description)})

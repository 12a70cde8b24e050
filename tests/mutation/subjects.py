"""The sound models that mutations start from."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from netrt import ModelHelper, Workspace, brew, core, optimizer
from netrt.deploy.caffe2.folder import find_init_net, find_predict_net
from netrt.deploy.effects import effects_of
from netrt.deploy.files import read_model
from netrt.formats.net_files import read_net
from netrt.graph import rewrite
from netrt.models.initializers import Initializer
from netrt.proto import NetDef
from tests.deploy import models
from tests.models import cell_table
from tests.models.test_beam_search import Decoder
from tests.mutation import onnx_graphs
from tests.operators import table


@dataclass
class Subject:
    name: str
    net: NetDef
    weights: dict
    inputs: dict
    outputs: list


def of_workspace(name, net, workspace, inputs, outputs):
    net = rewrite.clone(read_net(net))
    net.name = "subject"  # a Net's own name depends on how many were built before it
    read = {x: workspace.fetch(x) for x in rewrite.free_blobs(net.op) if x in workspace}
    read = {x: value for x, value in read.items() if not isinstance(value, str)}  # no value yet
    weights = {x: value for x, value in read.items() if x not in inputs}
    inputs = {x: value for x, value in read.items() if x in inputs}
    return Subject(name, net, weights, inputs, list(dict.fromkeys(map(str, outputs))))


def of_trained(name, trained):
    return of_workspace(name, trained.net, trained.workspace, trained.inputs, trained.outputs)


def cell(name):
    return of_trained(name, models.of_cell_case(cell_table.drawn(name, 0)))


def beam_search(kind):
    decoder = Decoder(kind)
    model, _ = decoder.build(beam_size=2, max_length=4, end_token=0)
    inputs, outputs = ["encoded", "lengths", "start"], model.net.Proto().op[-1].output[:1]
    return of_workspace(f"beam search, {kind}", model.net, decoder.fed("never"), inputs, outputs)


def training(name, model, logits, inputs, build):
    _, loss = model.net.SoftmaxWithLoss([logits, "labels"], ["softmax", "loss"])
    model.AddGradientOperators([loss])
    build(model, 0.1)
    inputs |= {"labels": np.int32([0, 2])}
    return of_trained(name, models.trained(model, inputs, [loss, *model.params]))


def language_model():
    model = ModelHelper("language")
    words = model.create_param("words", [7, 3], Initializer("GaussianFill"))
    _, (_, last, *_) = models.lstm(model, model.net.Gather([words, "tokens"], "x"), "lengths")
    logits = brew.fc(model, model.net.Squeeze(last, "last", dims=[0]), "logits", 4, 3)
    inputs = {"tokens": np.int32([[1, 2], [6, 0], [3, 3]]), "lengths": np.int32([3, 2])}
    return training("language model", model, logits, inputs, optimizer.build_adagrad)


def convolutions():
    model = ModelHelper("convolutions")
    x = brew.conv(model, "x", "conv", 2, 4, kernel=3, pad=1, stride=1, group=2)
    x = brew.relu(model, brew.spatial_bn(model, x, "normal", 4, is_test=False), "relu")
    x = brew.max_pool(model, x, "max", kernel=2, stride=2)
    x = brew.dropout(model, brew.average_pool(model, x, "mean", kernel=2), "drop", is_test=False)
    logits, inputs = brew.fc(model, x, "logits", 16, 3), {"x": models.normal(2, 2, 6, 6)}
    return training("convolutions", model, logits, inputs, optimizer.build_sgd)


def control_flow():
    op = core.CreateOperator
    branches = {
        "then_net": NetDef(op=[op("Tanh", ["x"], ["x"])]),
        "else_net": NetDef(op=[op("Concat", ["x", "x"], ["x", "split"], axis=0)]),
    }
    body = [
        op("Add", ["count", "one"], ["count"]),
        op("GT", ["count", "one"], ["later"]),
        op("If", ["later"], ["x"], **branches),
    ]
    test = NetDef(op=[op("LT", ["count", "end"], ["more"])])
    loop = op("While", ["more"], ["x"], loop_net=NetDef(op=body), cond_net=test)
    weights = {"count": np.int32([0]), "one": np.int32([1]), "more": np.array([True])}
    inputs = {"x": models.normal(2, 3), "end": np.int32([3])}
    return Subject("control flow", NetDef(name="control", op=[loop]), weights, inputs, ["x"])


def operator_use(index):
    """A sample of the table of operators, with its gradient operators after it."""
    sample = table.SAMPLES[index]
    subject = sample._subject()
    net = NetDef(name="sample", op=sample.operators())
    if effects_of(net):
        return None
    workspace, inputs = Workspace(jit="never"), dict(subject.inputs)
    for name, value in inputs.items():
        workspace.feed(name, value)
    workspace.run(subject.net)
    for name in rewrite.free_blobs(net.op):
        if name not in inputs and name.removesuffix("_grad") in workspace:
            inputs[name] = np.ones_like(workspace.fetch(name.removesuffix("_grad")))
    outputs = list(dict.fromkeys([*subject.outputs, *net.op[-1].output]))
    return Subject(str(sample), net, {}, inputs, outputs)


def stored(folder):
    """A folder with `inputs.npz`, and an ONNX file, a minidb, or a pair and `expected.npz`."""
    inputs, workspace = dict(np.load(folder / "inputs.npz")), Workspace(jit="never")
    for path in folder.glob("*.onnx"):
        return onnx_graphs.OnnxSubject(folder.name, path.read_bytes(), inputs)
    for path in folder.glob("*.minidb"):
        model = read_model(path)
        return Subject(folder.name, model.net, dict(model.weights), inputs, list(model.outputs))
    for name, value in inputs.items():
        workspace.feed(name, value)
    workspace.run(read_net(find_init_net(folder)))
    for name, value in inputs.items():  # the init net may have put a placeholder there
        workspace.feed(name, value)
    net, outputs = find_predict_net(folder), np.load(folder / "expected.npz")
    return of_workspace(folder.name, net, workspace, inputs, outputs)


@functools.cache
def families(folders=()):
    """Lists of functions that each make a subject. Every list is drawn from equally often."""

    def each(make, keys):
        return [functools.cache(functools.partial(make, key)) for key in keys]

    if folders:
        found = (path.parent for folder in folders for path in Path(folder).rglob("inputs.npz"))
        return [each(stored, sorted(found))]
    whole = [language_model, convolutions, control_flow, tagger]
    uses = each(operator_use, range(len(table.SAMPLES)))
    return [
        each(cell, cell_table.CASES),
        [*map(functools.cache, whole), *each(beam_search, ["Dot", "plain"])],
        uses,
        uses,
        each(onnx_graphs.subject, onnx_graphs.GRAPHS),
    ]


def tagger():
    return of_trained("tagger", models.tagger())


def draw_subject(random, folders=()):
    subject = None
    while subject is None:
        subject = random.choice(random.choice(families(tuple(folders))))()
    return subject

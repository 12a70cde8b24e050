"""Exporting a net, and comparing ONNX Runtime with the interpreter."""

import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from netrt import Predictor
from netrt.deploy.model import Model
from netrt.deploy.onnx.export import write_onnx
from netrt.operators.registry import OPERATORS, operator
from netrt.proto import NetDef, OperatorDef
from netrt.runtime import Workspace
from tests.compiler.harness import assert_same

THOROUGH = float(os.environ.get("NETRT_TEST_EFFORT", "1")) > 1


def model_of(net, blobs, inputs, outputs):
    """The blobs that are not inputs are weights."""
    weights = {name: value for name, value in blobs.items() if name not in inputs}
    net = net if isinstance(net, NetDef) else net.Proto()
    return Model(net, weights, tuple(inputs), tuple(map(str, outputs)))


def session_of(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


class Written:
    """A file of netrt's in ONNX Runtime. netrt reads it back, and must give the same."""

    def __init__(self, path):
        self._session = session_of(path)
        self._predictor = Predictor.load(path, jit="always" if THOROUGH else "never")

    def run(self, feeds):
        names = [x.name for x in self._session.get_outputs()]
        results = dict(zip(names, self._session.run(names, feeds), strict=True))
        for name, y in self._predictor.run(feeds).items():
            assert_same(y, results[name], f"{name}, read back")
        return results


def interpreted(model, feeds):
    workspace = Workspace(jit="never")
    for name, value in {**model.weights, **feeds}.items():
        workspace.feed(name, value)
    workspace.run(model.net)
    return {name: workspace.fetch(name) for name in model.outputs}


def exported_bytes(model, examples=None):
    with tempfile.TemporaryDirectory() as folder:
        write_onnx(model, Path(folder, "model.onnx"), examples)
        return Path(folder, "model.onnx").read_bytes()


class Exported:
    """A file that has passed ONNX's checker. `shapes` has the declared shapes of its inputs."""

    def __init__(self, model, examples):
        self.model = model
        self.examples = {name: examples[name] for name in model.inputs}
        with tempfile.TemporaryDirectory() as folder:
            write_onnx(model, path := Path(folder, "model.onnx"), self.examples)
            onnx.checker.check_model(path, full_check=True)
            self.graph, self.run = onnx.load(path).graph, Written(path).run
        self.shapes = {
            x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim]
            for x in self.graph.input
        }

    @property
    def operators(self):
        return [node.op_type for node in self.graph.node]

    def check(self, feeds=None):
        feeds = {name: (feeds or self.examples)[name] for name in self.model.inputs}
        actual = self.run(feeds)
        for name, expected in interpreted(self.model, feeds).items():
            assert_same(actual[name], expected, name)

    def resized(self, **sizes):
        """The examples, cut or repeated to other sizes. A symbol without one keeps its own."""
        pairs = [
            pair
            for name, x in self.examples.items()
            for pair in zip(self.shapes[name], x.shape, strict=True)
        ]
        values = {d: n for d, n in pairs if str(d).isidentifier()} | sizes
        return {
            name: np.resize(x, [eval(str(d), values) for d in self.shapes[name]])
            for name, x in self.examples.items()
        }

    @property
    def symbols(self):
        every = itertools.chain.from_iterable(self.shapes.values())
        return [d for d in dict.fromkeys(every) if str(d).isidentifier()]


def export_array_code(monkeypatch, function, *examples, outputs=1):
    """`function(xp, *arrays)` as a user's operator, of which all inputs are the model's."""
    monkeypatch.setitem(OPERATORS, "Custom", None)
    del OPERATORS["Custom"]
    operator("Custom", outputs=outputs)(lambda xp, *arrays: function(xp, *arrays))
    blobs = {f"x{index}": np.asarray(x) for index, x in enumerate(examples)}
    op = OperatorDef(type="Custom", input=blobs, output=[f"y{i}" for i in range(outputs)])
    return Exported(model_of(NetDef(op=[op]), blobs, blobs, op.output), blobs)

"""Names, bytes, branches, and what is refused."""

import dataclasses
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import netrt
from netrt import Error, core
from netrt.deploy.model import TensorType
from netrt.deploy.onnx.export import write_onnx
from netrt.onnx.writing import file as writer
from netrt.proto import NetDef
from tests.compiler.harness import assert_same, normal
from tests.deploy.onnx.harness import (
    Exported,
    Written,
    export_array_code,
    exported_bytes,
    model_of,
    session_of,
)
from tests.operators.sample import define

ROOT = Path(__file__).parents[3]
BLOBS = {"x": normal(2, 40), "w": normal(30, 40), "b": normal(30)}
LAYER = model_of(NetDef(op=[define("FC", ["x", "w", "b"], ["y"])]), BLOBS, ["x"], ["y"])


def test_the_stored_file_still_runs():
    """It is `h = tanh(x + h / 2)`, exported at 3 steps of 2 rows."""
    session = session_of(ROOT / "tests/fixtures/rnn_v1.onnx")
    x, h = normal(6, 5, 4), normal(1, 5, 4)
    [actual] = session.run(["h"], {"x": x, "h0": h})
    for t in range(len(x)):
        h = np.tanh(x[t] + h / 2)
        assert_same(actual[t], h[0])


def test_export_picks_onnx_by_the_suffix(tmp_path):
    workspace = netrt.Workspace()
    for name, value in BLOBS.items():
        workspace.feed(name, value)
    netrt.export(LAYER.net, tmp_path / "layer.onnx", ["x"], ["y"], workspace=workspace)
    x = normal(5, 40)
    [y] = Written(tmp_path / "layer.onnx").run({"x": x}).values()
    assert_same(y, x @ BLOBS["w"].T + BLOBS["b"])


def test_weights_are_initializers_laid_out_for_their_use():
    file = Exported(LAYER, BLOBS)
    assert file.operators == ["MatMul", "Add"]
    assert {x.name: x.dims for x in file.graph.initializer} == {"w": [40, 30], "b": [1, 30]}


def test_any_text_is_a_name_and_generated_ones_give_way():
    net = core.Net("net")
    net.Tanh(net.Exp(net.Mul(["mul", "größe/0 x"])), "exp")
    net.Copy("exp", "constant")
    blobs = {"mul": normal(3), "größe/0 x": normal(3), "unused": normal(2), "w": normal(2)}
    outputs = ["exp", "constant", "mul", "w"]
    file = Exported(model_of(net, blobs, ["mul", "größe/0 x", "unused"], outputs), blobs)
    assert list(file.shapes) == ["mul", "größe/0 x", "unused"]
    assert [x.name for x in file.graph.output] == outputs
    file.check()


@pytest.mark.slow_if_emulated
def test_equal_models_give_equal_bytes_in_any_process():
    code = (
        "from tests.deploy.onnx.test_cells import cell_table, exported;"
        "print(exported(cell_table.drawn('SoftCoverage', 0)).graph.SerializeToString().hex())"
    )
    runs = [
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    ]
    assert runs[0] == runs[1]


def test_types_serve_for_examples():
    typed = dataclasses.replace(LAYER, input_types={"x": TensorType(np.dtype("f4"), (9, 40))})
    assert exported_bytes(typed) == exported_bytes(LAYER, BLOBS)
    with pytest.raises(Error, match=r"\['x'\] are not known; pass example inputs"):
        exported_bytes(LAYER)


def test_weights_past_the_limit_go_to_a_file_beside(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_BYTES", 4000)
    path = tmp_path / "layer.onnx"
    write_onnx(LAYER, path, BLOBS)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["layer.onnx", "layer.onnx.data"]
    assert path.stat().st_size < 1000
    onnx.checker.check_model(path, full_check=True)
    [y] = Written(path).run({"x": BLOBS["x"]}).values()
    assert_same(y, BLOBS["x"] @ BLOBS["w"].T + BLOBS["b"])


def branching(then_op, else_op):
    branches = {"then_net": NetDef(op=[then_op]), "else_net": NetDef(op=[else_op])}
    net = NetDef(op=[define("If", ["flag"], ["y"], **branches)])
    blobs = {"flag": np.array(True), "x": normal(3, 2), "rows": np.array([2, 0, 1])}
    return Exported(model_of(net, blobs, blobs, ["y"]), blobs)


def test_the_branch_that_is_not_taken_cannot_fail():
    file = branching(define("Gather", ["x", "rows"], ["y"]), define("Add", ["x", "x"], ["y"]))
    file.check()
    file.check(file.examples | {"flag": np.array(False), "rows": np.array([99, -5, 3])})


def test_branches_of_different_shapes_are_refused():
    with pytest.raises(Error, match=r"which way the net branches \(If -> 'y'\)"):
        branching(define("Copy", ["x"], ["y"]), define("Transpose", ["x"], ["y"]))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (define("Unique", ["x"], ["y"]), "the operator Unique -> 'y' cannot be traced"),
        (define("GaussianFill", ["x"], ["y"]), "GaussianFill -> 'y' draws random numbers"),
        (define("Relu", ["x"], ["x"]), "overwrites its input 'x'"),
        (define("Relu", ["x"], [""]), "got an empty one"),
        (define("CreateScope", [], ["y"]), "the output 'y' is not an array"),
        (define("Relu", ["absent"], ["y"]), "there is no blob 'absent'"),
        (define("FC", ["x", "b", "b"], ["y"]), r"FC\('x': float32\[2, 40\]"),
    ],
)
def test_a_refusal_names_its_cause_and_keeps_the_old_file(tmp_path, op, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    with pytest.raises(Error, match=message):
        write_onnx(model_of(NetDef(op=[op]), BLOBS, ["x"], op.output), path, BLOBS)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda xp, x: x if xp.assume(x > 0) else -x, "through xp.assume"),
        (lambda xp, x: np.sin(x), "Custom"),
        (lambda xp, x: np.zeros(3), "an array that xp did not make"),
        (lambda xp, x: {}["key"], "Custom -> 'y0' cannot be traced: KeyError"),
    ],
)
def test_code_that_a_graph_cannot_hold_is_refused(monkeypatch, function, message):
    with pytest.raises(Error, match=message):
        export_array_code(monkeypatch, function, normal(3))


def test_the_missing_package_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(Error, match=r"netrt\[onnx\]"):
        exported_bytes(LAYER, BLOBS)

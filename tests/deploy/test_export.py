import os
import subprocess
import sys

import numpy as np
import pytest

import netrt
from netrt import (
    Error,
    ModelHelper,
    Predictor,
    Workspace,
    brew,
    core,
    optimizer,
    rnn_cell,
    workspace,
)
from netrt.deploy.files import read_model
from netrt.formats.tensors import BLOB_DTYPES
from tests.deploy.models import assert_same, lstm, normal, of_cell_case, tagger, trained
from tests.models.cell_table import CASES, drawn

LOADABLE = pytest.mark.parametrize("file", ["model.safetensors", "pair"])


@LOADABLE
@pytest.mark.parametrize("name", [name for name in CASES if name != "Dropout"])
def test_every_cell_and_option_comes_back_the_same(name, file, tmp_path):
    model = of_cell_case(drawn(name, 0))
    predictor = Predictor.load(model.export(tmp_path / file), jit="never")
    assert (predictor.inputs, predictor.outputs) == (tuple(model.inputs), tuple(model.outputs))
    assert_same(predictor.run(model.inputs), model.expected(), 0)


def classifier(is_test):
    model = ModelHelper("classifier")
    y = brew.conv(model, "x", "conv", 2, 3, 3)
    y = brew.spatial_bn(model, y, "normalized", 3, is_test=is_test)
    y = brew.dropout(model, y, "thinned", ratio=0.5, is_test=is_test)
    y = brew.fc(model, brew.concat(model, [y, y], "doubled"), "y", 24, 4)
    return model, y


@LOADABLE
def test_a_training_net_is_exported_in_test_mode_with_its_statistics(file, tmp_path):
    model, y = classifier(is_test=False)
    _, loss = model.net.SoftmaxWithLoss([y, "label"], ["p", "loss"])
    model.AddGradientOperators([loss])
    optimizer.build_adam(model, 0.01)
    made = trained(model, {"x": normal(5, 2, 4, 4) + 3}, [y], label=np.arange(5) % 4)
    for _ in range(3):
        made.workspace.run(model.net)
    net_before = model.net.Proto().SerializeToString()
    blobs_before = {name: made.workspace._value(name) for name in made.workspace.blobs}

    predictor = Predictor.load(made.export(tmp_path / file), jit="never")
    assert model.net.Proto().SerializeToString() == net_before
    assert all(made.workspace._value(name) is value for name, value in blobs_before.items())
    assert predictor.outputs == ("y",)
    assert made.workspace.fetch("normalized_rm").any()
    made.net = classifier(is_test=True)[0].net
    assert_same(predictor.run(made.inputs), made.expected(), 0)


def test_dropout_inside_a_step_is_switched_too(tmp_path):
    def build(is_test):
        model, cell = ModelHelper(), rnn_cell.LSTMCell(3, 4, name="below")
        thinned = rnn_cell.DropoutCell(cell, 0.5, is_test=is_test)
        stack = rnn_cell.MultiRNNCell([thinned, rnn_cell.LSTMCell(4, 4, name="above")], name="all")
        return trained(model, {"x": normal(5, 2, 3)}, [stack.apply_over_sequence(model, "x")[0]])

    predictor = build(is_test=False).predictor(tmp_path, jit="always")
    for _ in range(3):
        assert_same(predictor.run({"x": normal(5, 2, 3)}), build(is_test=True).expected())


def test_the_state_that_training_carried_is_left_behind(tmp_path):
    model = ModelHelper()
    made = trained(model, {"x": normal(5, 2, 3)}, [lstm(model, carry_state=True)[0]])
    first = made.expected()
    made.workspace.run(model.net)
    assert_same(made.predictor(tmp_path).run(made.inputs), first)


@LOADABLE
@pytest.mark.parametrize("dtype", sorted(BLOB_DTYPES, key=str))
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_type_of_blob_is_saved(dtype, shape, file, tmp_path):
    numbers = np.arange(np.prod(shape)).reshape(shape) * 1.1 + 0.1
    value = np.asarray(numbers, "S" if dtype.hasobject else dtype).T
    model = ModelHelper()
    made = trained(model, {}, [model.net.Copy("stored", "y")], stored=value)
    result = Predictor.load(made.export(tmp_path / file)).run({})["y"]
    np.testing.assert_array_equal(result, made.workspace.fetch("stored"), strict=True)


@LOADABLE
@pytest.mark.parametrize("steps", [4, 6])
def test_the_sequences_of_a_scan_must_still_be_equally_long(steps, file, tmp_path):
    model = ModelHelper()
    y, _ = netrt.scan(model, lambda a, b, h: h + a * b, ["a", "b"], 3)
    made = trained(model, {"a": normal(5, 2, 3), "b": normal(5, 2, 3)}, [y])
    predictor = Predictor.load(made.export(tmp_path / file))
    for run in predictor.run, predictor.stream().run:
        with pytest.raises(
            Error, match=f"a, b must have the same number of steps: .*add up to {steps}, got .5"
        ):
            run(made.inputs | {"b": normal(steps, 2, 3)})


def test_a_weight_that_is_a_view(tmp_path):
    model = ModelHelper()
    model.param_init_net.Transpose(model.param_init_net.GaussianFill([], "w", shape=[2, 3]), "wt")
    made = trained(model, {"x": normal(3, 2)}, [model.net.Add(["x", "wt"], "y")])
    assert_same(made.predictor(tmp_path).run(made.inputs), made.expected(), 0)


@LOADABLE
def test_names_stay_text(file, tmp_path):
    x, *weights = ['in"put\n', "__metadata__", "__metadata___", "../<b>é</b>\\", "netrt"]
    model = ModelHelper('"net"')
    model.net.Sum([x, *weights], "y'")
    blobs = {name: normal(2) * index for index, name in enumerate(weights)}
    made = trained(model, {x: normal(2)}, ["y'"], **blobs)
    predictor = Predictor.load(made.export(tmp_path / file), jit="all")
    assert_same(predictor.run(made.inputs), made.expected())
    assert [path.name for path in tmp_path.iterdir()] == [file]


@pytest.mark.parametrize("file", ["model.safetensors", "model.onnx", "pair/predict_net.pb"])
@pytest.mark.slow_if_emulated
def test_equal_programs_write_equal_bytes(file, tmp_path):
    script = "import sys; from tests.deploy.models import tagger; tagger().export(sys.argv[1])"
    for seed in "12":
        (tmp_path / seed).mkdir()
        target = tmp_path / seed / file.partition("/")[0]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, target], env=environment, check=True)
    assert (tmp_path / "1" / file).read_bytes() == (tmp_path / "2" / file).read_bytes()


def test_the_current_workspace_and_examples(tmp_path):
    model = ModelHelper()
    y = brew.fc(model, "x", "y", 3, 2)
    with workspace.WorkspaceGuard(Workspace()):
        workspace.RunNetOnce(model.param_init_net)
        netrt.export(model, str(tmp_path / "m.safetensors"), {"x": normal(5, 3)}, y)
    assert str(read_model(tmp_path / "m.safetensors").input_types["x"]) == "float32[5, 3]"


def test_a_placeholder_or_an_overwritten_input_tells_no_type(tmp_path):
    model = ModelHelper()
    model.param_init_net.ConstantFill([], "tokens", shape=[1])
    rows = model.net.Gather(["table", "tokens"], "rows")
    rounded = model.net.Cast(model.net.Scale("x", "x", scale=2.0), "x", to=core.DataType.INT32)
    made = trained(model, {"x": normal(3)}, [rows, rounded], table=normal(4, 2))
    made.inputs["tokens"] = np.int32([[3, 1]])
    expected = made.expected(made.inputs)
    made.workspace.feed("x", expected["x"])  # as a run leaves it
    assert_same(made.predictor(tmp_path).run(made.inputs), expected)


def test_all_that_is_missing_is_named(tmp_path):
    model = tagger()
    for name in ("scores_w", "lengths"):
        model.workspace.remove_blob(name)
    with pytest.raises(Error, match=r"reads 'lengths', 'scores_w', which the workspace has no"):
        netrt.export(model.net, tmp_path / "m.onnx", ["x"], ["y"], workspace=model.workspace)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"outputs": ["Y"]}, "no output 'Y'; did you mean 'y'"),
        ({"inputs": ["x", "length"]}, "no input 'length'; did you mean 'lengths'"),
        ({"outputs": None}, "expected the names of the model's inputs and outputs"),
        ({"model": "tagger"}, "expected a ModelHelper, a Net"),
        ({"path": "model.safetensor"}, r"ends in \.safetensors or \.onnx"),
        ({"path": "model.pb"}, r"ends in \.safetensors or \.onnx"),
        ({"path": "nowhere/model.safetensors"}, "nowhere"),
        ({"path": None}, "expected the path of a model"),
    ],
)
def test_a_bad_call_is_named_and_writes_nothing(changes, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = tagger()
    call = {"model": model.net, "path": "m.safetensors", "inputs": model.inputs, "outputs": "y"}
    with pytest.raises(Error, match=message):
        netrt.export(**call | changes, workspace=model.workspace)
    assert not list(tmp_path.iterdir())


def test_an_opaque_blob_cannot_be_saved(tmp_path):
    model = ModelHelper()
    model.param_init_net.CreateMutex([], "mutex")
    made = trained(model, {}, [model.net.Copy("mutex", "y")])
    with pytest.raises(Error, match="'mutex', which is no tensor"):
        made.export(tmp_path / "m.safetensors")


def test_a_net_for_a_gpu_is_exported_and_runs_on_a_cpu(tmp_path):
    model = tagger()
    expected = model.expected()
    model.net.RunAllOnGPU()
    assert model.net.Proto().device_option == core.DeviceOption(1, 0)
    path = model.export(tmp_path / "m.safetensors")
    assert_same(Predictor.load(path, device="cpu").run(model.inputs), expected)

import numpy as np
import pytest

from netrt.deploy.files import read_model
from tests.cli.models import FIXTURES, arrays_in, assert_as_recorded


def test_there_and_back(netrt):
    netrt("convert", "lstm", "model.safetensors")
    netrt("convert", "model.safetensors", "pair")
    for model in ("model.safetensors", "pair"):
        netrt("run", model, "--input", "in.npz", "--output", "out.npz")
        assert_as_recorded(arrays_in("out.npz"))


def test_a_minidb_converts(netrt):
    netrt("convert", FIXTURES / "predictor_v1.minidb", "model.safetensors")
    source, target = read_model(FIXTURES / "predictor_v1.minidb"), read_model("model.safetensors")
    assert (target.inputs, target.outputs) == (source.inputs, source.outputs)
    np.testing.assert_equal(dict(target.weights), dict(source.weights))


def test_onnx_needs_examples_only_where_the_file_has_no_shapes(netrt):
    pytest.importorskip("onnxruntime")
    from tests.deploy.onnx.harness import Written

    assert "--input" in netrt.error("convert", "lstm", "model.onnx")
    netrt("convert", "lstm", "model.safetensors", "--input", "in.npz")
    netrt("convert", "model.safetensors", "model.onnx")
    assert_as_recorded(Written("model.onnx").run(arrays_in("in.npz")))


def test_examples_are_taken_as_a_predictor_takes_them(netrt):
    np.save("x.npy", np.zeros((7, 3, 4), np.float64))
    netrt("convert", "lstm", "model.safetensors", "--input", "x=x.npy")
    assert read_model("model.safetensors").input_types == {"x": (np.float32, (7, 3, 4))}
    np.save("x.npy", np.zeros((7, 3, 9), np.float32))
    assert "FC" in netrt.error("convert", "lstm", "wrong.safetensors", "--input", "x=x.npy")


def test_the_source_is_not_overwritten(netrt):
    assert "the model" in netrt.error("convert", "lstm", "./lstm/")
    assert "empty" in netrt.error("convert", "lstm", "")
    netrt("convert", "lstm", "lstm/model.safetensors")

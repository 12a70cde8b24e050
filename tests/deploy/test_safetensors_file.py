import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from netrt import Error, Predictor
from netrt.deploy import safetensors_file
from netrt.deploy.files import read_model, write_model
from netrt.deploy.model import Model
from tests.deploy.models import assert_same, tagger

FIXTURE = Path(__file__).parents[1] / "fixtures" / "safetensors_v1"


def test_a_file_of_version_1_opens():
    predictor = Predictor.load(FIXTURE / "model.safetensors")
    with np.load(FIXTURE / "inputs.npz") as inputs, np.load(FIXTURE / "expected.npz") as expected:
        assert (predictor.inputs, predictor.outputs) == (("x", "lengths"), ("y", "last"))
        assert_same(predictor.run(inputs), dict(expected))
        assert_same(predictor.stream().run(inputs), dict(expected))
    model = read_model(FIXTURE / "model.safetensors")
    assert str(model.input_types["lengths"]) == "int32[2]"
    assert model.weights["note"] == b"\0bytes"
    assert model.weights["words"].tolist() == [[b"a", b""], [b"\xff", b"bc"]]
    assert model.weights["__metadata__"].tolist() == 7


@pytest.fixture
def path(tmp_path):
    return tagger().export(tmp_path / "model.safetensors")


def test_other_programs_read_the_weights(path):
    weights = safetensors.numpy.load_file(path)
    np.testing.assert_array_equal(weights["scores_w"], tagger().workspace.fetch("scores_w"))


def test_every_changed_byte_is_noticed_or_harmless(path):
    data, model = path.read_bytes(), read_model(path)
    noticed = 0
    for index in range(0, len(data), 7):
        path.write_bytes(data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :])
        try:
            changed = read_model(path)
        except Error:
            noticed += 1
        else:
            assert changed.net == model.net
            assert_same(changed.weights, model.weights, 0)
    assert noticed > len(data) // 8


@pytest.mark.parametrize("size", [9, 100, -1])
def test_a_cut_file(size, path):
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(Error, match="corrupt"):
        Predictor.load(path)


def test_a_file_with_tensors_only(path):
    safetensors.numpy.save_file({"w": np.ones(2)}, path)
    with pytest.raises(Error, match="with tensors only"):
        Predictor.load(path)


def test_a_newer_version_is_refused(path):
    safetensors.numpy.save_file({}, path, {"netrt": json.dumps({"version": 3})})
    with pytest.raises(Error, match=r"format version 3.*needs a newer netrt"):
        Predictor.load(path)


def test_an_infinite_extent_under_a_right_checksum(path):
    description = {"version": 1, "weights": {}, "input_types": {"x": ["float32", [np.inf]]}}
    description["sha256"] = safetensors_file._checksum(description, {})
    safetensors.numpy.save_file({}, path, {"netrt": json.dumps(description)})
    with pytest.raises(Error, match="corrupt"):
        Predictor.load(path)


def test_a_failed_save_leaves_the_previous_file(path, monkeypatch):
    before = path.read_bytes()

    def fill_the_disk(tensors, target, metadata):
        Path(target).write_bytes(before[:50])
        raise safetensors.SafetensorError("No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(Error, match="No space left"):
        tagger().export(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_net_too_large_for_the_header_is_not_written(path):
    net = tagger().net.Proto()
    net.op[0].debug_info = "x" * 40_000_000
    with pytest.raises(Error, match="keep large constants in blobs"):
        write_model(Model(net, {}, (), ("y",)), path)

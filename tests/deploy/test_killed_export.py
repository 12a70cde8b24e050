"""A kill at any point of an export leaves the old model or the new one, and no lasting litter."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from netrt import ModelHelper, Predictor, brew
from netrt.deploy.caffe2 import signature
from netrt.formats.net_files import read_net
from netrt.onnx.writing import file as writer
from tests.deploy.models import trained
from tests.formats.test_atomic import listing

X = np.ones((1, 32), np.float32)

# A kill leaves what is on the disk at that moment. So copy that before each change of a folder.
SNAPSHOTS = """
import json, shutil, sys
from netrt.onnx.writing import file as writer
from tests.deploy.test_killed_export import layers

folder, name = sys.argv[1:]
writer._MOST_BYTES, copies, copying = 1000, [], []

def copy(event, arguments):
    changes = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")
    if event in changes and not copying and (folder in str(arguments) or event != "open"):
        copying.append(True)
        copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}"))
        copying.clear()

new = layers(2)
sys.addaudithook(copy)
new.export(f"{folder}/{name}")
copying.append(True)
print(json.dumps(copies))
"""


def layers(count):
    model, top = ModelHelper("layers"), "x"
    for layer in range(count):
        top = brew.fc(model, top, f"y{count - layer}", 32, 32)
    return trained(model, {"x": X}, [top])


def result(path):
    if path.endswith(".onnx"):
        onnx.checker.check_model(path)
        return onnxruntime.InferenceSession(path).run(None, {"x": X})[0]
    return Predictor.load(path).run({"x": X})["y1"]


@pytest.mark.parametrize("name", ["", "model.safetensors", "model.onnx"])
def test_a_whole_model_is_left(name, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_BYTES", 1000)
    folder, models = tmp_path / "out", [layers(1), layers(2)]
    folder.mkdir()
    models[0].export(folder / name)
    files, expected = listing(folder), [model.expected()["y1"] for model in models]
    command = [sys.executable, "-B", "-c", SNAPSHOTS, folder, name]
    found = []
    for copy in json.loads(subprocess.check_output(command, timeout=300)):
        y = result(f"{copy}/{name}")
        found.append([np.allclose(y, each, atol=1e-4) for each in expected].index(True))
        models[0].export(f"{copy}/{name}")
        assert listing(copy) == files
    assert found == sorted(found) and set(found) == {0, 1}


def test_a_kill_over_another_programs_pair(tmp_path):
    """Its predict net has no digest that would give it away."""
    old, new = layers(1), layers(2)
    new.export(tmp_path)
    digest = signature.pair_digest(read_net(tmp_path / "init_net.pb"))
    shutil.move(
        tmp_path / "predict_net.pb", tmp_path / f".predict_net.pb.netrt-spare-{digest[:16]}"
    )
    (tmp_path / "predict_net.pb").write_bytes(old.net.Proto().SerializeToString())
    np.testing.assert_allclose(result(str(tmp_path)), new.expected()["y1"], atol=1e-4)

"""The commands on an ONNX file."""

import numpy as np
import pytest

from tests.compiler.harness import assert_same
from tests.onnx.built import assert_outputs, detector, detector_feeds, noise, reference, write


@pytest.fixture
def path(netrt, tmp_path):
    np.savez("feeds.npz", **detector_feeds())
    return detector(tmp_path)


def test_run_and_convert(netrt, path):
    netrt("convert", path, "model.safetensors")
    netrt("convert", "model.safetensors", "again.onnx")
    for model in path, "model.safetensors", "again.onnx":
        netrt("run", model, "--input", "feeds.npz", "--output", "out.npz")
        assert_outputs(dict(np.load("out.npz")), reference("again.onnx", detector_feeds()))
    assert "Caffe2's two nets" in netrt.error("convert", path, "folder")


def test_run_feeds_states_back_over_a_row_of_chunks(netrt, path):
    frames, state = noise(4, 1, 6), np.zeros((2, 1, 4), "f")
    np.savez("frames.npz", x=frames, rate=8000)
    netrt("run", path, "--input", "frames.npz", "--state", "next=state", "--output", "out.npz")
    for x, actual in zip(frames, np.load("out.npz")["speech"], strict=True):
        speech, state = reference(path, {"x": x, "state": state, "rate": np.array(8000)}).values()
        assert_same(actual, speech)
    assert "OUTPUT=INPUT" in netrt.error("run", path, "--input", "frames.npz", "--state", "next")


def test_show_suggests_the_states(netrt, path):
    printed = netrt("show", path)
    assert "float32[2, batch, 4]" in printed and "LSTM" in printed
    assert "--state next=state" in printed


def test_show_takes_a_file_that_cannot_run(netrt, tmp_path):
    path = write(tmp_path, "(float[1] x) => (y) { y = com.microsoft.Unheard(x) }")
    assert "lacks\n  com.microsoft.Unheard" in netrt("show", path)


def test_profile(netrt, path):
    assert "gemm" in netrt("profile", path, "--input", "feeds.npz")
    assert "gemm" in netrt("profile", path)


def test_convert_tells_what_narrow_weights_cost(netrt, tmp_path):
    path = write(tmp_path, "(float[1, 64] x) => (y) { y = MatMul(x, w) }", w=(64, 64))
    np.save("x.npy", noise(1, 64))
    printed = netrt("convert", path, "small.safetensors", "--weights=int8", "--input=x.npy")
    assert "relative error" in printed and 1e-3 < float(printed.split()[-1]) < 2e-2

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import netrt
from benchmarks.torch_cells import CELLS
from netrt.torch import Recurrent
from tests.deploy.onnx.harness import Written
from tests.torch.trial import Step


def run_file(path, feeds):
    if path.suffix != ".onnx":
        return netrt.Predictor.load(path).run(feeds)
    return Written(path).run(feeds)


def assert_equal(results, expected):
    y, state = expected
    states = state if isinstance(state, tuple) else (state,)
    named = {"output": y} | {f"final_state_{i}": last for i, last in enumerate(states)}
    assert list(results) == list(named)
    for name, tensor in named.items():
        np.testing.assert_allclose(results[name], tensor.detach(), rtol=1e-4, atol=1e-5)


def learned_start(cell, x, h):
    h = cell.h0.expand(x.size(0), -1) if h is None else h
    return torch.maximum(cell.drop(x) + h @ cell.w, torch.zeros_like(h)).clamp(
        max=2
    ) * torch.tensor([1, 0.5, 0.1])


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx", "folder"])
def test_every_format_takes_other_sizes_and_the_controls(name, tmp_path):
    layer = Recurrent(CELLS[0](3, 4), batch_first=True)
    inputs = ["x", "state_0", "state_1", "lengths", "mask", "resets"]
    netrt.export(layer, tmp_path / name, inputs)
    x, (h, c) = torch.randn(5, 6, 3), torch.randn(2, 5, 4)
    controls = torch.tensor([6, 0, 3, 5, 1]), torch.rand(5, 6) < 0.8, torch.rand(5, 6) < 0.3
    feeds = {name: t.numpy() for name, t in zip(inputs, (x, h, c, *controls), strict=True)}
    assert_equal(run_file(tmp_path / name, feeds), layer(x, (h, c), *controls))


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx", "folder"])
def test_eval_mode_and_the_cells_own_initial_state(name, tmp_path):
    layer = Recurrent(Step(learned_start, h0=(3,), w=(3, 3), drop=nn.Dropout()))
    netrt.export(layer, tmp_path / name, {"x": torch.randn(4, 2, 3)})
    assert layer.cell.drop.training
    x = torch.randn(6, 5, 3)
    assert_equal(run_file(tmp_path / name, {"x": x.numpy()}), layer.eval()(x))


@pytest.mark.parametrize("batch_first", [False, True])
def test_it_streams(batch_first, tmp_path):
    layer, x = Recurrent(nn.LSTMCell(3, 4), batch_first=batch_first), torch.randn(7, 7, 3)
    h, c = torch.randn(2, 7, 4)
    for inputs, fixed in ((None, {"state_0": h, "state_1": c}), (["x"], {})):
        netrt.export(layer, tmp_path / "model.safetensors", inputs)
        stream = netrt.Predictor.load(tmp_path / "model.safetensors").stream(fixed)
        chunks = [stream.run({"x": chunk}) for chunk in x.split([1, 4, 2], int(batch_first))]
        output = np.concatenate([chunk["output"] for chunk in chunks], int(batch_first))
        assert_equal(chunks[-1] | {"output": output}, layer(x, tuple(fixed.values()) or None))


def test_it_runs_without_pytorch_and_keeps_float64(tmp_path):
    layer = Recurrent(Step(lambda cell, x, h: torch.tanh(0.1 * x + h @ cell.w), w=(3, 3)).double())
    x, h = torch.ones(4, 2, 3, dtype=torch.float64), torch.ones(2, 3, dtype=torch.float64)
    expected = layer(x, h)[1].detach()
    for name in ("first.safetensors", "second.safetensors"):
        netrt.export(layer, tmp_path / name, outputs=["final_state_0"])
    assert (tmp_path / "first.safetensors").read_bytes() == (tmp_path / name).read_bytes()
    code = (
        "import sys; sys.modules['torch'] = None; import netrt, numpy as np\n"
        "feeds = {'x': np.ones((4, 2, 3)), 'state_0': np.ones((2, 3))}\n"
        "np.save('h', *netrt.Predictor.load('first.safetensors', jit='never').run(feeds).values())"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "h.npy"), expected, rtol=1e-13)


def test_errors(tmp_path):
    path = tmp_path / "model.safetensors"
    with pytest.raises(netrt.Error, match="no input 'length'; did you mean 'lengths'"):
        netrt.export(Recurrent(nn.RNNCell(3, 4)), path, ["x", "length"])
    for unnamed in torch.ones(4, 2, 3), (torch.ones(4, 2, 3),):  # as torch.onnx.export takes them
        with pytest.raises(netrt.Error, match="examples by name"):
            netrt.export(Recurrent(nn.RNNCell(3, 4)), path, unnamed)
    noisy = Recurrent(Step(lambda cell, x, h: x + torch.randn_like(h)), state_size=3)
    with pytest.raises(netrt.Error, match="call the layer once first"):
        netrt.export(noisy, path)
    with pytest.raises(netrt.Error, match="draws random numbers"):
        netrt.export(noisy, path, {"x": np.zeros((4, 2, 3), np.float32)})
    assert not path.exists()

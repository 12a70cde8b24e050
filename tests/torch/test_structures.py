"""Cells of any structure, padding, memory, and shapes that vary."""

import functools
import logging
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import netrt
from netrt.torch import Recurrent
from tests.torch.trial import Step, assert_close, assert_like_eager, eager, normal, with_gradients


def test_inputs_and_outputs_may_be_nested(tmp_path):
    def step(cell, x, h):
        h = torch.tanh(x["graph"] @ (x["features"][0] + h) @ cell.w)
        return {"each": h, "pooled": (h.sum(1), h.argmax(2))}, h

    layer, h = Recurrent(Step(step, w=(3, 3)).double()), normal(2, 4, 3)
    x = {"features": [normal(5, 2, 4, 3)], "graph": normal(5, 2, 4, 4)}
    state, steps = h, []
    for features, graph in zip(x["features"][0], x["graph"], strict=True):
        steps.append(state := layer.cell({"features": [features], "graph": graph}, state)[1])
    every, sources = torch.stack(steps), [x, h, layer.cell.w]
    expected = {"each": every, "pooled": (every.sum(2), every.argmax(3))}, state
    assert_close(with_gradients(layer(x, h), sources), with_gradients(expected, sources))

    netrt.export(layer, tmp_path / "m.safetensors")
    feeds = {"x_0": x["features"][0], "x_1": x["graph"], "state_0": h}
    results = netrt.Predictor.load(tmp_path / "m.safetensors").run(
        {k: v.detach() for k, v in feeds.items()}
    )
    assert_close(torch.from_numpy(results["output_1"]), every.sum(2))


def test_a_function_follows_what_it_names():
    linear, drop, rate, shift = nn.Linear(3, 3).double(), nn.Dropout(), 0.5, normal(3)

    def step(x, h, gain):
        return gain * torch.tanh(drop(x) + rate * linear(h) + shift)

    cell = functools.partial(step, gain=2.0)
    layer, x, h = Recurrent(cell), normal(4, 2, 3), normal(2, 3)
    for rate, shift in [(0.5, normal(3)), (0.25, normal(3))]:
        drop.train(rate == 0.5)
        results = []
        for run in (layer, functools.partial(eager, cell)):
            torch.manual_seed(0)
            results.append(with_gradients(run(x, h), [x, shift, linear.weight]))
        assert_close(*results)


def test_a_method_of_the_model_that_holds_the_layer():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.layer = nn.Linear(3, 3).double(), Recurrent(self.step)

        def step(self, x, h):
            return torch.tanh(x + self.linear(h))

    model, x, h = Model(), normal(4, 2, 3), normal(2, 3)
    assert list(model.state_dict()) == ["linear.weight", "linear.bias"]
    runs = model.layer(x, h), eager(model.step, x, h)
    assert_close(*(with_gradients(y, [model.linear.weight]) for y in runs))


@pytest.mark.parametrize("start", [0, 0.5, normal(), normal(3), normal(1, 3)])
def test_a_first_state_that_broadcasts(start):
    layer, x = Recurrent(lambda x, h: 0.9 * h + x.tanh()), normal(4, 2, 3)
    sources = [x, start] if isinstance(start, torch.Tensor) else [x]
    whole = start + torch.zeros(2, 3, dtype=torch.float64)
    assert_close(
        with_gradients(layer(x, start), sources),
        with_gradients(eager(layer.cell, x, whole), sources),
    )


def test_a_first_state_that_is_not_only_broadcast_is_refused():
    with pytest.raises(netrt.Error, match=r"expected state 0 of shape \[2, ...\]"):
        Recurrent(lambda x, h: x + h.sum())(normal(4, 2, 3), 1.0)


@pytest.mark.parametrize("go_backwards", [False, True])
@pytest.mark.parametrize("padding", [0, float("nan")])
def test_padding_reaches_no_gradient(padding, go_backwards):
    """The step is singular at an input of zero, and at the state that its row ends with."""
    cell = Step(
        lambda cell, x, h: (h[0] + (x.log() @ cell.w) / h[1], h[1] - x[:, :1]), w=(3, 3)
    ).double()
    lengths = [4, 0, 2]
    x, h = (
        torch.ones(4, 3, 3, dtype=torch.float64),
        (normal(3, 3), torch.tensor([[4.0], [1], [2]]).double()),
    )
    x[..., 1:] += torch.rand(4, 3, 2)
    padded = torch.where(
        torch.arange(4)[:, None, None] < torch.tensor(lengths)[:, None], x, padding
    )
    _, (last, _) = Recurrent(cell, go_backwards=go_backwards)(padded, h, lengths)
    alone = [
        eager(cell, x[:n, [row]], (h[0][[row]], h[1][[row]]), go_backwards=go_backwards)[1][0]
        if n
        else h[0][[row]]
        for row, n in enumerate(lengths)
    ]
    assert_close(*(with_gradients(y, [cell.w, h[0]]) for y in (last, torch.cat(alone))))


def test_checkpointing_sees_all_that_the_layer_keeps():
    layer, x, packed = Recurrent(nn.LSTMCell(3, 4).double()), normal(30, 2, 3), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: packed.append(x) or x, lambda x: x):
        y = layer(x)[0]
    assert sum(x.numel() for x in packed) > 4 * y.numel()
    assert not any(isinstance(x, np.ndarray | dict) for x in vars(y.grad_fn).values())
    again = checkpoint(lambda x: layer(x)[0], x, use_reentrant=False)
    assert_close(with_gradients(again, [x]), with_gradients(y, [x]))


def attend(cell, x, h):
    scores = (cell.memory @ (x + h)[:, :, None])[..., 0]
    best = cell.memory[torch.arange(x.shape[0]), scores.argmax(1)]
    return (best + (scores.softmax(1)[..., None] * cell.memory).sum(1)).tanh()


def test_new_shapes_stop_costing_a_compilation(caplog):
    layer = Recurrent(Step(attend), jit="always")
    with caplog.at_level(logging.INFO, "netrt.runtime"):
        for size in range(2, 9):
            if size == 6:
                caplog.clear()
            layer.cell.memory = normal(size, 12 - size, 3)
            assert_like_eager(layer, normal(3, size, 3), normal(size, 3))
    assert not caplog.messages


def test_it_warns_once_if_it_must_go_on_compiling():
    layer = Recurrent(Step(lambda cell, x, h: h + sum(cell.memory.unbind(1)) * x), jit="never")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in range(2, 14):
            layer.cell.memory = torch.ones(2, size, 3)
            layer(torch.ones(1, 2, 3), torch.ones(2, 3))
    assert [str(x.message).count("each shape of cell.memory") for x in caught] == [1]


@pytest.mark.parametrize("name", ["m.safetensors", "m.onnx"])
def test_an_encoders_output_is_an_input_or_else_a_warning(name, tmp_path):
    from tests.torch.test_export import assert_equal, run_file

    layer, x, h = Recurrent(Step(attend)), torch.randn(3, 2, 4), torch.zeros(2, 4)
    layer.cell.memory = torch.randn(2, 5, 4)
    with pytest.warns(UserWarning, match="'memory' has a row for each sequence"):
        netrt.export(layer, tmp_path / name, {"x": x, "state_0": h})
    netrt.export(layer, tmp_path / name, {"x": x, "state_0": h, "memory": layer.cell.memory})
    layer.cell.memory, x, h = torch.randn(3, 7, 4), torch.randn(6, 3, 4), torch.randn(3, 4)
    feeds = {"x": x.numpy(), "state_0": h.numpy(), "memory": layer.cell.memory.numpy()}
    assert_equal(run_file(tmp_path / name, feeds), layer(x, h))


def test_an_exported_layer_refuses_another_width(tmp_path):
    layer = Recurrent(lambda x, h: h + x[:, :3], state_size=3)
    netrt.export(layer, tmp_path / "m.safetensors", {"x": torch.zeros(4, 2, 5)})
    with pytest.raises(netrt.Error, match=r"expected the input 'x' as float32\[.*5\]"):
        netrt.Predictor.load(tmp_path / "m.safetensors").run({"x": np.ones((4, 2, 6), "f")})


def test_an_exported_layer_streams_with_lengths_or_says_why_not(tmp_path):
    layer, x, path = Recurrent(nn.GRUCell(3, 4)), torch.randn(6, 2, 3), tmp_path / "m.safetensors"
    netrt.export(layer, path, ["x", "lengths"])
    stream = netrt.Predictor.load(path).stream()
    for start, stop, lengths in [(0, 4, [4, 3]), (4, 4, [0, 0]), (4, 6, [2, 0])]:
        last = stream.run({"x": x[start:stop], "lengths": np.array(lengths)})["final_state_0"]
    assert_close(torch.from_numpy(last), layer(x, lengths=[6, 3])[1])
    layer.go_backwards = True
    netrt.export(layer, path, ["x"])
    with pytest.raises(netrt.Error, match="backward in time"):
        netrt.Predictor.load(path).stream()

"""Whole modules as files."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import netrt
from netrt import Error, Predictor
from tests.deploy.onnx.harness import Written
from tests.torch.replay import test_loops as loops
from tests.torch.replay.twins import Model, plain, sequence

AXES = {"x": {0: "steps", 1: "batch"}}


def run(path, x):
    model = Written(path) if path.suffix == ".onnx" else Predictor.load(path)
    return [*map(torch.from_numpy, model.run({"x": x.detach().numpy()}).values())]


@pytest.mark.parametrize("name", ["m.safetensors", "m.onnx"])
@pytest.mark.parametrize(
    "forward",
    [
        loops.batch_first,
        loops.first_step_differs,
        loops.assigned_to_slices,
        loops.lstm_around,
        loops.nested,
        lambda self, x: self.layer(x),
    ],
)
def test_the_named_axes_are_dynamic(forward, name, tmp_path):
    model = loops.model_of(forward)
    netrt.export(model, tmp_path / name, {"x": sequence(3, 1)}, dynamic_axes=AXES)
    for x in sequence(40, 3), sequence(2, 1):
        assert_close(run(tmp_path / name, x), tree_leaves(model(x)), rtol=1e-4, atol=1e-5)
    assert model.training


def test_another_shape_and_a_failed_check_are_errors(tmp_path):
    model, path = (
        Model(lambda self, x: plain(self, x) if x.max() < 9 else x),
        tmp_path / "m.safetensors",
    )
    netrt.export(netrt.torch.compile(model), path, {"x": sequence()}, ["y"])
    assert Predictor.load(path).outputs == ("y",)
    with pytest.raises(Error, match=r"'x' as float32\[9, 2, 4\]"):
        run(path, sequence(10))
    with pytest.raises(Error, match=r"in test_export.py, line \d+"):
        run(path, sequence() + 99)


@pytest.mark.parametrize("options", [{}, {"time_axes": {"x": 0}}])
def test_the_file_streams(tmp_path, options):
    model, x = Model(lambda self, x: self.linear(plain(self, x))), sequence(12, grad=False)
    netrt.export(model, tmp_path / "m.safetensors", {"x": x}, dynamic_axes=AXES)
    stream = Predictor.load(tmp_path / "m.safetensors").stream(**options)
    parts = [stream.run({"x": part.numpy()})["output"] for part in x.split([1, 4, 7])]
    assert_close(torch.from_numpy(np.concatenate(parts)), model(x))


def test_a_model_that_samples_has_pytorchs_distributions(tmp_path):
    def forward(self, x):
        chances = torch.tensor([0.1, 0.9]).expand(500, 2)

        def draws():
            return (
                *(
                    torch.empty(500).normal_(1, 2),
                    torch.empty(500).uniform_(-1, 3),
                    torch.randint(2, 5, [500]),
                ),
                *(
                    torch.nn.functional.dropout(x[0, 0, :1].expand(500), 0.25),
                    chances.multinomial(1)[:, 0],
                ),
            )

        return torch.stack([torch.stack(draws()) for _ in x])

    model, x = Model(forward), torch.ones(40, 1, 4)
    netrt.export(model, tmp_path / "m.safetensors", {"x": x})
    predictor = Predictor.load(tmp_path / "m.safetensors")
    first, second = (torch.from_numpy(predictor.run({"x": x})["output"]) for _ in range(2))
    assert_close(*(torch.std_mean(y, (0, 2)) for y in (first, model(x))), rtol=0, atol=0.06)
    assert not first.equal(second) and not first[0].equal(first[1])


@pytest.mark.parametrize(
    ("forward", "options", "message"),
    [
        (lambda self, x: torch.special.i0(x), {}, r"lacks aten.i0, at .*test_export.py, line"),
        (
            lambda self, x: plain(self, x) * len(x) ** 0.5,
            {"dynamic_axes": AXES},
            "in one way for all sizes",
        ),
        (plain, {"dynamic_axes": {"y": [0]}}, "no input 'y'"),
        (plain, {"dynamic_axes": {"x": [3]}}, "an axis of 'x'"),
        (plain, {"outputs": ["a", "b"]}, "each of the 1 outputs"),
        (plain, {"inputs": ["x"]}, "expected examples"),
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, forward, options, message):
    with pytest.raises(Error, match=message):
        netrt.export(
            Model(forward), tmp_path / "m.safetensors", **{"inputs": {"x": sequence()}} | options
        )
    assert not [*tmp_path.iterdir()]

import logging
import re
from pathlib import Path

import numpy as np
import pytest

import netrt
from netrt import Error, ModelHelper, Predictor, brew
from netrt.deploy.files import read_model, write_model
from netrt.deploy.narrow_weights import stored_as
from tests.deploy.models import lstm, trained
from tests.onnx.built import noise, reference, write

# The most that a weight changes, of its channel's largest; and how it is packed.
KINDS = {"int8": (1 / 254, "int8"), "bfloat16": (2**-8, "uint16"), "float16": (2**-11, "float16")}
every_kind = pytest.mark.parametrize("kind", KINDS)
GRAPHS = {
    "MatMul": ("y = MatMul(x, w)", {"w": (70, 130)}),
    "Gemm": ("y = Gemm<transB = 1>(x, w)", {"w": (130, 70)}),
    "Conv": ("u = Unsqueeze(x, zero) y = Conv(u, w)", {"w": (130, 3, 5), "zero": [0]}),
    "LSTM": (
        "u = Unsqueeze(x, one) y = LSTM<hidden_size = 64>(u, w, r)",
        {"w": (1, 256, 70), "r": (1, 256, 64), "one": [1]},
    ),
    "one step": (
        "u = Unsqueeze(x, zero) y = GRU<hidden_size = 64>(u, w, r)",
        {"w": (1, 192, 70), "r": (1, 192, 64), "zero": [0]},
    ),
}


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compiled(path, feeds, caplog):
    """The result, and the types of the matrices that were multiplied by."""
    with caplog.at_level(logging.DEBUG, "netrt.compiler"), netrt.profile() as profile:
        y = Predictor.load(path).run(feeds)["y"]
    assert not profile.reasons
    stage = next(text for text in caplog.messages if text.startswith("after tile_matmuls"))
    return y, {*re.findall(r": (\w+)\[[^\]]*\] = pack", stage)}


@every_kind
def test_a_weight_changes_by_half_a_step_at_most(kind):
    x = noise(40, 30) * np.logspace(-3, 3, 40, dtype="f")[:, None]
    data, scales = stored_as(kind, x, (1,))
    wide = (data.astype("u4") << 16).view("f") if kind == "bfloat16" else data.astype("f")
    change = np.abs(wide * (1 if scales is None else scales) - x).max(1) / np.abs(x).max(1)
    assert change.max() <= KINDS[kind][0] * 1.001
    x[0, 0] = -np.inf
    assert stored_as(kind, x, (1,)) is None


@every_kind
@pytest.mark.parametrize("name", GRAPHS)
def test_an_onnx_graph_stays_narrow(tmp_path, caplog, name, kind):
    (body, weights), feeds = GRAPHS[name], {"x": noise(3, 70)}
    path = write(tmp_path, f"(float[3, 70] x) => (y) {{ {body} }}", **weights)
    write_model(read_model(path), small := tmp_path / "small.safetensors", weights=kind)
    y, types = compiled(small, feeds, caplog)
    assert types == {KINDS[kind][1]}
    assert error(y, Predictor.load(small, jit="never").run(feeds)["y"]) < 1e-4
    assert 0 < error(y, reference(path, feeds)["y"]) < 10 * KINDS[kind][0]
    write_model(read_model(path), small := tmp_path / "small.onnx", weights=kind)
    assert error(y, reference(small, feeds)["y"]) < 1e-4


@every_kind
def test_a_net_stays_narrow_and_streams(tmp_path, caplog, kind):
    model, feeds = ModelHelper("words"), {"words": np.array([[3], [49], [0], [3]])}
    table = model.create_param("table", [50, 64], ("GaussianFill", {}))
    hidden, _ = lstm(model, model.net.Gather([table, "words"], "x"), sizes=(64, 64))
    net = trained(model, feeds, [brew.fc(model, hidden, "y", 64, 200, axis=2)])
    small, whole = tmp_path / "small.safetensors", net.export(tmp_path / "whole.safetensors")
    netrt.export(net.net, small, ["words"], ["y"], workspace=net.workspace, weights=kind)
    assert small.stat().st_size < (0.33 if kind == "int8" else 0.53) * whole.stat().st_size
    y, types = compiled(small, feeds, caplog)
    assert types == {KINDS[kind][1]} and error(y, net.expected()["y"]) < 10 * KINDS[kind][0]
    stream = Predictor.load(small).stream()
    assert (
        error(np.concatenate([stream.run({"words": [x]})["y"] for x in feeds["words"]]), y) < 2e-4
    )


def test_integer_products_keep_zeros_nan_and_the_largest_sums(tmp_path):
    path = write(
        tmp_path, "(float[4, 4096] x) => (y) { y = MatMul(x, w) }", w=np.ones((4096, 128), "f")
    )
    write_model(read_model(path), small := tmp_path / "small.safetensors", weights="int8")
    x = np.float32([[0], [-1e30], [1e-20], [np.nan]]).repeat(4096, 1)
    np.testing.assert_allclose(Predictor.load(small).run({"x": x})["y"][:, 0], x.sum(1), rtol=1e-4)


def test_a_module_in_half_precision_keeps_its_size(tmp_path):
    torch = pytest.importorskip("torch")
    module, x, path = (
        torch.nn.Linear(128, 128).half(),
        torch.ones(1, 128).half(),
        tmp_path / "m.safetensors",
    )
    netrt.export(module, path, {"x": x})
    assert path.stat().st_size < 1.1 * 2 * 128 * 128
    y = Predictor.load(path).run({"x": x.numpy()})["output"]
    np.testing.assert_allclose(y, module(x).detach(), atol=2e-3)


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("m.safetensors", "int4", "one of int8, bfloat16"),
        ("folder", "int8", "need a path that ends"),
    ],
)
def test_refusals(tmp_path, name, kind, message):
    model = read_model(write(tmp_path, "(float[1] x) => (y) { y = Neg(x) }"))
    with pytest.raises(Error, match=message):
        write_model(model, tmp_path / name, weights=kind)


@every_kind
def test_a_stored_file_opens(kind):
    folder = Path(__file__).parent.parent / "fixtures" / "narrow_weights"
    with np.load(folder / "expected.npz") as expected:
        y = Predictor.load(folder / f"{kind}.safetensors").run({"x": expected["x"]})["y"]
        np.testing.assert_allclose(y, expected[kind], rtol=1e-5, atol=1e-6)

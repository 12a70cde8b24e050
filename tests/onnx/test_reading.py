"""ONNX graphs as real files have them. ONNX's own cases cover the operators one by one."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import netrt
from netrt import Error, Predictor
from netrt.deploy.files import read_model, write_model
from netrt.onnx.reading.evaluation import RULES
from netrt.runtime.frozen import Frozen
from tests.onnx.built import (
    assert_outputs,
    detector,
    detector_feeds,
    model_proto,
    noise,
    reference,
    write,
)


def check(path, *feeds, whole=True):
    """Both ways. With `whole`, nothing is left to the interpreter."""
    for jit in "never", "always":
        predictor = Predictor.load(path, jit=jit)
        with netrt.profile() as profile:
            for each in feeds:
                assert_outputs(predictor.run(each), reference(path, each))
    assert not (whole and profile.reasons)
    assert_outputs(predictor.run(feeds[0]), reference(path, feeds[0]))


def test_a_branch_on_an_input(tmp_path):
    check(detector(tmp_path), detector_feeds(), detector_feeds(rate=8000), detector_feeds(3))


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("LSTM", 4, 'direction = "bidirectional", clip = 0.5'),
        ("LSTM", 4, 'direction = "reverse", input_forget = 1'),
        ("GRU", 3, 'direction = "bidirectional", linear_before_reset = 1'),
        ("GRU", 3, 'activations = ["HardSigmoid", "Softsign"], '
                   "activation_alpha = [0.3], activation_beta = [0.4]"),
        ("RNN", 1, 'direction = "reverse", activations = ["Relu"]'),
    ],
)  # fmt: skip
def test_recurrent_layers_with_lengths(tmp_path, operator, gates, attributes):
    ways, peepholes = 1 + ("bidirectional" in attributes), ", , p" * (operator == "LSTM")
    text = f"""(float[t, n, 3] x, int32[n] lengths, float[{ways}, n, 4] h) => (y, last) {{
        y, last = {operator}<hidden_size = 4, {attributes}>(x, w, r, b, lengths, h{peepholes}) }}"""
    rows = 4 * gates
    weights = {"w": (ways, rows, 3), "r": (ways, rows, 4), "b": (ways, 2 * rows), "p": (ways, 12)}
    feeds = {"x": noise(5, 3, 3), "lengths": np.int32([5, 2, 1]), "h": noise(ways, 3, 4)}
    check(write(tmp_path, text, **weights), feeds)


def test_a_loop_that_ends_on_its_values(tmp_path):
    text = """(float[3] x, int64 most) => (y, norms) {
        y, norms = Loop(most, yes, x) <body = body (int64 i, bool go, float[3] v)
            => (bool more, float[3] next, float norm) {
                next = Mul(v, half)  norm = ReduceL2<keepdims = 0>(next)
                more = Greater(norm, half) }> }"""
    path = write(tmp_path, text, yes=True, half=np.float32(0.5))
    feeds = [{"x": np.float32([9, 1, n]), "most": np.array(n)} for n in (2, 20, 200)]
    check(path, *feeds, whole=False)


def test_a_scan(tmp_path):
    text = """(float[2] first, float[2, t] x) => (last, y) {
        last, y = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], body = body (float[2] h, float[2] row) => (next, out) {
                sum = Add(h, row)  next = Tanh(sum)  out = Mul(next, row) }> }"""
    check(write(tmp_path, text), *({"first": noise(2), "x": noise(2, t)} for t in (3, 5, 8)))


def test_shape_arithmetic_folds_away_for_all_sizes(tmp_path, monkeypatch):
    text = """(float[n, t, 6] x) => (y) {
        shape = Shape(x)  n = Gather(shape, zero)  t = Gather(shape, one)  rows = Mul(n, t)
        flat = Concat<axis = 0>(rows, minus)  r = Reshape(x, flat)  m = MatMul(r, w)
        back = Concat<axis = 0>(n, t, minus)  y = Reshape(m, back) }"""
    path = write(tmp_path, text, zero=[0], one=[1], minus=[-1], w=(6, 2))
    predictor = Predictor.load(path)
    predictor.prepare({"x": noise(1, 1, 6)}, {"x": noise(8, 50, 6)})
    monkeypatch.setattr(Frozen, "__init__", lambda *_: pytest.fail("it compiles"))
    for feeds in ({"x": noise(n, t, 6)} for n, t in [(1, 1), (1, 9), (3, 1), (5, 4), (9, 70)]):
        assert_outputs(predictor.run(feeds), reference(path, feeds))


def test_a_shape_that_depends_on_values_splits_the_program(tmp_path):
    text = """(float[n] x) => (y, places) {
        e = Exp(x)  c = Ceil(e)  total = ReduceSum<keepdims = 0>(c)  count = Cast<to = 7>(total)
        steps = Range(zero, count, one)  f = Cast<to = 1>(steps)  y = Sin(f)
        positive = Relu(x)  places = NonZero(positive) }"""
    path = write(tmp_path, text, zero=np.int64(0), one=np.int64(1))
    check(path, *({"x": noise(5, seed=seed)} for seed in range(4)), whole=False)


def test_local_functions_and_operators_that_onnx_defines_by_others(tmp_path):
    text = """(float[2, 4] x) => (y) {
        m = local.twice(x)  y = MeanVarianceNormalization<axes = [1]>(m) }
        <domain: "local", opset_import: ["": 18]> twice (a) => (b) { c = Mish(a)  b = Add(c, c) }"""
    check(write(tmp_path, text), {"x": noise(2, 4)})


def test_an_old_opset(tmp_path):
    text = """(float[2, 3, 4] x) => (y) {
        s = Slice<starts = [1], ends = [3], axes = [2]>(x)  c = Clip<min = -0.5>(s)
        p = Pad<pads = [0, 1, 0, 0, 0, 1], mode = "reflect">(c)  m = Softmax<axis = 1>(p)
        y = Unsqueeze<axes = [0]>(m) }"""
    check(write(tmp_path, text, opset=7), {"x": noise(2, 3, 4)})


def test_a_file_that_onnx_runtime_has_quantized(tmp_path):
    text = """(float[1, 3, 9] x) => (float[?, ?, ?, ?] y) {
        c = Conv(x, k)  s = Transpose<perm = [2, 0, 1]>(c)
        h = LSTM<hidden_size = 4>(s, w, r)  y = MatMul(h, head) }"""
    path = write(tmp_path, text, k=(5, 3, 3), w=(1, 16, 5), r=(1, 16, 4), head=(4, 2))
    small = tmp_path / "small.onnx"
    quantization.quantize_dynamic(path, small, weight_type=quantization.QuantType.QUInt8)
    types = {node.op_type for node in onnx.load(small).graph.node}
    assert types >= {"ConvInteger", "MatMulInteger", "DynamicQuantizeLSTM"}
    check(small, {"x": noise(1, 3, 9)})


def test_an_untidy_file(tmp_path):
    """A wrong declared shape, a weight among the inputs, nodes out of order, and dead ones."""
    text = """(float[2, 3] x, float[3, 3] w) => (float[7] y) {
        y = Relu(m)  m = MatMul(x, w)  unused = com.microsoft.Unheard(x) }"""
    predictor = Predictor.load(write(tmp_path, text, w=np.eye(3, dtype="f")))
    assert (predictor.inputs, predictor.outputs) == (("x",), ("y",))
    assert predictor.run({"x": [[1, -2, 3]] * 2})["y"].tolist() == [[1, 0, 3]] * 2
    assert predictor.run({"x": [[1, -2, 3]] * 2}, "m")["m"].tolist() == [[1, -2, 3]] * 2


def test_weights_in_a_second_file_are_read_again_when_they_change(tmp_path):
    path, x = tmp_path / "model.onnx", noise(2, 3)
    for seed in 1, 2:
        model = model_proto("(float[2, 3] x) => (y) { y = MatMul(x, w) }", w=noise(3, 4, seed=seed))
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
        assert_outputs(Predictor.load(path).run({"x": x}), {"y": x @ noise(3, 4, seed=seed)})


def test_results_are_the_callers_own(tmp_path):
    text = "(float[2] x) => (a, b, c) { a = Identity(x)  b = Identity(x)  c = Identity(w) }"
    for jit in "never", "always":
        predictor, x = Predictor.load(write(tmp_path, text, w=np.ones(2, "f")), jit=jit), noise(2)
        for _ in range(3):
            a, b, c = predictor.run({"x": x}).values()
            assert [a.tolist(), b.tolist(), c.tolist()] == [noise(2).tolist()] * 2 + [[1, 1]]
            a += 1
            assert b.tolist() == x.tolist()
            c += 1


@pytest.mark.parametrize("name", ["copy.onnx", "copy.safetensors"])
def test_a_copy_gives_the_same(tmp_path, name):
    path, feeds = detector(tmp_path), detector_feeds(2)
    write_model(read_model(path), tmp_path / name)
    predictor = pickle.loads(pickle.dumps(Predictor.load(tmp_path / name, jit="never")))
    assert_outputs(predictor.run(feeds), reference(path, feeds))


def test_with_a_full_cache_nothing_is_parsed_or_traced(tmp_path):
    path = detector(tmp_path)
    np.savez(tmp_path / "feeds.npz", **detector_feeds())
    expected = Predictor.load(path).run(detector_feeds())["speech"].item()
    program = f"""import sys, numpy, netrt
feeds = dict(numpy.load({str(tmp_path / "feeds.npz")!r}))
print(netrt.Predictor.load({str(path)!r}).run(feeds)["speech"].item(), "onnx" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == [str(expected), "False"]


@pytest.mark.parametrize("jit", ["never", "always"])
@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": noise(4)}, "'i'"),
        ({"x": noise(5), "i": [0]}, r"'x' as float32\[4\], got \[5\]"),
        ({"x": noise(4), "i": [0], "j": [0]}, "'j'"),
        ({"x": noise(4), "i": [4]}, r"Gather\(float32\[4\], int64\[1\]\) -> 'y'"),
    ],
)
def test_bad_inputs_are_named(tmp_path, feeds, message, jit):
    path = write(tmp_path, "(float[4] x, int64[n] i) => (y) { y = Gather(x, i) }")
    with pytest.raises(Error, match=message):
        Predictor.load(path, jit=jit).run(feeds)


def test_the_manual_has_every_rule():
    """Only these: what the package onnx defines changes with its version."""
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text("utf-8")
    listed = page[page.index("**By rules") : page.index("**Lacking")]
    assert RULES.keys() <= {*re.findall(r"\w[\w.]*\w", listed)}, "see generate_onnx_operators.py"

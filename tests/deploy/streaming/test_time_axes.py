"""Streams of models for whole sequences. Whatever the chunks, they give the whole's results."""

import itertools
import random

import numpy as np
import pytest

import netrt
from netrt import Error, ModelHelper, Predictor, brew
from tests.compiler.harness import assert_same
from tests.deploy.streaming.sequence_models import MODELS, ROWS, STEPS, UNSTEPS, WEIGHTS, graph_of
from tests.onnx.built import noise, reference, write


def model(folder, body, outputs="y"):
    return write(folder, graph_of(body, outputs), **WEIGHTS)


def in_chunks(stream, x, lengths, axis=2):
    """The results of each chunk, and of the flush."""
    ends = itertools.takewhile(x.shape[axis].__gt__, itertools.accumulate(itertools.cycle(lengths)))
    return [*(stream.run({"x": each}) for each in np.split(x, [*ends], axis)), stream.flush()]


def check(path, jit, steps, chunkings):
    stream, x = Predictor.load(path, jit=jit).stream(time_axes={"x": 2}), noise(2, 3, steps)
    for lengths in chunkings:
        y = np.concatenate([each["y"] for each in in_chunks(stream, x, lengths)], 2)
        assert_same(y, reference(path, {"x": x})["y"], f"in chunks of {lengths}")
    return stream


@pytest.mark.parametrize("name", MODELS)
def test_chunks_of_any_length_give_the_whole(tmp_path, name):
    body, delay = MODELS[name]
    path = model(tmp_path, body)
    for steps in (4, 22) if name == "stacked frames" else (3, 4, 21):
        stream = check(path, "never", steps, [[1], [3, 0, 2, 7], [100]])
    assert stream.delay == delay


def test_it_is_compiled_for_all_lengths(tmp_path):
    with netrt.profile() as profile:
        check(model(tmp_path, MODELS["gru after look-ahead"][0]), "always", 30, [[1], [2, 5, 3]])
    assert not profile.reasons


def random_layer(choose, x, y):
    """A layer, with a shortest input."""
    size, stride, dilation = choose([3, 4]), choose([1, 1, 2, 3]), choose([1, 1, 2])
    w, pads = "w" if size == 3 else "w4", f"pads = [{choose([0, 1, 2])}, {choose([0, 1, 2])}]"
    window = f"{pads}, strides = [{stride}]"
    return choose(
        [
            f"{y} = Conv<{window}, dilations = [{dilation}]>({x}, {w})",
            f"{y} = ConvTranspose<{window}, dilations = [{dilation}]>({x}, {w})",
            f"{y} = MaxPool<{window}, kernel_shape = [{size}]>({x})",
            f"{y} = AveragePool<{window}, kernel_shape = [{size}], count_include_pad = 1>({x})",
            f"{y}c = Conv<pads = [1, 1]>({x}, w) {y}t = Cos({y}c) {y} = Add({x}, {y}t)",
            f"{y} = Pad({x}, pads, half)",
            f"{y} = Slice({x}, {choose(['zero', 'one'])}, {choose(['far', 'minus'])}, two)",
            f"{y}s = Transpose<perm = [2, 0, 1]>({x}) {y}h = GRU<hidden_size = 3>({y}s, gw, gr) "
            f"{y}z = Squeeze({y}h, one) {y} = Transpose<perm = [1, 2, 0]>({y}z)",
        ]
    )


@pytest.mark.parametrize("seed", range(25))
def test_random_stacks_of_layers(tmp_path, seed):
    choose = random.Random(seed).choice
    body = " ".join(random_layer(choose, x, y) for x, y in itertools.pairwise("xaby"))
    check(model(tmp_path, body), "never", 100 + seed, [[choose([1, 2, 5]), choose([0, 7, 30])]])


def test_what_sums_up_the_steps_is_whole_after_the_flush(tmp_path):
    body = (
        "c = Conv<pads = [1, 1]>(x, w) s = Transpose<perm = [2, 0, 1]>(c) "
        "h, last = GRU<hidden_size = 3>(s, gw, gr) most = ReduceMax(c, two) "
        "end = Slice(c, minus, far, two)"
    )
    path, x = model(tmp_path, body, "last, most, end"), noise(2, 3, 11)
    stream = Predictor.load(path, jit="never").stream(time_axes={"x": -1})
    actual = in_chunks(stream, x, [4])[-1]
    for name, y in reference(path, {"x": x}).items():
        assert_same(actual[name], y, name)


def test_it_resumes_from_a_snapshot(tmp_path):
    path, x = model(tmp_path, MODELS["down and up"][0]), noise(2, 3, 20)
    first, second = (Predictor.load(path, jit="never").stream(time_axes={"x": 2}) for _ in "ab")
    early = first.run({"x": x[..., :7]})
    second.restore(first.snapshot())
    with pytest.raises(Error, match="like the last"):
        second.run({"x": x[:1, :, 7:]})
    y = np.concatenate([each["y"] for each in (early, *in_chunks(second, x[..., 7:], [5]))], 2)
    assert_same(y, reference(path, {"x": x})["y"], "y")


def test_a_net_with_a_causal_convolution(tmp_path):
    net, workspace = ModelHelper("causal"), netrt.Workspace()
    hidden = brew.conv(net, "x", "c", 3, 4, kernel=[1, 3], pads=[0, 2, 0, 0])
    brew.conv(net, brew.relu(net, hidden, "r"), "y", 4, 2, kernel=[1, 2], pads=[0, 1, 0, 0])
    workspace.run(net.param_init_net)
    x, path = noise(2, 3, 1, 12), tmp_path / "m.safetensors"
    netrt.export(net.net, path, inputs={"x": x}, outputs=["y"], workspace=workspace)
    predictor = Predictor.load(path)
    parts = in_chunks(predictor.stream(time_axes={"x": 3}), x, [4], axis=3)
    assert [each["y"].shape[3] for each in parts] == [4, 4, 4, 0]
    assert_same(np.concatenate([y["y"] for y in parts], 3), predictor.run({"x": x})["y"], "y")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Softmax<axis = 2>(x)", "all steps"),
        ("m = ReduceMean(x, two) y = Sub(x, m)", "steps"),
        (
            STEPS + 'h = GRU<hidden_size = 3, direction = "reverse">(s, gw, gr)' + UNSTEPS,
            "backward",
        ),
        (ROWS + "a = MatMul(s, x) y = MatMul(x, a)", "any distance"),
        ("y = Concat<axis = 2>(x, x)", "one whole sequence after another"),
        ("y = RandomNormalLike(x)", "random"),
    ],
)
def test_what_cannot_stream_is_refused(tmp_path, body, message):
    with pytest.raises(Error, match=message):
        Predictor.load(model(tmp_path, body)).stream(time_axes={"x": 2}).run({"x": noise(2, 3, 4)})

"""Streams whose states are outputs that are fed back."""

import numpy as np
import pytest

import netrt
from netrt import Error, Predictor
from netrt.runtime.frozen import Frozen
from tests.compiler.harness import assert_same
from tests.onnx.built import detector, noise, reference, write

STATES, RATE = {"next": "state"}, {"rate": np.array(16000)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return detector(tmp_path_factory.mktemp("detector"))


@pytest.fixture(params=["auto", "never"])
def predictor(path, request):
    return Predictor.load(path, jit=request.param)


def by_hand(path, frames, state=None, rate=16000):
    state = np.zeros((2, frames.shape[1], 4), "f") if state is None else state
    outputs = []
    for x in frames:
        speech, state = reference(path, {"x": x, "state": state, "rate": np.array(rate)}).values()
        outputs.append(speech)
    return np.stack(outputs)


def streamed(stream, frames, **more):
    return np.stack([stream.run({"x": x, **more})["speech"] for x in frames])


@pytest.mark.parametrize("batch", [1, 3])
def test_it_equals_feeding_back_by_hand(path, predictor, batch):
    frames, stream = noise(5, batch, 6), predictor.stream(RATE, states=STATES)
    assert_same(streamed(stream, frames), by_hand(path, frames), "first")
    stream.reset()
    assert_same(streamed(stream, frames), by_hand(path, frames), "after a reset")
    assert list(stream.run({"x": frames[0]})) == ["speech"]
    assert (stream.delay, stream.flush()) == (0, {})


def test_an_input_may_come_with_each_chunk(path, predictor):
    frames, stream = noise(4, 1, 6), predictor.stream(states=STATES)
    assert_same(streamed(stream, frames, rate=8000), by_hand(path, frames, rate=8000), "speech")


def test_an_input_given_once_holds_only_for_that_chunk(predictor):
    stream, x = predictor.stream(RATE, states=STATES), noise(1, 6)
    state = np.zeros((2, 1, 4), "f")
    for more in [{}, {"rate": np.array(8000)}, {}, {}, {"rate": np.array(8000)}, {}]:
        speech, state = predictor.run({"x": x, "state": state, **RATE, **more}).values()
        assert_same(stream.run({"x": x, **more})["speech"], speech, "speech")


def test_the_caller_may_give_the_first_state(path, predictor):
    frames, first = noise(3, 2, 6), noise(2, 2, 4, seed=1)
    stream = predictor.stream({**RATE, "state": first}, states=STATES)
    assert_same(streamed(stream, frames), by_hand(path, frames, first), "speech")


def test_callers_join_and_leave_a_live_batch(path, predictor):
    frames, stream = noise(6, 3, 6), predictor.stream(RATE, states=STATES)
    early = streamed(stream, frames[:2, :2])
    stream.join()
    middle = streamed(stream, frames[2:4])
    stream.leave([0])
    stream.reset([1])
    late = streamed(stream, frames[4:, 1:])
    second = np.concatenate([early[:, 1:], middle[:, 1:2], late[:, :1]])
    assert_same(second, by_hand(path, frames[:, 1:2]), "it stays throughout")
    assert_same(middle[:, 2:], by_hand(path, frames[2:4, 2:]), "it joins")
    assert_same(late[:, 1:], by_hand(path, frames[4:, 2:]), "it is reset")


def test_streams_keep_apart_and_resume_from_a_snapshot(path, predictor):
    frames = noise(6, 1, 6)
    first, second = (predictor.stream(RATE, states=STATES) for _ in range(2))
    streamed(first, frames[:3])
    snapshot = first.snapshot()
    streamed(second, -frames)
    rest = streamed(first, frames[3:])
    second.restore(snapshot)
    assert_same(rest, by_hand(path, frames)[3:], "the first")
    np.testing.assert_array_equal(streamed(second, frames[3:]), rest)


def test_a_bad_chunk_leaves_the_states(path, predictor):
    frames, stream = noise(4, 1, 6), predictor.stream(RATE, states=STATES)
    streamed(stream, frames[:2])
    for bad in noise(1, 7), noise(2, 6):
        with pytest.raises(Error):
            stream.run({"x": bad})
    assert_same(streamed(stream, frames[2:]), by_hand(path, frames)[2:], "speech")


def test_states_may_swap_pass_through_or_grow(tmp_path):
    text = """(float[1] x, float[1] a, float[1] b, float[n] seen) => (y, a2, b2, more) {
        y = Add(x, a)  a2 = Identity(b)  b2 = Identity(x)  more = Concat<axis = 0>(seen, x) }"""
    predictor = Predictor.load(write(tmp_path, text))
    stream = predictor.stream(outputs=["y", "a2"], states={"a2": "a", "b2": "b"})
    results = [stream.run({"x": np.float32([x])}) for x in (1, 10, 100, 1000)]
    assert [[y.item() for y in each.values()] for each in results] == [
        *([1, 0], [10, 1], [101, 10], [1010, 100])
    ]
    stream = predictor.stream({"seen": np.zeros(0, "f")}, ["more"], states={"more": "seen"})
    assert [stream.run({"x": [x]})["more"].tolist() for x in (1, 2, 3)][-1] == [1, 2, 3]


def test_after_prepare_nothing_compiles(path, monkeypatch):
    stream = Predictor.load(path).stream(RATE, states=STATES)
    stream.prepare({"x": noise(1, 6)}, {"x": noise(64, 6)})
    monkeypatch.setattr(Frozen, "__init__", lambda *_: pytest.fail("it compiles"))
    for batch in 1, 2, 7, 64:
        stream.reset()
        with netrt.profile() as profile:
            streamed(stream, noise(2, batch, 6))
        assert "the model, up to" in str(profile)
        assert not profile.reasons


def test_a_net_streams_by_feedback_too(tmp_path):
    net, workspace = netrt.core.Net("sum"), netrt.Workspace()
    net.Tanh(net.Add(["x", "total"], "sum"), "y")
    examples = {"x": noise(1, 3), "total": noise(1, 3)}
    path = tmp_path / "m.safetensors"
    netrt.export(net, path, inputs=examples, outputs=["y", "sum"], workspace=workspace)
    stream, frames = Predictor.load(path).stream(states={"sum": "total"}), noise(4, 2, 3)
    actual = np.stack([stream.run({"x": x})["y"] for x in frames])
    assert_same(actual, np.tanh(frames.cumsum(0)), "y")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "pass states={'next': 'state'}"),
        ({"states": {"state": "next"}}, "as {output: input}"),
        ({"states": {"next": "stat"}}, "no input 'stat'.*'state'"),
        ({"states": {"nxt": "state"}}, "no value 'nxt'.*'next'"),
        ({"states": ["next"]}, "expected a dict as states"),
        ({"states": STATES, "time_axes": {"x": 0}}, "not both"),
    ],
)
def test_a_wrong_wiring_is_explained(path, arguments, message):
    with pytest.raises(Error, match=message):
        Predictor.load(path).stream(RATE, **arguments)

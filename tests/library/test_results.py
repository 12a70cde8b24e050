"""From C, a library gives what the Predictor does, and touches only what it was given."""

import numpy as np
import pytest

from netrt import Predictor, compile_library
from tests.compiler.harness import assert_same
from tests.deploy.models import tagger, tagger_inputs
from tests.deploy.streaming.sequence_models import MODELS, WEIGHTS, graph_of
from tests.library.harness import Library, run_program
from tests.onnx.built import detector, detector_feeds, noise, write

STATES = {"next": "state"}


def assert_results(library, expected):
    for actual, wanted in zip(library.results(), expected, strict=True):
        if isinstance(wanted, str):
            assert isinstance(actual, str) and wanted in actual
        else:
            assert not isinstance(actual, str), actual
            for y, z in zip(actual, wanted, strict=True):
                assert_same(y, z)


def assert_like_predictor(path, folder, target, feeds, **options):
    library = Library(path, folder, target, feeds, **options)
    outputs = [*Predictor.load(path, jit="never").run(feeds).values()]
    library.call(feeds.values(), outputs)
    assert_results(library, [outputs])


@pytest.mark.parametrize("has_first_state", [False, True])
def test_states_are_fed_back(tmp_path, target, has_first_state):
    path, feeds = detector(tmp_path), detector_feeds(3)
    feeds = {name: x for name, x in feeds.items() if name != "state" or has_first_state}
    library = Library(path, tmp_path, target, feeds, states=STATES)
    stream, expected = Predictor.load(path).stream(feeds, states=STATES), []
    for number, x in enumerate(noise(6, 3, 6)):
        if number == 4:
            stream.reset(), library.do("m_reset(memory);")
        expected.append([stream.run({"x": x})["speech"]])
        library.call([x, 16000], expected[-1])
        library.call([x, 8000], expected[-1])
        expected.append("the input 'rate' is not the one that the library was compiled for")
    assert_results(library, expected)


def test_a_net_with_dynamic_steps_and_batch(tmp_path, target):
    path = tagger().export(tmp_path / "tagger.safetensors")
    axes = {"x": {0: "steps", 1: "batch"}, "lengths": {0: "batch"}}
    bounds, predictor, expected = {"steps": 40, "batch": 7}, Predictor.load(path), []
    library = Library(path, tmp_path, target, tagger_inputs(5, 2), dynamic_axes=axes, bounds=bounds)
    for steps, batch in (40, 7), (1, 1), (5, 2), (2, 7), (39, 1):
        feeds = tagger_inputs(steps, batch)
        expected.append([*predictor.run(feeds).values()])
        library.call(feeds.values(), expected[-1], steps, batch)
    for sizes in (41, 1), (1, 8), (0, 1), (-1, 1):
        library.call(feeds.values(), expected[0], *sizes)
    assert_results(library, [*expected, *["a size is not one"] * 4])
    assert (library.number("N_STEPS_MAX"), library.number("OUT_Y_SIZE")) == (40, 40 * 7 * 6)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("name", ["dilated", "gru after look-ahead", "down and up"])
def test_a_model_for_whole_sequences_streams(tmp_path, target, name, is_dynamic):
    path, x = write(tmp_path, graph_of(MODELS[name][0]), **WEIGHTS), noise(2, 3, 18)
    options = {"dynamic_axes": {"x": {2: "steps"}}, "bounds": {"steps": 8}} if is_dynamic else {}
    library = Library(path, tmp_path, target, {"x": x[..., :4]}, time_axes={"x": 2}, **options)
    padded, start = np.pad(x, [(0, 0), (0, 0), (0, 10)]), 0
    for steps in [2, 8, 4, 6, 8] if is_dynamic else [4] * 7:
        if start < 18 <= start + steps:
            library.do("m_end(memory, 18);")
        chunk, start = padded[..., start : start + steps], start + steps
        library.call([chunk], [chunk], *[steps] * is_dynamic)
    y, delay = np.concatenate([y for (y,) in library.results()], 2), library.number("OUT_Y_DELAY")
    assert delay == MODELS[name][1]
    assert_same(y[..., delay : delay + 18], Predictor.load(path).run({"x": x})["y"])


def test_an_index_out_of_range_is_an_error_code(tmp_path, target):
    path = write(tmp_path, "(int64[2] i) => (y) { y = Gather(table, i) }", table=(5, 3))
    library, y = Library(path, tmp_path, target, {"i": [0, 1]}), noise(2, 3)
    for index in 5, -6, 1 << 40:
        library.call([[0, index]], [y])
    library.call([[4, -5]], [y])
    assert_results(library, [*["ind"] * 3, Predictor.load(path).run({"i": [4, -5]}).values()])


def test_memory_that_is_null_or_unaligned_is_refused(tmp_path, target):
    path, x = write(tmp_path, "(float[3] x) => (y) { y = Tanh(x) }"), noise(3)
    library = Library(path, tmp_path, target, {"x": x})
    for change in "(char *)memory + 32", "NULL":
        library.do(f"memory = {change};")
        library.call([x], [x])
    assert_results(library, ["not aligned to 64"] * 2)


@pytest.mark.parametrize(
    "body",
    [
        "a = Sin(x) b = Mul(x, huge) c = Cos(b) y = Add(a, c)",
        "a = Abs(x) b = Pow(a, x) c = Mod<fmod = 1>(x, b) d = Round(x) y = Sum(b, c, d)",
        "h = Cast<to = 10>(x) a = Mul(h, h) y = Neg(a)",
        "a = Cast<to = 11>(x) b = Exp(a) c = Floor(b) y = Tanh(c)",
        "a = Greater(x, half) y = Not(a)",
        "t = Transpose(x) y = MatMul(t, x)",
        "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, bytes, z)",
        "y, i = TopK(x, two)",
    ],
)
def test_arithmetic_needs_no_library(tmp_path, target, body):
    weights = {"huge": np.float32(2**70), "half": np.float32(0.5), "two": [2]}
    weights["bytes"] = (40 * noise(131, 5)).astype(np.int8)
    path = write(tmp_path, f"(float[70, 131] x) => (y) {{ {body} }}", **weights)
    assert_like_predictor(path, tmp_path, target, {"x": noise(70, 131)})


def test_a_loop_with_a_condition(tmp_path, target):
    path = write(
        tmp_path,
        """(float[4] x) => (y) {
            y = Loop(most, yes, x) <body = step (int64 i, bool on, float[4] a) => (more, b) {
                b = Add(a, a) top = ReduceMax<keepdims = 0>(b) more = Less(top, limit) }> }""",
        most=np.int64(99),
        yes=np.bool_(True),
        limit=np.float32(1000),
    )
    assert_like_predictor(path, tmp_path, target, {"x": noise(4)})


def test_random_numbers_are_the_predictors(tmp_path, target):
    path = write(tmp_path, "(float[9] x) => (y) { r = RandomNormalLike(x) y = Add(x, r) }")
    predictor, x = Predictor.load(path), noise(9)
    library = Library(path, tmp_path, target, {"x": x})
    expected = [[predictor.run({"x": x})["y"]] for _ in range(3)]
    for each in expected:
        library.call([x], each)
    assert_results(library, expected)


def test_an_exported_pytorch_cell(tmp_path, target):
    torch = pytest.importorskip("torch")
    import netrt.torch

    layer, x = netrt.torch.Recurrent(torch.nn.LSTMCell(3, 20)), noise(6, 1, 3)
    netrt.export(layer, path := tmp_path / "cell.safetensors", {"x": x}, ["output"])
    library = Library(path, tmp_path, target, {"x": x[:2]}, time_axes={"x": 0})
    expected = np.split(layer(torch.from_numpy(x))[0].detach().numpy(), 3)
    for chunk, y in zip(np.split(x, 3), expected, strict=True):
        library.call([chunk], [y])
    assert_results(library, [[y] for y in expected])


def test_two_models_link_into_one_program(tmp_path, target):
    for name, body in ("first", "Relu"), ("second", "Neg"):
        text = f"(float[1] x) => (y) {{ h = Cast<to = 10>(x) a = {body}(h) y = Cast<to = 1>(a) }}"
        options = {"cpu": "sse4"} if target == "x86_64-windows" else {}
        feeds = {"x": noise(1)}
        compile_library(write(tmp_path, text), tmp_path, feeds, name=name, target=target, **options)
    (tmp_path / "both.c").write_text("""
        #include <stdio.h>
        #include "first.h"
        #include "second.h"
        __attribute__((aligned(64))) char memory[FIRST_MEMORY_SIZE + SECOND_MEMORY_SIZE];
        int main(void) {
            float x = 2.5f;
            first_run(memory, &x, &x), second_run(memory, &x, &x);
            return printf("%g", x) < 0;
        }""")
    assert run_program(tmp_path, target, "both.c", "libfirst.a", "libsecond.a") == "-2.5"


def test_the_demo_checks_and_times(tmp_path, target):
    feeds = {"x": noise(4, 1, 6), "rate": 16000}
    compile_library(detector(tmp_path), tmp_path, feeds, states=STATES, target=target, demo=True)
    clocks = ["-D_WASI_EMULATED_PROCESS_CLOCKS", "-lwasi-emulated-process-clocks"]
    sources = ["main.c", "libmodel.a", *clocks * (target == "wasm32")]
    assert run_program(tmp_path, target, *sources).startswith("4 calls are right. One takes")
    text = (tmp_path / "main.c").read_text()
    (tmp_path / "main.c").write_text(
        text.replace("model_reset(memory);", "for (i = 0; i < 8; i++) ((float *)memory)[i] = 1;")
    )
    with pytest.raises(AssertionError, match="call 0: speech is off by"):
        run_program(tmp_path, target, *sources)

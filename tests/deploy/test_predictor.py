import gc
import pickle
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import netrt
from netrt import Error, ModelHelper, Predictor, rnn_cell
from netrt.compiler.cpu.packings import Packings
from netrt.deploy.model import Model
from netrt.deploy.streaming import chunks
from netrt.operators.registry import OPERATORS, operator
from netrt.proto import NetDef
from tests.deploy.models import assert_same, lstm, normal, tagger, tagger_inputs, trained

MODEL = tagger()
EXPECTED = MODEL.expected()


@pytest.fixture(scope="module", params=["never", "always"])
def predictor(request, tmp_path_factory):
    return MODEL.predictor(tmp_path_factory.mktemp("tagger"), jit=request.param)


@pytest.mark.parametrize("shape", [(5, 2), (1, 1), (0, 2), (3, 0), (7, 3), (5, 2)])
def test_any_shape(shape, predictor):
    inputs = tagger_inputs(*shape)
    inputs["lengths"] = np.abs(inputs["lengths"])
    for _ in range(3):  # later calls take a shorter way
        assert_same(predictor.run(inputs), MODEL.expected(inputs))


def test_inner_blobs_need_only_their_own_inputs(predictor):
    wanted = ["lstm/i2h", "scores_b", "x"]
    workspace = MODEL.workspace.child()
    workspace.run(MODEL.net)
    results = predictor.run({"x": MODEL.inputs["x"]}, wanted)
    assert_same(results, {name: workspace.fetch(name) for name in wanted})
    assert list(predictor.run(MODEL.inputs, "scores")) == ["scores"]


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({"x": MODEL.inputs["x"]}, None, "no value was given for the input 'lengths'"),
        (MODEL.inputs | {"scores_w": normal(6, 4)}, None, "no input 'scores_w'"),
        ({"X": 1}, None, "no input 'X'; did you mean 'x'"),
        (list(MODEL.inputs.values()), None, "expected a dict of the inputs 'x', 'lengths'"),
        (MODEL.inputs, ["score"], "no blob 'score'; did you mean 'scores'"),
        (MODEL.inputs, ["lstm/step_workspaces"], "is no tensor"),
        (MODEL.inputs | {"lengths": [1.5, 2]}, None, "'lengths' as int32, got float64"),
        (MODEL.inputs | {"lengths": [2**40, 2]}, None, "'lengths' as int32, got int64"),
        (MODEL.inputs | {"lengths": np.int32([-1, 2])}, None, "not negative"),
        (MODEL.inputs | {"x": [["a"]]}, None, "'x' as float32, got object"),
        (MODEL.inputs | {"x": "text"}, None, "'x'"),
        (MODEL.inputs | {"x": None}, None, "'x'"),
        (MODEL.inputs | {"x": normal(5, 2, 4)}, None, r"FC\('x': float32\[5, 2, 4\]"),
    ],
)
def test_a_bad_call_is_named_and_leaves_no_trace(inputs, outputs, message, predictor):
    for _ in range(2):
        predictor.run(MODEL.inputs)
    with pytest.raises(Error, match=message):
        predictor.run(inputs, outputs)
    assert_same(predictor.run(MODEL.inputs), EXPECTED)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


FORMS = {
    "wide": lambda x: x.astype(f"{x.dtype.kind}8"),
    "list": lambda x: x.tolist(),
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "read-only": read_only,
    "dlpack": OnlyDLPack,
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_an_input_give_the_same(form, predictor):
    for _ in range(2):
        assert_same(predictor.run({k: FORMS[form](x) for k, x in MODEL.inputs.items()}), EXPECTED)


def test_float64_is_converted_where_the_file_tells_no_types():
    workspace = MODEL.workspace
    weights = {name: workspace.fetch(name) for name in workspace.blobs if name not in MODEL.inputs}
    predictor = Predictor(Model(MODEL.net.Proto(), weights, tuple(MODEL.inputs), ("y", "last")))
    assert_same(predictor.run({name: x.tolist() for name, x in MODEL.inputs.items()}), EXPECTED)


@pytest.mark.parametrize("jit", ["never", "all"])
@pytest.mark.parametrize("size", [3, 90])
def test_no_memory_is_shared_with_the_caller(jit, size, tmp_path):
    model = ModelHelper()
    outputs = [model.net.MatMul(["w", "x"], "y"), model.net.Copy("y", "twin")]
    outputs += [model.net.Flatten(name, f"{name}_view") for name in "wx"]
    made = trained(model, {"x": normal(size, size)}, outputs, w=-normal(size, size) / size)
    predictor, x = made.predictor(tmp_path, jit=jit), normal(size, size)
    for _ in range(3):
        x *= 0.5  # the same array, which compiled code may have packed
        before = x.copy()
        results = predictor.run({"x": x})
        for name, expected in made.expected({"x": x}).items():
            np.testing.assert_allclose(results[name], expected, 1e-4, 1e-4)
            results[name][...] = np.nan
        np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("jit", ["auto", "always"])
def test_eight_threads_with_their_own_shapes(jit, tmp_path):
    predictor = MODEL.predictor(tmp_path, jit=jit)
    cases = [tagger_inputs(2 + index % 5, 2 + index % 3) for index in range(15)]
    cases.append(tagger_inputs(700, 3))
    expected = [MODEL.expected(inputs)["y"] for inputs in cases]

    def wrong_results(thread):
        own = [index for index in range(16) if index % 8 in (thread, (thread + 1) % 8)]
        order = np.random.default_rng(thread).choice(own, 2500)
        results = ((predictor.run(cases[index])["y"], expected[index]) for index in order)
        return sum(x.shape != y.shape or not abs(x - y).max() < 1e-5 for x, y in results)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(wrong_results, range(8))) == 0
    finally:
        sys.setswitchinterval(interval)


def test_a_pickled_predictor_serves_and_streams(predictor):
    predictor.run(MODEL.inputs)
    copy = pickle.loads(pickle.dumps(predictor))
    assert_same(copy.run({name: x.tolist() for name, x in MODEL.inputs.items()}), EXPECTED)
    assert_same(copy.stream().run(MODEL.inputs), EXPECTED)


def test_the_weights_go_with_the_predictor(tmp_path):
    predictor = MODEL.predictor(tmp_path, jit="never")
    predictor.run(MODEL.inputs)
    weight = weakref.ref(predictor._served._loaded.weights["scores_w"])
    gc.disable()
    try:
        del predictor
        assert weight() is None
    finally:
        gc.enable()


def test_a_call_during_the_first_does_not_close_the_short_way(tmp_path, monkeypatch):
    predictor, claim = MODEL.predictor(tmp_path, jit="always"), Packings.claim

    def overtaken(*arguments):
        monkeypatch.undo()
        assert_same(predictor.run(MODEL.inputs), EXPECTED)
        return claim(*arguments)

    monkeypatch.setattr(Packings, "claim", overtaken)
    assert_same(predictor.run(MODEL.inputs), EXPECTED)
    assert predictor._served._whole.subgraph._function.quickly(MODEL.inputs)


def test_threads_that_pack_at_once_keep_one_copy():
    layout = SimpleNamespace(stale_bits=[1], constants=b"", packed_bytes=64)
    packings, weights = Packings(layout), [normal(4, 4)]
    first, second = (packings.claim(weights, None)[0] for _ in range(2))
    assert first is not second
    assert packings.complete(first, weights) is packings.complete(second, weights) is first
    assert packings.claim([normal(4, 4)], first)[0] is not first


@pytest.mark.parametrize("jit", ["never", "all"])
def test_a_constant_or_an_updated_weight_is_new_in_each_call(jit, tmp_path):
    model, values = ModelHelper(), np.arange(5000, dtype=np.float32)
    outputs = [model.net.GivenTensorFill([], "given", shape=[5000], values=values)]
    outputs.append(model.net.ScatterWeightedSum(["w", "one", "at", "x", "one"], "w"))
    made = trained(
        model, {"x": normal(1), "at": np.int32([0])}, outputs, w=values, one=np.float32([1])
    )
    predictor = made.predictor(tmp_path, jit=jit)
    for at in range(3):
        inputs = {"x": normal(1), "at": np.int32([at])}
        results = predictor.run(inputs)
        assert_same(results, made.expected(inputs))
        for result in results.values():
            result[...] = np.nan


def test_an_operator_that_cannot_bear_a_trace_runs_long_sequences(tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Picky", None)
    del OPERATORS["Picky"]
    traces = []

    @operator("Picky")
    def picky(xp, x):
        if not isinstance(x, np.ndarray):
            traces.append(x)
            raise NotImplementedError
        return -x

    model = ModelHelper()
    made = trained(model, {"x": normal(32, 32, 3)}, [model.net.Picky(lstm(model)[0])])
    predictor = made.predictor(tmp_path, jit="never")
    for _ in range(2):
        assert_same(predictor.run(made.inputs), made.expected())
    assert len(traces) == 1
    with pytest.raises(Error, match=r"cannot stream: .*Picky"):
        predictor.stream()


def test_files_and_python_are_refused_unless_allowed(tmp_path):
    net = netrt.core.Net("spy")
    net.Python(lambda inputs, outputs: outputs[0].feed(inputs[0].data + 1))("x", "y")
    path = tmp_path / "spy.safetensors"
    netrt.export(net, path, ["x"], ["y"], workspace=netrt.Workspace())
    with pytest.raises(Error, match=r"operator Python.*allow_effects=True"):
        Predictor.load(path)
    assert Predictor.load(path, allow_effects=True).run({"x": [1]})["y"] == [2]

    step = netrt.core.Net("branch")
    step.Save(["x"], [], db=str(tmp_path / "stolen"), db_type="minidb", absolute_path=True)
    net = netrt.core.Net("nested")
    net.If(["flag"], [], then_net=step.Proto())
    model = Model(net.Proto(), {"flag": np.array([True])}, ("x",), ("x",))
    with pytest.raises(Error, match="operator Save"):
        Predictor(model)
    assert not (tmp_path / "stolen").exists()
    Predictor(model, allow_effects=True).run({"x": [1]})
    assert (tmp_path / "stolen").exists()


def test_an_unknown_argument_warns_once():
    net = NetDef()
    net.op.add(type="Relu", input=["x"], output=["y"]).arg.add(name="fused", i=1)
    with pytest.warns(UserWarning, match="Relu has no argument 'fused'") as caught:
        assert Predictor(Model(net, {}, ("x",), ("y",))).run({"x": [-1.0]}, ["y", "x"])["y"] == 0
    assert len(caught) == 1


def test_all_unknown_operators_are_listed_at_loading():
    net = NetDef()
    net.op.add(type="Rellu", input=["x"], output=["y"])
    net.op.add(type="Wavelet", input=["y"], output=["unused"])
    with pytest.raises(Error, match=r"'Rellu' \(did you mean 'Relu'\?\), 'Wavelet'"):
        Predictor(Model(net, {}, ("x",), ("y",)))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n", "Git LFS pointer"),
        (b"\x80\x04\x95", "a pickle file"),
        (b"\x08\x09\x12\x05netrt", "ONNX graph has no outputs"),
        (MODEL.net.Proto().SerializeToString(), "a NetDef: pass the folder"),
    ],
)
def test_a_file_that_is_no_model_is_told_apart(contents, message, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(contents)
    with pytest.raises(Error, match=message):
        Predictor.load(tmp_path / "model.safetensors")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 1 << 15)


@pytest.mark.parametrize("lengths", [[1100, 0, 300], [5000, 17, 1099]])
def test_a_long_sequence_runs_in_chunks(lengths, predictor, small_chunks):
    inputs = {"x": normal(1100, 3, 3), "lengths": np.int32(lengths)}
    with netrt.profile() as profile:
        results = predictor.run(inputs)
    assert_same(results, MODEL.expected(inputs))
    assert sum(e.kind == "region" or e.name.startswith("Softmax") for e in profile.events) > 5
    with pytest.raises(Error, match="not negative"):
        predictor.run(inputs | {"lengths": np.int32([1, 2, -3])})


def test_a_long_sequence_that_cannot_stream_runs_whole(tmp_path, small_chunks):
    model = ModelHelper()
    cells = (rnn_cell.GRUCell(3, 2, 0.0, False, name=name) for name in "ab")
    y, _ = rnn_cell.Bidirectional(*cells).apply_over_sequence(model, "x")
    made = trained(model, {"x": normal(300, 4, 3)}, [y])
    predictor = made.predictor(tmp_path, jit="never")
    for _ in range(2):
        assert_same(predictor.run(made.inputs), made.expected())


@pytest.mark.slow_if_emulated
def test_memory_does_not_grow_with_blobs_that_are_not_asked_for(tmp_path):
    model = ModelHelper()
    below, _ = lstm(model, name="below", sizes=(3, 64))
    _, (_, last, *_) = lstm(model, below, name="above", sizes=(64, 64))
    predictor = trained(model, {"x": normal(2, 2, 3)}, [last]).predictor(tmp_path, jit="always")
    predictor.run({"x": normal(2000, 4, 3)})
    x = normal(20_000, 4, 3)  # whole, one layer's gates would take 80 MB
    tracemalloc.start()
    try:
        predictor.run({"x": x})
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()

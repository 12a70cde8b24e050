"""Serving, exporting and saving on a GPU give what they give on the CPU."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netrt
from netrt import Error, ModelHelper, Predictor, Workspace, brew, core, proto
from netrt.devices.device import HOST, device_of, gpu_arrays, moved, parse_device
from tests.cli.conftest import netrt as command  # noqa: F401 (a fixture)
from tests.cli.models import arrays_in, assert_as_recorded
from tests.deploy.models import assert_same, normal, tagger, tagger_inputs, trained
from tests.gpu.fake import traffic
from tests.gpu.test_blobs import Foreign

GPU = core.DeviceOption(proto.CUDA)


@pytest.fixture(params=["cuda", "cuda:1"])
def device(request, cupy):
    device = parse_device(request.param)
    if device.gpu >= cupy.cuda.runtime.getDeviceCount():
        pytest.skip("there is one GPU")
    return device


def on(device, arrays):
    return {name: moved(x, device) for name, x in arrays.items()}


def test_results_are_where_the_inputs_came_from(device, jit, tmp_path):
    model = tagger()
    predictor, expected = model.predictor(tmp_path, device=device, jit=jit), model.expected()
    assert_same(predictor.run(model.inputs), expected)
    there = on(device, model.inputs)
    foreign = {name: Foreign(x) for name, x in there.items()}
    for feeds in (there, foreign, {**model.inputs, "x": there["x"]}):
        results = predictor.run(feeds)
        assert set(map(device_of, results.values())) == {device}
        assert_same(on(HOST, results), expected)


def test_an_input_may_be_on_any_device_and_of_any_type(fake_cupy, tmp_path):
    model = tagger()
    feeds = {"x": model.inputs["x"].astype("f8"), "lengths": model.inputs["lengths"].astype("i8")}
    for device in ("cpu", "cuda:0", "cuda:1"):
        predictor = model.predictor(tmp_path, device=device, jit="never")
        results = predictor.run(on(parse_device("cuda:1"), feeds))
        assert_same(on(HOST, results), model.expected())
    with pytest.raises(Error, match="'lengths' as int32, got float64 values"):
        predictor.run({**feeds, "lengths": fake_cupy.array([1.5, 2])})


def test_no_result_is_a_weight_or_an_input(device, tmp_path):
    model = ModelHelper("model")
    copies = [model.net.Copy(name, f"same_{name}") for name in "wx"]
    model = trained(model, {"x": normal(3)}, copies, w=normal(4))
    predictor, feeds = model.predictor(tmp_path, device=device), on(device, model.inputs)
    with device.current():
        for result in predictor.run(feeds).values():
            result.fill(0)
    assert_same(on(HOST, predictor.run(feeds)), model.expected())


def test_a_run_is_over_when_it_returns(fake_cupy, tmp_path):
    model = ModelHelper("model")
    y = model.net.Reshape(["x", "shape"], ["y", "old"])[0]
    model = trained(model, {"x": normal(6), "shape": np.array([2, 3])}, [y])
    predictor = model.predictor(tmp_path, device="cuda", jit="never")
    x = fake_cupy.array(model.inputs["x"])
    with traffic() as counts:
        predictor.run({"x": x, "shape": [2, 3]})
    assert counts == {"sync": 1}


def test_a_stream_is_reset_saved_and_restored(device, jit, tmp_path):
    model = tagger()
    ours = model.predictor(tmp_path, device=device, jit=jit)
    streams = [ours.stream(), model.predictor(tmp_path, jit="never").stream()]

    def advance(steps, where=HOST):
        chunk = tagger_inputs(steps, 2)
        assert_same(on(HOST, streams[0].run(on(where, chunk))), streams[1].run(chunk))

    advance(2)
    advance(3, device)
    for stream in streams:
        stream.reset([1])
    snapshots = [stream.snapshot() for stream in streams]
    advance(2, device)
    streams[0] = ours.stream()
    for stream, snapshot in zip(streams, reversed(snapshots), strict=True):
        stream.restore(snapshot)
    advance(3)
    for stream in streams:
        stream.reset()
    advance(2)


def test_threads_share_a_predictor(device, jit, tmp_path):
    model = tagger()
    predictor = model.predictor(tmp_path, device=device, jit=jit)
    cases = [tagger_inputs(steps, 2) for steps in range(2, 8)]
    with ThreadPoolExecutor(3) as pool:
        for results, feeds in zip(pool.map(predictor.run, cases), cases, strict=True):
            assert_same(results, model.expected(feeds))


def test_float16(cupy, jit, tmp_path):
    model = tagger()
    expected = model.expected()
    for name in model.workspace.blobs:
        if np.asarray(value := model.workspace.fetch(name)).dtype == np.float32:
            model.workspace.feed(name, value.astype(np.float16))
    results = model.predictor(tmp_path, device="cuda", jit=jit).run(model.inputs)
    assert_same(results, {name: x.astype(np.float16) for name, x in expected.items()}, 4e-3)


@pytest.fixture
def mixed(cupy):
    """A model whose middle is on a GPU, in a workspace that has run it."""
    model, workspace = ModelHelper("model"), Workspace()
    with core.DeviceScope(GPU):
        hidden = brew.fc(model, model.net.CopyCPUToGPU("x"), "hidden", 3, 4)
        back = model.net.CopyGPUToCPU(model.net.Tanh(hidden))
    model.net.Add(["x", brew.fc(model, model.net.EnsureCPUOutput(back), "out", 4, 3)], "y")
    workspace.feed("x", normal(2, 3))
    workspace.run(model.param_init_net)
    workspace.run(model.net)
    return model, workspace


@pytest.mark.parametrize("file", ["model.safetensors", "folder"])
@pytest.mark.parametrize("mode", ["never", "all"])
def test_a_net_with_copies_is_exported_and_runs_anywhere(mixed, mode, file, tmp_path):
    model, workspace = mixed
    netrt.export(model, tmp_path / file, ["x"], ["y"], workspace=workspace)
    for device in (None, "cpu", "cuda"):
        predictor = Predictor.load(tmp_path / file, device, jit=mode)
        assert_same(predictor.run({"x": normal(2, 3)}), {"y": workspace.fetch("y")})


def test_a_checkpoint_goes_back_to_the_devices(mixed, tmp_path):
    (model, workspace), loaded = mixed, Workspace()
    workspace.save(tmp_path / "all.safetensors")
    loaded.load(tmp_path / "all.safetensors")
    assert {x: blob.device for x, blob in loaded.blobs.items()} == {
        x: blob.device for x, blob in workspace.blobs.items()
    }
    loaded.run(model.net)
    np.testing.assert_array_equal(loaded.fetch("y"), workspace.fetch("y"))


def test_without_cupy_a_gpus_files_serve_on_the_cpu(fake_cupy, mixed, tmp_path, monkeypatch):
    (model, workspace), path = mixed, tmp_path / "model.safetensors"
    netrt.export(model, path, ["x"], ["y"], workspace=workspace)
    workspace.save(tmp_path / "all.safetensors")
    expected, loaded = {"y": workspace.fetch("y")}, Workspace()
    monkeypatch.setitem(sys.modules, "cupy", None)
    gpu_arrays.cache_clear()
    for device in (None, "cuda"):
        with pytest.raises(Error, match=r"^cuda:0 cannot be used, as CuPy is not installed"):
            Predictor.load(path, device)
    assert_same(Predictor.load(path, "cpu").run({"x": normal(2, 3)}), expected)
    loaded.load(tmp_path / "all.safetensors")
    assert {blob.device for blob in loaded.blobs.values()} == {HOST}


def test_the_command(device, command):  # noqa: F811
    command("run", "lstm", "--input", "in.npz", "--device", device, "--output", "out.npz")
    assert_as_recorded(arrays_in("out.npz"))


def test_the_command_without_cupy(fake_cupy, command, monkeypatch):  # noqa: F811
    monkeypatch.setitem(sys.modules, "cupy", None)
    error = command.error("run", "lstm", "--input", "in.npz", "--device", "cuda")
    assert "install netrt with its extra 'cuda12'" in error


def test_an_onnx_file_streams(cupy, jit, tmp_path):
    pytest.importorskip("onnx")
    from tests.onnx.built import detector, detector_feeds

    path = detector(tmp_path)
    there, here = (
        Predictor.load(path, device=device, jit=jit).stream(states={"next": "state"})
        for device in ("cuda", "cpu")
    )
    for rate in 16000, 16000, 8000:
        feeds = {name: x for name, x in detector_feeds(rate=rate).items() if name != "state"}
        assert_same(there.run(feeds), here.run(feeds))

"""Compiled GPU code in a workspace: what a call costs the host, and what it keeps."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from netrt import Error, ModelHelper, core, proto, rnn_cell
from netrt.compiler.cuda import backend, planning
from netrt.devices.device import HOST, moved
from netrt.runtime import Workspace
from netrt.runtime.function import NetFunction
from tests.compiler.harness import assert_same, normal
from tests.gpu.compiled import GPU, assert_same_blobs
from tests.gpu.emulation import kernels, streams
from tests.gpu.fake import machine, traffic
from tests.runtime.looping import kinds, loop_of

ON_GPU, ON_CPU = core.DeviceOption(proto.CUDA), core.DeviceOption(proto.CPU)
WIDTH = 6


@pytest.fixture
def replayed(monkeypatch):
    """Even a small loop is replayed, unless its program comes from the disk."""
    together = planning._Planner._together
    monkeypatch.setenv("NETRT_CACHE_DIR", "")
    monkeypatch.setattr(
        planning._Planner,
        "_together",
        lambda self, kernels, rows, loop=None: None if loop else together(self, kernels, rows),
    )


class Trial:
    """An LSTM with gradients in a workspace of its own."""

    def __init__(self, jit, device, dtype=np.float32):
        self.device, self.dtype = device, dtype
        with core.DeviceScope(device):
            model = ModelHelper("model")
            states = rnn_cell.LSTM(model, "x", "lengths", ["h0", "c0"], WIDTH, WIDTH, "rnn")[0]
            model.AddGradientOperators([model.net.SumElements(states, "loss")])
        self.workspace = Workspace(jit=jit)
        self.workspace.run(model.param_init_net)
        for name in map(str, model.params):
            self.feed(name, normal(*self.workspace.fetch(name).shape) / 3)
        self.net = self.workspace.create_net(model.net)

    def feed(self, name, value):
        self.workspace.feed(name, value.astype(self.dtype), self.device)

    def prepare(self, steps, batch=3):
        self.feed("x", normal(steps, batch, WIDTH))
        self.feed("h0", normal(1, batch, WIDTH))
        self.feed("c0", normal(1, batch, WIDTH, seed=1))
        self.workspace.feed("lengths", steps - np.arange(batch, dtype=np.int32) % 2, self.device)
        return self

    def run(self, *sizes):
        self.prepare(*sizes).net.run()
        return self.workspace


def launches(run):
    before = streams.LAUNCHES.copy()
    run()
    return streams.LAUNCHES - before


def test_graphs_serve_any_length_batch_and_weights(cupy, replayed, caplog):
    compiled, reference = Trial("always", ON_GPU), Trial("never", ON_CPU)
    with caplog.at_level(logging.INFO, "netrt.runtime"):
        for number, sizes in enumerate([(3, 2), (48, 2), (101, 2), (2, 3), (5, 4), (3, 9)]):
            assert_same_blobs(compiled.run(*sizes), reference.run(*sizes))
            for trial in (compiled, reference):
                trial.feed("rnn/gates_t_w", normal(4 * WIDTH, WIDTH, seed=number) / 3)
    assert caplog.text.count("compiled ") == 3  # for batches of 2, 3 and any


def test_a_call_waits_once_and_starts_few_graphs(fake_cupy, replayed):
    trial = Trial("always", ON_GPU)
    trial.run(96)
    with traffic() as during:
        started = launches(trial.net.run)
    assert (during["sync"], during["download"], during["upload"]) == (1, 1, 1)
    assert started["node"] > 2 * 96 and started["graph"] + started["kernel"] < 12


def test_the_launches_of_a_small_loop_do_not_grow_with_its_length(fake_cupy):
    trial = Trial("always", ON_GPU)
    trial.run(2)
    assert launches(trial.prepare(3).net.run) == launches(trial.prepare(40).net.run)


def test_only_a_new_weight_is_packed_again(fake_cupy):
    trial = Trial("always", ON_GPU)
    trial.run(2)
    usual = launches(trial.net.run)
    trial.feed("rnn/gates_t_w", normal(4 * WIDTH, WIDTH))
    assert (launches(trial.net.run) - usual)["node"] == 2  # for the two loops
    assert launches(trial.net.run) == usual


def test_float16(cupy):
    half, single = Trial("always", ON_GPU, np.float16), Trial("never", ON_CPU)
    for name in ("loss", "x_grad", "rnn/gates_t_w_grad"):
        actual, expected = half.run(4).fetch(name), single.run(4).fetch(name)
        assert actual.dtype == np.float16
        assert np.abs(actual - expected).max() < 8 * np.finfo(np.float16).eps * abs(expected).max()


def recurrence():
    net = loop_of(lambda step, x, h: step.Tanh(step.Add([x, step.FC([h, "w", "b"], axis=2)])))
    net.RunAllOnGPU()
    return net


def feeds_of(steps, seed=0):
    shapes = {"x": (steps, 2, WIDTH), "h0": (1, 2, WIDTH), "w": (WIDTH, WIDTH), "b": (WIDTH,)}
    return {name: normal(*shape, seed=seed) / 2 for name, shape in shapes.items()}


def called(function, feeds, device):
    return moved(function({name: moved(x, device) for name, x in feeds.items()})[0], HOST)


def expected_of(feeds):
    return called(NetFunction(recurrence().Proto(), ["all"], "never", HOST), feeds, HOST)


def test_threads_share_a_function(cupy, replayed):
    function = NetFunction(recurrence().Proto(), ["all"], "always")
    cases = [feeds_of(2 + seed % 5, seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feeds: called(function, feeds, GPU), cases))
    for result, feeds in zip(results, cases, strict=True):
        assert_same(result, expected_of(feeds))


def test_inputs_may_be_strided(cupy):
    function, feeds = NetFunction(recurrence().Proto(), ["all"], "always"), feeds_of(4)
    given = {name: moved(x.T.copy(), GPU).T for name, x in feeds.items()}
    assert_same(moved(function(given)[0], HOST), expected_of(feeds))


def test_a_program_comes_from_the_disk(cupy, monkeypatch, tmp_path):
    monkeypatch.setenv("NETRT_CACHE_DIR", str(tmp_path))
    called(NetFunction(recurrence().Proto(), ["all"], "always"), feeds_of(3), GPU)
    monkeypatch.setattr(backend, "generate", None)
    actual = called(NetFunction(recurrence().Proto(), ["all"], "always"), feeds_of(5), GPU)
    assert_same(actual, expected_of(feeds_of(5)))


def test_an_input_that_moves_elsewhere_is_an_error_that_names_it(fake_cupy):
    workspace, net = Workspace(jit="always"), recurrence()
    for name, value in feeds_of(3).items():
        workspace.feed(name, value, ON_GPU)
    created = workspace.create_net(net)
    created.run()
    for elsewhere, name in [(ON_CPU, "cpu"), (core.DeviceOption(proto.CUDA, 1), "cuda:1")]:
        workspace.feed("w", feeds_of(3)["w"], elsewhere)
        with pytest.raises(Error, match=f"runs on cuda:0, but 'w' is on {name}"):
            created.run()


@pytest.mark.parametrize("shape_is", [ON_CPU, ON_GPU], ids=["on the host", "on the GPU"])
def test_a_fed_shape_is_checked_in_every_run(cupy, shape_is):
    net, workspace = core.Net("reshaping"), Workspace(jit="all")
    net.Tanh(net.Reshape(["x", "shape"], 2)[0], "y")
    net.RunAllOnGPU()
    created = workspace.create_net(net)
    workspace.feed("x", x := normal(12), ON_GPU)
    for shape in [(3, 4), (2, 6), (3, 4)]:
        workspace.feed("shape", np.array(shape), shape_is)
        assert "operator" not in kinds(created.run)
        assert_same(workspace.fetch("y"), np.tanh(x).reshape(shape))


def test_an_output_that_is_part_of_an_input_outlives_its_update(cupy):
    update, look = core.Net("update"), core.Net("look")
    update.ScatterWeightedSum(["w", "one", "rows", "new", "one"], "w")
    look.Slice("w", "front", starts=[1, 0], ends=[3, -1])
    look.Slice("w", "side", starts=[0, 1], ends=[-1, 2])
    workspace = Workspace(jit="all")
    feeds = {"w": normal(4, 3), "new": normal(4, 3), "one": np.ones(1, np.float32)}
    for name, value in {**feeds, "rows": np.arange(4)}.items():
        workspace.feed(name, value, ON_GPU)
    for net in (update, look, update):
        net.RunAllOnGPU()
        workspace.run(net)
    np.testing.assert_array_equal(workspace.fetch("front"), 2 * normal(4, 3)[1:3])
    np.testing.assert_array_equal(workspace.fetch("side"), 2 * normal(4, 3)[:, 1:2])


def test_a_spoilt_capture_costs_only_time(fake_cupy, replayed, monkeypatch):
    begin = streams.Stream.begin_capture
    monkeypatch.setattr(
        streams.Stream, "begin_capture", lambda self: (begin(self), setattr(self, "spoilt", True))
    )
    assert_same_blobs(Trial("always", ON_GPU).run(5), Trial("never", ON_CPU).run(5))


def test_a_wait_neither_spoils_nor_awaits_the_capture_of_another_thread(fake_cupy, monkeypatch):
    end, waits = streams.Stream.end_capture, []

    def end_late(stream):
        waits.append(pool.submit(GPU.arrays.wait).exception())
        return end(stream)

    monkeypatch.setattr(streams.Stream, "end_capture", end_late)
    with ThreadPoolExecutor(1) as pool:
        Trial("always", ON_GPU).run(2)
    assert set(waits) == {None}


def test_what_nvrtc_refuses_is_interpreted_on_the_gpu(fake_cupy, monkeypatch, caplog):
    def refuse(module, name):
        raise kernels.CompileException("no")

    monkeypatch.setattr(kernels.RawModule, "get_function", refuse)
    monkeypatch.setattr("netrt.runtime.effort._COMPILE_BASE", -(10**9))
    workspace = Trial("auto", ON_GPU).run(3)
    assert "the net is interpreted" in caplog.text
    assert workspace.blobs["x_grad"].device == GPU
    assert_same_blobs(workspace, Trial("never", ON_CPU).run(3))
    with pytest.raises(Error, match="the compiler failed with CompileException"):
        Trial("always", ON_GPU).run(3)


def test_running_out_of_memory_is_an_error_that_leaves_the_net_usable(fake_cupy, monkeypatch):
    def refuse(kind):
        if kind == "allocation":
            raise MemoryError("out of memory")

    trial = Trial("always", ON_GPU)
    trial.run(3)
    with monkeypatch.context() as patch, pytest.raises(Error, match="out of memory"):
        patch.setattr(machine, "WATCHERS", [refuse])
        trial.net.run()
    assert_same_blobs(trial.run(3), Trial("never", ON_CPU).run(3))


def test_compiling_for_a_gpu_loads_no_llvm():
    program = """
import sys
import numpy as np
import netrt
from tests.gpu import fake
from tests.runtime.looping import loop_of

net = loop_of(lambda step, x, h: step.Add([x, h]))
net.RunAllOnGPU()
net.Proto().op.insert(0, netrt.core.CreateOperator("Iter", "count", "count"))  # on the CPU
with fake.installed() as cupy:
    cupy.RawModule = lambda **_: sys.exit("llvmlite.binding" in sys.modules)
    workspace = netrt.Workspace(jit="always")
    workspace.feed("count", np.zeros(1, np.int64))
    for name in ("x", "h0"):
        workspace.feed(name, np.ones((1, 2, 2), np.float32), net.Proto().device_option)
    workspace.run(net)
sys.exit("nothing was compiled")
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[2])

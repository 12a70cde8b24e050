"""Operators on a GPU: where they run, what they refuse, and that the results are the CPU's."""

import runpy

import numpy as np
import pytest

from netrt import Error, ModelHelper, brew, core, optimizer, proto, rnn_cell
from netrt.devices import memory
from netrt.devices.arrays import Step
from netrt.devices.device import HOST, Device
from netrt.ir import primitives as p
from netrt.models.initializers import Initializer
from netrt.runtime import Workspace
from netrt.testing import hypothesis_test_util as hu
from tests.runtime.looping import loop_of

CPU = core.DeviceOption(proto.CPU)
GPU, SECOND = (core.DeviceOption(proto.CUDA, index) for index in range(2))
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def ran(net, device, jit="never", on_host=None, **feeds):
    ws = Workspace(jit=jit)
    for where, values in ((device, feeds), (CPU, on_host or {})):
        for name, value in values.items():
            ws.feed(name, value, where)
    net.Proto().device_option.CopyFrom(device)
    ws.run(net)
    return ws


@pytest.fixture
def second(cupy):
    """A second GPU, or the first again on a machine that has only one."""
    return core.DeviceOption(proto.CUDA, min(cupy.cuda.runtime.getDeviceCount(), 2) - 1)


def test_an_operator_runs_on_its_own_device_or_else_on_its_nets(cupy, second):
    net = core.Net("net")
    net.ConstantFill([], "plain", shape=[2])
    net.UniformFill([], "seeded", shape=[2], device_option=proto.DeviceOption(random_seed=1))
    net.ConstantFill([], "host", shape=[2], device_option=CPU)
    net.ConstantFill([], "first", shape=[2], device_option=GPU)
    found = {name: blob.device.gpu for name, blob in ran(net, second).blobs.items()}
    assert found == {
        "plain": second.device_id,
        "seeded": second.device_id,
        "host": None,
        "first": 0,
    }
    assert cupy.cuda.runtime.getDevice() == 0


@pytest.mark.parametrize("jit", ["never", "all"])
@pytest.mark.parametrize(("runs_on", "lies_on"), [(GPU, CPU), (CPU, GPU), (GPU, SECOND)])
def test_mixing_devices_names_the_blob(cupy, jit, runs_on, lies_on):
    if lies_on.device_id >= cupy.cuda.runtime.getDeviceCount():
        pytest.skip("it needs two GPUs")
    ws = Workspace(jit=jit)
    ws.feed("x", X, runs_on)
    ws.feed("stray", X, lies_on)
    with pytest.raises(Error, match=r"Add.*it runs on (cpu|cuda:0), but 'stray' is on c"):
        ws.run(core.CreateOperator("Add", ["x", "stray"], "y", device_option=runs_on))


def test_a_loop_names_a_blob_that_is_elsewhere(cupy, jit):
    net = loop_of(lambda step, x, h: step.Mul([step.Add([x, h]), "w"], broadcast=1))
    feeds = {"x": X[None], "h0": X, "w": X}
    for stray in feeds:
        with pytest.raises(Error, match=f"it runs on cuda:0, but '{stray}' is on cpu"):
            ran(net, GPU, jit, {stray: feeds[stray]}, **feeds)


def test_a_step_operator_on_the_host_may_read_the_timestep(cupy):
    def make_step(step, x, h):
        t = step.Cast(step.AddExternalInput("timestep"), to=core.DataType.FLOAT, device_option=CPU)
        return step.Add([h, step.CopyFromCPUInput(t)], broadcast=1)

    ws = ran(loop_of(make_step), GPU, x=normal(4, 1, 1), h0=np.zeros(1, np.float32))
    assert ws.fetch("all").ravel().tolist() == [0, 1, 3, 6]


@pytest.mark.parametrize("jit", ["never", "all"])
def test_copies_carry_values_out_and_gradients_back(second, jit):
    net = core.Net("net")
    first = net.CopyCPUToGPU("x", "first", device_option=GPU)
    square = net.Sqr(first, device_option=GPU)
    with core.DeviceScope(second):
        factors = net.Copy(square, "square"), net.CopyFromCPUInput("x", "again")
        cube = net.CopyGPUToCPU(net.Mul(list(factors)), "cube")
    net.EnsureCPUOutput(first, "ensured", device_option=GPU)
    net.AddGradientOperators([net.SumElements(net.Add([cube, cube]))])
    ws = ran(net, CPU, jit, x=X)
    homes = {
        "x": None,
        "first": 0,
        "square": second.device_id,
        "again": second.device_id,
        "cube": None,
    }
    assert {name: ws.blobs[name].device.gpu for name in homes} == homes
    assert {name: ws.blobs[f"{name}_grad"].device.gpu for name in homes} == homes
    assert ws.blobs["ensured"].device == HOST
    np.testing.assert_array_equal(ws.fetch("x_grad"), 6 * X**2)


def test_a_sparse_gradient_comes_back_to_the_host_sparse(cupy):
    net = core.Net("net")
    rows = net.Gather([net.CopyCPUToGPU("table"), "at"])
    gradient = net.AddGradientOperators([net.SumElements(rows)])["table"]
    ws = ran(net, GPU, on_host={"table": X}, at=[1, 1])
    assert [ws.blobs[blob].device for blob in gradient] == [HOST, HOST]
    assert [ws.fetch(blob).tolist() for blob in gradient] == [[1, 1], [[1] * 3] * 2]


def test_a_failed_check_in_a_step_is_the_cpus_error_and_stores_nothing(cupy, jit):
    def make_step(step, x, h):
        at = step.FlattenToVec(step.Cast(x, to=core.DataType.INT32))
        return step.Add([h, step.SparseToDense([at, step.Gather(["table", at]), "table"])])

    net, errors = loop_of(make_step), []
    for device in (CPU, GPU):
        ws = Workspace(jit=jit)
        ws.feed("x", np.float32([0, 7, 0]).reshape(3, 1, 1), device)
        ws.feed("h0", np.zeros((1, 1, 1), np.float32), device)
        ws.feed("table", np.ones((1, 1, 1), np.float32), device)
        net.Proto().device_option.CopyFrom(device)
        with pytest.raises(Error, match=r"in the step net 'step.*Gather.*indices") as caught:
            ws.run(net)
        errors.append(str(caught.value))
        assert "all" not in ws
    assert errors[0] == errors[1]


def test_an_effect_is_not_repeated_to_explain_an_error(cupy):
    calls = []

    def make_step(step, x, h):
        step.Python(lambda inputs, outputs: calls.append(inputs[0].data.item()))([x], 0)
        return step.NanCheck(step.Add([x, h]))

    x = np.float32([1, np.inf, 3]).reshape(3, 1, 1)
    with pytest.raises(Error, match="expected finite numbers"):
        ran(loop_of(make_step), GPU, x=x, h0=x[0])
    assert calls == [1, np.inf]


def test_check_finite_names_the_step(cupy):
    ws, net = Workspace(check_finite=True), loop_of(lambda step, x, h: step.Div([h, x]))
    ws.feed("x", np.float32([1, 0]).reshape(2, 1, 1), GPU)
    ws.feed("h0", np.ones(1, np.float32), GPU)
    net.RunAllOnGPU()
    with pytest.raises(Error, match=r"at step 1.*Div.*infinity"):
        ws.run(net)


def test_random_numbers_are_the_cpus(cupy, jit):
    net = loop_of(lambda step, x, h: step.Dropout(x, 2, ratio=0.5, is_test=0)[0])
    net.UniformFill([], "floats", shape=[50])
    net.UniformIntFill([], "integers", shape=[50], max=99)
    net.UniformFill([], "seeded", shape=[50], device_option=proto.DeviceOption(random_seed=7))
    net.GaussianFill([], "normal", shape=[50])
    x = np.ones((3, 2, 8), np.float32)
    here, there = (ran(net, device, jit, x=x, h0=x[0]) for device in (CPU, GPU))
    assert set(here.fetch("all").flat) == {0, 2}
    for name in ("all", "floats", "integers", "seeded"):
        np.testing.assert_array_equal(there.fetch(name), here.fetch(name), strict=True)
    np.testing.assert_allclose(there.fetch("normal"), here.fetch("normal"), atol=1e-5)


@pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
def test_float16_is_added_up_in_float32(cupy, device):
    """In float16, 2048 + 1 is 2048."""
    ones, net = np.ones((4096, 2), np.float16), core.Net("net")
    net.ReduceFrontSum("ones", "sum")
    net.MatMul(["ones", "ones"], "product", trans_a=1)
    net.UnsortedSegmentSum(["ones", "ids"], "scattered")
    ws = ran(net, device, ones=ones, ids=np.zeros(4096, np.int32))
    for name in ("sum", "product", "scattered"):
        np.testing.assert_array_equal(ws.fetch(name).flat[0], np.float16(4096), strict=True)

    xp = Device(0 if device is GPU else None).arrays
    terms = xp.constant([2048, 1, 1], np.float16)
    (total,) = xp.scan(lambda t, carried, rows: Step([], summed=rows), 3, [], [terms]).summed
    np.testing.assert_array_equal(xp.to_host(total), np.float16(2050), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint8", "bool"])
@pytest.mark.parametrize("count", [0, 1, 2, 7, 64])
def test_scatter_add_takes_every_type_and_any_repeats(cupy, dtype, count):
    random, xp = np.random.default_rng(count), Device(0).arrays
    x, updates = (random.integers(0, 9, (rows, 2, 3)).astype(dtype) for rows in (6, count))
    indices = random.integers(1, 5, count, np.uint8)
    if x.dtype.kind == "f":
        updates[:1] = np.nan
    actual = xp.to_host(xp.scatter_add(*map(xp.from_host, (x, indices, updates))))
    np.testing.assert_array_equal(actual, HOST.arrays.scatter_add(x, indices, updates), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_top_k_breaks_ties_as_the_cpu_does(cupy, dtype):
    x = np.random.default_rng(0).choice([-np.inf, -0.0, 0, 1, np.inf, np.nan], (2, 3, 12))
    xp, x = Device(0).arrays, x.astype(dtype)
    for k in (1, 5, 12):
        actual = xp.to_host(xp.top_k(xp.from_host(x), k))
        np.testing.assert_array_equal(actual, HOST.arrays.top_k(x, k), strict=True)


def test_a_python_function_sees_host_copies_and_blobs_stay_where_they_are(cupy):
    def add(inputs, outputs, around):
        outputs[0].feed(inputs[0].data + inputs[1].data + around.fetch_blob("aside"))

    net = core.Net("net")
    net.Python(add, pass_workspace=True)(["x", "on_host"], "y")
    ws = ran(net, GPU, on_host={"on_host": X, "aside": X}, x=X)
    assert (ws.blobs["y"].device, ws.blobs["aside"].device) == (Device(0), HOST)
    np.testing.assert_array_equal(ws.fetch("y"), 3 * X)


def trained(device, jit, build):
    """The parameters of a small language model after three steps."""
    model, ws = ModelHelper("model"), Workspace(jit=jit)
    with core.DeviceScope(device):
        table = model.create_param("table", [5, 3], Initializer("GaussianFill"))
        y = rnn_cell.LSTM(model, model.net.Gather([table, "words"]), "lengths", None, 3, 4, "rnn")
        scores, _ = model.net.Reshape(brew.fc(model, y[0], "out", 4, 5, axis=2), 2, shape=[-1, 5])
        _, loss = model.net.SoftmaxWithLoss([scores, model.net.FlattenToVec("words")], 2)
        model.AddGradientOperators([loss])
        build(model, 0.1, policy="step", stepsize=1, gamma=0.5, max_gradient_norm=0.1)
    ws.feed("words", np.int32([[0, 1], [1, 4], [3, 1]]), device)
    ws.feed("lengths", np.int32([3, 2]), device)
    ws.run(model.param_init_net)
    for _ in range(3):
        ws.run(model.net)
    assert {ws.blobs[p].device == HOST for p in model.params} == {device is CPU}
    return np.concatenate([ws.fetch(p).ravel() for p in model.params])


@pytest.mark.parametrize("build", [optimizer.build_sgd, optimizer.build_adam])
def test_a_model_trains_in_a_device_scope(second, jit, build):
    actual, expected = trained(second, jit, build), trained(CPU, "never", build)
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)


def test_gc_and_dc_include_the_gpu(cupy):
    found = runpy.run_path(hu.__file__)  # anew, since it counts the GPUs when it is imported
    assert found["device_options"] == [hu.cpu_do, hu.gpu_do]
    assert len(found["expanded_device_options"]) == 1 + cupy.cuda.runtime.getDeviceCount()


@pytest.mark.parametrize(("dtype", "threshold"), [(np.float32, 1e-5), (np.float16, 1e-2)])
def test_lstm_unit_passes_the_device_checks(cupy, dtype, threshold):
    op = core.CreateOperator("LSTMUnit", ["h", "c", "gates", "lengths", "t"], ["h1", "c1"])
    h, c = normal(2, 1, 3, 4, dtype=dtype)
    inputs = [h, c, normal(1, 3, 16, dtype=dtype), np.int32([0, 2, 5]), np.int32([1])]
    case, on_host = hu.HypothesisTestCase(), {"t": hu.cpu_do}
    case.assertDeviceChecks([hu.cpu_do, hu.gpu_do], op, inputs, [0, 1], on_host, threshold)
    if dtype is np.float32:
        for index in range(3):
            case.assertGradientChecks(
                hu.gpu_do, op, inputs, index, [0, 1], input_device_options=on_host
            )


def test_sparse_adagrad_takes_a_float32_gradient_for_float16_rows(cupy):
    net, half = core.Net("net"), np.ones((2, 1), np.float16)
    net.SparseAdagrad(["w", "m", "at", "g", "lr"], ["w", "m"], epsilon=0.0)
    ws = ran(net, GPU, w=half, m=9 * half, at=[1], g=np.float32([[4]]), lr=np.float32([-5]))
    np.testing.assert_array_equal(ws.fetch("w"), np.float16([[1], [-3]]), strict=True)
    np.testing.assert_array_equal(ws.fetch("m"), np.float16([[9], [25]]), strict=True)


@pytest.mark.parametrize("lies_on", [CPU, SECOND], ids=["cpu", "second"])
def test_a_blob_that_moves_between_runs_is_named_too(fake_cupy, jit, lies_on):
    ws, net = Workspace(jit=jit), loop_of(lambda step, x, h: step.Add([x, h]))
    net.RunAllOnGPU()
    created = ws.create_net(net)
    ws.feed("x", X[None], GPU)
    ws.feed("h0", X, GPU)
    created.run()
    ws.feed("h0", X, lies_on)
    with pytest.raises(Error, match="it runs on cuda:0, but 'h0' is on c"):
        created.run()


def test_an_array_is_held_to_the_size_of_its_gpu(fake_cupy, monkeypatch):
    monkeypatch.setattr(memory.budget(), "limit", 1 << 20)
    workspace = Workspace()

    def fill(extent, device):
        option = core.DeviceOption(device)
        workspace.run(
            core.CreateOperator("ConstantFill", [], "x", shape=[extent], device_option=option)
        )

    fill(1 << 20, proto.CUDA)
    with pytest.raises(Error, match="over the 4,294,967,296 that cuda:0 has"):
        fill(1 << 31, proto.CUDA)
    with pytest.raises(Error, match="NETRT_MEMORY_LIMIT"):
        fill(1 << 20, proto.CPU)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_scattered_maximum_keeps_nan(cupy, dtype):
    table, rows, updates = np.zeros((3, 1), dtype), [0, 2, 0, 2], [[np.nan], [5], [1], [4]]
    with (gpu := Device(0)).current():
        operands = map(cupy.array, (table, np.array(rows), np.array(updates, dtype)))
        result = p.ScatterRows(p.Reduction.MAX)(gpu.arrays, *operands)
    np.testing.assert_array_equal(result.get(), [[np.nan], [0], [5]])

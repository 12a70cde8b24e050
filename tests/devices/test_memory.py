import logging
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import netrt
from netrt import Error, ModelHelper, Predictor, Workspace, core
from netrt.compiler.cpu import executable
from netrt.deploy.model import Model, TensorType
from netrt.devices import memory
from netrt.proto import NetDef
from tests.deploy.models import assert_same, lstm, normal, tagger, trained
from tests.operators.sample import define

MB = 1 << 20
Op = core.CreateOperator
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what is in use")


@pytest.fixture
def limit(monkeypatch):
    def set_to(setting):
        monkeypatch.setenv("NETRT_MEMORY_LIMIT", setting)
        memory.budget.cache_clear()

    yield set_to
    memory.budget.cache_clear()


@pytest.fixture
def refused(limit):
    """`refused(action)`: it is over a limit of 64 MB, and has taken a small part of that."""

    def check(action, message="memory limit of 67,108,864"):
        limit("64M")
        tracemalloc.start()
        try:
            with pytest.raises(Error, match=message):
                action()
            assert tracemalloc.get_traced_memory()[1] < 16 * MB
        finally:
            tracemalloc.stop()

    return check


@pytest.mark.parametrize(
    ("setting", "size"),
    [("1000", 1000), ("2k", 2048), ("3M", 3 * MB), ("1.5G", 1536 * MB), (" 4 MiB ", 4 * MB)],
)
def test_the_limit_comes_from_the_environment(setting, size, limit):
    limit(setting)
    assert memory.check_shape([size], np.uint8) == size
    with pytest.raises(Error, match=f"memory limit of {size:,} .NETRT_MEMORY_LIMIT"):
        memory.check_shape([size + 1], np.uint8)


@pytest.mark.parametrize("setting", ["much", "-1", "0", "4X", "1e9", "nan"])
def test_a_bad_setting_is_named(setting, limit):
    limit(setting)
    with pytest.raises(Error, match=f"NETRT_MEMORY_LIMIT.*{setting!r}"):
        Workspace().run(Op("ConstantFill", [], "y", shape=[1]))


def error_of(program, **environment):
    """In a new process, which has no freed memory to use again."""
    start = "import numpy as np; from netrt import *; from netrt.core import CreateOperator as Op\n"
    command = [sys.executable, "-c", start + program]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    return done.stderr.splitlines()[-1]


@on_linux
def test_the_default_heeds_the_limit_of_address_space():
    program = """import resource
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
Workspace().run(Op("ConstantFill", [], "y", shape=[1 << 29]))"""
    assert "memory limit of 1,073,741,824" in error_of(program, OPENBLAS_NUM_THREADS="1")


@on_linux
@pytest.mark.parametrize(
    "op", ["Op('ConstantFill', 'x', f'y{i}', value=1.0)", "Op('Exp', 'x', f'y{i}')"]
)
@pytest.mark.parametrize("size", [1 << 13, 1 << 20])
def test_many_blobs_that_are_each_under_the_limit(op, size):
    program = f"""ws = Workspace(); ws.feed("x", np.ones({size}, "f4"))
try:
    ws.run([{op} for i in range({(1 << 24) // size})])
finally:
    assert 12 << 20 < (len(ws.blobs) - 1) * {4 * size} <= 26 << 20"""
    assert "in use" in error_of(program, NETRT_MEMORY_LIMIT="24M")


def ones(*shape):
    return np.ones(shape, np.float32)


COLUMN, INDICES = ones(10**4, 1), np.zeros(10**4, np.int32)
TOO_LARGE = [
    ("ConstantFill", [], {"shape": [10**8]}),
    ("GaussianFill", [], {"shape": [10**8]}),
    ("ConstantFill", [np.int64([10**4, 10**4])], {"input_as_shape": 1}),
    ("Range", [np.int64(10**8)], {}),
    ("Add", [COLUMN, COLUMN.T], {}),
    ("Tile", [COLUMN], {"tiles": 10**4, "axis": 1}),
    ("MatMul", [COLUMN, COLUMN.T], {}),
    ("Gather", [COLUMN.T, INDICES], {}),
    ("OneHot", [INDICES.astype(np.int64), np.int64(10**4)], {}),
    ("PackSegments", [np.int32([10**4, *INDICES]), COLUMN], {}),
    ("Conv", [ones(1, 1, 2, 2), ones(1, 1, 1, 1)], {"kernel": 1, "pad": 10**4}),
    # Empty, but not after a sum.
    ("ReduceSum", [ones(10**8, 0)], {"axes": [1]}),
    ("Softmax", [ones(10**8, 0)], {}),
    ("ReversePackedSegs", [ones(10**4, 10**4, 0), INDICES], {}),
]


@pytest.mark.parametrize("jit", ["never", "all"])
@pytest.mark.parametrize(("op_type", "inputs", "arguments"), TOO_LARGE)
def test_a_result_is_refused_before_it_is_allocated(op_type, inputs, arguments, jit, refused):
    """Only its sum is asked for, which compiled code could find without storing it."""
    op = define(op_type, len(inputs), **arguments)
    net = NetDef(op=[op, Op("SumElements", "y0", "total")])
    predictor = Predictor(Model(net, {}, tuple(op.input), ("total",)), jit=jit)
    refused(lambda: predictor.run(dict(zip(op.input, inputs, strict=True))))


@pytest.mark.parametrize("jit", ["never", "auto", "always"])
@pytest.mark.parametrize("shape", [(10**5, 1, 1), (10**12, 0, 1)])
def test_the_buffers_of_a_loop(shape, jit, refused):
    model, workspace = ModelHelper(), Workspace(jit=jit)
    netrt.scan(model, lambda x, h: h + x, "x", "h")
    net = workspace.create_net(model.net)

    def run(x):
        workspace.feed("x", x)
        net.run()

    workspace.feed("h", ones(1000))
    run(ones(3, 1, 1))  # so that the code exists, for any number of steps
    refused(lambda: run(ones(*shape)))
    run(ones(3, 1, 1))


def test_a_shape_from_a_corner_of_a_huge_array(refused):
    ops = [
        Op("ConstantFill", [], "all", shape=[10**8], value=2),
        Op("Slice", "all", "shape", starts=[0], ends=[1]),
        Op("ConstantFill", "shape", "y", input_as_shape=1),
    ]
    refused(lambda: Workspace(jit="all").run(ops), "ConstantFill.*'all'.*memory limit")


@pytest.mark.parametrize("kernel", [50, 500])
def test_a_wide_window_is_left_to_the_interpreter(kernel, caplog):
    workspace = Workspace(jit="all")
    workspace.feed("x", ones(1, 1, 1, 1))
    workspace.feed("w", ones(1, 1, kernel, kernel))
    with caplog.at_level(logging.INFO, "netrt.runtime"):
        workspace.run(Op("ConvTranspose", ["x", "w"], "y", kernel=kernel, stride=kernel - 1))
    assert workspace.fetch("y").sum() == kernel**2
    assert "is not compiled" in caplog.text and "its window has" in caplog.text


def test_random_numbers_need_room_for_their_temporaries(refused):
    refused(lambda: Workspace(jit="never").run(Op("UniformFill", [], "y", shape=[7 * MB])))


@pytest.mark.parametrize("op", [Op("Gather", ["x", "i"], "y"), Op("LengthsToSegmentIds", "i", "y")])
def test_narrow_integers_need_room_to_be_widened(op, refused):
    inputs = {"x": np.ones(2, np.int8), "i": np.zeros(10 * MB, np.int8)}
    predictor = Predictor(Model(NetDef(op=[op]), {}, ("x", "i"), ("y",)), jit="never")
    refused(lambda: predictor.run(inputs))


def repeated(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones((), dtype), shape)


@pytest.mark.parametrize("dtype", ["f4", ">f4", "S1"])
def test_a_feed_that_repeats_one_element(dtype, refused):
    x = repeated(10**4, 10**4, dtype=dtype)
    model = Model(NetDef(op=[Op("Relu", "x", "y")]), {}, ("x",), ("y",))
    refused(lambda: Workspace().feed("x", x), "'x'.*memory limit")
    refused(lambda: Predictor(model).run({"x": x}), "'x'.*memory limit")


def test_the_copies_of_a_predictor(refused):
    types = {"x": TensorType(np.dtype("f8"), (1,))}
    weights, x = {"w": repeated(10**8)}, np.zeros(10**7, np.int8)
    predictor = Predictor(Model(NetDef(op=[Op("Relu", "x", "y")]), weights, ("x",), ("y",), types))
    refused(lambda: predictor.run({"x": x}), "'x'.*memory limit")
    refused(lambda: predictor.run({}, ["w"]), "'w'.*memory limit")


def test_the_lengths_the_rows_and_the_snapshot_of_a_stream(refused, tmp_path):
    made = tagger()
    stream = made.predictor(tmp_path, jit="never").stream()
    lengths = repeated(10**7, dtype=np.int32)
    refused(lambda: stream.run(made.inputs | {"lengths": lengths}), "expected 2 lengths")
    stream.run(made.inputs)
    refused(lambda: stream.reset(repeated(2**40, dtype=int)))
    refused(lambda: stream.restore(dict.fromkeys(stream.snapshot(), repeated(1, 2**40, 4))))


def test_code_that_does_not_fit_leaves_a_region_to_the_interpreter(monkeypatch, caplog):
    model = ModelHelper()
    hidden, _ = lstm(model)
    made = trained(model, {"x": normal(2000, 2, 3)}, [hidden])
    expected, asked = made.expected(), []

    def no_room(shape, dtype):
        asked.append(shape)
        memory.check_allocation([2**40], dtype)

    def run(jit):
        workspace = Workspace(made.workspace, jit=jit)
        for _ in range(2):
            workspace.run(model.net)
        return {name: workspace.fetch(name) for name in made.outputs}

    monkeypatch.setattr(executable, "check_allocation", no_room)
    with caplog.at_level(logging.WARNING):
        assert_same(run("auto"), expected, tolerance=0)
    assert asked and not caplog.records
    with pytest.raises(Error, match=r"compiled code of RecurrentNetwork.*memory limit"):
        run("always")

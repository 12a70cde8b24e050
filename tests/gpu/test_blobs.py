"""Getting values onto a GPU and off it, and what is said when there is none."""

import sys

import numpy as np
import pytest

from netrt import Error, core, proto, workspace
from netrt.devices.device import HOST, Device, device_of, gpu_arrays, parse_device
from netrt.runtime import Workspace
from netrt.runtime.blobs import as_array
from tests.gpu.fake import installed, machine, traffic
from tests.runtime import looping

GPU, SECOND = (core.DeviceOption(proto.CUDA, index) for index in range(2))
X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Foreign:
    """An array of some other library, which speaks only DLPack."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


@pytest.mark.parametrize(
    "value",
    [X, X.T, X[::-1], X.astype(">f8"), X[:0], X > 2, np.float16(3), [[1, 2]], 2.5, Foreign(X)],
)
def test_a_value_comes_back_as_from_the_host(cupy, value):
    ws = Workspace()
    ws.feed("here", value)
    ws.feed("there", value, GPU)
    assert ws.blobs["there"].device == Device(0)
    np.testing.assert_array_equal(ws.fetch("there"), ws.fetch("here"), strict=True)
    assert type(ws.fetch("there")) is np.ndarray


@pytest.mark.parametrize("wrap", [lambda x: x, Foreign])
@pytest.mark.parametrize("device", [None, GPU])
def test_feeding_copies_a_gpus_array_too(cupy, wrap, device):
    ws, x = Workspace(), cupy.array(X)
    ws.feed("x", wrap(x), device)
    x += 1
    np.testing.assert_array_equal(ws.fetch("x"), X)


def test_feeding_a_gpus_array_does_not_pass_through_the_host(fake_cupy):
    ws, x = Workspace(), fake_cupy.array(X).T
    with traffic() as counts:
        ws.feed("same", x, GPU)
        ws.feed("other", x, SECOND)
    assert (counts["upload"], counts["download"], counts["peer"]) == (0, 0, 1)
    assert ws.blobs["other"].device == Device(1)
    np.testing.assert_array_equal(ws.fetch("other"), X.T)


def test_strings_stay_on_the_host(cupy):
    ws = Workspace()
    ws.feed("fed", np.array(["a", "b"]), GPU)
    ws.run(
        core.CreateOperator("GivenTensorStringFill", [], "made", values=["c"], device_option=GPU)
    )
    assert ws.blobs["fed"].device == ws.blobs["made"].device == HOST


def test_a_tape_is_where_its_arrays_are(cupy):
    net, ws = looping.loop_of(lambda step, x, h: step.Add([x, h])), Workspace(jit="never")
    net.RunAllOnGPU()
    ws.feed("x", X[None], GPU)
    ws.feed("h0", X, GPU)
    ws.run(net)
    assert ws.blobs[net.Proto().op[0].output[-1]].device == Device(0)


def test_as_array_shares_memory_in_a_new_object(cupy):
    for value in (X, Foreign(X)):
        x = as_array("x", value, HOST)
        assert x is not X
        assert np.shares_memory(x, X)
    on_gpu = cupy.array(X)
    for value in (on_gpu, Foreign(on_gpu)):
        x = as_array("x", value, Device(0))
        assert x is not on_gpu
        assert x.data.ptr == on_gpu.data.ptr


def test_a_new_object_for_a_shape_is_still_read_without_a_wait(fake_cupy):
    shape = as_array("shape", as_array("shape", [2, 3], Device(0)), Device(0))
    with traffic() as counts:
        assert Device(0).arrays.to_extents(shape) == (2, 3)
    assert not counts


def test_as_array_converts_and_moves(cupy):
    assert as_array("x", X.astype(">f4"), HOST).dtype == np.float32
    assert as_array("x", "text", Device(0)) == b"text"
    assert as_array("x", ["a"], Device(0)).tolist() == [b"a"]
    assert device_of(as_array("x", [1, 2], Device(0))) == Device(0)
    np.testing.assert_array_equal(as_array("x", cupy.array(X), HOST), X)
    with pytest.raises(Error, match="'x' cannot have the type complex"):
        as_array("x", [1j], Device(0))


@pytest.mark.parametrize("device", [None, GPU])
def test_a_blob_lends_its_memory_and_no_update_changes_it(cupy, device):
    ws, library = Workspace(), np if device is None else cupy
    for name, value in {"table": X, "one": np.ones(1, "f"), "at": [1], "row": X[:1]}.items():
        ws.feed(name, value, device)
    inputs = ["table", "one", "at", "row", "one"]
    update = core.CreateOperator("ScatterWeightedSum", inputs, "table", device_option=device)
    ws.run(update)  # from now on it would work in place
    before = ws.fetch("table")
    lent, again = (library.from_dlpack(ws.blobs["table"]) for _ in range(2))
    assert library.may_share_memory(lent, again)
    ws.run(update)
    np.testing.assert_array_equal(cupy.asnumpy(lent), before)
    assert (ws.fetch("table") != before).any()


def test_a_blob_is_lent_whichever_device_is_current(fake_cupy):
    ws = Workspace()
    ws.feed("x", X, SECOND)
    assert fake_cupy.from_dlpack(ws.blobs["x"]).device.id == 1


def test_pytorch_gets_memory_of_its_own_on_the_arrays_device(fake_cupy, monkeypatch):
    pytest.importorskip("torch")
    from netrt.torch import tensors

    monkeypatch.setattr(tensors.dlpack, "from_dlpack", fake_cupy.from_dlpack)  # it has no CUDA here
    used, new = (as_array("x", X, Device(1)) for _ in range(2))
    given = tensors.to_tensors([new, new[1:], used[:1], new.T], [used])
    assert [x.device.id for x in given] == [1] * 4
    assert [np.may_share_memory(x, new) for x in given] == [True, False, False, False]
    assert not np.may_share_memory(given[2], used)


def test_only_numbers_are_lent_and_on_the_host_read_only():
    ws = Workspace()
    ws.feed("x", X)
    ws.feed("text", "text")
    assert not np.from_dlpack(ws.blobs["x"]).flags.writeable
    with pytest.raises(Error, match="expected numbers or booleans in the blob 'text'"):
        np.from_dlpack(ws.blobs["text"])


def test_devices_are_named_as_in_pytorch():
    names = [None, "cpu", "cuda", "cuda:1", SECOND, proto.DeviceOption(), Device(2)]
    assert [parse_device(name).gpu for name in names] == [None, None, 0, 1, 1, None, 2]
    for name in ("gpu", "cuda:", "cuda:-1", 0):
        with pytest.raises(Error, match="expected 'cpu', 'cuda'"):
            parse_device(name)


def check_refusal(expected):
    net = core.Net("net")
    with core.DeviceScope(SECOND):
        net.ConstantFill([], "y", shape=[2])
    gpu_arrays.cache_clear()
    for jit in ("never", "all"):
        ws = Workspace(jit=jit)
        with pytest.raises(Error, match=f"'x' cannot be fed: cuda:1 cannot be used, as {expected}"):
            ws.feed("x", X, SECOND)
        with pytest.raises(Error, match=f"cuda:1 cannot be used, as {expected}"):
            ws.run(net)
        assert not ws.blobs


def test_without_cupy(fake_cupy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", None)
        check_refusal("CuPy is not installed: install netrt with its extra 'cuda12' or 'cuda13'")
        assert workspace.NumCudaDevices() == 0


def test_without_a_driver(fake_cupy):
    def fail():
        raise machine.CUDARuntimeError(machine.INSUFFICIENT_DRIVER)

    fake_cupy.cuda.runtime.getDeviceCount = fail
    check_refusal("CuPy finds no NVIDIA driver")
    assert workspace.NumCudaDevices() == 0


@pytest.mark.parametrize(("user", "library"), [("full", "libnvrtc"), ("matmul", "libcublas")])
def test_without_a_library(fake_cupy, user, library):
    def fail(*arguments):
        raise RuntimeError(f"{library}.so.12 was not found")

    setattr(fake_cupy, user, fail)
    check_refusal(rf"CuPy cannot run a kernel on it \({library}.*CUDA Toolkit")


@pytest.mark.parametrize("devices", [0, 1])
def test_without_that_device(devices):
    with installed(devices):
        check_refusal(f"there is no such device: the driver shows {devices}")
        assert workspace.NumCudaDevices() == devices

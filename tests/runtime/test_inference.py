"""workspace.InferShapesAndTypes. The table of laws compares it with runs for every operator."""

import subprocess
import sys

import numpy as np
import pytest

from netrt import Error, core, proto, workspace
from netrt.proto import TensorProto


@pytest.fixture(autouse=True)
def empty_workspace():
    with workspace.WorkspaceGuard(workspace.Workspace()):
        yield


def test_shapes_follow_from_dimensions_through_several_nets_without_running_them():
    init, net = core.Net("init"), core.Net("net")
    init.XavierFill([], "w", shape=[4, 3, 3, 3])
    with core.DeviceScope(core.DeviceOption(proto.CUDA, 7)):
        net.Conv(["x", "w"], "y", kernel=3).MaxPool([], "y", kernel=2, stride=2)
        net.Gather(["y", "i"], "rows").ArgMax([], "best", axis=1)
    huge = {"x": [2**40, 3, 8, 8], "i": [5]}
    shapes, types = workspace.InferShapesAndTypes(
        [init, net.Proto()], huge, blob_types={"i": TensorProto.INT32}
    )
    assert (shapes["y"], shapes["best"]) == ([2**40, 4, 3, 3], [5, 1, 3, 3])
    assert [types[name] for name in ("rows", "i", "best")] == [1, 2, TensorProto.INT64]
    assert workspace.Blobs() == []


def test_a_shape_in_the_workspace_is_read_but_a_described_one_is_not():
    net = core.Net("net")
    net.Reshape(["x", "shape"], ["y", "old"])
    workspace.FeedBlob("x", np.zeros(6))
    workspace.FeedBlob("shape", np.int32([3, -1]))
    workspace.FeedBlob("words", np.array(["a", "b"]))
    shapes, types = workspace.InferShapesAndTypes([net])
    assert (shapes["y"], types["y"]) == ([3, 2], TensorProto.DOUBLE)
    assert (shapes["words"], types["words"]) == ([2], TensorProto.STRING)
    described = {"x": [6], "shape": [2]}
    shapes, _ = workspace.InferShapesAndTypes([net], described, blob_types={"shape": 2})
    assert shapes == described


def test_what_follows_from_an_unknown_blob_is_left_out():
    net = core.Net("net")
    net.Unique("i", "i").Copy([], "later")
    net.Relu("missing", "unknown")
    net.SparseAdagrad(["p", "m", "i", "g", "lr"], ["p", "m"])
    net.Copy("p", "known")
    shapes, _ = workspace.InferShapesAndTypes([net], {"i": [5], "p": [9, 2]}, blob_types={"i": 2})
    assert shapes == {"p": [9, 2], "known": [9, 2]}


def test_shapes_that_do_not_fit_are_an_error():
    net = core.Net("net")
    net.FC(["x", "w", "b"], "y")
    with pytest.raises(Error, match=r"^FC\('x': float32\[2, 3\]"):
        workspace.InferShapesAndTypes([net], {"x": [2, 3], "w": [5, 4], "b": [5]})


def test_it_loads_the_tracer_on_demand_and_llvm_never():
    script = """
import sys
from netrt import core, workspace
assert "netrt.compiler" not in sys.modules
net = core.Net("net")
net.Relu("x", "y")
assert workspace.InferShapesAndTypes([net], {"x": [2]})[0]["y"] == [2]
assert "llvmlite" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)

from concurrent.futures import ThreadPoolExecutor

import pytest

import netrt
from netrt import core, proto
from netrt.graph import scope

GPU = core.DeviceOption(proto.CUDA, 1)


def test_name_scopes_nest_reset_and_unwind():
    with core.NameScope("a"), core.NameScope(""), core.NameScope("b"):
        assert core.ScopedName("x") == "a/b/x"
        with core.NameScope("c", reset=True):
            assert scope.CurrentNameScope() == "c/"
        with pytest.raises(KeyError), scope.EmptyNameScope():
            assert core.ScopedBlobReference("x") == "x"
            raise KeyError
        assert scope.CurrentNameScope() == "a/b/"
    assert scope.CurrentNameScope() == ""


def test_the_device_scope_is_a_default():
    cpu = core.DeviceOption(proto.CPU)
    with core.DeviceScope(GPU):
        assert core.CreateOperator("Relu", "x", "y").device_option == GPU
        assert core.CreateOperator("Relu", "x", "y", device_option=cpu).device_option == cpu
        with scope.EmptyDeviceScope():
            assert not core.CreateOperator("Relu", "x", "y").HasField("device_option")
    assert scope.CurrentDeviceScope() is None


def test_an_inner_device_inherits_the_node_name():
    with core.DeviceScope(None, node_name="node"), core.DeviceScope(GPU):
        assert scope.CurrentDeviceScope() == core.DeviceOption(proto.CUDA, 1, node_name="node")
    assert not GPU.HasField("node_name")


def test_each_thread_has_its_own_scopes():
    with core.NameScope("a"), core.DeviceScope(GPU), ThreadPoolExecutor(1) as pool:
        assert pool.submit(scope.CurrentNameScope).result() == ""
        assert pool.submit(scope.CurrentDeviceScope).result() is None


@pytest.mark.parametrize("make", [core.NameScope, core.DeviceScope])
def test_a_scope_of_the_wrong_type_is_an_error(make):
    with pytest.raises(netrt.Error, match="got int"), make(1):
        pass

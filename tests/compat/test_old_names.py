import numpy as np

from netrt import core, proto
from netrt.compat import caffe2_pb2, rnn_cell_test_util, test_util, utils, workspace
from netrt.compat import hypothesis_test_util as hu


def test_messages_are_netrts_own():
    assert caffe2_pb2.NetDef is proto.NetDef
    assert (caffe2_pb2.CPU, caffe2_pb2.CUDA, caffe2_pb2.HIP) == (0, 1, 6)


def test_tensors_round_trip():
    x = np.arange(6.0).reshape(2, 3)
    tensor = utils.NumpyArrayToCaffe2Tensor(x, "x")
    assert tensor.name == "x"
    np.testing.assert_array_equal(utils.Caffe2TensorToNumpyArray(tensor), x, strict=True)


def test_arguments_round_trip():
    values = {"axis": 1, "pads": [1, 2], "order": b"NCHW", "ratio": 0.5}
    assert utils.ArgsToDict(utils.MakeArgument(*item) for item in values.items()) == values


def test_layouts():
    x = np.zeros((2, 3, 4, 5))
    assert utils.NCHW2NHWC(x).shape == (2, 4, 5, 3)
    assert utils.NHWC2NCHW(x).shape == (2, 5, 3, 4)


def test_net_names():
    net = core.Net("named")
    assert {workspace.GetNetName(x) for x in (net, net.Proto(), net.Name())} == {net.Name()}


class TestOldCase(hu.HypothesisTestCase):
    def test_the_workspace_has_the_long_method_names(self):
        assert isinstance(self.ws, workspace.C.Workspace)
        x = test_util.rand_array(2, 3)
        self.ws.feed_blob("x", x)
        assert self.ws.has_blob("x")
        np.testing.assert_array_equal(self.ws.fetch_blob("x"), x, strict=True)


def test_sigmoid():
    np.testing.assert_allclose(rnn_cell_test_util.sigmoid(np.log([1, 3])), [0.5, 0.75])

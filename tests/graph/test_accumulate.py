import numpy as np
import pytest

import netrt
from netrt import ModelHelper, core, rnn_cell
from netrt.runtime import Workspace

VALUES = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])


def fed(**blobs):
    workspace = Workspace()
    for name, value in blobs.items():
        workspace.feed(name, value)
    return workspace


def test_it_adds_to_what_the_blob_holds_and_only_for_blobs_from_outside():
    net = core.Net("net")
    net.Sqr(net.Sum(["a", "b", "a"], "total"), "loss")
    gradients = net.AddGradientOperators(["loss"], accumulate=True)
    assert (gradients["a"], gradients["b"]) == ("a_grad", "b_grad")
    workspace = fed(a=VALUES, b=-VALUES, a_grad=np.ones((3, 2)))
    for runs in (1, 2):
        workspace.run(net)
        np.testing.assert_array_equal(workspace.fetch("a_grad"), 1 + runs * 4 * VALUES)
        np.testing.assert_array_equal(workspace.fetch("b_grad"), runs * 2 * VALUES)


def test_a_sparse_gradient_accumulates_as_a_dense_one():
    net = core.Net("net")
    net.Gather(["table", "rows"], "loss")
    gradient = net.AddGradientOperators(["loss"], accumulate=True)["table"]
    workspace = fed(table=VALUES)
    for rows in ([0, 0], [2, 0, 2]):
        workspace.feed("rows", np.array(rows))
        workspace.run(net)
    assert workspace.fetch(gradient)[:, 0].tolist() == [3, 0, 2]


def test_a_second_pass_in_one_net_adds_to_the_first():
    net = core.Net("net")
    net.Sqr("w", "square"), net.Sum(["w", "v"], "total")
    net.AddGradientOperators(["total"])
    gradient = net.AddGradientOperators(["square"], accumulate=True)["w"]
    workspace = fed(w=VALUES, v=VALUES)
    for _ in range(2):
        workspace.run(net)
        np.testing.assert_array_equal(workspace.fetch(gradient), 1 + 2 * VALUES)


def test_it_does_not_add_to_an_earlier_sparse_gradient():
    net = core.Net("net")
    net.Gather(["table", "rows"], "picked"), net.Sqr("table", "square")
    net.AddGradientOperators(["picked"])
    with pytest.raises(netrt.Error, match="sparse gradient of 'table'"):
        net.AddGradientOperators(["square"], accumulate=True)


@pytest.mark.parametrize("jit", ["never", "always"])
def test_small_batches_add_up_to_a_large_one(jit):
    x = np.random.default_rng(0).standard_normal((4, 6, 2)).astype(np.float32)

    def gradients(batches, accumulate):
        model, workspace = ModelHelper(), Workspace(jit=jit if accumulate else "never")
        hidden, _ = rnn_cell.GRU(model, "x", None, None, 2, 3, "gru")
        model.AddGradientOperators([hidden], accumulate=accumulate)
        workspace.run(model.param_init_net)
        for batch in batches:
            workspace.feed("x", batch)
            workspace.run(model.net)
        return [workspace.fetch(model.param_to_grad[param]) for param in model.params]

    parts, whole = gradients(np.split(x, 3, axis=1), True), gradients([x], False)
    for actual, expected in zip(parts, whole, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)

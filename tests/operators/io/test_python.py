"""The operator that calls a Python function."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from netrt import Error, core
from netrt.runtime import Workspace
from tests.operators.sample import define


def after(net, **blobs):
    workspace = Workspace()
    for name, value in blobs.items():
        workspace.feed(name, value)
    workspace.run(net)
    return workspace


def scaler(factor):
    return lambda inputs, outputs: outputs[0].feed(factor * inputs[0].data)


def test_functions_of_one_name_stay_apart():
    net = core.Net("net")
    net.Python(scaler(2))("x", "y")
    net.Python((scaler, [], {"factor": 5}))("y", "z")
    assert_array_equal(after(net, x=[1.0, 2.0]).fetch("z"), [10, 20])


def test_outputs_can_be_shaped_and_then_written():
    def f(inputs, outputs):
        outputs[0].reshape(inputs[0].shape)
        outputs[0].data[...] = inputs[0].data + 1
        outputs[1].init([1], core.DataType.INT64)
        outputs[1].data[0] = 7

    workspace = after(core.CreatePythonOperator(f, "x", ["y", "n"]), x=np.float32([1, 2]))
    assert_array_equal(workspace.fetch("y"), np.float32([2, 3]), strict=True)
    assert_array_equal(workspace.fetch("n"), np.int64([7]), strict=True)


def test_a_function_changes_only_its_outputs_and_only_during_the_call():
    kept = []

    def f(inputs, outputs):
        for tensor in inputs:
            tensor.data += 1
        kept.append(outputs[0].data)

    net = core.Net("net")
    net.Alias("a", "old")
    net.Python(f)(["a", "b"], "a")
    workspace = after(net, a=[0], b=[0])
    kept[0] += 5
    assert [workspace.fetch(name) for name in ("a", "b", "old")] == [1, 0, 0]


def test_gradients_of_chosen_inputs_from_chosen_outputs():
    def f(inputs, outputs):
        outputs[0].feed(inputs[0].data)
        outputs[1].feed(inputs[0].data * inputs[1].data)

    def grad_f(inputs, outputs):
        a, _, _, _, dproduct = inputs
        (db,) = outputs
        db.feed(a.data * dproduct.data)

    net = core.Net("net")
    net.Python(f, grad_f, grad_output_indices=[1], grad_input_indices=[1])(["a", "b"], ["c", "d"])
    found = net.AddGradientOperators(["d"])
    assert "a" not in found
    assert_array_equal(after(net, a=[2.0, 3.0], b=[5.0, 7.0]).fetch(found["b"]), [2, 3])


def test_a_gradient_needs_grad_f():
    net = core.Net("net")
    net.AddGradientOperators([net.Python(scaler(2))("x", "y")])
    with pytest.raises(Error, match="without grad_f"):
        after(net, x=[1.0])


def test_pass_workspace_reaches_other_blobs():
    def f(inputs, outputs, ws):
        ws.create_blob("copy").feed(ws.blobs["other"].fetch())
        outputs[0].feed([ws.has_blob("other"), ws.has_blob("missing")])

    net = core.Net("net")
    net.Python(f, pass_workspace=True)([], "found")
    workspace = after(net, other=[4])
    assert workspace.fetch("copy") == 4
    assert workspace.fetch("found").tolist() == [True, False]


@pytest.mark.parametrize(
    "arguments",
    [{"token": "builtins.print"}, {"pickled_builder": pickle.dumps((print, ["unpickled"], {}))}],
)
def test_a_net_cannot_bring_its_own_function(arguments, capsys):
    with pytest.raises(Error, match="never loaded from a net"):
        after(define("Python", 0, **arguments))
    assert capsys.readouterr().out == ""

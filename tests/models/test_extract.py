import os
import subprocess
import sys

import numpy as np
import pytest

import netrt
from netrt import core, proto, recurrent
from netrt.graph.rewrite import all_operators
from netrt.models.model_helper import ExtractPredictorNet
from tests.graph.numeric import normal, run

FEEDS = {
    "x": normal(3, 2, 2, seed=0),
    "h0": normal(1, 2, 2, seed=1),
    "w": normal(2, 2, seed=2),
    "b": normal(2, seed=3),
    "target": normal(3, 2, 2, seed=4),
}


def training_net():
    cell, net = core.Net("cell"), core.Net("train")
    cell.Tanh(cell.Sum([cell.FC(["h_prev", "w", "b"], "fc", axis=2), "x_t"], "sum"), "h")
    recurrent.recurrent_net(net, cell, [("x_t", "x")], [("h_prev", "h0")], {"h_prev": "h"})
    net.Sqr(net.Sub(["h_all", "target"], "error"), "loss")
    gradients = net.AddGradientOperators(["loss"])
    net.Sub(["b", gradients["b"]], "b")
    net.Add(["h_last", "b"], "late")
    return net


def test_only_what_leads_to_the_outputs_is_kept():
    net, parameters = ExtractPredictorNet(training_net().Proto(), ["x", "h0"], ["late"])
    assert [op.type for op in net.Proto().op] == ["RecurrentNetwork", "Add"]
    assert "backward_step_net" not in [argument.name for argument in net.Proto().op[0].arg]
    assert parameters == ["w", "b"]
    assert (net.external_inputs, net.external_outputs) == (["x", "h0", "w", "b"], ["late"])


def test_renames_reach_links_aliases_and_nested_nets_of_a_copy():
    source = training_net()
    before = source.Proto().SerializeToString()
    renames = {"x": "data", "h_all": "prediction", "w": "weights"}
    net, parameters = ExtractPredictorNet(source.Proto(), ["x"], ["h_all"], renames=renames)
    assert source.Proto().SerializeToString() == before
    assert parameters == ["h0", "weights", "b"]
    feeds = {renames.get(name, name): value for name, value in FEEDS.items()}
    expected = run(source, FEEDS).fetch("h_all")
    np.testing.assert_allclose(run(net, feeds).fetch("prediction"), expected)


def test_the_device_reaches_nested_nets():
    gpu = core.DeviceOption(proto.CUDA, 1)
    net, _ = ExtractPredictorNet(training_net().Proto(), ["x"], ["h_all"], device=gpu)
    assert [op.device_option for op in all_operators(net.Proto().op)] == [gpu] * 4


@pytest.mark.parametrize("inputs", [["a", "b"], ["b", "a"]])
def test_inputs_are_in_the_callers_order(inputs):
    source = core.Net("net")
    source.Sub(["a", "b"], "difference")
    net, _ = ExtractPredictorNet(source.Proto(), inputs, ["difference"])
    assert net.external_inputs == inputs


@pytest.mark.slow_if_emulated
def test_equal_programs_write_equal_bytes(request):
    program = """
from tests.models.test_extract import ExtractPredictorNet, training_net
source = training_net().Proto()
net, _ = ExtractPredictorNet(source, ["h0", "x"], ["h_last", "h_all"], renames={"x": "sum"})
print(source.SerializeToString(), net.Proto().SerializeToString())
"""
    written = {
        subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=request.config.rootpath,
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "123"
    }
    assert len(written) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_blobs": ["targt"]}, "no input 'targt'; did you mean 'target'"),
        ({"output_blobs": ["los"]}, "no output 'los'; did you mean 'loss'"),
        ({"output_blobs": ["w_grad"]}, "no output 'w_grad'"),
        ({"disabled_inputs": ["target"]}, "no output 'loss'"),
        ({"renames": {"x": "w"}}, "'x' and 'w' would both be named 'w'"),
    ],
)
def test_bad_requests(options, message):
    arguments = {"input_blobs": ["x"], "output_blobs": ["loss"]} | options
    with pytest.raises(netrt.Error, match=message):
        ExtractPredictorNet(training_net().Proto(), **arguments)


def test_a_net_and_single_blobs_are_accepted():
    net = core.Net("net")
    output = net.Relu(net.FC(["input", "w", "b"], "hidden"), "output")
    predict, parameters = ExtractPredictorNet(net, "input", output)
    assert (predict.external_inputs, parameters) == (["input", "w", "b"], ["w", "b"])

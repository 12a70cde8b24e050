import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netrt
from netrt import core, proto
from netrt.operators import gradient, operator
from netrt.operators.registry import OPERATORS
from netrt.runtime import Workspace
from tests.graph.numeric import check_gradients, normal, run

FEEDS = {
    "a": normal(3, 3, seed=1),
    "b": normal(3, 3, seed=2),
    "table": normal(3, 3, seed=3),
    "bias": normal(3, seed=4),
    "rows": np.array([2, 0, 2], np.int32),
    "other_rows": np.array([1, 1, 0], np.int64),
}


@st.composite
def random_nets(draw):
    """A net over 3x3 blobs, and its losses. It overwrites whatever no gradient will need."""
    net = core.Net("random")
    blobs, needed = ["a", "b", "table"], {"table"}
    for index in range(draw(st.integers(1, 9))):
        op_type = draw(
            st.sampled_from(["Sum", "Add", "Sub", "Mul", "Tanh", "Scale", "Copy", "FC", "Gather"])
        )
        count = {"Add": 2, "Sub": 2, "Mul": 2, "FC": 2, "Sum": draw(st.integers(1, 3))}
        inputs = [draw(st.sampled_from(blobs)) for _ in range(count.get(op_type, 1))]
        if op_type not in ("Sum", "Tanh", "Scale"):
            needed.update(inputs)
        # An input whose first value is never read would have no gradient to compare.
        spare = [
            blob for blob in blobs if blob not in needed and (blob[0] == "v" or blob in inputs)
        ]
        output = draw(st.sampled_from([*spare, f"v{index}"]))
        if op_type == "FC":
            inputs.append("bias")
        if op_type == "Gather":
            inputs.append(draw(st.sampled_from(["rows", "other_rows"])))
        getattr(net, op_type)(inputs, output, scale=-0.7 if op_type == "Scale" else None)
        if op_type == "Tanh":
            needed.add(output)
        if output not in blobs:
            blobs.append(output)
    written = sorted({op.output[0] for op in net.Proto().op})
    return net, sorted({output, *draw(st.lists(st.sampled_from(written), max_size=2))})


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(random_nets())
def test_random_nets_match_finite_differences(case):
    net, losses = case
    forward = len(net.Proto().op)
    defined = net.UsedBlobNames()
    check_gradients(net, losses, FEEDS)
    for op in net.Proto().op[forward:]:
        assert defined.isdisjoint(op.output)
        if op.type == "Sum":  # all that Caffe2 allows in place
            assert op.output[0] not in op.input[1:]


def listing(net):
    ops = [op for op in net.Proto().op if op.is_gradient_op]
    return [f"{' '.join(op.output)} = {op.type} {' '.join(op.input)}" for op in ops]


def test_names_are_caffe2s():
    net = core.Net("net")
    net.Mul([net.Tanh("x", "t"), "x"], "loss")
    gradients = net.AddGradientOperators(["loss"])
    assert gradients == {"loss": "loss_autogen_grad", "t": "t_grad", "x": "x_grad"}
    assert listing(net) == [
        "loss_autogen_grad = ConstantFill loss",
        "t_grad x_grad = MulGradient loss_autogen_grad t x",
        "_x_grad_autosplit_0 = TanhGradient t t_grad",
        "x_grad = Sum x_grad _x_grad_autosplit_0",
    ]


def test_an_in_place_chain_has_one_gradient_blob():
    net = core.Net("net")
    net.FC(["a", "b", "bias"], "y")
    net.Scale("y", "y", scale=2.0)
    net.Tanh("y", "y")
    net.Mul(["y", "a"], "loss")
    check_gradients(net, ["loss"], FEEDS)
    assert listing(net)[1:3] == ["y_grad = TanhGradient y y_grad", "y_grad = Scale y_grad"]


@pytest.mark.parametrize("op_type", ["Add", "Sub"])
@pytest.mark.parametrize("inputs", [["y", "bias"], ["b", "y"], ["y", "y"]])
def test_a_sum_in_place_may_be_overwritten_again(op_type, inputs):
    net = core.Net("net")
    net.Scale("a", "y", scale=0.5)
    getattr(net, op_type)(inputs, "y")
    net.Tanh("y", "y")
    check_gradients(net, ["y"], FEEDS)


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul", "Div"])
@pytest.mark.parametrize("inputs", [["bias", "a"], ["a", "bias"]])
def test_arithmetic_in_place_may_not_broadcast_what_it_overwrites(op_type, inputs):
    workspace = Workspace()
    for name, value in FEEDS.items():
        workspace.feed(name, value)
    with pytest.raises(netrt.Error, match="in place, 'bias' must keep its shape"):
        workspace.run(core.CreateOperator(op_type, inputs, "bias"))


def test_an_overwritten_value_is_an_error_that_names_both_operators():
    net = core.Net("net")
    net.Tanh("x", "y")
    net.Scale("y", "y", scale=2.0)
    with pytest.raises(netrt.Error, match=r"Tanh\(x\).*'y'.*Scale\(y\) -> y overwrites"):
        net.AddGradientOperators(["y"])
    assert len(net.Proto().op) == 2


def test_overwritten_indices_of_a_sparse_gradient_are_an_error():
    net = core.Net("net")
    net.Gather(["table", "rows"], "y")
    net.Copy("other_rows", "rows")
    with pytest.raises(netrt.Error, match="'rows'"):
        net.AddGradientOperators(["y"])


@pytest.fixture
def third_power():
    @operator("ThirdPower")
    def _(xp, x):
        return x * x * x

    yield
    del OPERATORS["ThirdPower"]


def test_an_operator_without_a_rule_is_an_error_only_if_reached(third_power):
    net = core.Net("net")
    net.Tanh(net.ThirdPower("x", "y"), "loss")
    net.Tanh(net.StopGradient("y", "frozen"), "other")
    assert "x" not in net.Clone("copy").AddGradientOperators(["other"])
    with pytest.raises(netrt.Error, match=r"ThirdPower\(x\) -> y has no gradient"):
        net.AddGradientOperators(["loss"])


def test_a_rule_that_reads_its_operators_overwritten_input_is_an_error(third_power):
    @gradient("ThirdPower")
    def _(g):
        g.emit("Sqr", g.x, ["square"])
        g.emit("Mul", ["square", g.dy()], [g.dx()])
        g.emit("Scale", [g.dx()], [g.dx()], scale=3.0)

    net = core.Net("net")
    net.ThirdPower(net.ThirdPower("a", "y"), "z")
    check_gradients(net.Clone("copy"), ["z"], FEEDS)
    net.ThirdPower("z", "z")
    with pytest.raises(netrt.Error, match="'z', which that operator itself overwrites"):
        net.AddGradientOperators(["z"])


def test_a_registered_gradient_maker_is_a_rule(third_power):
    @core.GradientRegistry.RegisterGradient("ThirdPower")
    def _(op, g_output):
        ops = [
            core.CreateOperator("Sqr", op.input[0], "slope"),
            core.CreateOperator("Scale", "slope", "slope", scale=3.0),
            core.CreateOperator("Mul", ["slope", g_output[0]], "result"),
        ]
        return ops, ["result"]

    net = core.Net("net")
    net.ThirdPower(net.ThirdPower("a", "y"), "z")
    with core.NameScope("scope"):
        check_gradients(net, ["z"], FEEDS)


def test_parameters_do_not_share_a_gradient_blob():
    net = core.Net("net")
    gathered = [net.Gather([table, "rows"], 1) for table in ("first", "second")]
    net.Tanh(net.Sum(["a", "b", *gathered], "sum"), "loss")
    gradients = net.AddGradientOperators("loss")
    blobs = [gradients["a"], gradients["b"], gradients["first"].values, gradients["second"].values]
    assert len(set(blobs)) == 4


@pytest.mark.parametrize("also_dense", [False, True])
def test_sparse_gradients_with_indices_of_any_shape_add_up(also_dense):
    net = core.Net("net")
    losses = [net.Gather(["table", rows], 1) for rows in ("rows", "grid", "none")]
    if also_dense:
        losses.append(net.Tanh("table", 1))
    feeds = FEEDS | {"grid": np.array([[0, 1], [1, 1]]), "none": np.zeros(0, np.int32)}
    _, gradients = check_gradients(net, losses, feeds)
    assert isinstance(gradients["table"], core.GradientSlice) != also_dense


def test_a_sparse_gradient_may_be_given():
    net = core.Net("net")
    net.Scale("a", "y", scale=2.0)
    gradients = net.AddGradientOperators({"y": core.GradientSlice("rows", "b")})
    expected = np.zeros((3, 3))
    np.add.at(expected, FEEDS["rows"], 2 * FEEDS["b"])
    np.testing.assert_allclose(run(net, FEEDS).fetch(gradients["a"]), expected)


def test_a_forward_blob_named_like_a_gradient_is_left_alone():
    net = core.Net("net")
    net.Tanh("a", "a_grad")
    net.Mul(["a", "a_grad"], "loss")
    workspace, _ = check_gradients(net, ["loss"], FEEDS)
    np.testing.assert_allclose(workspace.fetch("a_grad"), np.tanh(FEEDS["a"]))


def test_a_parameter_frozen_in_place_has_no_gradient():
    net = core.Net("net")
    net.Mul([net.StopGradient("w", "w"), "x"], "loss")
    assert set(net.AddGradientOperators(["loss"])) == {"loss", "x"}


def test_skip_leaves_out_the_first_operators():
    net = core.Net("net")
    net.Tanh(net.Tanh("x", "y"), "loss")
    assert set(net.AddGradientOperators(["loss"], skip=1)) == {"loss", "y"}


def test_an_unknown_loss_is_an_error():
    net = core.Net("net")
    net.Tanh("x", "loss")
    with pytest.raises(netrt.Error, match="did you mean 'loss'"):
        net.AddGradientOperators(["los"])


def test_gradient_operators_run_on_the_forward_device():
    gpu = core.DeviceOption(proto.CUDA, 1)
    net = core.Net("net")
    with core.DeviceScope(gpu):
        net.Mul(["x", "x"], "loss")
    net.AddGradientOperators(["loss"])
    assert [op.device_option for op in net.Proto().op] == [gpu] * 4


def test_the_registry_differentiates_loose_operators():
    op = core.CreateOperator("FC", ["x", "w", "b"], "y")
    ops, inputs = core.GradientRegistry.GetGradientForOp(op, ["dy"])
    assert inputs == ["x_grad", "w_grad", "b_grad"]
    whole, gradients = core.GradientRegistry.GetBackwardPass([op], {"y": "dy"})
    assert whole == ops
    assert gradients == {"y": "dy", "x": "x_grad", "w": "w_grad", "b": "b_grad"}

import numpy as np
import pytest

import netrt
from netrt import ModelHelper, brew, core, optimizer
from netrt.models.initializers import (
    ExternalInitializer,
    Initializer,
    PseudoFP16Initializer,
    ReversePseudoFP16Initializer,
    update_initializer,
)
from netrt.models.parameter_sharing import ParameterSharing
from netrt.models.parameters import ParameterTags
from netrt.runtime import Workspace
from tests.graph.numeric import run

TWOS = Initializer("ConstantFill", value=2.0)


def test_parameters_are_filled_and_listed_by_role_and_scope():
    model = ModelHelper("model")
    with core.NameScope("layer"):
        w = model.create_param("w", [2, 3], TWOS, ParameterTags.WEIGHT)
        mean = model.create_param("mean", [2], TWOS, ParameterTags.COMPUTED_PARAM)
    b = model.create_param("layer_b", [2], ExternalInitializer(), [ParameterTags.BIAS])
    assert (model.weights, model.biases, model.params) == ([w], [b], ["layer/w", "layer_b"])
    assert model.GetAllParams("layer") == [w, mean]
    with core.NameScope("layer"):
        assert (model.GetParams(), model.GetComputedParams()) == ([w], [mean])
    assert model.get_param_info(w).size == 6
    workspace = run(model.InitProto(), {})
    np.testing.assert_array_equal(workspace.fetch(w), np.full((2, 3), 2))
    assert b not in workspace


def test_models_share_a_parameter_by_its_name():
    model = ModelHelper("model")
    step = ModelHelper("step", param_model=model)
    assert step.create_param("w", [2], TWOS) is model.create_param("w", (2,), TWOS)
    assert model.params == ["w"]
    assert len(model.InitProto().op) == 1
    with pytest.raises(netrt.Error, match=r"'w' has shape \[2\], not \[3\]"):
        model.create_param("w", [3], TWOS)


@pytest.mark.parametrize(("skip_sparse", "expected"), [(False, ["table", "w"]), (True, ["w"])])
def test_an_optimizer_gets_the_parameters_with_a_gradient(skip_sparse, expected):
    model = ModelHelper("model", skip_sparse_optim=skip_sparse)
    table = model.create_param("table", [4, 2], TWOS)
    model.create_param("unused", [2], TWOS)
    model.params.append(model.param_init_net.ConstantFill([], "w", shape=[2]))
    model.Mul([model.Gather([table, "rows"], "gathered"), "w"], "loss")
    with pytest.raises(netrt.Error, match="call AddGradientOperators"):
        model.GetOptimizationParamInfo()
    model.AddGradientOperators(["loss"])
    assert list(model.param_to_grad) == ["table", "w"]
    infos = model.GetOptimizationParamInfo()
    assert [info.name for info in infos] == expected
    assert (infos[-1].grad, infos[-1].shape) == ("w_grad", [2])
    with pytest.raises(netrt.Error, match="already has its gradient"):
        model.AddGradientOperators(["loss"])


def test_a_parameter_listed_twice_is_an_error():
    model = ModelHelper("model")
    model.AddParameter(model.create_param("w", [2], TWOS))
    with pytest.raises(netrt.Error, match="twice: w"):
        model.AddGradientOperators([model.Tanh("w", "loss")])


def test_a_strict_model_refuses_operators_with_parameters():
    model = ModelHelper("model", allow_not_known_ops=False)
    assert model.Relu("x", "y") == "y"
    with pytest.raises(netrt.Error, match="FC takes parameters"):
        model.FC(["y", "w", "b"], "z")


def test_a_layers_initializer_falls_back_on_its_default():
    default = ("XavierFill", {})
    assert update_initializer(None, None, default).operator_name == "XavierFill"
    chosen = update_initializer(Initializer, ("GaussianFill", {"std": 0.1}), default)
    assert (chosen.operator_name, chosen.operator_kwargs) == ("GaussianFill", {"std": 0.1})


def test_a_model_survives_the_trip_through_one_net():
    model, copy = ModelHelper(), ModelHelper()
    brew.fc(model, "x", "y", 3, 2)
    complete = model.GetCompleteNet()
    copy.ConstructInitTrainNetfromNet(complete)
    assert complete.external_inputs == ["x"]
    assert [op.output for op in copy.InitProto().op] == [["y_w"], ["y_b"]]
    assert list(copy.Proto().op) == list(model.Proto().op)


def fc_in(model, *scopes):
    """The weight of a layer within these name scopes."""
    with core.NameScope("/".join(scopes)):
        brew.fc(model, "x", "y", 3, 2)
    return model.Proto().op[-1].input[1]


def test_scopes_share_parameters():
    model = ModelHelper()
    with core.NameScope("top"), ParameterSharing({"b": "a", "c": "b", "d": ""}):
        weights = [fc_in(model, scope) for scope in ("a", "b", "c", "d", "bb")]
        with core.NameScope("b"), ParameterSharing({"q": "p"}):
            assert fc_in(model, "q", "z") == "top/a/p/z/y_w"
    assert weights == ["top/a/y_w"] * 3 + ["top/y_w", "top/bb/y_w"]
    assert fc_in(model, "top", "b") == "top/b/y_w"
    assert len(model.weights) == len(set(model.weights)) == 5


@pytest.mark.parametrize(
    ("scopes", "message"),
    [({"a": "b", "b": "a"}, "in a circle"), ({"a": "a/b"}, "lies within"), (["a"], "a dict")],
)
def test_bad_sharing(scopes, message):
    with pytest.raises(netrt.Error, match=message), ParameterSharing(scopes):
        fc_in(ModelHelper(), "a")


def filled(initializer, shape):
    model = ModelHelper()
    param = model.create_param("w", shape, initializer)
    return run(model.InitProto(), {}).fetch(param)


@pytest.mark.parametrize(("low", "high"), [(-5.0, 15.0), (-2.0, -1.0), (0.1, 0.1), (0, 0)])
def test_uniform_weights_keep_within_their_bounds_and_reach_them(low, high):
    w = filled(Initializer("UniformFill", min=low, max=high), [100, 50])
    slack = np.float32((high - low) / 100)
    assert np.float32(low) <= w.min() <= np.float32(low) + slack
    assert np.float32(high) - slack <= w.max() <= np.float32(high)


@pytest.mark.parametrize(
    ("initializer", "mean", "variance"),
    [
        (Initializer("GaussianFill", mean=100.0, std=0.5), 100, 0.25),
        (Initializer("XavierFill"), 0, 1 / 90),
        (Initializer("MSRAFill"), 0, 2 / 1800),
        (TWOS, 2, 0),
    ],
)
def test_the_moments_of_initializers(initializer, mean, variance):
    w = filled(initializer, [200, 10, 3, 3]).astype(np.float64)
    assert w.mean() == pytest.approx(mean, abs=4 * (variance / w.size) ** 0.5)
    assert w.var() == pytest.approx(variance, rel=4 * (2 / w.size) ** 0.5)


@pytest.mark.parametrize("shape", [[5, 5], [3, 7], [7, 3], [4, 2, 3, 3], [1, 1]])
def test_orthogonal_weights(shape):
    w = filled(Initializer("OrthogonalFill", gain=2.0), shape)
    assert (list(w.shape), w.dtype) == (shape, np.float32)
    singular_values = np.linalg.svd(w.reshape(len(w), -1), compute_uv=False)
    np.testing.assert_allclose(singular_values, 2, rtol=1e-6)


def test_float16_parameters_and_copies():
    model = ModelHelper()
    kinds = {"WeightInitializer": PseudoFP16Initializer}
    brew.fc(model, "x", "y", 3, 2, BiasInitializer=ReversePseudoFP16Initializer, **kinds)
    fetch = run(model.InitProto(), {}).fetch
    np.testing.assert_array_equal(fetch("y_w"), fetch("y_w_fp32").astype(np.float16), strict=True)
    np.testing.assert_array_equal(fetch("y_b_fp16"), fetch("y_b").astype(np.float16), strict=True)
    assert model.get_param_info("y_w").blob_copy == {core.DataType.FLOAT: "y_w_fp32"}


def test_a_nets_seed_alone_decides_its_numbers_and_no_two_parameters_get_the_same():
    def trained(net_seed, workspace_seed):
        model, workspace = ModelHelper(), Workspace(seed=workspace_seed)
        hidden = brew.dropout(model, brew.fc(model, "x", "a", 8, 8), "dropped", ratio=0.5)
        model.AddGradientOperators([brew.fc(model, hidden, "b", 8, 8)])
        optimizer.build_sgd(model, 0.01)
        for net in model.InitProto(), model.Proto():
            net.device_option.random_seed = net_seed
        workspace.feed("x", np.ones((4, 8), np.float32))
        workspace.run(model.param_init_net)
        assert (workspace.fetch("a_w") != workspace.fetch("b_w")).all()
        step = workspace.create_net(model.net)
        for _ in range(3):
            step.run()
        return workspace.fetch("b_w")

    np.testing.assert_array_equal(trained(7, 0), trained(7, 1))
    assert (trained(7, 0) != trained(8, 0)).all()


@pytest.mark.parametrize(
    "fill", [("ConstantFill", {"value": 2.0}), Initializer("ConstantFill", value=2.0)]
)
def test_layers_and_create_param_take_both_forms_of_initializer(fill):
    model, space = ModelHelper(), netrt.Workspace()
    model.create_param("p", [2], fill)
    netrt.brew.fc(model, "x", "y", 2, 1, weight_init=fill)
    space.run(model.param_init_net)
    assert space.fetch("p").tolist() == space.fetch("y_w")[0].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda model: model.create_param("p", [2], "XavierFill"), "expected an initializer"),
        (lambda model: model.create_param("p", [2], Initializer), "expected an initializer"),
        (lambda model: model.create_param("p", 2, ("XavierFill", {})), "a list as the shape"),
        (lambda model: netrt.brew.fc(model, "x", "y", 2, 1, "MSRAFill"), "expected an initializer"),
        (lambda model: model.Add(["x", 1.0]), "net.Const"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(netrt.Error, match=message):
        mistake(ModelHelper())

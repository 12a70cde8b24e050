import numpy as np
import pytest

import netrt
from netrt import ModelHelper, core
from netrt.models.initializers import ExternalInitializer, Initializer, update_initializer
from netrt.models.parameters import ParameterTags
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

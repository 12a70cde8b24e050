"""Initializers and activations of the stock cells."""

import numpy as np
import pytest

from netrt import Error, ModelHelper, Workspace, brew, optimizer, rnn_cell


def constant(value):
    return "ConstantFill", {"value": value}


def run(model, **feeds):
    workspace = Workspace()
    for name, x in feeds.items():
        workspace.feed(name, x)
    workspace.run(model.param_init_net)
    workspace.run(model.net)
    return workspace


@pytest.mark.parametrize("layer", [rnn_cell.LSTM, rnn_cell.MILSTM, rnn_cell.GRU, rnn_cell.BasicRNN])
def test_each_fill_reaches_its_parameters(layer):
    model = ModelHelper("fills")
    fills = {
        "weight_init": constant(1.0),
        "recurrent_init": constant(2.0),
        "bias_init": constant(3.0),
    }
    *_, names = layer(model, "x", None, None, 2, 3, "cell", return_params=True, **fills)
    workspace = run(model, x=np.ones((1, 1, 2), "f"))
    groups = names["input"]["weights"], names["recurrent"]["weights"], names["input"]["biases"]
    for value, group in enumerate(groups, 1):
        assert all((workspace.fetch(str(name)) == value).all() for name in np.ravel(group))


@pytest.mark.parametrize("drop_states", [False, True])
@pytest.mark.parametrize(
    ("activation", "function"),
    [("sigmoid", lambda x: 1 / (1 + np.exp(-x))), (brew.tanh, np.tanh), ("Exp", np.exp)],
)
def test_any_activation_with_lengths(activation, function, drop_states):
    model, options = ModelHelper("plain"), {"activation": activation, "drop_states": drop_states}
    fills = {"weight_init": constant(1.0), "recurrent_init": constant(0.5)}
    y, _ = rnn_cell.BasicRNN(model, "x", "lengths", None, 1, 1, "cell", **options, **fills)
    actual = run(model, x=np.ones((2, 2, 1), "f"), lengths=np.int32([2, 1])).fetch(y)[..., 0]
    first = function(1.0)
    expected = [[first, first], [function(1 + first / 2), 0 if drop_states else first]]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_minus_one_truncates_nothing():
    models = ModelHelper("a"), ModelHelper("b")
    for model, k in zip(models, (-1, None), strict=True):
        rnn_cell.GRU(model, "x", None, None, 2, 3, "cell", truncate_gradient=k)
    first, second = ([(op.type, len(op.arg)) for op in x.net.Proto().op] for x in models)
    assert first == second


def test_an_option_that_netrt_lacks_may_be_off():
    optimizer.AdagradOptimizer(rowWise=False, lars=None, engine="SIMD")
    with pytest.raises(Error, match=r"lacks this optimizer's option lars=0\.1"):
        optimizer.AdagradOptimizer(lars=0.1)

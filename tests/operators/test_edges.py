"""What the samples cannot show: NaN and infinity, limits, and operators that work in place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from netrt import Error, core
from netrt.runtime import Workspace
from tests.operators.sample import int32, normal, normals, positive, run


@pytest.mark.parametrize("drop_states", [0, 1])
@pytest.mark.parametrize(("unit", "states", "gates"), [("LSTMUnit", 2, 4), ("GRUUnit", 1, 3)])
def test_nan_in_a_padded_step_reaches_no_state_or_gradient(unit, states, gates, drop_states):
    previous, dstates = normals(states, 1, 2, 3), [positive(1, 2, 3)] * states
    inputs = [*previous, normal(1, 2, 3 * gates), int32(1, 2), int32(1)]
    inputs[states][0, 0] = np.nan
    results = run(unit, *inputs, outputs=states, drop_states=drop_states)
    results = results if states > 1 else [results]
    *dprevious, dgates = run(
        f"{unit}Gradient", *inputs, *results, *dstates, outputs=states + 1, drop_states=drop_states
    )
    for actual, kept in zip(results + dprevious, previous + dstates, strict=True):
        assert_array_equal(actual[0, 0], 0 if drop_states else kept[0, 0])
    assert_array_equal(dgates[0, 0], 0)


def test_softmax_of_a_masked_row_is_zero_but_nan_stays_nan():
    x = np.array([[1.0, 1.0], [1.0, 1.0], [np.nan, 1.0], [np.nan, 1.0]])
    y = run("Softmax", run("SequenceMask", x, int32(0, 1, 1, 0), mode="sequence"))
    assert_array_equal(y, [[0, 0], [1, 0], [np.nan, np.nan], [0, 0]])
    assert_array_equal(run("SoftmaxGradient", y[:2], normal(2, 2)), np.zeros((2, 2)))


def test_nan_in_a_row_of_weight_zero_reaches_neither_loss_nor_gradient():
    inputs = [np.array([[0, 0], [np.nan, 0]]), int32(0, 1), np.array([1.0, 0.0])]
    p, loss = run("SoftmaxWithLoss", *inputs, outputs=2)
    assert loss == pytest.approx(np.log(2))
    assert_array_equal(run("SoftmaxWithLossGradient", *inputs, p, 1.0), [[-0.5, 0.5], [0, 0]])


def test_losses_are_finite_for_an_impossible_label():
    assert run("SoftmaxWithLoss", np.float32([[0, 200]]), int32(0), outputs=2)[1] == 200
    assert_allclose(run("LabelCrossEntropy", np.array([[0.0, 1.0]]), int32(0)), [20 * np.log(10)])


@pytest.mark.parametrize("name", ["Relu", "Clip", "LeakyRelu", "Elu", "Softplus", "Max"])
def test_nan_passes_through(name):
    assert np.isnan(run(name, np.float32([np.nan]))).all()


def test_float16_means_do_not_overflow():
    assert run("AveragedLoss", np.full(70_000, 2, np.float16)) == 2
    y, _, _ = run("LayerNorm", np.float16([[-1000, 1000]]), outputs=3)
    assert_array_equal(y, np.float16([[-1, 1]]), strict=True)


def test_a_fill_like_a_float64_input_is_float64():
    assert run("ConstantFill", normal(2), value=1.0).dtype == np.float64
    assert run("ConstantFill", normal(2), value=1.0, dtype=1).dtype == np.float32


def test_gaussian_fill_is_normal():
    assert stats.kstest(run("GaussianFill", shape=[200_000]), "norm").statistic < 0.005


def gradients(build, **blobs):
    net, workspace = core.Net("net"), Workspace()
    found = net.AddGradientOperators([net.SumElements(build(net), "loss")])
    for name, value in blobs.items():
        workspace.feed(name, value)
    workspace.run(net)
    return {name: workspace.fetch(found[name]) for name in blobs if name in found}


@pytest.mark.parametrize("factors", [["a", "b"], ["b", "a"]])
def test_mul_in_place_has_both_gradients(factors):
    a, b = normal(3), positive(3)
    found = gradients(lambda net: net.Mul(factors, "a"), a=a, b=b)
    assert_allclose(found["a"], b)
    assert_allclose(found["b"], a)


def test_a_square_in_place_has_no_gradient():
    with pytest.raises(Error, match="overwrites"):
        gradients(lambda net: net.Mul(["a", "a"], "a"), a=normal(3))


@pytest.mark.parametrize("output", ["a", "b"])
def test_where_in_place_has_both_gradients(output):
    blobs = {"pick": np.array([True, False]), "a": normal(2), "b": normal(2)}
    found = gradients(lambda net: net.Where(list(blobs), output), **blobs)
    assert_array_equal([found["a"], found["b"]], [[1, 0], [0, 1]])

"""What the samples cannot show: NaN and infinity, limits, and operators that work in place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from netrt import Error, core
from netrt.runtime import Workspace
from tests.operators.sample import define, int32, normal, normals, positive, run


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


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_logistic_loss_has_the_gradient_y_minus_t_at_any_logit(dtype):
    top = np.finfo(dtype).max
    logits = np.array([-np.inf, -top, -200, 0, 200, top, np.inf], dtype)[:, None]
    y, dy = np.array([0, 0, 0, 0.5, 1, 1, 1], dtype)[:, None], np.ones(7, dtype)
    for target in (0, 0.25, 1):
        t = np.full_like(logits, target)
        assert_array_equal(run("SigmoidCrossEntropyWithLogitsGradient", dy, logits, t), y - t)
        assert np.isfinite(run("SigmoidCrossEntropyWithLogits", logits[1:-1], t[1:-1])).all()


@pytest.mark.parametrize("start", [1.0, -1.0, 1.9990234375, 0.0, 2.0**-14, 1000.0])
@pytest.mark.parametrize("share", [-0.875, -0.01, 0.01, 0.5])
def test_stochastic_rounding_picks_a_neighbour_without_bias(start, share):
    param = np.full(40_000, start, np.float16)
    neighbour = np.nextafter(np.float16(start), np.float16(share * np.inf))
    gap = float(neighbour) - start
    inputs = np.ones_like(param), np.zeros(param.shape, np.float32), np.float32([-abs(share) * gap])
    _, moment, result = run("StochasticMomentumSGDUpdate", *inputs, param, outputs=3)
    assert (moment.dtype, result.dtype) == (np.float32, np.float16)
    assert set(result) == {start, neighbour}
    deviation = (abs(share) * (1 - abs(share)) / param.size) ** 0.5
    assert np.mean(result == neighbour) == pytest.approx(abs(share), abs=4 * deviation)


def test_one_value_per_channel_leaves_a_finite_running_variance():
    results = run("SpatialBN", normal(1, 2, 1, 1), *[np.ones(2)] * 4, outputs=5, momentum=0.5)
    assert_array_equal(results[2], [0.5, 0.5])


def test_pixels_that_tie_for_a_maximum_each_get_the_gradient():
    x, y = np.ones((1, 1, 3)), np.ones((1, 1, 2))
    assert_array_equal(run("MaxPoolGradient", x, y, y * [1, 4], kernel=2), [[[1, 5, 4]]])


def test_nan_is_the_maximum_and_never_accurate():
    scores = np.array([[1, np.nan, 2]])
    assert run("ArgMax", scores) == 1
    assert run("Accuracy", scores, int32(1)) == 0


@pytest.mark.parametrize("jit", ["never", "all"])
def test_a_uniform_fill_follows_its_limits_from_run_to_run(jit, caplog):
    workspace = Workspace(jit=jit)
    workspace.feed("x0", normal(2, 3))
    for low, high, expected in [(4, 4, [[4] * 3] * 2), (4, 3, np.zeros((0, 3))), (7, 7, 7)]:
        workspace.feed("x1", int32(low))
        workspace.feed("x2", int32(high))
        with caplog.at_level("INFO", "netrt.runtime"):
            workspace.run(define("UniformIntFill", 3))
        assert_array_equal(workspace.fetch("y0"), expected)
    assert "not compiled" not in caplog.text


def test_print_shows_the_first_elements(capsys):
    run("Print", int32([1, 2], [3, 4]), outputs=0, limit=3)
    assert capsys.readouterr().err == "'x0': int32[2, 2] 1 2 3 ...\n"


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


def test_a_float16_loss_and_an_unused_float16_output_have_gradients():
    found = gradients(lambda net: net.Sqr(net.Split("x", 2, axis=0)[0]), x=np.float16([3, 4]))
    assert_array_equal(found["x"], np.float16([6, 0]), strict=True)
    assert run("ConstantFill", np.float16([3]), value=1.0).dtype == np.float32


@pytest.mark.parametrize(
    "build",
    [
        lambda net: net.Gather([net.Scale("x", scale=1.0), "i"]),
        lambda net: net.Gather([net.EnsureDense("x"), "i"]),
        lambda net: net.Gather(["x", "i"], dense_gradient=1),
    ],
)
def test_sparse_gradients_are_made_dense_from_a_vector_of_indices(build):
    """Caffe2's SparseToDense takes no other."""
    net, workspace = core.Net("net"), Workspace()
    found = net.AddGradientOperators([build(net)])
    workspace.feed("x", normal(3, 2))
    workspace.feed("i", int32([0, 2], [2, 2]))
    workspace.run(net)
    assert_array_equal(workspace.fetch(found["x"]), [[1, 1], [0, 0], [3, 3]])
    (dense,) = (op for op in net.Proto().op if op.type == "SparseToDense")
    assert [workspace.fetch(name).shape for name in dense.input[:2]] == [(4,), (4, 2)]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_relu_and_its_gradient_treat_many_elements_like_few(dtype):
    """Large arrays take a faster way."""
    special = np.array([np.nan, -np.inf, -1, 0, 1, np.inf], dtype)
    x, dy = (grid.ravel() for grid in np.meshgrid(special, special))
    for name, inputs in [("Relu", [x]), ("ReluGradient", [x, dy])]:
        many = run(name, *(np.tile(each, 100) for each in inputs))
        assert_array_equal(many, np.tile(run(name, *inputs), 100), strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "use",
    [
        lambda n: run("SoftmaxWithLoss", normal(3, 300), n, outputs=2)[1],
        lambda n: run("LabelCrossEntropy", positive(3, 300), n),
        lambda n: run("OneHot", n, int32(400)),
        lambda n: run("LengthsToRanges", n + 100),
        lambda n: run("LengthsToShape", n[:1].repeat(300)),
        lambda n: run("AddPadding", normal(33, 1), n, padding_width=125),
        lambda n: run("UnpackSegments", n, normal(3, 300), max_length=300),
    ],
)
def test_narrow_labels_and_lengths_do_not_wrap_around(use, dtype):
    numbers = int32(3, 10, 20)
    assert_array_equal(use(numbers.astype(dtype)), use(numbers), strict=True)


def test_clip_between_crossed_limits_gives_the_upper_one():
    assert_array_equal(run("Clip", np.float32([0, 3]), min=2.0, max=1.0), [1, 1])


@pytest.mark.parametrize(("a", "b"), [((3,), (3, 3)), ((3, 3), (3,))])
def test_a_batch_product_with_a_vector_has_no_gradient(a, b):
    with pytest.raises(Error, match="matrices in a gradient"):
        gradients(lambda net: net.BatchMatMul(["a", "b"]), a=normal(*a), b=normal(*b))

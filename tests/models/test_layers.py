"""brew's layers with parameters, against references written as loops over NumPy."""

import itertools

import numpy as np
import pytest

from netrt import Error, ModelHelper, brew
from netrt.runtime import Workspace

ONES, ZEROS = ("ConstantFill", {"value": 1.0}), ("ConstantFill", {})
GAUSSIAN = ("GaussianFill", {})


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def run(model, jit="never", **feeds):
    workspace = Workspace(jit=jit)
    workspace.run(model.param_init_net)
    for name, value in feeds.items():
        workspace.feed(name, value)
    workspace.run(model.net)
    return workspace.fetch


def op_types(model):
    return [op.type for op in model.Proto().op]


def convolved(x, w, stride=1, pad=0):
    """Y, and the gradients of X and W if that of Y is all ones."""
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    height, width = ((padded.shape[axis] - w.shape[axis]) // stride + 1 for axis in (2, 3))
    y, dx, dw = np.zeros((len(x), len(w), height, width)), 0 * padded, 0 * w
    for i, j in np.ndindex(height, width):
        top, left = i * stride, j * stride
        window = np.s_[..., top : top + w.shape[2], left : left + w.shape[3]]
        y[:, :, i, j] = np.einsum("nchw,mchw->nm", padded[window], w)
        dx[window] += w.sum(0)
        dw += padded[window].sum(0)
    return y, dx[..., pad : pad + x.shape[2], pad : pad + x.shape[3]], dw


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize("jit", ["never", "all"])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("weight", [0, 1])
def test_affine_is_exact_on_zeros_and_ones(weight, bias, jit):
    model = ModelHelper()
    y = brew.affine(model, "x", "y", 37, 5, bias=bias, weight_init=[ZEROS, ONES][weight])
    gradients = model.AddGradientOperators([y])
    fetch = run(model, jit, x=np.ones((3, 37), np.float32))
    np.testing.assert_array_equal(fetch(y), np.full((3, 5), 37 * weight))
    np.testing.assert_array_equal(fetch(gradients["x"]), np.full((3, 37), 5 * weight))
    np.testing.assert_array_equal(fetch(gradients["y_w"]), np.full((5, 37), 3))


@pytest.mark.parametrize("weight", [0, 1])
@pytest.mark.parametrize(
    ("kernel", "stride", "pad", "jit"),
    [*itertools.product([1, 3, [2, 3]], [1, 2, 3], [0, 1, 2], ["never"]), (3, 2, 1, "all")],
)
def test_conv_block_is_exact_on_zeros_and_ones(weight, kernel, stride, pad, jit):
    model, x = ModelHelper(), np.ones((2, 3, 6, 7), np.float32)
    fill = [ZEROS, ONES][weight]
    y = brew.conv_block(model, "x", "y", 3, 4, kernel, stride=stride, pad=pad, weight_init=fill)
    gradients = model.AddGradientOperators([y])
    fetch = run(model, jit, x=x)
    expected = convolved(x, fetch("y_w"), stride, pad)
    assert (fetch("y_w") == weight).all()
    for blob, value in zip([y, gradients["x"], gradients["y_w"]], expected, strict=True):
        np.testing.assert_array_equal(fetch(blob), value)


BLOCKS = list(itertools.product([False, True], [False, True], [None, "relu"]))


def expect_block(model, fetch, product_type, product, axes, bias, batch_norm, activation):
    """The block holds just its operators and parameters, and computes what they say."""
    biased = bias and not batch_norm
    assert op_types(model) == [
        product_type,
        *["SpatialBN"] * batch_norm,
        *["Relu"] * bool(activation),
    ]
    assert model.params == ["y_w", *["y_b"] * biased, *["y_bn_s", "y_bn_b"] * batch_norm]
    expected = standardized(product, axes) if batch_norm else product + biased
    np.testing.assert_allclose(fetch("y"), expected.clip(0) if activation else expected, atol=2e-5)


@pytest.mark.parametrize("shape", [(6, 4), (5, 6, 4)])
@pytest.mark.parametrize(("bias", "batch_norm", "activation"), BLOCKS)
def test_affine(shape, bias, batch_norm, activation):
    model, x, axis = ModelHelper(), normal(*shape), len(shape) - 1
    options = {"bias": bias, "batch_norm": batch_norm, "activation": activation}
    y = brew.affine(model, "x", "y", 4, 3, bias_init=ONES, axis=axis, **options)
    fetch = run(model, x=x)
    kind = "FC" if (bias and not batch_norm) or axis != 1 else "MatMul"
    expect_block(model, fetch, kind, x @ fetch("y_w").T, tuple(range(axis)), **options)
    gradients = model.AddGradientOperators([y])
    assert run(model, x=x)(gradients["y_w"]).shape == (3, 4)


@pytest.mark.parametrize(("bias", "batch_norm", "activation"), BLOCKS)
def test_conv_block(bias, batch_norm, activation):
    model, x = ModelHelper(), normal(2, 3, 5, 6)
    options = {"bias": bias, "batch_norm": batch_norm, "activation": activation}
    brew.conv_block(model, "x", "y", 3, 4, 3, stride=2, pad=1, bias_init=ONES, **options)
    fetch = run(model, x=x)
    expect_block(model, fetch, "Conv", convolved(x, fetch("y_w"), 2, 1)[0], (0, 2, 3), **options)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("logistic", lambda z: 1 / (1 + np.exp(-z))),
        ("leaky_relu", lambda z: np.maximum(z, 0.01 * z)),
        ("Softmax", lambda z: np.exp(z) / np.exp(z).sum(-1, keepdims=True)),
        (brew.prelu, lambda z: np.maximum(z, 0.25 * z)),
    ],
)
def test_activations(activation, expected):
    model, x = ModelHelper(), normal(2, 5, 4)
    brew.affine(model, "x", "y", 4, 3, activation=activation, axis=2)
    fetch = run(model, x=x)
    np.testing.assert_allclose(fetch("y"), expected(x @ fetch("y_w").T), atol=1e-6)


def test_a_test_model_uses_the_statistics_that_training_kept():
    train, x = ModelHelper(), normal(50, 4) + 3
    test = ModelHelper(param_model=train, arg_scope={"is_test": True})
    for model in train, test:
        brew.spatial_bn(model, "x", "y", 4, init_scale=2, init_bias=1, momentum=0.0)
    train.net.AppendNet(test.net)
    assert train.GetComputedParams() == ["y_rm", "y_riv"]
    expected = 2 * (x - x.mean(0)) / x.std(0, ddof=1) + 1
    np.testing.assert_allclose(run(train, x=x)("y"), expected, atol=1e-4)


def test_instance_norm():
    model, x = ModelHelper(), normal(2, 3, 4, 5)
    y = brew.instance_norm(model, "x", "y", 3)
    assert (model.weights, model.biases) == (["y_s"], ["y_b"])
    np.testing.assert_allclose(run(model, x=x)(y), standardized(x, (2, 3)), atol=1e-5)


def image_net(order):
    model = ModelHelper(arg_scope={"order": order})
    y = brew.conv(model, "x", "a", 2, 4, [3, 1], bias_init=GAUSSIAN)
    y = brew.group_conv(model, brew.spatial_bn(model, y, "b", 4), "c", 4, 6, 1, group=2)
    y = brew.conv_transpose(model, brew.prelu(model, y, "d", 6), "e", 6, 3, 2, stride=2)
    y = brew.lrn(model, y, "f", size=3, alpha=0.5, beta=0.75)
    pooled = [
        pool(model, y, pool.__name__, kernel=2) for pool in (brew.max_pool, brew.average_pool)
    ]
    brew.merge(model, [*pooled, brew.conv_block(model, y, "g", 3, 1, 2)], "depth", "y")
    return model


def test_the_models_order_reaches_every_image_layer():
    def channels_last(array):
        return np.moveaxis(array, 1, -1) if array.ndim == 4 else array

    first, x = image_net("NCHW"), normal(2, 2, 5, 4)
    fetch = run(first, x=x)
    params = {str(param): channels_last(fetch(param)) for param in first.params}
    y = run(image_net("NHWC"), x=channels_last(x), **params)("y")
    assert y.shape == (2, 5, 7, 7)
    np.testing.assert_allclose(y, channels_last(fetch("y")), atol=1e-5)
    assert [fetch(w).shape for w in ("a_w", "c_w", "e_w")] == [
        (4, 2, 3, 1),
        (6, 2, 1, 1),
        (6, 3, 2, 2),
    ]


@pytest.mark.parametrize("kernel", [[2], [1, 2, 3]])
def test_convolutions_over_one_and_three_axes(kernel):
    model = ModelHelper()

    def negated(model, blob_out, inputs):
        inputs[1] = model.net.Negative(inputs[1])

    brew.conv_nd(model, "x", "y", 2, 1, kernel, ONES, transform_inputs=negated, no_bias=True)
    y = run(model, x=np.ones((1, 2, *kernel), np.float32))("y")
    assert (y.ndim, y.item()) == (2 + len(kernel), -2 * np.prod(kernel))


def test_elementwise_linear_starts_as_the_identity():
    model, x = ModelHelper(), normal(3, 4)
    brew.elementwise_linear(model, "x", "y", 4)
    assert model.params == ["y_w", "y_b"]
    np.testing.assert_array_equal(run(model, x=x)("y"), x)


@pytest.mark.parametrize(
    ("mode", "shapes", "widths", "axis"),
    [
        ("stack", [(3, 4), (3, 7)], [2, 5], 1),
        ("stack", [(2, 3, 4), (2, 3, 7)], [2, 5], 2),
        ("time", [(2, 3, 4), (5, 3, 7)], [6, 6], 0),
        ("depth", [(2, 3, 4, 4), (2, 1, 4, 4)], [2, 5], 1),
        ("sum", [(3, 4), (3, 7)], [6, 6], None),
    ],
)
def test_merged_branches_get_their_parts_of_the_gradient(mode, shapes, widths, axis):
    model = ModelHelper()
    for name, shape, width in zip("ab", shapes, widths, strict=True):
        if mode == "depth":
            brew.conv_block(model, f"{name}_in", name, shape[1], width, 3)
        else:
            brew.affine(model, f"{name}_in", name, shape[-1], width, axis=len(shape) - 1)
    y = brew.merge(model, ["a", "b"], mode)
    gradients = model.AddGradientOperators([model.net.Sqr(y)])
    fetch = run(model, a_in=normal(*shapes[0]), b_in=normal(*shapes[1]))
    parts = [fetch("a"), fetch("b")]
    np.testing.assert_array_equal(
        fetch(y), np.concatenate(parts, axis) if mode != "sum" else sum(parts)
    )
    for name in "ab":
        np.testing.assert_array_equal(
            fetch(gradients[name]), 2 * fetch(y if mode == "sum" else name)
        )


def test_images_of_any_size_stack_once_flattened():
    model, a, b = ModelHelper(), normal(2, 3, 2, 2), normal(2, 5)
    y = brew.merge(model, ["a", "b"], "stack", flatten=True)
    np.testing.assert_array_equal(run(model, a=a, b=b)(y), np.hstack([a.reshape(2, 12), b]))


@pytest.mark.parametrize("jit", ["never", "all"])
def test_binary_cross_entropy_has_the_gradient_y_minus_t_at_any_logit(jit):
    logits = np.float32([[-1e30, -200, -20, -1, 0, 1, 20, 200, 1e30]] * 3)
    targets = np.float32([[0], [1], [0.25]]).repeat(9, axis=1)
    model = ModelHelper()
    loss = brew.binary_cross_entropy(model, model.net.Sigmoid("z", "y"), "t", "loss")
    gradients = model.AddGradientOperators([loss])
    fetch = run(model, jit, z=logits, t=targets)
    np.testing.assert_allclose(fetch(gradients["z"]), fetch("y") - targets, atol=1e-7)
    expected = targets * np.logaddexp(0, -logits) + (1 - targets) * np.logaddexp(0, logits)
    np.testing.assert_allclose(fetch(loss), expected.sum(1), rtol=1e-6)


def test_accuracy():
    model = ModelHelper()
    share = brew.accuracy(model, ["scores", "labels"], "share", top_k=2)
    fetch = run(model, scores=np.float32([[3, 2, 1]] * 4), labels=np.int32([0, 1, 2, 1]))
    assert fetch(share) == 0.75


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: brew.conv(m, "x", "y", 3, 4, 1, group=2), "a group that divides 3 and 4"),
        (lambda m: brew.conv(m, "x", "y", 3, 4, [1]), "conv_nd takes others"),
        (lambda m: brew.conv(m, "x", "y", 3, 4, 1, order="CHWN"), "'NCHW' or 'NHWC'"),
        (lambda m: brew.conv_block(m, "x", "y", 3, 4, 1, strid=2), "did you mean 'stride'"),
        (lambda m: brew.affine(m, "x", "y", 3, 4, activation="rellu"), "did you mean 'relu'"),
        (lambda m: brew.merge(m, ["a", "b"], "concat"), "expected the mode"),
        (lambda m: brew.merge(m, "ab", "sum"), "a list of one or more"),
        (lambda m: brew.binary_cross_entropy(m, m.Tanh("z", "y"), "t", "loss"), "of a Sigmoid"),
        (lambda m: brew.binary_cross_entropy(m, m.Sigmoid("z", "z"), "t", "loss"), "overwritten"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(Error, match=message):
        build(ModelHelper())

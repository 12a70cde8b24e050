import numpy as np
import pytest

from netrt import Error, ModelHelper, brew, core
from netrt.runtime import Workspace

X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)


def run(model, *blobs):
    workspace = Workspace()
    workspace.feed("x", X)
    workspace.run(model.param_init_net)
    workspace.run(model.net)
    return [workspace.fetch(blob) for blob in blobs]


def last_arguments(model):
    return {argument.name: argument for argument in model.Proto().op[-1].arg}


@pytest.mark.parametrize(
    ("layer", "inputs", "options", "expected"),
    [
        (brew.relu, "x", {}, np.maximum(X, 0)),
        (brew.tanh, "x", {}, np.tanh(X)),
        (brew.softmax, "x", {}, np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        (brew.dropout, "x", {"is_test": True}, X),
        (brew.transpose, "x", {}, X.T),
        (brew.sub, ["x", "x"], {}, 0 * X),
        (brew.reduce_sum, "x", {"axes": [0]}, X.sum(0, keepdims=True)),
        (brew.arg_min, "x", {"axis": 1}, X.argmin(1, keepdims=True)),
        (brew.sum, ["x", "x"], {}, 2 * X),
        (brew.concat, ["x", "x"], {"axis": 0}, np.vstack([X, X])),
        (brew.depth_concat, ["x", "x"], {}, np.hstack([X, X])),
        (brew.mat_mul, ["x", "x"], {"trans_b": 1}, X @ X.T),
        (brew.batch_mat_mul, ["x", "x"], {"trans_a": 1}, X.T @ X),
    ],
)
def test_layers_without_parameters(layer, inputs, options, expected):
    model = ModelHelper()
    output = layer(model, inputs, "y", **options)
    (y,) = run(model, output)
    np.testing.assert_allclose(y, expected, rtol=1e-5)


def test_fc_names_fills_and_tags_its_parameters():
    model = ModelHelper()
    with core.NameScope("s"):
        brew.fc(
            model, core.BlobReference("x"), "y", 4, 2, bias_init=("ConstantFill", {"value": 3.0})
        )
    assert (model.weights, model.biases) == (["s/y_w"], ["s/y_b"])
    y, weight = run(model, "s/y", "s/y_w")
    assert weight.any()
    np.testing.assert_allclose(y, X @ weight.T + 3, rtol=1e-5)


def test_layer_norm():
    model = ModelHelper()
    outputs = brew.layer_norm(model, "x", "y", 4, initial_scale=2, initial_bias=1)
    y, mean, std = run(model, *outputs)
    assert model.params == ["y_scale", "y_bias"]
    np.testing.assert_allclose(std[:, 0], np.sqrt(X.var(1) + 1e-4), rtol=1e-5)
    np.testing.assert_allclose(y, 2 * (X - mean) / std + 1, atol=1e-5)


def test_iter_counts_runs():
    model, workspace = ModelHelper(), Workspace()
    counter = brew.iter(model, "count")
    workspace.run(model.param_init_net)
    for _ in range(3):
        workspace.run(model.net)
    np.testing.assert_array_equal(workspace.fetch(counter), [3])


def test_a_call_beats_the_inner_scope_beats_the_outer_beats_the_model():
    model = ModelHelper(arg_scope={"ratio": 0.125})

    def ratio(**options):
        brew.dropout(model, "x", "y", **options)
        return last_arguments(model)["ratio"].f

    with brew.arg_scope([brew.dropout], ratio=0.25) as outer:
        with brew.arg_scope(brew.dropout, ratio=0.5):
            assert (ratio(ratio=0.75), ratio()) == (0.75, 0.5)
        assert ratio() == 0.25
    assert ratio() == 0.125
    with brew.arg_scope(outer):
        assert ratio() == 0.25


def test_defaults_reach_only_their_helpers_and_yield_to_positional_arguments():
    model = ModelHelper(arg_scope={"is_test": True, "order": "NHWC"})
    with brew.arg_scope([brew.fc], dim_out=7):
        brew.fc(model, "x", "y", 4, 2)
        assert not last_arguments(model)
        brew.fc(model, "x", "z", 4)
        brew.concat(model, ["y", "z"], "joined")
    assert last_arguments(model)["order"].s == b"NHWC"
    assert [model.get_param_info(bias).shape for bias in model.biases] == [[2], [7]]


def test_a_registered_helper_takes_part_in_arg_scope():
    def scaled(model, blob_in, blob_out, by=1.0):
        return model.net.Scale(blob_in, blob_out, scale=by)

    assert not brew.has_helper(scaled)
    brew.Register(scaled)
    try:
        assert brew.has_helper("scaled")
        with pytest.raises(Error, match="exists already"):
            brew.Register(scaled)
        model = ModelHelper()
        with brew.arg_scope([brew.scaled], by=2.0):
            np.testing.assert_array_equal(run(model, brew.scaled(model, "x", "y"))[0], 2 * X)
    finally:
        del brew.scaled


def test_arg_scope_refuses_names():
    with pytest.raises(Error, match="expected helpers"), brew.arg_scope(["fc"], axis=2):
        pass

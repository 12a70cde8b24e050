import tracemalloc

import numpy as np
import pytest

import netrt
from netrt import Error, ModelHelper, brew, core, optimizer
from netrt.models.gradient_clipping import GradientClipping
from netrt.models.initializers import Initializer, PseudoFP16Initializer
from netrt.runtime import Workspace

START = np.random.default_rng(0).normal(size=(4, 3))
RATE = 0.1


def sgd(gradient, state, t, momentum=0.0, nesterov=True):
    state["v"] = momentum * state.get("v", 0) + RATE * gradient
    return momentum * state["v"] + RATE * gradient if nesterov else state["v"]


def adagrad(gradient, state, t, epsilon=1e-4):
    state["sum"] = state.get("sum", 0) + gradient**2
    return RATE * gradient / (np.sqrt(state["sum"]) + epsilon)


def adam(gradient, state, t, beta1=0.9, beta2=0.999):
    state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * gradient
    state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * gradient**2
    # The iteration blob is counted up before the update, which then adds one more.
    correction = np.sqrt(1 - beta2 ** (t + 1)) / (1 - beta1 ** (t + 1))
    return RATE * correction * state["m"] / (np.sqrt(state["v"]) + 1e-8)


def half_squares(rows):
    """A model whose loss is half the sum of squares of `w`, or of these rows of it."""
    model = ModelHelper()
    w = model.param_init_net.GivenTensorFill([], "w", shape=START.shape, values=START.ravel())
    model.params.append(w)
    used = w if rows is None else model.net.Gather([w, model.net.Const(rows, "rows")])
    total = model.net.SumElements(model.net.Mul([used, used]))
    model.AddGradientOperators([model.net.Scale(total, "loss", scale=0.5)])
    assert isinstance(model.param_to_grad[w], core.GradientSlice) == (rows is not None)
    return model


def train(model, steps, dtype=np.float32, **feeds):
    workspace = Workspace()
    for op in model.InitProto().op:
        workspace.run(op)
        if op.output == ["w"]:
            workspace.feed("w", START.astype(dtype))
    for name, value in feeds.items():
        workspace.feed(name, value)
    for _ in range(steps):
        workspace.run(model.net)
    assert workspace.fetch("w").dtype == dtype
    return workspace.fetch("w")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [None, [3, 0]])
@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (sgd, {}),
        (sgd, {"momentum": 0.5}),
        (sgd, {"momentum": 0.5, "nesterov": False}),
        (adagrad, {"epsilon": 0.25}),
        (adam, {"beta1": 0.5, "beta2": 0.75}),
    ],
)
def test_updates_follow_their_formulas(rule, options, rows, dtype):
    model = half_squares(rows)
    getattr(optimizer, f"build_{rule.__name__}")(model, RATE, **options)
    expected, state, touched = START.copy(), {}, rows or slice(None)
    for t in range(1, 4):
        expected[touched] -= rule(expected[touched], state, t, **options)
    np.testing.assert_allclose(train(model, 3, dtype), expected, rtol=1e-5, atol=1e-6)


def test_a_learning_rate_policy():
    model = half_squares(None)
    optimizer.build_sgd(model, RATE, policy="step", stepsize=2, gamma=0.5)
    shrink = np.prod([1 - RATE * 0.5 ** (t // 2) for t in range(1, 6)])
    np.testing.assert_allclose(train(model, 5), START * shrink, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [None, [3, 0], [1, 1, 1, 2]])
@pytest.mark.parametrize("limit", [0.5, 100])
def test_the_gradient_norm_is_clipped(limit, rows, dtype):
    model = half_squares(rows)
    optimizer.build_sgd(model, RATE, max_gradient_norm=limit)
    expected, mentions = START.copy(), np.bincount(rows or range(4), minlength=4)[:, None]
    for _ in range(3):
        gradient = expected * mentions
        expected -= RATE * gradient * min(1, limit / np.linalg.norm(gradient))
    np.testing.assert_allclose(train(model, 3, dtype), expected, atol=1e-6)


def test_an_injected_rate_scales_the_step():
    model = half_squares(None)
    optimizer.build_sgd(model, RATE, max_gradient_norm=100, allow_lr_injection=True)
    trained = train(model, 1, lr_injection=np.float32([2]))
    np.testing.assert_allclose(trained, START * (1 - 2 * RATE), rtol=1e-5)


def test_a_parameter_may_have_its_own_optimizer():
    model = half_squares(None)
    model.get_param_info("w").optimizer = optimizer.SgdOptimizer(0.5)
    optimizer.build_sgd(model, RATE)
    np.testing.assert_allclose(train(model, 1), START / 2, rtol=1e-5)


def test_the_state_has_the_names_of_checkpoints():
    local, shared = optimizer.build_adam(half_squares(None), RATE).get_auxiliary_parameters()
    assert (local, shared) == (["w_first_moment", "w_second_moment"], ["optimizer_iteration"])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: optimizer.build_sgd(ModelHelper(), RATE), "AddGradientOperators"),
        (lambda: optimizer.build_sgd(half_squares(None), -1), "learning rate"),
        (lambda: optimizer.build_adam(half_squares(None), RATE, 0), "max_gradient_norm"),
        (lambda: optimizer.build_adagrad(half_squares([0]), RATE, decay=0.9), "decay must be 1"),
        (lambda: optimizer.build_sgd(half_squares(None), RATE, step_size=2), "stepsize"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(Error, match=message):
        build()


def mentions_of(rows):
    """How many times each row of `w` is in the loss, which is its gradient over itself."""
    return np.bincount(np.ravel(range(4) if rows is None else rows), minlength=4)[:, None]


ROWS = [None, [3, 0], [[1, 1], [1, 2]]]


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("momentum", [0, 0.5])
def test_rms_prop(rows, momentum):
    model = half_squares(rows)
    optimizer.build_rms_prop(model, RATE, decay=0.75, momentum=momentum, epsilon=0.125)
    expected, squares, step = START.copy(), 0, 0
    for _ in range(3):
        gradient = expected * mentions_of(rows)
        squares = 0.75 * squares + 0.25 * gradient**2
        step = RATE * (momentum * step + gradient / np.sqrt(squares + 0.125))
        expected -= step
    np.testing.assert_allclose(train(model, 3), expected, atol=1e-6)


@pytest.mark.parametrize("aggregator", ["sum", "mean"])
def test_repeated_rows_may_be_joined_before_the_update(aggregator):
    rows = [[1, 1], [1, 2]]
    model = half_squares(rows)
    optimizer.build_adagrad(model, RATE, epsilon=0.25, sparse_dedup_aggregator=aggregator)
    gradient = START * (mentions_of(rows) if aggregator == "sum" else mentions_of(rows) > 0)
    expected = START - adagrad(gradient, {}, 1, epsilon=0.25)
    np.testing.assert_allclose(train(model, 1), expected, atol=1e-6)


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("is_weight", [True, False])
def test_weights_decay_once_in_each_row_that_is_used(rows, is_weight):
    model = half_squares(rows)
    model.weights += model.params * is_weight
    brew.add_weight_decay(model, 0.25)
    optimizer.build_sgd(model, RATE)
    gradient = START * (mentions_of(rows) + 0.25 * is_weight * (mentions_of(rows) > 0))
    np.testing.assert_allclose(train(model, 1), START - RATE * gradient, atol=1e-6)


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(
    ("options", "clipped"),
    [
        ({"clip_threshold": 0.5}, lambda g: g * 0.5 / np.linalg.norm(g)),
        ({"clip_threshold": 100}, lambda g: g),
        ({"clip_norm_type": "l1_norm"}, lambda g: g * 0.1 / np.abs(g).sum()),
        (
            {"use_parameter_norm": True, "compute_norm_ratio": True},
            lambda g: g * 0.1 * np.linalg.norm(START) / np.linalg.norm(g),
        ),
        ({"blobs_to_exclude": ["w"]}, lambda g: g),
        ({"grad_clip_method": "by_value", "clip_max": 0.5}, lambda g: g.clip(-1, 0.5)),
    ],
)
def test_a_sparse_gradient_is_clipped_like_the_dense_one(rows, options, clipped):
    model = half_squares(rows)
    clip = GradientClipping(**{"grad_clip_method": "by_norm", **options})
    clip(model.net, model.param_init_net, grad_map=model.param_to_grad)
    optimizer.build_sgd(model, 1.0)
    expected = START - clipped(START * mentions_of(rows))
    np.testing.assert_allclose(train(model, 1), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grad_clip_method": "by_size"}, "'by_norm' or 'by_value'"),
        ({"clip_norm_type": "l3_norm"}, "'l1_norm' or 'l2_norm'"),
        ({"clip_threshold": 0}, "above 0"),
        ({"clip_min": 2}, "clip_min <= clip_max"),
        ({"blobs_to_include": ["ww"]}, "'ww' has no gradient; did you mean 'w'"),
    ],
)
def test_bad_clipping(options, message):
    model = half_squares(None)
    with pytest.raises(Error, match=message):
        clip = GradientClipping(**{"grad_clip_method": "by_norm", **options})
        clip(model.net, grad_map=model.param_to_grad)


def test_parameters_that_are_added_to_each_other_decay_apart():
    model = ModelHelper()
    ones = Initializer("ConstantFill", value=1.0)
    params = [model.create_param("w", [1], ones, "WEIGHT"), model.create_param("b", [1], ones)]
    model.AddGradientOperators([model.net.Sum(params, "loss")])
    optimizer.add_weight_decay(model, 0.5)
    workspace = Workspace()
    workspace.run(model.param_init_net)
    workspace.run(model.net)
    assert [workspace.fetch(model.param_to_grad[p]).item() for p in params] == [1.5, 1]


def test_the_injected_rate_of_the_current_workspace():
    model = half_squares(None)
    optimizer.build_sgd(model, RATE, allow_lr_injection=True)
    with netrt.workspace.WorkspaceGuard("injection"):
        netrt.workspace.RunNetOnce(model.param_init_net)
        optimizer.set_lr_injection(optimizer.get_lr_injection().item() * 2)
        netrt.workspace.RunNetOnce(model.net)
        np.testing.assert_allclose(netrt.workspace.FetchBlob("w"), START * 0.8, rtol=1e-5)


def descend_in_float16(sparse, steps, **options):
    """From ones, with a gradient of one and a rate of a fiftieth of float16's spacing there."""
    model, workspace = ModelHelper(), Workspace()
    w = model.create_param("w", [4000, 1], PseudoFP16Initializer("ConstantFill", value=1.0))
    used = model.net.Gather([w, model.net.Const(np.arange(4000))]) if sparse else w
    types = {"from_type": core.DataType.FLOAT16, "to": core.DataType.FLOAT}
    model.AddGradientOperators([model.net.Cast(used, "loss", **types)])
    optimizer.build_sgd(model, 1e-5, nesterov=False, **options)
    workspace.run(model.param_init_net)
    for _ in range(steps):
        workspace.run(model.net)
    assert workspace.fetch(w).dtype == np.float16
    return workspace.fetch(w).astype(np.float64)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("momentum", [0, 0.5])
def test_tiny_steps_add_up_only_with_stochastic_rounding(sparse, momentum):
    assert (descend_in_float16(sparse, 50, momentum=momentum) == 1).all()
    rounded = descend_in_float16(sparse, 50, momentum=momentum, stochastic_round=True)
    exact = sum(1e-5 * momentum**age * (50 - age) for age in range(50))
    assert 1 - rounded.mean() == pytest.approx(exact, abs=4 * rounded.std() / 4000**0.5)
    again = descend_in_float16(sparse, 50, momentum=momentum, stochastic_round=True)
    np.testing.assert_array_equal(rounded, again)


@pytest.mark.parametrize("jit", ["never", "all"])
@pytest.mark.parametrize("rule", ["sgd", "adagrad", "adam", "rms_prop"])
def test_a_sparse_step_allocates_nothing_like_its_table(rule, jit):
    model, workspace = ModelHelper(), Workspace(jit=jit)
    table = model.create_param("w", [100_000, 8], Initializer("ConstantFill", value=1.0), "WEIGHT")
    model.AddGradientOperators([model.net.Tanh(model.net.Gather([table, "rows"]))])
    optimizer.add_weight_decay(model, 0.1)
    GradientClipping("by_value")(model.net, grad_map=model.param_to_grad)
    getattr(optimizer, f"build_{rule}")(model, RATE, max_gradient_norm=1)
    workspace.feed("rows", [5, 7, 5])
    workspace.run(model.param_init_net)
    step = workspace.create_net(model.net)
    step.run()  # which compiles, and takes the tables as its own
    tracemalloc.start()
    try:
        step.run()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < workspace.fetch(table).nbytes / 10
    assert np.flatnonzero(workspace.fetch(table)[:, 0] != 1).tolist() == [5, 7]

import numpy as np
import pytest

from netrt import Error, ModelHelper, core, optimizer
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

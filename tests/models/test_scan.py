import numpy as np
import pytest

import netrt
from netrt import ModelHelper, core, functions, rnn_cell, scan
from netrt.functions import split, tanh
from netrt.models.model_helper import ExtractPredictorNet
from netrt.runtime import Workspace
from tests.models.sequence_trial import (
    MASK,
    ROWS,
    STEPS,
    Run,
    assert_all_close,
    assert_equal_runs,
    normal,
    sigmoid,
)

FEEDS = {
    "x": normal(STEPS, ROWS, 4),
    "y": normal(STEPS, ROWS, 4, seed=1),
    "h0": normal(ROWS, 4),
    "w": normal(4, 4),
    "b": normal(4),
    "mask": MASK,
}
X, Y, H0, W, B = (FEEDS[name] for name in ("x", "y", "h0", "w", "b"))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


EXPRESSIONS = {
    "numbers": (lambda x: (1 - x) * 2 + 3 / (x**2 + 1) - x / 4, None),
    "unary": (lambda x: -(abs(x) ** 1.5), None),
    "arrays": (lambda x: np.float64(2) * x @ x.T @ x, None),
    "blobs": (lambda x: core.BlobReference("b") + x @ "w" - "b" * x, lambda x: B + x @ W - B * x),
    "listed": (lambda x: functions.concat(split(x, 2)[::-1]), lambda x: np.roll(x, 2, -1)),
    "chosen": (
        lambda x: functions.apply("Where", functions.apply("GT", x, 0), x, 2 * x),
        lambda x: np.where(x > 0, x, 2 * x),
    ),
    "activations": (
        lambda x: functions.sigmoid(x) + tanh(x) * functions.relu(x),
        lambda x: sigmoid(x) + np.tanh(x) * np.maximum(x, 0),
    ),
    "powers": (
        lambda x: functions.log(functions.sqrt(functions.exp(x) + 1)),
        lambda x: np.log1p(np.exp(x)) / 2,
    ),
    "extrema": (
        lambda x: functions.maximum(x, 0.25) + functions.minimum(x, x * x),
        lambda x: np.maximum(x, 0.25) + np.minimum(x, x * x),
    ),
    "rows": (
        lambda x: functions.softmax(x) * functions.sum(x) - functions.mean(x),
        lambda x: softmax(x) * x.sum(1, keepdims=True) - x.mean(1, keepdims=True),
    ),
    "pieces": (lambda x: functions.concat(*split(x, [1, 3])[::-1]), lambda x: np.roll(x, -1, 1)),
    "operator": (
        lambda x: functions.apply("LeakyRelu", x, alpha=0.5),
        lambda x: np.where(x > 0, x, x / 2),
    ),
}


@pytest.mark.parametrize(("expression", "reference"), EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_arithmetic_and_functions(expression, reference):
    run = Run(lambda model: scan(model, expression, "x", []), FEEDS)
    assert_all_close(run.outputs, [np.stack([(reference or expression)(x) for x in X])])
    run.check_gradients()


def test_numbers_take_the_type_of_float16():
    feeds = {"x": X.astype(np.float16)}
    run = Run(lambda model: scan(model, lambda x: 1 - x / 2, "x", []), feeds, dtype=np.float16)
    assert_all_close([*run.outputs, run.gradients["x"]], [1 - feeds["x"] / 2, run.seeds[0] / -2])


def test_stop_gradient():
    run = Run(lambda model: scan(model, lambda x: x * functions.stop_gradient(x), "x", []), FEEDS)
    assert_all_close([run.gradients["x"]], [run.seeds[0] * X])


def mixing(x, y, h, total, w):
    h = tanh(x * y + h @ w.T + "b")
    return h, total + h, functions.sum(h * y), x, h


def several(model, second="y", **options):
    return scan(model, mixing, ["x", second], ["h0", "b"], ["w"], **options)


@pytest.mark.parametrize("second", ["y", "x"])
def test_several_sequences_states_and_outputs(second):
    run = Run(lambda model: several(model, second), FEEDS)
    h, hs = H0, []
    for x, y in zip(X, FEEDS[second], strict=True):
        hs.append(h := np.tanh(x * y + h @ W.T + B))
    hs = np.stack(hs)
    totals, products = B + hs.cumsum(0), (hs * FEEDS[second]).sum(2, keepdims=True)
    assert_all_close(run.outputs, [hs, hs[-1:], totals, totals[-1:], products, X, hs])
    run.check_gradients()


def test_outputs_are_zero_at_masked_steps_and_follow_the_inputs_order():
    def build(model):
        return several(model, mask="mask", go_backwards=True)

    on = MASK[..., None] != 0
    run = Run(build, FEEDS)
    assert_all_close(run.outputs[-2:], [X * on, run.outputs[0] * on])
    run.check_gradients()
    spoiled = {name: np.where(on, FEEDS[name], np.nan) for name in "xy"}
    assert_equal_runs(Run(build, FEEDS | spoiled, "always"), run)


def test_truncation_reaches_outputs():
    gradient = Run(lambda model: several(model, truncate_gradient=2), FEEDS).gradients["x"]
    assert not gradient[:-2].any()
    assert gradient[-2:].all()


@pytest.mark.parametrize("jit", ["never", "always"])
def test_no_steps(jit):
    run = Run(several, FEEDS | {"x": X[:0], "y": Y[:0]}, jit)
    assert [y.shape for y in run.outputs[-3:]] == [(0, ROWS, 1), (0, ROWS, 4), (0, ROWS, 4)]
    assert_all_close([run.gradients["h0"]], [run.seeds[1][0]])


def test_integer_sequences_and_a_sequence_that_is_also_a_constant():
    def step(ids, x, h, table, whole):
        overall = functions.apply("ReduceFrontMean", whole)
        return tanh(functions.apply("Gather", table, ids) + x * overall + h)

    ids = np.where(MASK, np.arange(ROWS) % 4, 99).astype(np.int32)
    run = Run(
        lambda model: scan(model, step, ["ids", "x"], "h0", ["w", "x"], mask="mask"),
        FEEDS | {"ids": ids},
    )
    assert_all_close([run.outputs[0][0, 1]], [np.tanh(W[1] + X[0, 1] * X[:, 1].mean(0) + H0[1])])
    run.check_gradients()


def test_a_plain_net_a_name_scope_two_uses_and_a_width_for_a_state():
    def running_sum(x, total):
        return total + x * np.arange(4, dtype=np.float32)

    net, workspace = core.Net("net"), Workspace()
    with core.NameScope("outer"):
        once, _ = scan(net, running_sum, "x", 4)
        twice, _ = scan(net, running_sum, once, 4, forward_only=True)
    workspace.feed("outer/x", np.ones((3, 2, 4), np.float32))
    workspace.run(net)
    assert str(once) == "outer/running_sum/step/total_next_all"
    assert workspace.fetch(once)[:, 0, 2].tolist() == [2, 4, 6]
    assert workspace.fetch(twice)[:, 0, 2].tolist() == [4, 12, 24]


def test_a_predictor_with_a_renamed_output():
    run = Run(several, FEEDS)
    output = run.blobs[4]
    net, _ = ExtractPredictorNet(run.model.Proto(), ["x", "y"], [output], renames={output: "out"})
    run.workspace.run(net)
    assert_all_close([run.workspace.fetch("out")], [run.outputs[4]])


@pytest.mark.parametrize("jit", ["never", "always"])
@pytest.mark.parametrize(
    "change",
    [
        lambda c: functions.concat(c, c),
        lambda c: c.T,
        functions.sum,
        lambda c: functions.apply("FlattenToVec", c),
        lambda c: functions.apply("Cast", c, to=core.DataType.INT32),
    ],
)
def test_a_state_that_changes_is_named(change, jit):
    net, workspace = core.Net("net"), Workspace(jit=jit)
    scan(net, lambda x, h, cell: (h + x, change(cell)), "x", ["h0", "h0"], forward_only=True)
    for name, value in FEEDS.items():
        workspace.feed(name, value)
    with pytest.raises(netrt.Error, match=r"state 'cell' must keep its shape.*float64\[1, 5, 4\]"):
        workspace.run(net)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: x, r"1 sequences, 2 states and 0 constants.*\(x\)"),
        (lambda x, h, c: h, "the next h, c, got 1"),
        (lambda x, h, c: None, "return values"),
        (lambda x, h, c: (h, 0.0), "return values"),
        (lambda x, h, c: (h if x else c, c), "no truth value"),
        (lambda x, h, c: (h * tanh("w"), c), "constants"),
        (lambda x, h, c: (h + None, c), "got NoneType"),
        (lambda x, h, c: ((x == 0) * h, c), "no comparisons"),
        (lambda x, h, c: ((x != 0) * h, c), "no comparisons"),
        (lambda x, h, c: (max(x, h), c), "no comparisons"),
        (lambda x, h, c: (x[:, :2], c), "split"),
        (lambda x, h, c: (2**x, c), "exponent"),
        (lambda x, h, c: (x.tanh(), c), "netrt.functions"),
        (rnn_cell.LSTMCell(4, 4, 0.0, False), "apply_over_sequence"),
    ],
)
def test_bad_steps(step, message):
    with pytest.raises(netrt.Error, match=message):
        scan(ModelHelper(), step, "x", ["h0", "c0"])


@pytest.mark.parametrize(
    "alone",
    [lambda w: 1 - w, lambda w: 1 + w, lambda w: w + w, lambda w: w * 0.5, abs, lambda w: w.T],
)
def test_arithmetic_on_an_outer_blob_alone_points_to_constants(alone):
    with pytest.raises(netrt.Error, match=r"the blob 'w' .* `constants`"):
        scan(ModelHelper(), lambda x, h: h * alone(core.BlobReference("w")), "x", 4)


@pytest.mark.parametrize("state", [0, -1, None, 2.5, np.zeros(4)])
def test_bad_states(state):
    with pytest.raises(netrt.Error, match="a blob or a positive width as the state 'scan/h'"):
        scan(ModelHelper(), lambda x, h: h, "x", [state])


@pytest.mark.parametrize("jit", ["never", "always"])
def test_sequences_of_unequal_length_are_refused(jit):
    net, workspace = core.Net("net"), Workspace(jit=jit)
    _, total = scan(net, lambda x, y, h: h + x * y, ["x", "y"], np.int64(4), forward_only=True)

    def run(x_steps, y_steps):
        workspace.feed("x", np.ones((x_steps, 2, 4), np.float32))
        workspace.feed("y", np.ones(y_steps, np.float32))
        workspace.run(net)
        return workspace.fetch(total)

    for steps in 3, 7:
        assert (run(steps, steps) == steps).all()
    for steps in 6, 8:
        with pytest.raises(netrt.Error, match="x, y must have the same number of steps"):
            run(7, steps)


def tanh_by_time(x, w, u, b, h0, dh_all):
    """The states, and the gradients of W, U, b, x and h0 by back-propagation through time."""
    hs = [h0]
    for row in x:
        hs.append(np.tanh(row @ w.T + hs[-1] @ u.T + b))
    dw, du, db, dx, dh = 0 * w, 0 * u, 0 * b, 0 * x, 0 * h0
    for t in reversed(range(len(x))):
        dz = (dh + dh_all[t]) * (1 - hs[t + 1] ** 2)
        dw, du, db, dx[t], dh = dw + dz.T @ x[t], du + dz.T @ hs[t], db + dz.sum(0), dz @ w, dz @ u
    return np.stack(hs[1:]), dw, du, db, dx, dh


@pytest.mark.parametrize("jit", ["never", "always"])
@pytest.mark.parametrize("last_step_only", [False, True])
@pytest.mark.parametrize("given", [False, True])
def test_the_plain_cell_equals_back_propagation_through_time(given, last_step_only, jit):
    def build(model):
        initial = ["h0"] if given else None
        layer = rnn_cell.BasicRNN(model, "x", None, initial, 4, 3, last_step_only=last_step_only)
        return layer[:1]

    h0 = normal(ROWS, 3, dtype=np.float32)
    start = {"h0": h0} if given else {"initial_hidden_state": np.zeros(3, np.float32)}
    run = Run(build, {"x": X.astype(np.float32)} | start, jit, np.float32)
    p = {name: value.astype(np.float64) for name, value in run.feeds.items()}
    dh_all = np.zeros((STEPS, ROWS, 3))
    dh_all[-len(run.seeds[0]) :] = run.seeds[0]
    hs, dw, du, db, dx, dh0 = tanh_by_time(
        p["x"], p["i2h_w"], p["gates_t_w"], p["i2h_b"] + p["gates_t_b"], given * h0, dh_all
    )
    np.testing.assert_allclose(run.outputs[0], hs[-1:] if last_step_only else hs, 0, 1e-5)
    expected = {"i2h_w": dw, "gates_t_w": du, "i2h_b": db, "gates_t_b": db, "x": dx}
    expected |= dict.fromkeys(start, dh0 if given else dh0.sum(0))
    assert run.gradients.keys() == expected.keys()
    for name, gradient in expected.items():
        np.testing.assert_allclose(run.gradients[name], gradient, 0, 1e-5, err_msg=name)

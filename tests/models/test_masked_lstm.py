import logging

import numpy as np
import pytest

import netrt
from netrt import rnn_cell, scan
from netrt.functions import sigmoid, split, tanh
from tests.models.sequence_trial import (
    LENGTHS,
    MASK,
    ROWS,
    STEPS,
    Run,
    assert_all_close,
    assert_equal_runs,
    normal,
)

INPUT, WIDTH = 4, 3
SHAPES = {
    "X": (STEPS, ROWS, INPUT),
    "W": (INPUT, 4 * WIDTH),
    "W_re": (WIDTH, 4 * WIDTH),
    "W_att": (WIDTH, 4 * WIDTH),
    "b": (4 * WIDTH,),
    "c0": (ROWS, WIDTH),
    "y0": (ROWS, WIDTH),
}
FEEDS = {
    name: 0.5 * normal(*shape, seed=seed, dtype=np.float32)
    for seed, (name, shape) in enumerate(SHAPES.items())
} | {"index": MASK}
both_ways = pytest.mark.parametrize("jit", ["never", "always"])


def run(build, jit="never", **feeds):
    return Run(build, FEEDS | feeds, jit, np.float32)


def projected(model):
    return model.FCTransposed(["X", "W", "b"], "Z", axis=2)


def fused(model, z=None, w_re="W_re", y0=("y0",)):
    y, _, d = model.MaskedLSTM([z or projected(model), w_re, "c0", "index", *y0], ["Y", "H", "d"])
    return y, d


@both_ways
def test_it_equals_the_same_lstm_written_with_scan(jit):
    def step(x, y, c):
        i, f, o, g = split(x @ "W" + y @ "W_re" + "b", 4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        return sigmoid(o) * tanh(c), c

    def written(model):
        y, _, _, d = scan(model, step, "X", ["y0", "c0"], mask="index", masked_output="zero")
        return y, model.Squeeze(d, "d", dims=[0])

    operator = run(fused, jit)
    assert operator.gradients.keys() == {"X", "W", "W_re", "b", "c0", "y0"}
    assert_equal_runs(operator, run(written, jit), 3e-5, 1e-6)


@both_ways
def test_a_cell_that_adds_a_product_equals_it_with_the_sum_of_the_weights(jit):
    def added(model):
        w_att = model.net.AddExternalInput("W_att")
        cell = rnn_cell.CustomLSTMCell(INPUT, WIDTH, 0.0, False, gate_function=lambda y: y @ w_att)
        model.init_params = False
        model.Transpose("W", "i2h_w"), model.Transpose("W_re", "gates_t_w")
        model.Copy("b", "i2h_b"), model.ConstantFill("b", "gates_t_b", value=0.0)
        y, (*_, d) = cell.apply_over_sequence(
            model, "X", None, ["y0", "c0"], mask="index", masked_output="zero"
        )
        model.params.clear()  # they are computed above
        return y, model.Squeeze(d, "d", dims=[0])

    summed = run(lambda model: fused(model, w_re=model.Add(["W_re", "W_att"], "W_sum")), jit)
    assert_equal_runs(run(added, jit), summed, 1e-4, 1e-6)


@both_ways
def test_y0_equals_adding_its_product_to_the_first_step(jit):
    def folded(model):
        first = model.Mul([model.MatMul(["y0", "W_re"], "product"), "is_first"], "first")
        return fused(model, model.Add([projected(model), model.Copy(first, "term")], "Z0"), y0=())

    is_first = (np.arange(STEPS) == 0).astype(np.float32)[:, None, None]
    without = run(folded, jit, is_first=is_first)
    del without.gradients["is_first"]
    assert_equal_runs(without, run(fused, jit), 1e-4, 1e-6)


def test_it_skips_nan_and_compiles_once_for_any_length(caplog):
    def build(model):
        return fused(model, "Z")

    z = normal(STEPS, ROWS, 4 * WIDTH, dtype=np.float32)
    spoiled = np.where(MASK[..., None], z, np.nan)
    caplog.set_level(logging.INFO, "netrt.runtime")
    compiled, clean = run(build, "always", Z=spoiled), run(build, Z=z)
    for steps in (STEPS, 2, 4):
        compiled.run(Z=spoiled[:steps], index=MASK[:steps])
        clean.run(Z=z[:steps], index=MASK[:steps])
        assert_equal_runs(compiled, clean, 3e-5, 1e-6)
    assert [message.split()[0] for message in caplog.messages] == ["compiled"]


@pytest.mark.parametrize("name", ["W_re", "c0", "y0", "index"])
def test_a_wrong_shape_is_named(name):
    with pytest.raises(netrt.Error, match=f"expected {name} of shape"):
        run(fused, **{name: FEEDS[name][1:]})


@pytest.mark.parametrize("drop_states", [False, True])
def test_a_gate_function_with_a_parameter_and_a_state(drop_states):
    def cell(model):
        v = model.create_param(
            "v", [WIDTH, 4 * WIDTH], netrt.models.initializers.Initializer("XavierFill")
        )
        lstm = rnn_cell.CustomLSTMCell(
            INPUT,
            WIDTH,
            0.0,
            False,
            drop_states,
            gate_function=lambda h, total: (total @ v, total + h),
            own_states={"total": WIDTH},
            name="rnn",
        )
        return lstm.apply_over_sequence(model, "X", "lengths")[1]

    result = Run(cell, {"X": normal(STEPS, ROWS, INPUT), "lengths": LENGTHS})
    hidden, totals = result.outputs[0], result.outputs[4]
    first = [result.params[f"rnn/initial_{name}_state"] for name in ("hidden", "total")]
    running = (np.arange(STEPS)[:, None] < LENGTHS)[..., None]
    previous = np.concatenate([np.broadcast_to(first[0], (1, ROWS, WIDTH)), hidden[:-1]])
    expected = first[1] + np.cumsum(previous * running, 0)
    assert_all_close([totals], [expected * running if drop_states else expected])
    assert result.gradients["v"].all()
    result.check_gradients()

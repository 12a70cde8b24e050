"""What must not reach a gradient, what it must not cost, and states that are matrices."""

import numpy as np
import pytest

import netrt
from netrt import ModelHelper, functions, rnn_cell, scan
from netrt.runtime import Workspace
from tests.compiler.harness import assert_same, normal

both_engines = pytest.mark.parametrize("jit", ["never", "always"])
LENGTHS = np.array([4, 0, 2], np.int32)
IS_VALID = np.arange(4)[:, None] < LENGTHS


def gradients(model, output, wrt, jit, **feeds):
    found = model.AddGradientOperators([model.net.SumElements(model.net.Sqr(output), "loss")])

    def run(**changed):
        workspace = Workspace(jit=jit, seed=0)
        workspace.run(model.param_init_net)
        for name, value in (feeds | changed).items():
            workspace.feed(name, value)
        workspace.run(model.net)
        return [workspace.fetch(name) for name in (output, *(found[x] for x in wrt))]

    return run


@both_engines
@pytest.mark.parametrize("cell", [rnn_cell.LSTMCell, rnn_cell.GRUCell])
def test_nan_beyond_the_lengths_reaches_no_gradient(cell, jit):
    model, x = ModelHelper("m"), normal(4, 3, 5)
    output, _ = cell(5, 6, name="cell").apply_over_sequence(model, "x", "lengths")
    run = gradients(model, output, ["x", *model.params], jit, x=x, lengths=LENGTHS)
    for got, wanted in zip(run(x=np.where(IS_VALID[..., None], x, np.nan)), run(), strict=True):
        assert np.isfinite(got).all()
        assert_same(got, wanted)


@both_engines
def test_a_step_that_is_singular_at_zero(jit):
    model, x, w = ModelHelper("m"), np.exp(normal(4, 3, 5)), normal(5, 5)
    _, last = scan(model, lambda x, h: h + functions.log(x) @ "w", "x", 5, seq_lengths="lengths")
    y, dw = gradients(model, last, ["w"], jit, x=x, w=w, lengths=LENGTHS)()
    logs = np.where(IS_VALID[..., None], np.log(x), 0).sum(0)
    assert_same(dw, logs.T @ (2 * y[0]))


def test_an_export_leaves_the_filling_behind(tmp_path):
    model, workspace = ModelHelper("m"), Workspace()
    output, _ = rnn_cell.LSTMCell(5, 6, name="cell").apply_over_sequence(model, "x", "lengths")
    workspace.run(model.param_init_net)
    netrt.export(model, tmp_path, ["x", "lengths"], [output], workspace=workspace)
    assert b"Padding" not in (tmp_path / "predict_net.pb").read_bytes()


def test_a_truncated_gradient_takes_only_its_own_steps():
    model = ModelHelper("m")
    _, last = scan(model, lambda x, h: functions.tanh(x + h @ "w"), "x", 5, truncate_gradient=3)
    run = gradients(model, last, ["w"], "never", x=normal(40, 2, 5), w=normal(5, 5))
    with netrt.profile() as profile:
        run()
    assert sum(event.name.startswith("TanhGradient") for event in profile.events) == 3


@both_engines
@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("start", ["s0", (3, 3)])
def test_a_state_may_be_a_matrix(start, rows, jit):
    def step(k, s):
        s = 0.5 * s.mT @ "w" + k[:, :, None] * k[:, None]
        return s, s @ k[..., None]

    model, x, w = ModelHelper("m"), normal(4, rows, 3, dtype=float), normal(3, 3, dtype=float)
    s0 = normal(rows, 3, 3, dtype=float) * (start == "s0")
    if start != "s0":
        x, w, s0 = (each.astype(np.float32) for each in (x, w, s0))

    def reference(w):
        s, ys = s0, []
        for k in x.astype(float):
            s = 0.5 * s.swapaxes(1, 2) @ w + k[:, :, None] * k[:, None]
            ys.append(s @ k[..., None])
        return np.stack(ys)

    y, dw = gradients(model, scan(model, step, "x", [start])[2], ["w"], jit, x=x, w=w, s0=s0)()
    np.testing.assert_allclose(y, reference(w), rtol=1e-4, atol=1e-5)
    nudge = 1e-6 * normal(3, 3, dtype=float, seed=1)
    slope = ((reference(w + nudge) ** 2).sum() - (reference(w - nudge) ** 2).sum()) / 2
    np.testing.assert_allclose((dw * nudge).sum(), slope, rtol=1e-3)

import logging

import numpy as np
import pytest

import netrt
from netrt import ModelHelper, rnn_cell
from netrt.functions import sigmoid as logistic
from netrt.functions import split, tanh
from netrt.runtime import Workspace
from tests.models.sequence_trial import (
    LENGTHS,
    MASK,
    RESETS,
    ROWS,
    STEPS,
    Run,
    assert_all_close,
    assert_equal_runs,
    normal,
    row_by_row,
    sigmoid,
)

INPUT, WIDTH = 2, 3
FEEDS = {
    "x": normal(STEPS, ROWS, INPUT),
    "h0": normal(ROWS, WIDTH),
    "c0": normal(WIDTH),
    "encoded": normal(4, ROWS, 2),
    "mask": MASK,
    "resets": RESETS,
    "lengths": LENGTHS,
}
WITHIN_LENGTHS = np.arange(STEPS)[:, None] < LENGTHS
ALL = {"mask": "mask", "resets": "resets", "go_backwards": True, "masked_output": "zero"}
COMBINATIONS = [
    {"mask": "mask"},
    {"mask": "mask", "masked_output": "zero"},
    {"masked_output": "zero"},
    {"resets": "resets"},
    {"resets": "resets", "mask": "mask"},
    {"go_backwards": True},
    {"go_backwards": True, "mask": "mask"},
    ALL,
]


def lstm_layer(model, lengths, **options):
    return rnn_cell.LSTM(model, "x", lengths, ["h0", "c0"], INPUT, WIDTH, "rnn", **options)


def lstm_unrolled(model, lengths, **options):
    return lstm_layer(model, lengths, static_rnn_unroll_size=STEPS, **options)


def lstm_scan(model, lengths, **options):
    lstm_layer(ModelHelper(param_model=model), None)  # for its parameters

    def step(x, h, c, w, u):
        i, f, o, g = split(x @ w.T + "rnn/i2h_b" + h @ u.T + "rnn/gates_t_b", 4)
        c = logistic(f) * c + logistic(i) * tanh(g)
        return logistic(o) * tanh(c), c

    weights = ["rnn/i2h_w", "rnn/gates_t_w"]
    return netrt.scan(model, step, "x", ["h0", "c0"], weights, seq_lengths=lengths, **options)


def reference_step(p):
    def step(x, states):
        h, c = states
        z = p["rnn/i2h_w"] @ x + p["rnn/i2h_b"] + p["rnn/gates_t_w"] @ h + p["rnn/gates_t_b"]
        i, f, o, g = np.split(z, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return [sigmoid(o) * np.tanh(c), c]

    return step


def valid_steps(lengths, options):
    valid = WITHIN_LENGTHS if lengths else np.ones_like(WITHIN_LENGTHS)
    return valid & (MASK != 0) if "mask" in options else valid


every_form = pytest.mark.parametrize("form", [lstm_layer, lstm_unrolled, lstm_scan])


@every_form
@pytest.mark.parametrize("lengths", [None, "lengths"])
@pytest.mark.parametrize("options", COMBINATIONS, ids="-".join)
def test_options_equal_a_row_by_row_reference(form, lengths, options):
    run = Run(lambda model: form(model, lengths, **options), FEEDS)
    expected = row_by_row(
        reference_step(run.params),
        FEEDS["x"],
        [FEEDS["h0"], FEEDS["c0"]],
        valid_steps(lengths, options),
        RESETS if "resets" in options else None,
        0 if "masked_output" in options else None,
        "go_backwards" in options,
    )
    assert_all_close(run.outputs, expected)
    if form is not lstm_unrolled:
        run.check_gradients()


def stock(kind, name="rnn", size=INPUT):
    return getattr(rnn_cell, f"{kind}Cell")(size, WIDTH, 0.0, False, name=name)


def residual_stack():
    cells = [stock("GRU", None), stock("LayerNormLSTM", None, WIDTH)]
    return rnn_cell.MultiRNNCell(cells, [1], name="rnn")


def attending():
    kind = netrt.attention.AttentionType.SoftCoverage
    decoder = stock("LSTM", "rnn/decoder")
    return rnn_cell.AttentionCell(2, "encoded", None, decoder, WIDTH, kind, None, False, name="rnn")


def custom():
    def gate_function(h, trace):
        return netrt.functions.concat(trace, h, trace, h * h), 0.5 * trace + h

    return rnn_cell.CustomLSTMCell(
        INPUT, WIDTH, 0.0, False, gate_function=gate_function, own_states={"trace": WIDTH}
    )


KINDS = ["BasicRNN", "GRU", "MILSTM", "LayerNormMILSTM"]
CELLS = {kind: lambda kind=kind: stock(kind) for kind in KINDS}
CELLS |= {"stack": residual_stack, "attention": attending, "custom": custom}
every_cell = pytest.mark.parametrize("make", CELLS.values(), ids=CELLS)


def over_sequence(make, lengths=None, **options):
    def build(model):
        output, states = make().apply_over_sequence(model, "x", lengths, **options)
        return [output, *states[1::2]]

    return build


@every_cell
def test_a_masked_row_equals_its_valid_steps_alone(make):
    masked, plain = Run(over_sequence(make, mask="mask"), FEEDS), Run(over_sequence(make), FEEDS)
    for row in range(ROWS):
        on = MASK[:, row] != 0
        output, *lasts = (y[:, row] for y in masked.outputs)
        alone = [y[:, row] for y in plain.outputs_for(x=FEEDS["x"][on])]
        assert_all_close([output[on], *lasts], alone)


@every_cell
def test_every_cell_differentiates_with_all_options(make):
    run = Run(over_sequence(make, "lengths", **ALL), FEEDS)
    assert not run.outputs[0][~valid_steps("lengths", ALL)].any()
    run.check_gradients()


@every_cell
def test_nan_in_a_masked_step_changes_nothing(make):
    build = over_sequence(make, None, mask="mask")
    x = np.where(MASK[..., None] != 0, FEEDS["x"], np.nan)
    assert_equal_runs(Run(build, FEEDS | {"x": x}), Run(build, FEEDS))


@every_cell
def test_nan_beyond_a_length_reaches_no_state(make):
    build = over_sequence(make, "lengths")
    x = np.where(WITHIN_LENGTHS[..., None], FEEDS["x"], np.nan)
    assert_all_close(Run(build, FEEDS | {"x": x}).outputs, Run(build, FEEDS).outputs)


@pytest.mark.parametrize("form", [lstm_layer, lstm_scan])
def test_all_options_compile_once_for_any_length(form, caplog):
    def build(model):
        return form(model, "lengths", truncate_gradient=3, **ALL)

    x = np.where(MASK[..., None] != 0, FEEDS["x"], np.nan)
    caplog.set_level(logging.INFO, "netrt.runtime")
    compiled, interpreted = Run(build, FEEDS | {"x": x}, "always"), Run(build, FEEDS)
    for repeats, steps in [(1, STEPS), (1, 2), (1, 3), (3, 17)]:
        for run, feeds in [(compiled, FEEDS | {"x": x}), (interpreted, FEEDS)]:
            run.run(
                **{n: np.concatenate([feeds[n]] * repeats)[:steps] for n in ("mask", "resets")},
                x=np.concatenate([feeds["x"], *[FEEDS["x"]] * (repeats - 1)])[:steps],
            )
        assert_equal_runs(compiled, interpreted)
    assert [message.split()[0] for message in caplog.messages] == ["compiled"]


@pytest.mark.parametrize("dtype", [np.bool_, np.float32, np.int64])
def test_a_mask_may_have_any_type(dtype):
    def build(model):
        return lstm_layer(model, None, mask="mask")

    assert_equal_runs(Run(build, FEEDS | {"mask": MASK.astype(dtype)}), Run(build, FEEDS))


@pytest.mark.parametrize(("steps", "rows"), [(0, ROWS), (STEPS, 0)])
@pytest.mark.parametrize("form", [lstm_layer, lstm_scan])
def test_empty_sequences(form, steps, rows):
    feeds = {name: FEEDS[name][:steps, :rows] for name in ("x", "mask", "resets")}
    feeds |= {name: FEEDS[name][:rows] for name in ("h0", "lengths")}
    run = Run(lambda model: form(model, "lengths", truncate_gradient=2, **ALL), FEEDS | feeds)
    assert run.outputs[0].shape == (steps, rows, WIDTH)
    assert_all_close([run.outputs[1][0]], [feeds["h0"]])


@every_form
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("count", [1, 4, STEPS, STEPS + 1])
def test_truncation_holds_the_earlier_steps_constant(form, backwards, count):
    options = {"truncate_gradient": count, "go_backwards": backwards}
    run = Run(lambda model: form(model, None, **options), FEEDS)
    order = slice(None, None, -1 if backwards else 1)
    cut = max(STEPS - count, 0)
    frozen = [history[order][:cut] for history in run.outputs[::2]]

    def last_steps_only(**changes):
        feeds = run.feeds | changes
        initial = [history[-1] for history in frozen] if cut else [feeds["h0"], feeds["c0"]]
        x = feeds["x"][order][cut:]
        results = row_by_row(reference_step(feeds), x, initial, np.ones(x.shape[:2], bool))
        results[::2] = [np.concatenate(p)[order] for p in zip(frozen, results[::2], strict=True)]
        return results

    assert_all_close(run.outputs, last_steps_only())
    run.check_gradients(last_steps_only)
    assert not run.gradients["x"][order][:cut].any()


@pytest.mark.parametrize("form", [lstm_layer, lstm_scan])
def test_carried_chunks_equal_the_whole_and_resets_go_to_the_initial_state(form):
    whole = Run(lambda model: form(model, None, resets="resets"), FEEDS)
    model, workspace = ModelHelper(), Workspace()
    hidden, *_ = form(model, None, resets="resets", carry_state=True)
    gradients = model.AddGradientOperators([hidden])
    workspace.run(model.param_init_net)
    for name, value in whole.feeds.items():
        workspace.feed(name, value)
    for chunk in (slice(0, 2), slice(2, 2), slice(2, STEPS)):
        for name in ("x", "resets"):
            workspace.feed(name, FEEDS[name][chunk])
        workspace.run(model.net)
        assert_all_close([workspace.fetch(hidden)], [whole.outputs[0][chunk]])
    assert workspace.fetch(gradients["x"]).all()


@every_cell
def test_last_step_only(make):
    def build(model):
        output, states = make().apply_over_sequence(model, "x", last_step_only=True)
        return [output, *states]

    output, *lasts = Run(over_sequence(make), FEEDS).outputs
    assert_all_close(Run(build, FEEDS).outputs, [output[-1:], *lasts])


def test_layer_functions_take_the_options():
    model = ModelHelper()
    lasts = rnn_cell.LSTM(model, "x", None, None, 2, [3, 4], "rnn", last_step_only=True)
    assert [("layer_1" in str(blob), str(blob)[-5:]) for blob in lasts] == [(True, "_last")] * 2

    def attention(model):
        arguments = (None, None, None, None, 2, "encoded", None, INPUT, WIDTH, "rnn")
        return rnn_cell.LSTMWithAttention(model, "x", *arguments, mask="mask")

    context = Run(attention, FEEDS).outputs[4]
    assert_all_close([context[4, 1]], [context[2, 1]])


@pytest.mark.parametrize("jit", ["never", "always"])
def test_bidirectional_states_stay_within_their_segment(jit):
    def build(model):
        both = rnn_cell.Bidirectional(stock("LSTM", "ahead/rnn"), stock("LSTM", "back/rnn"))
        assert both.get_output_dim() == 2 * WIDTH
        options = {"mask": "mask", "resets": "resets"}
        return both.apply_over_sequence(model, "x", "lengths", ["h0", "c0"] * 2, **options)[:1]

    run = Run(build, FEEDS, jit)
    ahead, back = (
        reference_step({name.removeprefix(scope): p for name, p in run.params.items()})
        for scope in ("ahead/", "back/")
    )
    for row in range(ROWS):
        on = np.flatnonzero(WITHIN_LENGTHS[:, row] & (MASK[:, row] != 0))
        for segment in np.split(on, np.flatnonzero(RESETS[on, row])):
            alone = FEEDS["x"][segment, row, None], [FEEDS["h0"][row], FEEDS["c0"]]
            valid = np.ones((len(segment), 1), bool)
            halves = (
                row_by_row(ahead, *alone, valid),
                row_by_row(back, *alone, valid, None, None, True),
            )
            expected = np.concatenate([half[0][:, 0] for half in halves], 1)
            assert_all_close([run.outputs[0][segment, row]], [expected])
    run.check_gradients()


def test_bidirectional_cells_do_not_share_parameters_by_accident():
    with pytest.raises(netrt.Error, match="different names"):
        rnn_cell.Bidirectional(stock("GRU"), stock("GRU"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"go_backward": True}, "did you mean 'go_backwards'"),
        ({"masked_output": "drop"}, "'keep' or 'zero'"),
        ({"truncate_gradient": 0}, "positive"),
        ({"truncate_gradient": 1.5}, "positive"),
        ({"mask": "lengths"}, r"'lengths'.*a mask of shape \[6, 5\], got \[5\]"),
        ({"resets": "x"}, r"a mask of shape \[6, 5\]"),
    ],
)
@pytest.mark.parametrize("form", [lstm_layer, lstm_scan])
def test_bad_options(form, options, message):
    with pytest.raises(netrt.Error, match=message):
        Run(lambda model: form(model, None, **options), FEEDS)

"""What goes wrong with cells in Caffe2, and does not here."""

import itertools

import numpy as np
import pytest

from netrt import rnn_cell
from netrt.models.attention import AttentionType
from tests.models import cell_reference as reference
from tests.models.cell_trial import (
    ENCODER_STEPS,
    ENCODER_WIDTH,
    INPUT,
    KINDS,
    LENGTHS,
    ROWS,
    STEPS,
    WIDTH,
    Trial,
    attention_trial,
    make_cell,
)

every_attention = pytest.mark.parametrize("attention", AttentionType, ids=lambda kind: kind.name)


def pairwise(*names):
    """Settings of on-off options, among which any two options take all four combinations."""
    # Any two of these columns are on together, off together, and each on without the other.
    columns = [{0, *rest} for rest in itertools.combinations(range(1, 6), 2)]
    assert len(names) <= len(columns)
    rows = ([n for n, on in zip(names, columns, strict=False) if row in on] for row in range(6))
    return pytest.mark.parametrize("on", [[], *rows], ids=lambda on: "+".join(on) or "plain")


# A loss on any output brings its gradient, whatever `outputs_with_grads` says.


@pytest.mark.parametrize("unroll", [None, STEPS])
@pytest.mark.parametrize(
    ("kind", "index"),
    [(kind, i) for kind in ("LSTM", "GRU") for i in range(4 * reference.STATE_COUNTS[kind])],
)
def test_a_loss_on_any_one_output_of_a_stack(kind, index, unroll):
    trial = Trial()
    x, lengths = trial.given("x", (STEPS, ROWS, INPUT)), trial.given("lengths", LENGTHS)
    results = getattr(rnn_cell, kind)(
        *(trial.model, x, lengths, None, INPUT, [WIDTH, 2], "rnn"),
        return_last_layer_only=False,
        static_rnn_unroll_size=unroll,
    )
    trial.start()
    assert trial.check_gradients([results[index]])["x"].any()


@pytest.mark.parametrize("index", range(8))
def test_a_loss_on_any_one_output_of_attention(index):
    trial, _, results = attention_trial("LSTM", AttentionType.SoftCoverage, LENGTHS, None)
    assert trial.check_gradients([results[index]])["encoded"].any()


# Residual stacks.


@pytest.mark.parametrize(
    ("kind", "residual"),
    [(kind, [1, 2]) for kind in KINDS] + [("LSTM", [1]), ("LSTM", [2]), ("LSTM", [0, 1, 2])],
)
def test_a_residual_stack(kind, residual):
    trial = Trial()
    cells = [make_cell(kind, size) for size in (INPUT, WIDTH, WIDTH)]
    x, states = trial.given("x", (STEPS, ROWS, INPUT)), trial.states(kind, [WIDTH] * 3)
    output, results = rnn_cell.MultiRNNCell(cells, residual, name="rnn").apply_over_sequence(
        trial.model, x, trial.given("lengths", LENGTHS), states
    )
    trial.start()
    expected, layers = reference.stack(
        kind, trial.params("rnn/"), trial.values[x], LENGTHS, trial.of(states), residual
    )
    trial.check_values([output, *results], [expected, *layers])
    trial.check_gradients([output])


# Every cell takes every option.


@pairwise("lengths", "states", "stacked", "drop", "forward", "memory", "unrolled", "all_layers")
@pytest.mark.parametrize("kind", KINDS)
def test_every_layer_takes_every_option(kind, on):
    trial, count = Trial(), reference.STATE_COUNTS[kind]
    widths = [WIDTH, 2] if "stacked" in on else [WIDTH]
    lengths = LENGTHS if "lengths" in on else None
    states = trial.states(kind, widths) if "states" in on else None
    results = getattr(rnn_cell, kind)(
        trial.model,
        trial.given("x", (STEPS, ROWS, INPUT)),
        trial.given("lengths", lengths),
        states,
        INPUT,
        widths,
        "rnn",
        drop_states="drop" in on,
        forward_only="forward" in on,
        memory_optimization="memory" in on,
        static_rnn_unroll_size=STEPS if "unrolled" in on else None,
        return_last_layer_only="all_layers" not in on,
    )
    trial.start()
    initial = trial.of(states or trial.model.params[: count * len(widths)])
    _, expected = reference.stack(
        kind, trial.params("rnn/"), trial.values["x"], lengths, initial, drop_states="drop" in on
    )
    trial.check_values(results, expected if "all_layers" in on else expected[-2 * count :])
    if "forward" not in on:
        trial.check_gradients(results)


@pairwise("lengths", "encoder_lengths", "states", "milstm", "forward", "memory", "unrolled")
@every_attention
def test_every_attention_takes_every_option(attention, on):
    trial = Trial()
    model = trial.model
    lengths = LENGTHS if "lengths" in on else None
    encoder_lengths = LENGTHS[::-1].clip(1, ENCODER_STEPS) if "encoder_lengths" in on else None
    x, given_lengths = trial.given("x", (STEPS, ROWS, INPUT)), trial.given("lengths", lengths)
    states = None
    if "states" in on:
        states = [*trial.states("LSTM"), trial.given("context", (ROWS, ENCODER_WIDTH))]
    options = {
        "encoder_output_dim": ENCODER_WIDTH,
        "encoder_outputs": trial.given("encoded", (ENCODER_STEPS, ROWS, ENCODER_WIDTH)),
        "encoder_lengths": trial.given("encoder_lengths", encoder_lengths),
        "decoder_input_dim": INPUT,
        "decoder_state_dim": WIDTH,
        "attention_type": attention,
        "weighted_encoder_outputs": None,
        "forget_bias": 0.0,
        "lstm_memory_optimization": "memory" in on,
        "attention_memory_optimization": "memory" in on,
        "forward_only": "forward" in on,
    }
    unroll = STEPS if "unrolled" in on else None
    if "milstm" in on:
        cell = rnn_cell.MILSTMWithAttentionCell(name="rnn", **options)
        covers = states and attention is AttentionType.SoftCoverage
        initial = [*states, cell.build_initial_coverage(model)] if covers else states
        cell = rnn_cell.UnrolledCell(cell, unroll) if unroll else cell
        _, results = cell.apply_over_sequence(model, x, given_lengths, initial)
    else:
        results = rnn_cell.LSTMWithAttention(
            *(model, x, given_lengths, *(states or [None] * 3)),
            scope="rnn",
            static_rnn_unroll_size=unroll,
            **options,
        )
    trial.start()
    expected = reference.attending(
        "MILSTM" if "milstm" in on else "LSTM",
        attention.name,
        trial.params("rnn/"),
        trial.values[x],
        lengths,
        trial.of(states or model.params[:3]),
        trial.values["encoded"],
        encoder_lengths,
    )
    trial.check_values(results, expected)
    if "forward" not in on:
        trial.check_gradients(results)


# An empty encoder row.


@pytest.mark.parametrize("encoder_lengths", [[2, 0, 5, 0], [0, 0, 0, 0]])
@every_attention
def test_an_encoder_length_of_zero_gives_a_zero_context(attention, encoder_lengths):
    encoder_lengths = np.array(encoder_lengths, np.int32)
    trial, output, results = attention_trial("LSTM", attention, None, encoder_lengths)
    assert not trial.workspace.fetch(results[4])[:, encoder_lengths == 0].any()
    gradients = trial.check_gradients([output, *results])
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    assert not gradients["encoded"][:, encoder_lengths == 0].any()

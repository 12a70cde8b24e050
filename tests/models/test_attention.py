import numpy as np
import pytest

from netrt import Error, ModelHelper, rnn_cell
from netrt.models.attention import AttentionType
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

ENCODER_LENGTHS = np.array([5, 1, 3, 2], np.int32)
every_attention = pytest.mark.parametrize("attention", AttentionType, ids=lambda kind: kind.name)


@pytest.mark.parametrize("encoder_lengths", [None, ENCODER_LENGTHS])
@every_attention
def test_attention_equals_its_reference_and_finite_differences(attention, encoder_lengths):
    trial, output, results = attention_trial("LSTM", attention, LENGTHS, encoder_lengths)
    trial.check_gradients([output, *results])


def test_dot_attention_of_equal_widths_has_no_projection():
    trial, output, _ = attention_trial("LSTM", AttentionType.Dot, None, None, width=WIDTH)
    assert all(str(param).startswith("rnn/decoder/") for param in trial.model.params)
    trial.check_gradients([output])


@pytest.mark.parametrize("kind", KINDS)
def test_every_cell_is_a_decoder(kind):
    trial, output, _ = attention_trial(kind, AttentionType.Regular, LENGTHS, ENCODER_LENGTHS)
    assert trial.check_gradients([output])["context"].any()


@every_attention
def test_unrolled_attention(attention):
    def unrolled(cell):
        return rnn_cell.UnrolledCell(cell, STEPS)

    trial, output, _ = attention_trial("LSTM", attention, LENGTHS, ENCODER_LENGTHS, wrap=unrolled)
    trial.check_gradients([output])


@every_attention
def test_a_residual_stack_is_a_decoder(attention):
    trial = Trial()
    stack = rnn_cell.MultiRNNCell([make_cell("GRU"), make_cell("LSTM", WIDTH)], [1], name="stack")
    encoded = trial.given("encoded", (ENCODER_STEPS, ROWS, ENCODER_WIDTH))
    cell = rnn_cell.AttentionCell(
        ENCODER_WIDTH, encoded, None, stack, WIDTH, attention, None, True, name="rnn"
    )
    output, results = cell.apply_over_sequence(trial.model, trial.given("x", (STEPS, ROWS, INPUT)))
    trial.start()
    lower, upper, context = trial.fetch([results[0], results[2], results[6]])
    trial.check_values([output], [np.concatenate([lower + upper, context], 2)])
    trial.check_gradients([output])


@pytest.mark.parametrize("unrolled", [False, True])
def test_a_cell_used_twice_shares_its_parameters_and_nothing_else(unrolled):
    trial = Trial()
    stack = rnn_cell.MultiRNNCell([make_cell("LSTM"), make_cell("GRU", WIDTH)], [1], name="stack")
    encoded = trial.given("encoded", (ENCODER_STEPS, ROWS, ENCODER_WIDTH))
    cell = rnn_cell.AttentionCell(
        ENCODER_WIDTH,
        encoded,
        None,
        stack,
        WIDTH,
        AttentionType.SoftCoverage,
        None,
        False,
        name="a",
    )
    cell = rnn_cell.UnrolledCell(cell, STEPS) if unrolled else cell
    x, y = trial.given("x", (STEPS, ROWS, INPUT)), trial.given("y", (STEPS, ROWS, INPUT))
    outputs = [cell.apply_over_sequence(trial.model, inputs)[0] for inputs in (x, y, x)]
    trial.start()
    first, second, third = trial.fetch(outputs)
    assert np.allclose(first, third)
    assert not np.allclose(first, second)
    trial.check_gradients(outputs)


def test_the_weights_of_a_single_step_sum_to_one_within_each_length():
    trial = Trial()
    encoded = trial.given("encoded", (ENCODER_STEPS, ROWS, ENCODER_WIDTH))
    lengths = trial.given("encoder_lengths", ENCODER_LENGTHS)
    cell = rnn_cell.LSTMWithAttentionCell(
        ENCODER_WIDTH, encoded, lengths, INPUT, WIDTH, "rnn", 0, None, 0.0, False, False
    )
    states = [*trial.states("LSTM"), trial.given("context", (1, ROWS, ENCODER_WIDTH))]
    output, _ = cell.apply(trial.model, trial.given("x", (1, ROWS, INPUT)), None, states, None)
    trial.start()
    output, weights = trial.fetch([output, cell.get_attention_weights()])
    assert output.shape == (1, ROWS, cell.get_output_dim())
    np.testing.assert_allclose(weights.sum(1), 1)
    np.testing.assert_array_equal((weights[..., 0] > 0).sum(1), ENCODER_LENGTHS)


def test_the_score_bias_is_saved_but_not_trained():
    model = ModelHelper()
    rnn_cell.LSTMWithAttention(model, "x", None, "h", "c", "context", 2, "e", None, 2, 3, "s")
    assert "s/attention_logits_b" in model.GetAllParams()
    assert "s/attention_logits_b" not in model.params


def test_an_unknown_attention_type():
    with pytest.raises(Error, match=r"AttentionType .* got 'dot'"):
        rnn_cell.AttentionCell(2, "e", None, make_cell("GRU"), 3, "dot", None, False)

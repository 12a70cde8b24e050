"""Every stock cell is in the table of laws, and keeps them."""

import pytest

from netrt import rnn_cell
from netrt.graph.rewrite import all_operators
from netrt.models.attention import AttentionType
from netrt.models.options import Options
from netrt.operators.registry import emit_nothing, find_operator
from netrt.testing import laws
from tests.compiler.harness import examples
from tests.models.cell_table import CASES, CELL_TABLE, drawn


@pytest.mark.parametrize("cases", [pytest.param(cases, id=name) for name, cases in CELL_TABLE])
def test_the_laws_hold(cases):
    laws.check(cases, examples=examples(1))


def test_every_cell_attention_and_option_is_in_the_first_draws():
    cases = [drawn(name, 0) for name in CASES]
    public = (getattr(rnn_cell, name) for name in rnn_cell.__all__)
    stock = {x for x in public if hasattr(x, "apply_over_sequence")} - {rnn_cell.RNNCell}
    assert rnn_cell.LSTMCell in stock
    assert stock - {type(case.cell) for case in cases} == set()
    assert {getattr(case.cell, "attention_type", None) for case in cases} >= set(AttentionType)
    assert {name for case in cases for name in case.options} == set(Options.names())


@pytest.mark.parametrize("name", CASES)
def test_only_the_options_that_ask_for_it_excuse_a_cell_from_a_law(name):
    case = drawn(name, 0)
    records = [find_operator(op.type) for op in all_operators(case._subject().net.op)]
    looks_ahead = "go_backwards" in case.options or name == "Bidirectional"
    assert all(record.gradient is emit_nothing for record in records if record.stops_gradient)
    assert any(not record.causal for record in records) == looks_ahead
    assert any(record.random for record in records) == name.startswith("Dropout")
    assert all(record.traceable and not record.effectful for record in records)

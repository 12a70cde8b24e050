"""Each law fails on what breaks it, and the others stay silent."""

from itertools import accumulate

import numpy as np
import pytest
from hypothesis import strategies as st

from netrt import Error, core, recurrent, rnn_cell
from netrt.formats.arguments import find_argument
from netrt.runtime.segments import Compilable
from netrt.testing import hypothesis_test_util as hu
from netrt.testing import laws
from tests.testing import lawbreakers, subjects  # noqa: F401

X, W = np.random.default_rng(0).standard_normal((2, 4, 2, 3))


@pytest.fixture(autouse=True)
def nothing_kept():
    lawbreakers.KEPT.clear()


def broken(cases, **options):
    try:
        laws.check(cases, **options)
    except laws.Violation as violation:
        return violation.laws
    return {}


def doubling(op_type, x=X, **fields):
    return laws.Case(core.CreateOperator(op_type, "x", "y"), [x], lambda x: 2 * x, **fields)


def product(**arguments):
    op = core.CreateOperator("TestProduct", ["x", "w"], "y", **arguments)
    return laws.Case(op, [X, W], np.multiply)


def test_a_right_operator_keeps_them_all():
    assert broken([product(), doubling("LawDouble")]) == {}


@pytest.mark.parametrize(
    ("case", "law", "words"),
    [
        (product(fault=1e-9), 1, "'y', interpreted in float64"),
        (doubling("LawDouble", result_type=np.float32, wrt=()), 1, "expected the type float32"),
        (product(gradient_fault=1e-4), 2, "'w' along random directions"),
        (doubling("LawHalves"), 2, "'x' along random directions"),
        (laws.Case(product().op, [X, W], np.multiply, wrt=[0]), 2, "got them of ['x', 'w']"),
        (doubling("LawScratch"), 3, "got nan"),
        (doubling("LawStaleOutput"), 3, "got nan"),
        (
            laws.Case(core.CreateOperator("LawOneName", ["a", "b"], "y"), [X, W], np.subtract),
            4,
            "summed gradient of 'a'",
        ),
        (doubling("LawWritesInput"), 5, "the input 'x', after a run"),
        (doubling("LawReusesOutput"), 5, "after a later run"),
        (doubling("LawUntraceable"), 6, "LawUntraceable"),
        (doubling("LawAssumes"), 6, "[4, 2, 3], but inferred as float32[1, 2, 3]"),
    ],
)
def test_an_operator_that_breaks_one_law(case, law, words):
    found = broken(case)
    assert list(found) == [law]
    assert words in found[law]


@pytest.mark.parametrize("fault", ["value", "nan", "type", "shape"])
def test_a_result_that_is_wrong_only_when_compiled(fault):
    op = core.CreateOperator("TestTwoFaced", "x", "y", fault=fault)
    found = broken(laws.Case(op, [X], np.copy))
    assert list(found) == [1, 6]
    assert "compiled" in found[1]


def test_a_gradient_that_is_wrong_only_when_compiled():
    found = broken(doubling("LawTracedGradient"))
    assert list(found) == [2, 4, 6]
    assert all("compiled" in how for how in found.values())


def test_compiled_code_that_keeps_something_of_its_last_run(monkeypatch):
    run = Compilable.run

    def leaky(self, blobs, key):
        run(self, blobs, key)
        if any("y" in call.outputs for call in self.calls):
            blobs["y"], self.kept = blobs["y"] + 0 * getattr(self, "kept", 0), blobs["y"]

    monkeypatch.setattr(Compilable, "run", leaky)
    found = broken(product())
    assert list(found) == [3]
    assert "compiled" in found[3]


def test_a_backward_pass_that_does_not_accumulate(monkeypatch):
    add = core.Net.AddGradientOperators
    monkeypatch.setattr(core.Net, "AddGradientOperators", lambda net, ys, **_: add(net, ys))
    assert list(broken(product())) == [4]


class Summing(rnn_cell.RNNCell):
    """The running sum of its input, after the operator `first`; if `timed`, from step 3 on."""

    def __init__(self, first=None, timed=False):
        super().__init__(name="summing")
        self.first, self.timed = first, timed

    def get_state_names_override(self):
        return ["total"]

    def prepare_input(self, model, input_blob):
        return getattr(model.net, self.first)(input_blob, "prepared") if self.first else input_blob

    def apply_override(self, model, input_t, seq_lengths, states, timestep, extra_inputs=None):
        net = model.net
        if self.timed:
            input_t = net.SelectRows([net.GT([timestep, net.Const([2], dtype=np.int32)]), input_t])
        return [net.Add([states[0], input_t], "total")]


def summing(cell, prepare=np.copy):
    def reference(x, states, blobs):
        totals = states[0] + prepare(x).cumsum(0)
        return totals, totals, totals[-1:]

    return laws.CellCase(cell, X, [W[0, 0]], reference)


def test_a_right_cell_keeps_them_all():
    assert broken(summing(Summing())) == {}


def test_a_cell_that_tells_the_time_does_not_equal_its_chunks():
    found = broken(summing(Summing(timed=True), lambda x: x * (np.arange(4) > 2)[:, None, None]))
    assert list(found) == [7]
    assert "in chunks of 2 and 2 steps" in found[7]


@pytest.mark.parametrize(
    ("stopper", "factor", "expected"), [("LawHalvesOpenly", 2, [7]), ("StopGradient", 1, [2, 7])]
)
def test_a_loop_that_does_not_equal_its_unrolled_net(stopper, factor, expected):
    """Finite differences can allow for a gradient that stops, but not for one that shrinks."""
    net, step = core.Net("net"), core.Net("step")
    step.Add([getattr(step, stopper)("h_prev", "stopped"), step.Scale("x_t", scale=2.0)], "h")
    y, _ = recurrent.recurrent_net(net, step, [("x_t", "x")], [("h_prev", "h0")], {"h_prev": "h"})
    net.AddExternalOutput(y)

    def reference(x, h0):
        return np.array([*accumulate(2 * x, lambda h, y: factor * h + y, initial=h0[0])][1:])

    case = laws.Case(net, {"x": X, "h0": W[:1]}, reference)
    assert broken(case) == {}
    backward = find_argument(net.Proto().op[0], "backward_step_net").n
    [scale] = [op for op in backward.op if op.type == "Scale"]
    find_argument(scale, "scale").f = 3.0
    found = broken(case)
    assert list(found) == expected
    assert "'x', interpreted against the unrolled net" in found[7]


def test_only_a_non_causal_cell_is_excused_from_chunks():
    assert list(broken(summing(Summing("LawFlips"), np.flipud))) == [7]
    assert broken(summing(Summing("LawFlipsOpenly"), np.flipud)) == {}


def test_only_an_operator_that_stops_gradients_is_excused_from_differences():
    assert broken(doubling("LawHalvesOpenly")) == {}


def test_only_an_effectful_operator_is_excused_from_repeating_itself():
    def case(op_type):
        op = core.CreateOperator(op_type, "x", ["y", "count"])
        return laws.Case(op, [X], lambda x: (2 * x, np.int64(1)))

    assert broken(case("LawCountsOpenly")) == {}
    assert 3 in broken(case("LawCounts"))


def test_a_random_operator_meets_its_statistics_and_the_other_laws():
    op, x = core.CreateOperator("TestNoise", "x", ["y", "factors"]), np.ones(4000)

    def with_mean(mean):
        return laws.Case(op, [x], lambda x: mean, through=[0], statistics=lambda y, _: [y.mean()])

    assert broken(with_mean(0.5)) == {}
    assert list(broken(with_mean(0.6))) == [1]


def test_a_strategy_is_searched_and_its_failure_shrunk():
    op = core.CreateOperator("LawDouble", "x", "y")
    right = hu.tensor(max_dim=2, dtype=np.float64).map(lambda x: doubling("LawDouble", x))
    assert broken(right, examples=3) == {}
    wrong = st.integers(0, 9).map(lambda n: laws.Case(op, [X], lambda x: 2 * x + (n > 4) * n))
    with pytest.raises(laws.Violation, match=r"^LawDouble breaks law 1 .* off by 5 "):
        laws.check(wrong)


def test_slack_admits_more_rounding():
    assert broken(product(fault=1e-11)) != {}
    assert broken(product(fault=1e-11), slack=10) == {}


def test_a_reference_must_cover_every_output():
    op = core.CreateOperator("TestFork", "x", ["y", "z"])
    assert "expected 2 values from the reference" in broken(laws.Case(op, [X], lambda x: 2 * x))[1]


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ([], "one or more cases"),
        (["x"], "a Case or a CellCase, got str"),
        (laws.Case(product().op, [X], np.multiply), r"a value for each of \['x', 'w'\]"),
        (laws.Case(product().op, [X, W[:3]], np.multiply), "TestProduct"),
        (laws.Case(core.Net("empty"), {}, tuple), "has no operators"),
        (doubling("LawDouble", X.astype(np.float32)), "'x' as float64"),
        (doubling("LawDouble", wrt=[1]), "indices of the inputs"),
        (doubling("LawDouble", through=[]), "indices of the outputs"),
    ],
)
def test_a_case_that_could_show_nothing_is_an_error(cases, message):
    with pytest.raises(Error, match=message):
        laws.check(cases)

import numpy as np
import pytest

from netrt import Error, core
from netrt.models.recurrent import recurrent_net
from netrt.runtime import Workspace
from tests.operators.sample import define, int64, normal, run


@pytest.mark.parametrize("jit", ["never", "all"])
@pytest.mark.parametrize("k", [1, 4, 9])
def test_top_k_breaks_ties_by_position(jit, k):
    values = np.array([-np.inf, -1, -0.0, 0, 2, np.inf, np.nan], np.float32)
    x = np.random.default_rng(k).choice(values, (40, 9))
    x[0], x[1] = -np.inf, np.nan
    workspace = Workspace(jit=jit)
    workspace.feed("x0", x)
    workspace.run(define("TopK", 1, 2, k=k))
    expected = np.argsort(-np.where(np.isnan(x), np.inf, x), kind="stable")[:, :k]
    np.testing.assert_array_equal(workspace.fetch("y1"), expected)
    np.testing.assert_array_equal(workspace.fetch("y0"), np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "message"),
    [
        ("TopK", [], {"outputs": 2}, "expected `k` as an argument or as an input"),
        ("TopK", [], {"outputs": 2, "k": 0}, "at least 1, got 0"),
        ("Tile", [int64(-1)], {"axis": 0}, "not negative, got -1"),
        ("Tile", [int64(2, 2)], {"axis": 0}, "expected one element as `tiles`"),
        ("Tile", [], {"tiles": 2**50, "axis": 0}, "memory"),
    ],
)
def test_bad_counts(op_type, inputs, arguments, message):
    with pytest.raises(Error, match=message):
        run(op_type, normal(2, 3), *inputs, **arguments)


def test_a_step_whose_slice_depends_on_the_step_compiles():
    step, net = core.Net("step"), core.Net("net")
    zero, two, five = (step.Const([n], dtype=np.int32) for n in (0, 2, 5))
    end = step.Conditional([step.EQ(["timestep", zero]), two, five])
    part = step.Slice([step.FlattenToVec("x_t"), zero, end])
    step.Add(["total_prev", step.SumElements(part)], "total")
    links = [("x_t", "x")], [("total_prev", "start")], {"total_prev": "total"}
    totals, _ = recurrent_net(net, step, *links, forward_only=True)
    workspace, x = Workspace(jit="always"), normal(3, 1, 6)
    workspace.feed("x", x)
    workspace.feed("start", np.zeros(1))
    workspace.run(net)
    expected = np.cumsum([x[0, 0, :2].sum(), *x[1:, 0, :5].sum(1)])
    np.testing.assert_allclose(workspace.fetch(totals).ravel(), expected)

"""RecurrentNetwork written by hand: windows, offsets and states of several rows."""

import numpy as np
import pytest

from netrt import Error, Workspace, core
from tests.compiler.harness import assert_same, normal

pytestmark = pytest.mark.parametrize("jit", ["never", "always"])


def run(jit, step, feeds, links, aliases, **arguments):
    """The inputs are `x` and then one initial state for each other feed, named as its buffer."""
    states = [name for name in feeds if name != "x"]
    columns = ["link_internal", "link_external", "link_offset", "link_window"]
    outputs = [f"output{i}" for i in range(len(aliases))]
    arguments = {
        **dict(zip(columns, zip(*links, strict=True), strict=True)),
        **dict(zip(["alias_src", "alias_offset"], zip(*aliases, strict=True), strict=True)),
        "alias_dst": outputs,
        "recurrent_states": [f"{name}_rows" for name in states],
        "initial_recurrent_state_ids": range(1, len(feeds)),
        "step_net": step.Proto(),
    } | arguments
    workspace = Workspace(jit=jit)
    for name, value in feeds.items():
        workspace.feed(name, value)
    workspace.run(
        core.CreateOperator("RecurrentNetwork", list(feeds), [*outputs, "tape"], **arguments)
    )
    assert "steps" in workspace.fetch("tape")
    return [workspace.fetch(name) for name in outputs]


@pytest.mark.parametrize("k", [0, 1, 3])
@pytest.mark.parametrize("steps", [0, 1, 5])
def test_a_window_sees_what_an_overlapping_link_wrote(jit, k, steps):
    step = core.Net("step")
    step.Scale("x_t", "newest", scale=2.0)
    step.ReduceSum("window", "total", axes=[0])
    feeds = {"x": normal(steps, 2, 3), "past": normal(k, 2, 3), "sums": normal(0, 2, 3)}
    links = [("x_t", "x", 0, 1), ("window", "past_rows", 0, k + 1), ("newest", "past_rows", k, 1)]
    links.append(("total", "sums_rows", 0, 1))
    rows, sums = run(jit, step, feeds, links, [("past_rows", 0), ("sums_rows", 0)])
    expected = np.concatenate([feeds["past"], 2 * feeds["x"]])
    assert_same(rows, expected)
    assert_same(sums, sum(expected[i : i + steps] for i in range(k + 1)))


def test_a_step_may_overwrite_an_older_row(jit):
    step = core.Net("step")
    step.Add(["before", "x_t"], "after")
    step.Negative("before", "before")
    x, links = (
        normal(4, 2, 3),
        [("before", "h_rows", 0, 1), ("after", "h_rows", 1, 1), ("x_t", "x", 0, 1)],
    )
    (rows,) = run(jit, step, {"x": x, "h": np.zeros(3, "f4")}, links, [("h_rows", 1)])
    assert_same(rows, np.cumsum(x, 0) * np.array([-1, -1, -1, 1], "f4")[:, None, None])


def test_the_timestep_counts(jit):
    step = core.Net("step")
    step.Add(["before", "clock"], "after")
    feeds = {"x": normal(4, 1, 1), "n": np.zeros(1, np.int32)}
    links = [("before", "n_rows", 0, 1), ("after", "n_rows", 1, 1)]
    (last_two,) = run(jit, step, feeds, links, [("n_rows", -2)], timestep="clock")
    assert last_two.ravel().tolist() == [3, 6]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"link_offset": [0, 0, 2]}, "'after'.*outside its buffer"),
        ({"link_offset": [-1, 0, 1]}, "'x_t'.*outside its buffer"),
        ({"link_window": [2, 1, 1]}, "'x_t'.*outside its buffer"),
        ({"link_window": [1, 1]}, "equally long"),
        ({"link_external": ["y", "h_rows", "h_rows"]}, "link_external.*'y'"),
        ({"alias_offset": [9]}, "starts at row 9"),
        ({"alias_src": ["h_row"]}, "did you mean 'h_rows'"),
        ({"initial_recurrent_state_ids": [5]}, "below 2.*got 5"),
        (
            {"link_internal": ["x_t", "before", "wide"]},
            r"'wide' as float32\[1, 2, 3\].*\[1, 2, 6\]",
        ),
    ],
)
def test_a_loop_that_does_not_add_up_is_an_error(jit, arguments, message):
    step = core.Net("step")
    step.Add(["before", "x_t"], "after")
    step.Concat(["after", "after"], ["wide", "sizes"], axis=2)
    feeds = {"x": normal(4, 2, 3), "h": normal(2, 3)}
    links = [("x_t", "x", 0, 1), ("before", "h_rows", 0, 1), ("after", "h_rows", 1, 1)]
    with pytest.raises(Error, match=message):
        run(jit, step, feeds, links, [("h_rows", 1)], **arguments)

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netrt
from netrt import core, recurrent, workspace
from netrt.formats.arguments import argument_value, find_argument
from tests.graph.numeric import check_gradients, normal, run

T, N, D = 3, 2, 3
FEEDS = {
    "x": normal(T, N, D, seed=0),
    "h0": normal(1, N, D, seed=1),
    "c0": normal(1, N, D, seed=2),
    "w": normal(D, D, seed=3) / 2,
    "b": normal(D, seed=4),
    "outer": normal(1, N, D, seed=5),
}


def add_loop(net, cell, links, sequence="x", **options):
    """States are named by one letter, and start from that letter and a zero."""
    states = [(previous, f"{previous[0]}0") for previous in links]
    return recurrent.recurrent_net(net, cell, [("x_t", sequence)], states, links, **options)


def unrolled(cell, links, feeds):
    """What `add_loop` must output, from running the cell itself once per step."""
    states = {previous: feeds[f"{previous[0]}0"] for previous in links}
    history = []
    for row in feeds["x"]:
        blobs = run(cell, feeds | states | {"x_t": row[None]})
        states = {previous: blobs.fetch(following) for previous, following in links.items()}
        history.append(states)
    sequences = [np.concatenate([step[previous] for step in history]) for previous in links]
    return [output for sequence in sequences for output in (sequence, sequence[-1:])]


def check_loop(cell, links, feeds=FEEDS, graded=None, **options):
    before = cell.Proto().SerializeToString()
    net = core.Net("net")
    outputs = add_loop(net, cell, links, **options)
    assert cell.Proto().SerializeToString() == before
    losses = outputs if graded is None else [outputs[index] for index in graded]
    blobs, _ = check_gradients(net, losses, feeds)
    for output, expected in zip(outputs, unrolled(cell, links, feeds), strict=True):
        np.testing.assert_allclose(blobs.fetch(output), expected, atol=1e-12)
    return net


def plain_cell():
    cell = core.Net("cell")
    cell.FC(["h_prev", "w", "b"], "gates", axis=2)
    cell.Sum(["gates", "x_t"], "gates")
    cell.Mul([cell.Tanh("gates", "squashed"), "gates"], "h")
    return cell


def argument(net, name):
    return argument_value(find_argument(net.Proto().op[0], name))


@st.composite
def random_loops(draw):
    cell = core.Net("cell")
    blobs = [str(blob) for blob in cell.AddExternalInputs("x_t", "h_prev", "c_prev", "outer")]
    for index in range(draw(st.integers(0, 6))):
        op_type = draw(st.sampled_from(["Sum", "Add", "Mul", "Tanh", "Copy", "FC"]))
        count = 2 if op_type in ("Sum", "Add", "Mul") else 1
        inputs = [draw(st.sampled_from(blobs)) for _ in range(count)]
        blobs.append(f"v{index}")
        if op_type == "FC":
            cell.FC([*inputs, "w", "b"], blobs[-1], axis=2)
        else:
            getattr(cell, op_type)(inputs, blobs[-1])
        # Products are always squashed, lest they blow up.
        if op_type == "Mul" or (op_type != "Tanh" and draw(st.booleans())):
            cell.Tanh(blobs[-1], blobs[-1])
    links = {state: draw(st.sampled_from(blobs[::-1])) for state in ("h_prev", "c_prev")}
    graded = draw(st.lists(st.integers(0, 3), min_size=1, unique=True))
    return cell, links, graded, draw(st.lists(st.sampled_from(blobs)))


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(random_loops())
def test_random_loops_match_their_unrolled_cell_and_finite_differences(case):
    cell, links, graded, recompute = case
    check_loop(cell, links, graded=graded, recompute_blobs_on_backward=recompute)


@pytest.mark.parametrize(
    "links",
    [
        {"h_prev": "h", "c_prev": "h"},
        {"h_prev": "h", "c_prev": "x_t"},
        {"h_prev": "c_prev", "c_prev": "h"},
        {"h_prev": "h", "c_prev": "c_prev"},
        {"h_prev": "h", "c_prev": "gates"},
    ],
)
def test_any_blob_may_be_a_next_state(links):
    check_loop(plain_cell(), links)


def test_a_residual_stack_has_the_right_gradient_from_its_last_output_alone():
    cell = core.Net("cell")
    cell.Sum([cell.Tanh(cell.Sum(["x_t", "h_prev"], 1), 1), "x_t"], "h")
    cell.Sum([cell.Tanh(cell.Sum(["h", "c_prev"], 1), 1), "h"], "c")
    check_loop(cell, {"h_prev": "h", "c_prev": "c"}, graded=[3])


def test_a_cell_may_overwrite_its_input_and_its_state():
    cell = core.Net("cell")
    cell.Tanh("x_t", "x_t")
    cell.Sum(["h_prev", "x_t"], "h_prev")
    cell.Tanh("h_prev", "h_prev")
    check_loop(cell, {"h_prev": "h_prev"})


def test_a_cell_may_read_the_whole_sequence_and_the_initial_state():
    cell = core.Net("cell")
    total = cell.ReduceSum("x", "total", axes=[0])
    cell.Tanh(cell.Mul([cell.Sum(["x_t", "h_prev", "h0"], 1), total], 1), "h")
    check_loop(cell, {"h_prev": "h"})


def test_an_integer_sequence_gives_a_table_a_dense_gradient():
    cell = core.Net("cell")
    cell.Tanh(cell.Add([cell.Gather(["w", "x_t"], 1), "h_prev"], 1), "h")
    check_loop(cell, {"h_prev": "h"}, FEEDS | {"x": np.array([[0, 2], [1, 1], [2, 0]], np.int32)})


def test_integers_may_be_states_and_be_cast():
    cell = core.Net("cell")
    types = {"from_type": core.DataType.INT32, "to": core.DataType.DOUBLE}
    counts = cell.Add(["c_prev", "x_t"], "c").Cast([], 1, **types)
    cell.Tanh(cell.Mul([counts, "h_prev"], 1), "h")
    integers = {"x": np.ones((T, N, D), np.int32), "c0": np.zeros((1, N, D), np.int32)}
    check_loop(cell, {"h_prev": "h", "c_prev": "c"}, FEEDS | integers, graded=[0])


@pytest.mark.parametrize("dtype", [np.int32, np.bool_])
def test_a_state_without_a_gradient_may_have_any_type(dtype):
    cell = plain_cell()
    cell.StopGradient("c_prev", "c")
    feeds = FEEDS | {"c0": np.ones((1, N, D), dtype)}
    check_loop(cell, {"h_prev": "h", "c_prev": "c"}, feeds, graded=[0])


def test_a_parameter_without_a_gradient_is_no_param():
    cell = plain_cell()
    cell.Add(["h", cell.StopGradient("outer", "frozen")], "shifted")
    net = core.Net("net")
    outputs = add_loop(net, cell, {"h_prev": "shifted"})
    assert net.Proto().op[0].input == ["x", "h0", "w", "b", "outer"]
    assert argument(net, "param") == [2, 3]
    assert "outer" not in net.AddGradientOperators(outputs)


def test_a_loop_within_a_loop():
    cell = core.Net("outer_cell")
    cell.Concat(["x_t", "h_prev"], ["pair", "sizes"], axis=0)
    inner = [("x_t", "pair")], [("h_prev", "h_prev")], {"h_prev": "h"}
    _, last = recurrent.recurrent_net(cell, plain_cell(), *inner)
    cell.Tanh(last, "h")
    check_loop(cell, {"h_prev": "h"})


def test_one_cell_twice_over_one_sequence():
    net, cell = core.Net("net"), plain_cell()
    first = add_loop(net, cell, {"h_prev": "h"})
    second = recurrent.recurrent_net(net, cell, [("x_t", "x")], [("h_prev", "c0")], {"h_prev": "h"})
    _, gradients = check_gradients(net, [first[0], second[1], net.Tanh("x", 1)], FEEDS)
    assert gradients["x"] == "x_grad"
    # Caffe2 writes to this name, whatever the operator says.
    backward = [op for op in net.Proto().op if op.type == "RecurrentNetworkGradient"]
    assert [op.output[0] for op in backward] == ["x_grad", "x_grad"]


def test_recomputed_blobs_are_not_kept():
    net = check_loop(plain_cell(), {"h_prev": "h"}, recompute_blobs_on_backward=["gates"])
    backward = argument(net, "backward_step_net")
    assert [op.type for op in backward.op[:2]] == ["FC", "Sum"]
    assert "gates" not in backward.external_input


def test_a_blob_made_from_an_overwritten_one_is_kept():
    cell = core.Net("cell")
    cell.Tanh(cell.Sum(["x_t", "h_prev"], "sum"), "squashed")
    cell.Scale("sum", "sum", scale=0.5)
    cell.Mul(["sum", "squashed"], "h")
    net = check_loop(cell, {"h_prev": "h"}, recompute_blobs_on_backward=["squashed"])
    assert argument(net, "recompute_blobs_on_backward") == []


def test_a_random_operator_is_not_recomputed():
    cell, net = core.Net("cell"), core.Net("net")
    cell.Dropout("x_t", ["h", "mask"], ratio=0.5, is_test=0)
    outputs, _ = add_loop(net, cell, {"h_prev": "h"}, recompute_blobs_on_backward=["h", "mask"])
    net.AddGradientOperators([outputs])
    blobs = run(net, FEEDS)
    assert "Dropout" not in [op.type for op in argument(net, "backward_step_net").op]
    np.testing.assert_allclose(blobs.fetch("x_grad") * FEEDS["x"], blobs.fetch(outputs))


def test_the_operator_has_caffe2s_layout():
    net = core.Net("net")
    assert add_loop(net, plain_cell(), {"h_prev": "h"}, scope="s") == ("h_all", "h_last")
    assert net.Proto().op[0].output[-1] == "s/step_workspaces"
    states = b"s/h_prev_states"
    expected = {
        "link_internal": [b"h_prev", b"h", b"x_t"],
        "link_external": [states, states, b"x"],
        "link_offset": [0, 1, 0],
        "backward_link_external": [states + b"_grad", states + b"_grad", b"x_grad"],
        "backward_link_offset": [1, 0, 0],
        "alias_offset": [1, -1],
        "param_grads": [b"w_grad", b"b_grad"],
        "outputs_with_grads": [0],
    }
    assert {name: argument(net, name) for name in expected} == expected


def test_forward_only_has_no_backward_step_net():
    net = core.Net("net")
    outputs = add_loop(net, plain_cell(), {"h_prev": "h"}, forward_only=True)
    assert find_argument(net.Proto().op[0], "backward_step_net") is None
    with pytest.raises(netrt.Error, match="forward_only"):
        net.AddGradientOperators(outputs)


def test_bad_links_are_errors_that_name_the_step_net():
    with pytest.raises(netrt.Error, match=r"step net 'cell.*did you mean 'gates'"):
        add_loop(core.Net("net"), plain_cell(), {"h_prev": "gate"})
    with pytest.raises(netrt.Error, match=r"expected links from \['h_prev'\]"):
        recurrent.recurrent_net(
            core.Net("net"), plain_cell(), [("x_t", "x")], [("h_prev", "h0")], {}
        )


def test_an_outer_blob_that_the_step_overwrites_has_no_gradient():
    cell = core.Net("cell")
    cell.Sum(["outer", "x_t"], "outer")
    cell.Mul(["outer", "h_prev"], "h")
    with pytest.raises(netrt.Error, match="'outer', which each step overwrites"):
        add_loop(core.Net("net"), cell, {"h_prev": "h"})


def test_step_blobs_can_be_retrieved():
    net = core.Net("net")
    add_loop(net, plain_cell(), {"h_prev": "h"})
    with workspace.WorkspaceGuard(run(net, FEEDS)):
        assert b"seen_gates0" in recurrent.retrieve_step_blobs(net, "seen")
        expected = FEEDS["h0"] @ FEEDS["w"].T + FEEDS["b"] + FEEDS["x"][:1]
        np.testing.assert_allclose(workspace.FetchBlob("seen_gates0"), expected)

"""When nets are compiled, and that compiled code behaves as the interpreter does."""

import gc
import json
import sys
import tracemalloc

import numpy as np
import pytest

import netrt
from netrt import core
from netrt.operators import operator
from netrt.runtime import Workspace, code_cache
from tests.compiler.harness import assert_same
from tests.runtime.looping import feed, kinds, loop_of, lstm


@operator("TestSortWithNumpy")
def sort_with_numpy(xp, x):
    return np.sort(np.asarray(x))


@operator("TestDeclaredUntraceable", traceable=False)
def declared_untraceable(xp, x):
    return np.sort(x)


@operator("TestInsistOnNumpy")
def insist_on_numpy(xp, x):
    if not isinstance(x, np.ndarray):
        raise NotImplementedError("TestInsistOnNumpy")
    return np.sort(x)


@operator("TestSquareOfUser")
def square_of_user(xp, x, *, scale=1.0):
    return x * x * scale


def sequence_workspace(jit):
    workspace = Workspace(jit=jit)
    workspace.feed("x", np.arange(24, dtype=np.float32).reshape(4, 2, 3)[..., ::-1])
    workspace.feed("h0", np.zeros(3, np.float32))
    return workspace


def run_and_compare(sizes, train):
    """Returns, for each size, whether it was compiled for."""
    (workspace, net, result), (other, reference, _) = (
        lstm(j, train=train) for j in ("always", "never")
    )
    compiled = []
    for size in sizes:
        feed(workspace, *size), feed(other, *size), reference.run()
        events = kinds(net.run)
        assert "operator" not in events
        compiled.append("compile" in events)
        assert_same(workspace.fetch(result), other.fetch(result))
    return compiled


@pytest.mark.parametrize("train", [False, True])
def test_a_new_length_never_compiles_again(train):
    sizes = [(steps, 3) for steps in (8, 2, 3, 32, 101)]
    assert run_and_compare(sizes, train) == [True, False, False, False, False]


def test_a_batch_size_that_keeps_changing_becomes_symbolic():
    sizes = [(5, batch) for batch in (2, 3, 4, 9, 31, 2)]
    assert run_and_compare(sizes, train=True) == [True, True, True, False, False, False]


def test_empty_sequences_and_batches():
    assert len(run_and_compare([(0, 3), (4, 0), (1, 1)], train=True)) == 3


def test_auto_interprets_until_compiling_pays():
    def first_compiled_run():
        workspace, net, _ = lstm("auto")
        feed(workspace, 20, 2)
        return next(run for run in range(1000) if "compile" in kinds(net.run))

    assert 10 < first_compiled_run() == first_compiled_run() < 200


def test_auto_compiles_one_long_run_at_once():
    workspace, net, _ = lstm("auto")
    feed(workspace, 5000, 1)
    assert "region" in kinds(net.run)


def test_a_net_that_is_never_created_comes_to_be_compiled_too():
    workspace, net = sequence_workspace("auto"), loop_of(lambda step, x, h: step.Add([x, h]))
    assert any("region" in kinds(lambda: workspace.run(net)) for _ in range(2000))


def test_the_mode_comes_from_the_environment(monkeypatch):
    net = loop_of(lambda step, x, h: step.Add([x, h]))
    monkeypatch.setenv("NETRT_JIT", "always")
    assert "region" in kinds(lambda: sequence_workspace(None).run(net))
    monkeypatch.setenv("NETRT_JIT", "sometimes")
    with pytest.raises(netrt.Error, match=r"NETRT_JIT.*'sometimes'"):
        sequence_workspace(None).run(net)


def test_a_users_operator_compiles():
    workspace = sequence_workspace("always")
    net = loop_of(lambda step, x, h: step.Add([step.TestSquareOfUser(x, scale=2), h]))
    assert "operator" not in kinds(lambda: workspace.run(net))
    assert_same(workspace.fetch("all"), np.cumsum(2 * workspace.fetch("x") ** 2, 0))


@pytest.mark.parametrize(
    "op_type", ["TestSortWithNumpy", "TestDeclaredUntraceable", "TestInsistOnNumpy"]
)
def test_a_loop_that_cannot_be_compiled_says_why(op_type):
    net = loop_of(lambda step, x, h: step.Add([getattr(step, op_type)(x), h]))
    with pytest.raises(netrt.Error, match=f"is not compiled.*{op_type}"):
        sequence_workspace("always").run(net)
    workspace = sequence_workspace("auto")
    workspace.feed("x", np.tile(workspace.fetch("x"), (1000, 1, 1)))
    with netrt.profile() as recording:
        workspace.run(net)
    assert op_type in "".join(recording.reasons.values())
    assert_same(workspace.fetch("all"), np.cumsum(np.sort(workspace.fetch("x")), 0))


def test_operators_around_an_untraceable_one_are_compiled():
    workspace, net = sequence_workspace("always"), loop_of(lambda step, x, h: step.Add([x, h]))
    net.Negative(net.TestSortWithNumpy("all", "sorted"), "result")
    workspace.run(net)
    with netrt.profile() as recording:
        workspace.run(net)
    names = [event.name for event in recording.events if event.kind == "operator"]
    assert names == ["TestSortWithNumpy -> 'sorted'"]
    assert_same(workspace.fetch("result"), -np.sort(np.cumsum(workspace.fetch("x"), 0)))


@pytest.mark.parametrize("jit", ["never", "always"])
@pytest.mark.parametrize(
    ("blob", "value", "message"),
    [
        ("lengths", np.array([1, -1], np.int32), r"'lengths'.*not negative"),
        ("x", np.zeros((3, 2, 5), np.float32), r"FC.*expected 8 features.*got 5"),
        ("x", np.zeros((3, 2, 8)), r"FC.*float64.*float32"),
    ],
)
def test_bad_input_gets_the_same_error_and_the_net_runs_on(jit, blob, value, message):
    workspace, net, result = lstm(jit)
    feed(workspace, 3, 2), net.run()
    before = workspace.fetch(result)
    workspace.feed(blob, value)
    with pytest.raises(netrt.Error, match=message):
        net.run()
    feed(workspace, 3, 2), net.run()
    np.testing.assert_array_equal(workspace.fetch(result), before)


@pytest.mark.parametrize(
    "change",
    [
        lambda ws: ws.feed("rnn/gates_t_w", ws.fetch("rnn/gates_t_w") * 2),
        lambda ws: ws.run(
            core.CreateOperator("Scale", "rnn/gates_t_w", "rnn/gates_t_w", scale=2.0)
        ),
        lambda ws: ws.run(
            core.CreateOperator(
                "ScatterWeightedSum", ["rnn/i2h_w", "one", "rows", "delta", "one"], "rnn/i2h_w"
            )
        ),
    ],
)
def test_a_changed_weight_is_never_served_stale(change):
    models = [lstm(jit) for jit in ("always", "never")]
    for workspace, net, _ in models:
        feed(workspace, 6, 3)
        workspace.feed("one", np.ones(1, np.float32)), workspace.feed("rows", np.array([0, 30]))
        workspace.feed("delta", np.ones((2, 8), np.float32))
        for _ in range(3):
            net.run(), change(workspace)
        net.run()
    assert_same(*(workspace.fetch(result) for workspace, _, result in models))


def test_a_fed_shape_is_checked_in_every_run():
    workspace = Workspace(jit="all")
    workspace.feed("x", np.arange(6.0))
    for shape in ([2, 3], [3, 2], [2, 3]):
        workspace.feed("shape", shape)
        workspace.run(core.CreateOperator("Reshape", ["x", "shape"], ["y", "old"]))
        assert list(workspace.fetch("y").shape) == shape


@pytest.mark.parametrize("forward_jit", ["never", "always"])
@pytest.mark.parametrize("backward_jit", ["never", "always"])
def test_compiled_and_interpreted_code_read_each_others_step_workspaces(forward_jit, backward_jit):
    net, step = core.Net("outer"), core.Net("step")
    dropped = step.Dropout(step.Add(step.AddExternalInputs("x_t", "h")), 2, is_test=0)[0]
    links = {"h": step.Tanh(dropped)}
    states = netrt.recurrent.recurrent_net(net, step, [("x_t", "x")], [("h", "h0")], links)[0]
    count = len(net.Proto().op)
    net.AddGradientOperators([net.SumElements(states)])
    ops = list(net.Proto().op)
    whole, forward = sequence_workspace("never"), sequence_workspace(forward_jit)
    for workspace in (whole, forward):
        workspace.feed("x", workspace.fetch("x") / 24)
    whole.run(ops), forward.run(ops[:count])
    backward = Workspace(forward, jit=backward_jit)
    backward.run(ops[count:])
    assert_same(backward.fetch("x_grad"), whole.fetch("x_grad"))


def test_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(code_cache, "_MOST_SPECIALIZATIONS", 2)
    workspace, op = Workspace(jit="all"), core.CreateOperator("Negative", "x", "y")
    compiled = []
    for rank in (1, 2, 1, 3, 1):
        workspace.feed("x", np.ones((1,) * rank))
        compiled.append("compile" in kinds(lambda: workspace.run(op)))
    assert compiled == [True, True, False, True, True]


def test_runs_leak_nothing():
    workspace, net, _ = lstm("always", train=True)

    def allocated_after(runs):
        for run in range(runs):
            feed(workspace, 2 + run % 5, 3), net.run()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    allocated_after(10)
    tracemalloc.start()
    try:
        assert -allocated_after(100) + allocated_after(2000) < 2000
    finally:
        tracemalloc.stop()


def peak_in_sequences(**options):
    """The most memory that a workspace holds in its second long run, in multiples of the input."""
    workspace, net, _ = lstm("always", width=64, **options)
    feed(workspace, 2, 4, 64), net.run(), feed(workspace, 2000, 4, 64)
    tracemalloc.start()
    net.run(), net.run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / workspace.fetch("x").nbytes


def test_a_forward_loop_keeps_no_inner_blobs():
    # The outputs are the projected input, which is four times as wide, and two states.
    assert peak_in_sequences(forward_only=True) < 6.1


def test_memory_optimization_spares_the_gates():
    assert (
        peak_in_sequences(train=True, memory_optimization=True)
        < peak_in_sequences(train=True) - 1.9
    )


def test_a_profile_prints_and_writes_a_trace(tmp_path):
    workspace, net = sequence_workspace("always"), loop_of(lambda step, x, h: step.Add([x, h]))
    net.TestDeclaredUntraceable("all", 'odd "name"\n<b>')
    with netrt.profile() as recording:
        workspace.run(net)
    assert ": add!" in str(recording)
    assert "TestDeclaredUntraceable cannot be traced" in str(recording)
    recording.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["cat"] for event in events} == {"compile", "region", "kernel", "operator"}
    (region,) = (event for event in events if event["cat"] == "region")
    for kernel in (event for event in events if event["cat"] == "kernel"):
        assert region["ts"] <= kernel["ts"] <= region["ts"] + region["dur"] - kernel["dur"]


def test_the_compiler_logs_each_stage(caplog):
    with caplog.at_level("DEBUG", "netrt.compiler"):
        sequence_workspace("always").run(loop_of(lambda step, x, h: step.Add([x, h])))
    stages = [message.split(":")[0] for message in caplog.messages]
    assert stages[0] == "after trace"
    assert {"after hoist_matmuls", "after schedule", "after emit"} < set(stages)


def test_a_net_may_have_more_untraceable_operators_than_python_has_frames():
    workspace = sequence_workspace("all")
    count = sys.getrecursionlimit() // 2
    workspace.run([core.CreateOperator("TestSortWithNumpy", "x", "x")] * count)
    assert_same(workspace.fetch("x"), np.arange(24, dtype=np.float32).reshape(4, 2, 3))


def test_a_missing_blob_is_named_in_a_net_that_draws_numbers():
    ops = [
        core.CreateOperator("Dropout", "x", ["dropped", "mask"], is_test=0),
        core.CreateOperator("Relu", "droped", "y"),
    ]
    with pytest.raises(netrt.Error, match="no blob 'droped'; did you mean 'dropped'"):
        sequence_workspace("all").run(ops)


def test_a_fault_of_the_compiler_leaves_the_net_to_the_interpreter(monkeypatch, caplog):
    monkeypatch.setattr("netrt.runtime.specialization.compile_program", lambda *_: 1 / 0)
    net = loop_of(lambda step, x, h: step.Add([x, h]))
    with pytest.raises(netrt.Error, match="the compiler failed with ZeroDivisionError"):
        sequence_workspace("always").run(net)
    workspace = sequence_workspace("auto")
    workspace.feed("x", np.ones((4000, 2, 3), np.float32))
    workspace.run(net), workspace.run(net)
    assert_same(workspace.fetch("all"), np.cumsum(workspace.fetch("x"), 0))
    assert caplog.text.count("the net is interpreted") == 1


def test_a_hot_net_without_a_loop_is_compiled():
    net, workspace = core.Net("hot"), Workspace(jit="auto")
    net.Tanh(net.Exp("x", "y"), "z")
    workspace.feed("x", np.zeros(1 << 20, np.float32))
    created, kinds = workspace.create_net(net), []
    for _ in range(40):
        with netrt.profile() as recording:
            created.run()
        kinds.append({event.kind for event in recording.events})
    assert kinds[0] == {"operator"} and "region" in kinds[-1]

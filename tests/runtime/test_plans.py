import numpy as np
import pytest

from netrt import Error, Workspace, core, workspace
from netrt.compat.c_extension import Workspace as OldWorkspace


@pytest.fixture(autouse=True)
def fresh():
    with workspace.WorkspaceGuard(Workspace()):
        workspace.FeedBlob("n", np.int64([0]))
        yield


def counting(limit=None):
    net = core.Net("count")
    net.Iter("n", "n")
    if limit:
        net.GE(["n", net.Const(np.int64([limit]))], "done")
    return net


def count():
    return workspace.FetchBlob("n").item()


def test_nested_steps_repeat():
    plan, inner = core.Plan("plan"), core.execution_step("inner", counting(), num_iter=3)
    plan.AddStep(core.execution_step("outer", [inner, counting()], num_iter=2))
    workspace.RunPlan(plan.Proto().SerializeToString())
    assert count() == 8


@pytest.mark.parametrize(("only_once", "expected"), [(False, 5), (True, 2)])
def test_a_step_stops_after_the_net_that_says_so(only_once, expected):
    nets = [counting(limit=4), counting()]
    workspace.RunPlan(core.execution_step("s", nets, should_stop_blob="done", only_once=only_once))
    assert count() == expected


def test_a_reporter_runs_at_the_end_too():
    report = core.Net("report")
    report.Copy("n", "seen")
    workspace.RunPlan(core.execution_step("s", counting(), 3, report, report_interval=99))
    assert workspace.FetchBlob("seen") == 3


def test_a_step_with_a_workspace_keeps_only_its_new_blobs():
    workspace.RunPlan(core.execution_step("s", counting(limit=9), create_workspace=True))
    assert (count(), workspace.HasBlob("done")) == (1, False)


def pipeline(consumer_fails=False):
    workspace.RunOperatorOnce(core.CreateOperator("CreateBlobsQueue", [], "queue", capacity=2))
    workspace.FeedBlob("total", np.int64([0]))
    producer, closer, consumer, adder = counting(), *map(core.Net, ["close", "take", "add"])
    producer.EnqueueBlobs(["queue", "n"], "n")
    closer.CloseBlobsQueue("queue", [])
    consumer.SafeDequeueBlobs("queue", ["item", "ended"])
    adder.Add(["total", "item"], "total")
    if consumer_fails:
        adder.Assert("ended", [], error_msg="on purpose")
    filling = core.execution_step("fill", [core.execution_step("put", producer, 20), closer])
    taking = core.execution_step("take", [consumer, adder], should_stop_blob="ended")
    return core.execution_step("both", [filling, taking], concurrent_substeps=True)


def test_a_producer_and_a_consumer_share_a_queue():
    OldWorkspace.current.run(pipeline())
    assert workspace.FetchBlob("total") == sum(range(21))


def test_a_failure_ends_the_steps_that_wait():
    with pytest.raises(Error, match="on purpose"):
        workspace.RunPlan(pipeline(consumer_fails=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"should_stop_blob": "never"}, "waits for 'never', which no net writes"),
        ({"should_stop_blob": "n"}, "expected one boolean in 'n'"),
        ({"should_stop_blob": "n", "num_iter": 2}, "got both"),
        ({"only_once": True}, "only_once without should_stop_blob"),
    ],
)
def test_bad_steps(options, message):
    with pytest.raises(Error, match=message):
        workspace.RunPlan(core.execution_step("s", counting(), **options))


def test_a_counter_is_saved_with_its_count():
    workspace.RunOperatorOnce(core.CreateOperator("CreateCounter", [], "a", init_count=22))
    workspace.DeserializeBlob("b", workspace.SerializeBlob("a"))
    workspace.RunOperatorOnce(core.CreateOperator("RetrieveCount", "b", "n"))
    assert count() == 22


def test_benchmark_net_runs_as_often_as_asked(capsys):
    workspace.CreateNet(net := counting())
    assert len(workspace.BenchmarkNet(net.Name(), 2, 3, True)) == 2
    assert count() == 8 and "Milliseconds per iter" in capsys.readouterr().out

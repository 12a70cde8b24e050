"""A step neither copies between host and device nor waits. The fake counts both."""

import numpy as np
import pytest

from netrt import core, proto
from netrt.graph.control import add_if_op
from netrt.runtime import Workspace
from netrt.testing.properties.engines import Engine
from netrt.testing.properties.experiment import Experiment
from tests.gpu.fake import traffic
from tests.models import cell_table
from tests.runtime.looping import loop_of

GPU = core.DeviceOption(proto.CUDA)
ROWS, WIDTH = 3, 4


def run(net, feeds, device=GPU, on_host=()):
    workspace = Workspace(jit="never")
    for name, value in feeds.items():
        workspace.feed(name, value, None if name in on_host else device)
    net.device_option.CopyFrom(device)
    with traffic() as counts:
        workspace.run(net)
    return counts, workspace


@pytest.mark.parametrize("with_options", [False, True], ids=["plain", "options"])
@pytest.mark.parametrize("name", [name for name in cell_table.CASES if name != "Unrolled"])
def test_a_cells_traffic_does_not_grow_with_the_steps(fake_cupy, name, with_options):
    sizes = cell_table.Sizes(np.random.default_rng(int(with_options)), 5, ROWS, 2, WIDTH)
    options = {"mask": sizes.flags(0.7), "resets": sizes.flags(0.3), "go_backwards": True}
    subject = cell_table.CASES[name](sizes, options if with_options else {})._subject()
    experiment = Experiment(subject, [Engine("never")], slack=1)
    net, long = experiment.training.net, experiment.inputs(np.float32)
    assert any(op.type == "RecurrentNetworkGradient" for op in net.op)
    short = long | {blob: long[blob][:2] for blob in subject.stream.sequences}
    assert run(net, experiment.seeded(short))[0] == run(net, experiment.seeded(long))[0]


def given(step, x, h):
    return step.Add([h, step.GivenTensorFill([], "c", shape=[1, 3, 4], values=np.arange(12.0))])


def random(step, x, h):
    return step.Add([step.Dropout(h, ["kept", "mask"], ratio=0.5, is_test=0)[0], x])


def computed_shape(step, x, h):
    rows = step.Slice(step.Shape(x), starts=[1], ends=[2])
    rest = step.ConstantFill([], shape=[1], value=-1, dtype=core.DataType.INT64)
    shape, _ = step.Concat([step.Add([rows, rows]), rest], 2, axis=0)
    flat, old = step.Reshape([step.Add([x, h]), shape], 2)
    return step.Reshape([flat, old], 2)[0]


def shape_on_the_host(step, x, h):
    return step.Add([step.Reshape([x, "shape"], 2)[0], h])


def many_parts(step, x, h):
    joined, sizes = step.Concat([x, h] * 6, 2, axis=2)
    return step.Sum(list(step.Split([joined, sizes], 12, axis=2)))


def best_rows(step, x, h):
    _, best = step.TopK(step.Add([x, h]), 2, k=2)
    rows = step.Gather(["table", step.FlattenToVec(best)])
    spread = step.SparseToDense([step.FlattenToVec(best), rows, "table"])
    return step.Add([x, step.ReduceFrontSum(spread)], broadcast=1)


def branch_on_the_timestep(step, x, h):
    early, late = core.Net("early"), core.Net("late")
    early.Add([x, h], "y")
    late.Sub([x, h], "y")
    limit = step.ConstantFill([], shape=[1], value=2, dtype=core.DataType.INT32)
    add_if_op(step, step.LT([step.AddExternalInput("timestep"), limit]), {"y"}, early, late)
    return step.Copy("y")


STEPS = [given, random, computed_shape, shape_on_the_host, many_parts, best_rows]


@pytest.mark.parametrize("make_step", [*STEPS, branch_on_the_timestep])
def test_a_steps_operators_bring_no_traffic(fake_cupy, make_step):
    net, draw = loop_of(make_step).Proto(), np.random.default_rng(0).standard_normal
    feeds = {
        "h0": draw((1, ROWS, WIDTH), np.float32),
        "table": draw((WIDTH, WIDTH), np.float32),
        "shape": np.array([1, ROWS, WIDTH]),
    }
    counts = []
    for steps in (3, 6):
        feeds["x"] = draw((steps, ROWS, WIDTH), np.float32)
        count, workspace = run(net, feeds, on_host=["shape"])
        expected = run(net, feeds, core.DeviceOption(proto.CPU))[1].fetch("all")
        np.testing.assert_allclose(workspace.fetch("all"), expected, 1e-5, 1e-6)
        counts.append(count)
    assert counts[0] == counts[1]
    assert counts[0]["sync"] <= 1


def test_a_branch_on_computed_values_does_wait_in_each_step(fake_cupy):
    def make_step(step, x, h):
        branch = core.Net("branch")
        branch.Add([x, h], "y")
        step.Copy(h, "y")
        positive = step.GT([step.SumElements(x), step.ConstantFill([], shape=[], value=0.0)])
        add_if_op(step, positive, {"y"}, branch)
        return step.Copy("y")

    feeds = {"x": np.ones((5, ROWS, WIDTH), np.float32), "h0": np.ones(WIDTH, np.float32)}
    counts, workspace = run(loop_of(make_step).Proto(), feeds)
    assert counts["sync"] == 5
    assert (workspace.fetch("all")[-1] == 6).all()


def test_a_host_timestep_or_counter_is_no_transfer(fake_cupy):
    net = core.Net("net")
    net.LSTMUnit(["h", "h", "gates", "lengths", "t"], 2)
    net.LearningRate(net.Iter("i", "i"), base_lr=1.0, policy="inv", gamma=0.5, power=1.0)
    feeds = {"h": np.ones((1, 2, 1)), "gates": np.ones((1, 2, 4)), "lengths": [1, 2]}
    counts, _ = run(net.Proto(), feeds | {"t": [0], "i": [0]}, on_host=["t", "i"])
    assert counts == {"download": 1, "sync": 1}  # whether the lengths passed their check

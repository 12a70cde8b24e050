import numpy as np
import pytest

from netrt import Error, core
from netrt.graph.control import add_while_op
from netrt.models.recurrent import recurrent_net
from netrt.runtime import Workspace


def run(net, workspace=None, **blobs):
    workspace = workspace or Workspace(check_finite=True)
    for name, value in blobs.items():
        workspace.feed(name, value)
    workspace.run(net)
    return workspace


def running_sum_of_roots():
    step = core.Net("roots")
    step.Add(["total_prev", step.Sqrt("x_t", "root")], "total")
    net = core.Net("net")
    links = [("x_t", "x")], [("total_prev", "start")], {"total_prev": "total"}
    return net, recurrent_net(net, step, *links)[0]


def steps(*values):
    return {"x": np.array(values, float).reshape(-1, 1, 1), "start": np.zeros(1)}


@pytest.mark.parametrize("jit", ["never", "auto", "always", "all"])
def test_it_names_the_first_operator_and_step(jit):
    net, totals = running_sum_of_roots()
    workspace = Workspace(jit=jit, check_finite=True)
    message = r"at step 2: in the step net 'roots.*: Sqrt.*: NaN in 'root'; its inputs are finite"
    with pytest.raises(Error, match=message):
        run(net, workspace, **steps(1, 4, -1, -4))
    assert run(net, workspace, **steps(1, 4)).fetch(totals)[-1] == 3


def test_it_watches_the_backward_loop():
    net, totals = running_sum_of_roots()
    net.AddGradientOperators([totals])
    with pytest.raises(
        Error, match=r"at step 1: in the step net 'RecurrentBackward.*: infinity in"
    ):
        run(net, **steps(0, 0, 4))


def test_it_watches_the_body_of_a_while():
    net, body = core.Net("net"), core.Net("body")
    body.Sqr("x", "x")
    add_while_op(net, "forever", ["x"], body)
    with pytest.raises(Error, match=r"in iteration 5 of While: .*Sqr.*: infinity in 'x'"):
        run(net, x=np.float32([10]), forever=True)


def test_a_mask_may_be_infinite_until_it_makes_nan():
    net = core.Net("net")
    masked = net.SequenceMask(["x", "lengths"], "masked", mode="sequence")
    net.Softmax(net.Scale(masked, scale=2.0), "weights")
    net.ConstantFill([], "lowest", shape=[1], value=-np.inf)
    blobs = {"x": np.ones((2, 3)), "lengths": [2, 0]}
    np.testing.assert_array_equal(run(net, **blobs).fetch("weights"), [[0.5, 0.5, 0], [0, 0, 0]])
    net.Sub([masked, masked], "difference")
    with pytest.raises(Error, match=r"^Sub.*NaN in 'difference'; its input 'masked' has infinity"):
        run(net, **blobs)


def test_it_tells_when_nan_was_fed():
    with pytest.raises(Error, match="NaN in 'y'; its input 'x' has NaN"):
        run(core.CreateOperator("Tanh", "x", "y"), x=[np.nan])


def test_the_keyword_overrides_the_parent_and_the_environment(monkeypatch):
    log = core.CreateOperator("Log", "x", "y")
    assert run(log, Workspace(), x=0.0).fetch("y") == -np.inf
    with pytest.raises(Error, match="infinity"):
        run(log, Workspace(check_finite=True).child(), x=0.0)
    monkeypatch.setenv("NETRT_CHECK_FINITE", "1")
    with pytest.raises(Error, match="infinity"):
        run(log, Workspace(), x=0.0)
    assert run(log, Workspace(check_finite=False), x=0.0).fetch("y") == -np.inf
    monkeypatch.setenv("NETRT_CHECK_FINITE", "yes")
    with pytest.raises(Error, match="expected NETRT_CHECK_FINITE as 0 or 1"):
        run(log, Workspace(), x=0.0)


def test_it_names_the_step_of_a_loop_that_holds_no_net():
    z = np.zeros((3, 1, 4))
    z[1] = np.nan
    op = core.CreateOperator("MaskedLSTM", ["z", "w", "c0", "index"], ["y", "h", "d"])
    with pytest.raises(Error, match=r"^MaskedLSTM.*at step 1: NaN in a state"):
        run(op, z=z, w=np.ones((1, 4)), c0=np.ones((1, 1)), index=np.ones((3, 1)))

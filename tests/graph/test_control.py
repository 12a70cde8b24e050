import _thread
import logging

import numpy as np
import pytest

from netrt import Error, ModelHelper, brew, core, rnn_cell
from netrt.graph.control import add_if_op, add_while_op
from netrt.models.recurrent import recurrent_net
from netrt.operators.registry import OPERATORS, operator
from netrt.runtime import Workspace
from tests.operators.sample import normal

X, W = normal(2, 3), normal(3, 3)


def run(net, jit="never", **blobs):
    workspace = Workspace(jit=jit)
    for name, value in blobs.items():
        workspace.feed(name, value)
    workspace.run(net)
    return workspace


def counted(net, body, shared):
    """Repeat the body `n` times."""
    net.Const(np.int64(0), "i")
    test = core.Net("test")
    test.LT(["i", "n"], "more")
    body.Add(["i", body.Const(np.int64(1))], "i")
    add_while_op(net, "more", shared, body, test)


def check_gradients(net, output, wrt, jit="never", **blobs):
    net.SumElements(net.Sqr(output), "loss")
    gradients = net.AddGradientOperators(["loss"])
    workspace = run(net, jit, **blobs)
    for name in wrt:
        direction = 1e-6 * normal(*blobs[name].shape, seed=name)
        up, down = (
            run(net, **blobs | {name: blobs[name] + step}).fetch("loss")
            for step in (direction, -direction)
        )
        slope = np.sum(workspace.fetch(gradients[name]) * direction)
        np.testing.assert_allclose(slope, (up - down) / 2, rtol=1e-6, atol=1e-14)


def layer(name, source, target):
    net = core.Net(name)
    net.Tanh(net.MatMul([source, "w"], "local"), target)
    return net


@pytest.mark.parametrize("flag", [True, False])
def test_a_branch_shares_only_the_listed_blobs(flag):
    model, then, otherwise = (ModelHelper(name) for name in ("outer", "then", "else"))
    then.net.Tanh(then.net.Negative("x", "local"), "y")
    otherwise.net.Scale("x", "y", scale=2.0)
    brew.cond(model, "flag", ["y"], then, otherwise)
    workspace = run(model.net, x=X, flag=flag, local=7)
    np.testing.assert_allclose(workspace.fetch("y"), np.tanh(-X) if flag else 2 * X)
    assert workspace.fetch("local") == 7


@pytest.mark.parametrize("n", [0, 1, 4])
def test_a_loop_runs_while_its_condition_holds(n):
    model, body, test = (ModelHelper(name) for name in ("outer", "body", "test"))
    body.net.Add(["total", "x"], "total")
    test.net.LT(["total", "limit"], "more")
    with core.NameScope("unrelated"):
        brew.loop(model, core.BlobReference("more"), ["total"], body, test)
    assert run(model.net, total=0, x=3, limit=3 * n).fetch("total") == 3 * n


def test_bare_nets_run_on_the_blobs_around_them():
    body = core.Net("body")
    body.Scale("x", "x", scale=2.0)
    body.LT(["x", "limit"], "more")
    net = core.Net("net")
    net.While(["more"], [], loop_net=body)
    assert run(net, x=1.0, limit=20.0, more=True).fetch("x") == 32
    net = core.Net("net")
    net.While(["more", "x"], ["x"], loop_net=body)
    with pytest.raises(Error, match="only if each of its nets is one Do"):
        net.AddGradientOperators(["x"])


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("otherwise", ["none", "in place", "anew"])
def test_the_gradient_of_if(flag, otherwise):
    net = core.Net("net")
    net.Sqr("x", "y")
    other = None if otherwise == "none" else core.Net("else")
    if other:
        other.Mul(["y" if otherwise == "in place" else "x", "x"], "y")
    add_if_op(net, "flag", ["y"], layer("then", "x", "y"), other)
    check_gradients(net, "y", ["x", "w"], x=X, w=W, flag=flag)


@pytest.mark.parametrize("n", [0, 1, 3])
def test_the_gradient_of_while_reaches_through_a_blob_that_only_the_body_reads(n):
    net = core.Net("net")
    net.Sqr("x", "h")
    net.Negative("x", "total")
    body = core.Net("body")
    body.Mul(["total", "h"], "total")
    body.AppendNet(layer("layer", "h", "h"))
    counted(net, body, ["h", "total"])
    check_gradients(net, "total", ["x", "w"], x=X, w=W, n=n)


def test_the_gradient_of_an_if_in_a_while():
    net = core.Net("net")
    net.Sqr("x", "h")
    net.Negative("x", "kept")
    body = core.Net("body")
    add_if_op(body, body.EQ(["i", "when"]), ["kept"], layer("then", "h", "kept"))
    body.Mul(["h", body.Gather(["w", "rows"])], "h")
    counted(net, body, ["h", "kept"])
    for when in (1, 9):
        copy = net.Clone("copy")
        check_gradients(copy, "kept", ["x", "w"], x=X, w=W, n=3, when=when, rows=[2, 2])


def test_a_gradient_through_the_condition_net_is_refused():
    net, test = core.Net("net"), layer("test", "h", "h")
    test.LT([test.SumElements("h"), "limit"], "more")
    add_while_op(net, "more", ["h"], layer("body", "h", "h"), test)
    with pytest.raises(Error, match="depends on 'h', which its condition net writes"):
        net.AddGradientOperators(["h"])


def repeated_lstm():
    model = ModelHelper("outer")
    model.net.Sqr("x", "sequence")
    body = ModelHelper("body", param_model=model)
    outputs, *_ = rnn_cell.LSTM(body, "sequence", None, None, 3, 3, "lstm")
    body.net.Scale(outputs, "sequence", scale=3.0)
    counted(model.net, body.net, ["sequence"])
    return model, {
        str(p): normal(*model.get_param_info(p).shape, seed=str(p)) for p in model.params
    }


def test_a_recurrent_loop_in_a_body_has_its_gradient():
    model, params = repeated_lstm()
    check_gradients(model.net, "sequence", ["x", *params], x=normal(4, 2, 3), n=2, **params)


def test_a_recurrent_loop_in_a_body_compiles_once(caplog):
    model, params = repeated_lstm()
    with caplog.at_level(logging.INFO, "netrt.runtime"):
        results = [
            run(model.net, jit, x=normal(4, 2, 3), n=3, **params).fetch("sequence")
            for jit in ("never", "always")
        ]
    np.testing.assert_allclose(*results, rtol=1e-9)
    assert sum(message.startswith("compiled") for message in caplog.messages) == 1


def branching_loop(forward_only):
    """Adds a row of the table where the input's sum is positive, and otherwise halves the state."""
    step, then, otherwise = (core.Net(name) for name in ("step", "then", "else"))
    index = then.Cast(then.SumElements("x_t"), to=core.DataType.INT32)
    then.Add(["h_prev", then.Gather(["table", index])], "h", broadcast=1)
    otherwise.Scale("h_prev", "h", scale=0.5)
    positive = step.GT([step.SumElements("x_t"), step.Const(0, dtype=np.float64)])
    add_if_op(step, positive, ["h"], then, otherwise)
    net = core.Net("net")
    links = [("x_t", "x")], [("h_prev", "h0")], {"h_prev": "h"}
    return net, recurrent_net(net, step, *links, forward_only=forward_only)[0]


@pytest.mark.parametrize("jit", ["never", "always"])
def test_an_if_in_a_step_net(jit, monkeypatch):
    net, states = branching_loop(forward_only=True)
    x = np.array([1.0, -50.0, 2.0, -1.0]).reshape(4, 1, 1)
    with monkeypatch.context() as patch:
        if jit == "always":  # the index -50 is out of range only in the branch that is not taken
            patch.delattr("netrt.runtime.segments.Interpreted.run")
        workspace = run(net, jit, x=x, h0=np.zeros(3), table=W)
    expected = [W[1], W[1] / 2, W[1] / 2 + W[2], W[1] / 4 + W[2] / 2]
    np.testing.assert_allclose(workspace.fetch(states)[:, 0], expected)
    with pytest.raises(Error, match="Gather"):
        run(net, jit, x=-x, h0=np.zeros(3), table=W)


@pytest.mark.parametrize("jit", ["never", "always"])
def test_a_while_in_a_step_net(jit):
    step, body, net = (core.Net(name) for name in ("step", "body", "net"))
    step.Add(["h_prev", "x_t"], "h")
    body.Scale("h", "h", scale=0.5)
    counted(step, body, ["h"])
    links = [("x_t", "x")], [("h_prev", "h0")], {"h_prev": "h"}
    states, _ = recurrent_net(net, step, *links, forward_only=True)
    blobs = {"x": np.ones((2, 1, 1)), "h0": np.zeros(1), "n": 2}
    assert run(net, jit, **blobs).fetch(states).ravel().tolist() == [1 / 4, 5 / 16]


@pytest.mark.parametrize("jit", ["never", "always"])
def test_the_gradient_of_an_if_in_a_step_net(jit):
    """The logarithm would spoil the gradient, if it were taken where its branch is not."""
    step, then, otherwise, net = (core.Net(name) for name in ("step", "then", "else", "net"))
    then.Mul([then.Tanh(then.BatchMatMul(["h_prev", "w"])), then.Log("x_t")], "h", broadcast=1)
    otherwise.Add([otherwise.Scale("h_prev", scale=0.5), "x_t"], "h", broadcast=1)
    positive = step.GT([step.SumElements("x_t"), step.Const(0, dtype=np.float64)])
    add_if_op(step, positive, ["h"], then, otherwise)
    links = [("x_t", "x")], [("h_prev", "h0")], {"h_prev": "h"}
    states, _ = recurrent_net(net, step, *links)
    x = np.array([2.0, 0.0, 3.0, -1.0, 0.5]).reshape(5, 1, 1) - 1e-3
    check_gradients(net, states, ["x", "h0", "w"], jit, x=x, h0=normal(3), w=W[None])


def test_each_iteration_draws_new_numbers():
    net, body = core.Net("net"), core.Net("body")
    net.ConstantFill([], "drawn", shape=[0])
    body.Concat(["drawn", body.UniformFill([], shape=[2], random_seed=1)], ["drawn", "_"], axis=0)
    counted(net, body, ["drawn"])
    drawn = run(net, n=5).fetch("drawn")
    assert len(set(drawn)) == 10
    np.testing.assert_array_equal(run(net, n=5).fetch("drawn"), drawn)


def test_an_else_branch_alone_may_draw_numbers():
    net, otherwise = core.Net("net"), core.Net("else")
    otherwise.UniformFill([], "y", shape=[2], min=1.0, max=2.0)
    add_if_op(net, "flag", ["y"], core.Net("then"), otherwise)
    assert (run(net, flag=False).fetch("y") >= 1).all()


def test_ctrl_c_ends_an_endless_loop(request):
    request.addfinalizer(lambda: OPERATORS.pop("PressCtrlC"))

    @operator("PressCtrlC", traceable=False)
    def press(xp, count):
        if count == 20:
            _thread.interrupt_main()
        return count + 1

    net, body = core.Net("net"), core.Net("body")
    body.PressCtrlC("count", "count")
    add_while_op(net, "forever", ["count"], body)
    workspace = Workspace()
    workspace.feed("count", 0)
    workspace.feed("forever", True)
    with pytest.raises(KeyboardInterrupt):
        workspace.run(net)
    assert workspace.fetch("count") == 20


@pytest.mark.parametrize(
    ("flag", "message"), [(1, "expected booleans"), ([True, True], "expected one element")]
)
def test_a_condition_is_one_boolean(flag, message):
    net = core.Net("net")
    add_if_op(net, "flag", ["y"], layer("then", "x", "y"))
    with pytest.raises(Error, match=f"If over 'flag': {message}"):
        run(net, x=X, w=W, flag=flag)


def test_an_error_names_the_iteration_and_the_net():
    net, body = core.Net("net"), core.Net("lookup")
    body.Gather(["x", "i"], "row")
    counted(net, body, [])
    with pytest.raises(Error, match=r"in iteration 2 of While: .*in the net 'lookup.*: Gather"):
        run(net, x=X, n=5)


def test_a_stored_gradient_takes_the_runs_off_the_scope():
    """Caffe2 stores it as a While over a Do that is marked as a gradient operator."""
    net, body = core.Net("net"), core.Net("body")
    body.Tanh("y", "y")
    counted(net, body, ["y"])
    [scope] = (name for name in net.Proto().op[-1].output if name.endswith("loop_body"))
    inner, backward, test = (core.Net(name) for name in ("inner", "backward", "test"))
    inner.TanhGradient(["y", "after"], "before")
    backward.Do(
        ["dy", scope],
        ["dx", scope],
        net=inner,
        inner_blobs=["after", "before"],
        outer_blobs_idx=[0, 1],
    )
    backward.Proto().op[0].is_gradient_op = True
    test.Copy("dx", "dy")
    test.HasScope(scope, "left")
    net.While([net.HasScope(scope, "left")], [], loop_net=backward, cond_net=test)
    once = np.tanh(X)
    workspace = run(net, y=X, n=2, dx=np.ones_like(X))
    np.testing.assert_allclose(workspace.fetch("dx"), (1 - once**2) * (1 - np.tanh(once) ** 2))

"""If and While as native code, against the interpreter."""

import _thread
import logging
import random
import threading
import tracemalloc

import numpy as np
import pytest

from netrt import Error, core
from netrt.graph.control import add_if_op, add_while_op
from netrt.models.recurrent import recurrent_net
from netrt.operators.definition import all_operators
from netrt.runtime import Workspace
from tests.compiler.harness import examples
from tests.gpu.compiled import assert_same_blobs
from tests.graph.test_control import W, X, counted, layer, run

STATES = ["a", "b", "c"]


class RandomNets:
    """Nets that change the blobs `STATES`, with branches and loops at any depth."""

    def __init__(self, seed, bare):
        self.random, self.bare, self.count = random.Random(seed), bare, 0

    def name(self):
        self.count += 1
        return f"blob{self.count}"

    def net(self, depth, net=None):
        net = net or core.Net(self.name())
        for _ in range(self.random.randint(1, 3)):
            kinds = [self.arithmetic] * 2 + [self.branch, self.loop] * bool(depth)
            self.random.choice(kinds)(net, depth - 1)
        return net

    def arithmetic(self, net, _):
        # A gradient needs the operands and the result, which the next operator may overwrite.
        read = net.Copy if self.bare else net.Negative
        x, y = (read(name, self.name()) for name in self.random.choices(STATES, k=2))
        match self.random.randrange(4):
            case 0:
                x = net.Tanh(net.FC([x, "w", "bias"], self.name(), axis=2), self.name())
            case 1:
                x = net.Tanh(net.Mul([x, y], self.name()), self.name())
            case 2:
                x, _ = net.Dropout(x, [self.name(), self.name()], is_test=0, random_seed=1)
        net.Copy(x, self.random.choice(STATES))

    def branch(self, net, depth):
        total = net.SumElements(self.random.choice(STATES), self.name())
        flag = net.GT([total, net.Const(0, self.name(), np.float64)], self.name())
        nets = [self.net(depth) for _ in range(self.random.randint(1, 2))]
        if self.bare:
            named = zip(["then_net", "else_net"], nets, strict=False)
            net.If([flag], [], **{key: each.Proto() for key, each in named})
        else:
            add_if_op(net, flag, STATES, *nets)

    def loop(self, net, depth):
        count, more = net.Const(np.int64(0), self.name()), self.name()
        body, test = self.net(depth), core.Net(self.name())
        body.Add([count, body.Const(np.int64(1), self.name())], count)
        test.LT([count, test.Const(np.int64(self.random.randrange(4)), self.name())], more)
        if self.bare:
            net.Const(False, more)
            net.While([more], [], loop_net=body.Proto(), cond_net=test.Proto())
        else:
            add_while_op(net, more, STATES, body, test)


def states(seed, steps=1):
    values = np.random.default_rng(seed).standard_normal((3, steps, 2, 3))
    return {"w": W, "bias": W[0], **dict(zip(["a0", "b0", "c0"], values, strict=True))}


def started(net):
    for name in STATES:
        net.Copy(f"{name}0", name)
    return net


@pytest.mark.parametrize("seed", range(examples(16)))
def test_random_nets_leave_the_same_blobs_in_one_native_call(seed, monkeypatch):
    net = RandomNets(seed, bare=seed % 2).net(2, started(core.Net("net")))
    expected = run(net, **states(seed))
    monkeypatch.delattr("netrt.runtime.segments.Interpreted.run")
    assert_same_blobs(run(net, "all", **states(seed)), expected)


def with_gradient(build, seed):
    """The first net from this seed on that overwrites no blob which its gradient needs."""
    for attempt in range(100 * seed, 100 * seed + 100):
        try:
            return build(attempt)
        except Error as error:
            if "give that output another name" not in str(error):
                raise
    raise AssertionError("no net has a gradient")


@pytest.mark.parametrize("seed", range(examples(8)))
def test_random_nets_have_the_same_gradients(seed):
    def build(seed):
        net = RandomNets(seed, bare=False).net(2, started(core.Net("net")))
        net.AddGradientOperators([net.SumElements(net.Sqr(net.Sum(STATES)), "loss")])
        return net

    net = with_gradient(build, seed)
    assert_same_blobs(run(net, "all", **states(seed)), run(net, **states(seed)))


@pytest.mark.parametrize("seed", range(examples(8)))
def test_random_step_nets(seed):
    bare = seed % 2

    def build(seed):
        step, net = core.Net("step"), core.Net("net")
        for name, source in zip(STATES, ["x_t", "h_prev", "h_prev"], strict=True):
            step.Negative(source, name)
        RandomNets(seed, bare).net(2, step).Sum(STATES, "h")
        links = [("x_t", "a0")], [("h_prev", "h0")], {"h_prev": "h"}
        outputs, _ = recurrent_net(net, step, *links, forward_only=bare)
        if not bare:
            net.AddGradientOperators([outputs])
        return net

    net, blobs = with_gradient(build, seed), states(seed, steps=4) | {"h0": X}
    # The gradient of a While is interpreted, which in a loop is an error under "always".
    has_while = any(op.type == "While" for op in all_operators(net.Proto().op))
    jit = "auto" if has_while and not bare else "always"
    assert_same_blobs(run(net, jit, **blobs), run(net, **blobs))


def repeated_layer():
    net = core.Net("net")
    counted(net, layer("body", "x", "x"), ["x"])
    return net


def test_a_long_loop_compiles_in_its_first_run(caplog):
    with caplog.at_level(logging.INFO, "netrt.runtime"):
        run(repeated_layer(), "auto", x=X, w=W, n=3)
        assert not caplog.messages
        assert run(repeated_layer(), "auto", x=X, w=W, n=10**6).fetch("i") == 10**6
    assert caplog.messages[0].startswith("compiled While")


def test_an_interpreted_loop_takes_constant_memory():
    def peak(iterations):
        tracemalloc.start()
        run(repeated_layer(), x=X, w=W, n=iterations)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(1100) < peak(100) + 50_000


def test_a_gradient_in_another_net_finds_the_runs():
    net, backward = repeated_layer(), core.Net("backward")
    net.SumElements("x", "loss")
    count = len(net.Proto().op)
    gradient = net.AddGradientOperators(["loss"])["w"]
    expected = run(net, x=X, w=W, n=4).fetch(gradient)
    backward.Proto().op.extend(net.Proto().op[count:])
    del net.Proto().op[count:]
    workspace = run(net, "always", x=X, w=W, n=4)
    workspace.run(backward)
    np.testing.assert_allclose(workspace.fetch(gradient), expected, rtol=1e-12)


def test_a_blob_that_a_branch_does_not_write_keeps_its_value():
    net, workspace = core.Net("net"), Workspace(jit="all")
    net.If(["flag"], [], then_net=layer("then", "x", "y").Proto())
    for name, value in {"x": X, "w": W, "y": 7}.items():
        workspace.feed(name, value)
    created = workspace.create_net(net)
    for flag, expected in [(False, 7), (True, np.tanh(X @ W)), (False, np.tanh(X @ W))]:
        workspace.feed("flag", flag)
        created.run()
        np.testing.assert_allclose(workspace.fetch("y"), expected)


def test_a_failed_check_ends_a_compiled_loop_and_is_named():
    net, body = core.Net("net"), core.Net("lookup")
    body.Gather(["x", "i"], "row")
    counted(net, body, ["row"])
    with pytest.raises(Error, match=r"in iteration 2 of While: .*Gather"):
        run(net, "always", x=X, n=2**62)


def test_ctrl_c_ends_an_endless_compiled_loop():
    workspace = run(repeated_layer(), "always", x=X, w=W, n=1)
    net = workspace.create_net(repeated_layer())
    net.run()
    workspace.feed("n", 2**62)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        net.run()
    workspace.feed("n", 3)
    net.run()
    assert workspace.fetch("i") == 3

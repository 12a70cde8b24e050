"""Control flow needs scopes, which cannot be fed, so these samples are small nets."""

import numpy as np

from netrt import core
from netrt.graph.control import add_if_op, add_while_op
from netrt.ir.dims import symbol
from netrt.ir.primitives import INT64, ArrayType
from netrt.ir.tracing.trace import trace_program
from netrt.operators.control.programs import net_of
from tests.operators.sample import NetSample, extent, normals


def net_sample(title, net, inputs, reference, wrt=(0, 1)):
    net.AddExternalOutput("y")
    return NetSample(net, inputs, reference, wrt, title=title)


def layer(source):
    net = core.Net("layer")
    net.Tanh(net.Mul([source, "w"], "product"), "y")
    return net


def do(net):
    """A block whose inner names are not the outer ones."""
    inner = core.Net("inner")
    inner.Mul(["a", "b"], "c")
    net.CreateScope([], "scope")
    arguments = {"net": inner, "inner_blobs": ["c", "a", "b"], "outer_blobs_idx": [2, 0, 1]}
    return net.Do(["x", "w", "scope"], ["product", "scope"], **arguments)


def repeated(x, w, n):
    y = -x
    for _ in range(n):
        y = np.tanh(y * w)
    return y


def samples():
    blobs = dict(zip("xw", normals(2, 2, extent(3)), strict=True))
    for flag in (True, False):
        net, otherwise = core.Net("branch"), core.Net("otherwise")
        otherwise.Sub(["x", "w"], "y")
        add_if_op(net, "flag", ["y"], layer("x"), otherwise)
        yield net_sample(
            f"If-{flag}",
            net,
            blobs | {"flag": flag},
            lambda x, w, flag: np.tanh(x * w) if flag else x - w,
        )
    for n in (0, 3):
        net, body, test = core.Net("loop"), layer("y"), core.Net("test")
        net.Negative("x", "y")
        net.Const(0, "i", np.int64)
        body.Add(["i", body.Const(1, "one", np.int64)], "i")
        test.LT(["i", "n"], "more")
        add_while_op(net, "more", ["y"], body, test)
        yield net_sample(f"While-{n}", net, blobs | {"n": n}, repeated)
    net = core.Net("block")
    net.Tanh(do(net)[0], "y")
    yield net_sample("Do", net, blobs, lambda x, w: np.tanh(x * w))
    net = core.Net("filled")
    net.HasScope(do(net)[1], "y")
    yield net_sample("HasScope", net, blobs, lambda x, w: np.True_, wrt=())
    types = dict.fromkeys(["x", "w"], ArrayType((symbol("n"), 3), INT64))
    program = trace_program(lambda xp, x, w: {"y": x * w}, types, {"n": 2})
    inputs = {name: np.arange(3 * extent(2)).reshape(-1, 3) for name in types}
    net = core.Net(net_of(program, "program"))
    yield NetSample(net, inputs, lambda x, w: x * w, (), title="Program")

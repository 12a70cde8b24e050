"""RecurrentNetwork as programs write it by hand. The cells' loops are in the cells' table."""

import numpy as np

from netrt import core, recurrent
from tests.operators.sample import NetSample, extent, int32, normal, sample

STEPS, ROWS, WIDTH = extent(4), extent(2), extent(3)
X = normal(STEPS, ROWS, WIDTH)


def leaky_loop(**options):
    """Two sequences, two states, a weight from outside, and a blob that is updated in place."""
    net, step = core.Net("net"), core.Net("step")
    step.Add([step.Mul(["h_prev", "w"], "sum", broadcast=1), "x_t"], "sum")
    step.Tanh("sum", "h")
    step.Add(["c_prev", step.Mul(["h", "z_t"], "product")], "c")
    sequences, states = [("x_t", "x"), ("z_t", "z")], [("h_prev", "h0"), ("c_prev", "c0")]
    links = {"h_prev": "h", "c_prev": "c"}
    return net, recurrent.recurrent_net(net, step, sequences, states, links, **options)


def leaky(x, z, h, c, w):
    hs, cs = [np.broadcast_to(h, (1, *x.shape[1:]))], [c]
    for x_t, z_t in zip(x, z, strict=True):
        hs.append(np.tanh(hs[-1] * w + x_t))
        cs.append(cs[-1] + hs[-1] * z_t)
    return np.concatenate(hs)[1:], hs[-1], np.concatenate(cs)[1:], cs[-1]


def blobs(x):
    states = {"h0": normal(WIDTH), "c0": normal(1, ROWS, WIDTH)}
    return {"x": x, "z": normal(*x.shape, seed=1), **states, "w": normal(WIDTH, seed=1)}


def differentiable():
    for title, x, options in [
        ("kept", X, {}),
        ("recomputed", X, {"recompute_blobs_on_backward": ["product"]}),
        ("no_steps", X[:0], {}),
    ]:
        net, outputs = leaky_loop(**options)
        net.AddExternalOutputs(*outputs)
        yield NetSample(net, blobs(x), leaky, range(5), title=f"RecurrentNetwork-{title}")


def windows():
    """Each row is the input plus the mean of the two rows before it."""

    def reference(x, start):
        rows = list(start)
        for x_t in x:
            rows.append(x_t + (rows[-1] + rows[-2]) / 2)
        return np.array(rows[1:])

    step = core.Net("step")
    step.Add(["x_t", step.ReduceMean("window", "mean", axes=[0])], "next")
    yield sample(
        "RecurrentNetwork",
        [X, normal(2, ROWS, WIDTH)],
        reference,
        outputs=2,
        wrt=(),
        step_net=step.Proto(),
        recurrent_states=["rows"],
        initial_recurrent_state_ids=int32(1),
        link_internal=["x_t", "window", "next"],
        link_external=["x0", "rows", "rows"],
        link_offset=int32(0, 0, 2),
        link_window=int32(1, 2, 1),
        alias_src=["rows"],
        alias_dst=["y0"],
        alias_offset=int32(1),
    )


def step_blobs():
    net, _ = leaky_loop()
    net.RecurrentNetworkBlobFetcher(net.Proto().op[-1].output[-1], "names", prefix="seen")
    net.Proto().external_output.append("seen_product0")

    def first_product(x, z, h, c, w):
        return np.tanh(h * w + x[:1]) * z[:1]

    yield NetSample(net, blobs(X), first_product, (), title="RecurrentNetworkBlobFetcher")


def samples():
    for family in (differentiable, windows, step_blobs):
        yield from family()

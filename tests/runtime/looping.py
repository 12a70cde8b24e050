"""A small recurrent model for the runtime's tests."""

import numpy as np

import netrt
from netrt import ModelHelper, core, recurrent, rnn_cell
from netrt.runtime import Workspace


def lstm(jit, width=8, train=False, **options):
    """A workspace with parameters, the created net, and the name of its result."""
    model = ModelHelper("model")
    result = rnn_cell.LSTM(model, "x", "lengths", None, width, width, "rnn", **options)[0]
    if train:
        result = model.AddGradientOperators([model.net.SumElements(result)])["rnn/gates_t_w"]
    workspace = Workspace(jit=jit)
    workspace.run(model.param_init_net)
    return workspace, workspace.create_net(model.net), str(result)


def feed(workspace, steps, batch, width=8):
    rng = np.random.default_rng([steps, batch])
    workspace.feed("x", rng.standard_normal((steps, batch, width), np.float32))
    workspace.feed("lengths", rng.integers(0, steps + 1, batch, np.int32))


def loop_of(make_step):
    """A net whose output `all` is the states `h = make_step(step, x_t, h)` over x."""
    net, step = core.Net("outer"), core.Net("step")
    following = make_step(step, *step.AddExternalInputs("x_t", "h"))
    outputs = recurrent.recurrent_net(
        net, step, [("x_t", "x")], [("h", "h0")], {"h": following}, scope="loop", forward_only=True
    )
    net.Copy(outputs[0], "all")
    return net


def kinds(run):
    """The kinds of events that a call brings about."""
    with netrt.profile() as recording:
        run()
    return {event.kind for event in recording.events}

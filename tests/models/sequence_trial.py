"""A float64 model that runs forward and backward, and a row-by-row reference for the options."""

import numpy as np

from netrt import ModelHelper
from netrt.runtime import Workspace

# Leading zeros, holes, a row that is never on, a row that always is, and trailing zeros.
MASK = np.array(
    [[0, 0, 1, 1, 1, 1], [1, 0, 1, 0, 0, 1], [0, 0, 0, 0, 0, 0], [1] * 6, [1, 1, 0, 1, 0, 0]],
    np.int8,
).T
RESETS = np.array(
    [
        [0, 1, 0, 0, 1, 0],
        [1, 0, 1, 1, 0, 0],
        [0, 0, 1, 0, 0, 0],
        [0, 0, 1, 1, 0, 1],
        [0, 1, 0, 0, 1, 0],
    ],
    bool,
).T
LENGTHS = np.array([6, 3, 0, 9, 4], np.int32)
STEPS, ROWS = MASK.shape


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Run:
    """`build(model)` returns blobs. Each is differentiated with a fixed random gradient."""

    def __init__(self, build, feeds, jit="never", dtype=np.float64):
        self.model, self.dtype = ModelHelper("run"), dtype
        self.blobs = list(build(self.model))
        self.forward = self.model.net.Clone("forward")
        self.workspace = Workspace(jit="never")
        self.workspace.run(self.model.param_init_net)
        self.params = {
            name: 0.6 * normal(*self.workspace.fetch(name).shape, seed=seed, dtype=dtype)
            for seed, name in enumerate(map(str, self.model.GetAllParams()))
        }
        self.feeds = self.params | feeds
        self.map = self.model.AddGradientOperators({b: f"d{i}" for i, b in enumerate(self.blobs)})
        self.tested = Workspace(self.workspace, jit=jit)
        self.net = self.tested.create_net(self.model.net)
        self.run()

    def outputs_for(self, **changes):
        for name, value in (self.feeds | changes).items():
            self.workspace.feed(name, value)
        self.workspace.run(self.forward)
        return [self.workspace.fetch(blob) for blob in self.blobs]

    def run(self, **changes):
        self.feeds |= changes
        shapes = [y.shape for y in self.outputs_for()]
        self.seeds = [normal(*s, seed=i, dtype=self.dtype) for i, s in enumerate(shapes)]
        for i, seed in enumerate(self.seeds):
            self.workspace.feed(f"d{i}", seed)
        self.net.run()
        self.outputs = [self.tested.fetch(blob) for blob in self.blobs]
        self.gradients = {n: self.tested.fetch(self.map[n]) for n in self.feeds if n in self.map}

    def check_gradients(self, outputs_for=None):
        """Against central differences, of the net or of another function of the feeds."""

        def loss(name, value):
            outputs = (outputs_for or self.outputs_for)(**{name: value})
            return sum(np.vdot(y, seed) for y, seed in zip(outputs, self.seeds, strict=True))

        for name, value in self.feeds.items():
            if value.dtype.kind == "f" and name not in ("mask", "resets"):
                nudge = 1e-6 * normal(*value.shape, seed=99)
                difference = (loss(name, value + nudge) - loss(name, value - nudge)) / 2
                actual = np.vdot(self.gradients[name], nudge) if name in self.gradients else 0
                np.testing.assert_allclose(actual, difference, 1e-5, 1e-13, err_msg=name)


def assert_equal_runs(actual, expected, rtol=1e-9, atol=1e-11):
    assert_all_close(actual.outputs, expected.outputs, rtol, atol)
    assert actual.gradients.keys() == expected.gradients.keys()
    for name, gradient in expected.gradients.items():
        assert_all_close([actual.gradients[name]], [gradient], rtol, atol)


def assert_all_close(actual, expected, rtol=1e-9, atol=1e-11):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol, atol, equal_nan=False, strict=True)


def row_by_row(step, x, initial, valid, resets=None, zeroed=None, backwards=False):
    """All steps and the last of each state. `step(x, states)` works on vectors."""
    every = [np.zeros((*valid.shape, state.shape[-1])) for state in initial]
    last = [np.zeros((1, *history.shape[1:])) for history in every]
    for row in range(valid.shape[1]):
        states = first = [state[row] if state.ndim == 2 else state for state in initial]
        end = max(np.flatnonzero(valid[:, row]) + 1, default=0) if backwards else 0
        for t in [*reversed(range(end)), *range(end, len(valid))]:
            if valid[t, row]:
                states = step(x[t, row], first if resets is not None and resets[t, row] else states)
            else:
                states = [0 * s if i == zeroed else s for i, s in enumerate(states)]
            for history, final, state in zip(every, last, states, strict=True):
                history[t, row] = final[0, row] = state
    return [result for pair in zip(every, last, strict=True) for result in pair]

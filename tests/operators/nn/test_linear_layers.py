"""FC and Conv, forward and backward: exact where they can be, and within a bound elsewhere."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from netrt import core
from netrt.devices.sliding import EagerSliding
from netrt.runtime import Workspace

RESULTS = ("y", "x_grad", "w_grad", "b_grad")


class Dense(NamedTuple):
    batch: int
    width: int
    outputs: int

    def add_to(self, net):
        net.FC(["x", "w", "b"], "y")

    def shapes(self):
        batch, width, outputs = self
        return (batch, width), (outputs, width), (outputs,), (batch, outputs)

    def reference(self, x, w, b, dy):
        return x @ w.T + b, dy @ w, dy.T @ x, dy.sum(0)


class Convolution(NamedTuple):
    """Each of `axes` is (extent, kernel, stride, dilation, before, after)."""

    batch: int
    depth: int
    filters: int
    groups: int
    axes: list

    def add_to(self, net):
        _, kernels, strides, dilations, before, after = zip(*self.axes, strict=True)
        geometry = {"kernels": kernels, "strides": strides, "dilations": dilations}
        net.Conv(["x", "w", "b"], "y", pads=before + after, group=self.groups, **geometry)

    def shapes(self):
        extents, kernels, *_ = zip(*self.axes, strict=True)
        positions = [(n + a + b - (k - 1) * d - 1) // s + 1 for n, k, s, d, a, b in self.axes]
        channels, count = self.groups * self.depth, self.groups * self.filters
        x, y = (self.batch, channels, *extents), (self.batch, count, *positions)
        return x, (count, self.depth, *kernels), (count,), y

    def reference(self, x, w, b, dy):
        """Every pair of a position and an element of the kernel that meets a pixel, in turn."""
        extents, _, strides, dilations, before, _ = np.transpose(self.axes)
        y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
        pairs = np.ndindex(y.shape[2:]), np.ndindex(w.shape[2:]), range(self.groups)
        for position, tap, group in itertools.product(*pairs):
            pixel = position * strides + tap * dilations - before
            if (pixel >= 0).all() and (pixel < extents).all():
                c, m = (slice(group * n, (group + 1) * n) for n in (self.depth, self.filters))
                y[:, m, *position] += x[:, c, *pixel] @ w[m, :, *tap].T
                dx[:, c, *pixel] += dy[:, m, *position] @ w[m, :, *tap]
                dw[m, :, *tap] += dy[:, m, *position].T @ x[:, c, *pixel]
        spatial = tuple(range(2, x.ndim))
        return y + np.expand_dims(b, (0, *spatial)), dx, dw, dy.sum((0, *spatial))


def computed(layer, inputs, jit="never"):
    net, workspace = core.Net("layer"), Workspace(jit=jit)
    layer.add_to(net)
    net.AddGradientOperators({"y": "y_grad"})
    for name, value in zip(("x", "w", "b", "y_grad"), inputs, strict=True):
        workspace.feed(name, value.astype(np.float32))
    workspace.run(net)
    return [workspace.fetch(name) for name in RESULTS]


def ones(layer):
    return [np.ones(shape) for shape in layer.shapes()]


def random_inputs(layer, seed=0):
    """Of many magnitudes, and exact in float32."""
    random = np.random.default_rng(seed)
    drawn = (random.normal(size=s) * 10 ** random.uniform(-2, 2, s) for s in layer.shapes())
    return [x.astype(np.float32).astype(np.float64) for x in drawn]


EVERY_STRIDE_AND_PADDING = [
    Convolution(2, 2, 3, 1, [(5, 3, down, 1, before, after), (4, 2, across, 1, after, before)])
    for down, across, before, after in itertools.product([1, 2, 3], [1, 3], range(4), range(3))
]
LAYERS = [Dense(1, 1, 1), Dense(7, 300, 33), *EVERY_STRIDE_AND_PADDING]
COMPILED = [Dense(7, 300, 33), Convolution(2, 3, 5, 2, [(7, 3, 2, 1, 1, 2), (6, 2, 3, 2, 0, 1)])]
both_ways = pytest.mark.parametrize(("jit", "layers"), [("never", LAYERS), ("all", COMPILED)])


@both_ways
def test_zero_weights_give_exactly_zero_outputs_and_input_gradients(jit, layers):
    for layer in layers:
        x, w, b, dy = random_inputs(layer)
        y, dx, _, _ = computed(layer, [x, 0 * w, 0 * b, dy], jit)
        assert_array_equal(y, np.zeros(dy.shape, np.float32), strict=True)
        assert_array_equal(dx, np.zeros(x.shape, np.float32), strict=True)


@both_ways
def test_ones_give_exact_integers(jit, layers):
    for layer in layers:
        pairs = zip(computed(layer, ones(layer), jit), layer.reference(*ones(layer)), strict=True)
        for actual, expected in pairs:
            assert_array_equal(actual, expected.astype(np.float32), strict=True)


def excess(layer, inputs, results):
    """For each result, whether an element is further off than any order of summing can explain.

    A float32 sum of n products errs by at most n u / (1 - n u) times the sum of their magnitudes,
    with u = 2 ** -24 (Higham, Accuracy and Stability of Numerical Algorithms, section 3.1).
    """
    counts, magnitudes = layer.reference(*ones(layer)), layer.reference(*map(np.abs, inputs))
    bounds = [n / (2**24 - n) * size for n, size in zip(counts, magnitudes, strict=True)]
    triples = zip(results, layer.reference(*inputs), bounds, strict=True)
    return [not (np.abs(actual - exact) <= bound).all() for actual, exact, bound in triples]


@st.composite
def axes(draw):
    kernel, stride, dilation = (draw(st.integers(1, most)) for most in (3, 3, 2))
    extent = (kernel - 1) * dilation + draw(st.integers(1, 4))
    return extent, kernel, stride, dilation, draw(st.integers(0, 2)), draw(st.integers(0, 2))


sizes = st.integers(1, 200)
layers = st.builds(Dense, st.integers(0, 40), sizes, sizes) | st.builds(
    Convolution,
    batch=st.integers(0, 3),
    depth=st.integers(1, 9),
    filters=st.integers(1, 9),
    groups=st.integers(1, 3),
    axes=st.lists(axes(), min_size=1, max_size=3),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(layers, st.integers(0, 99), st.sampled_from([1, 500, 1 << 20]))
def test_random_layers_stay_within_the_rounding_bound(layer, seed, patch_bytes):
    inputs = random_inputs(layer, seed)
    with pytest.MonkeyPatch.context() as patch:  # so that small images too are cut into bands
        patch.setattr(EagerSliding, "_patch_bytes", patch_bytes)
        assert not any(excess(layer, inputs, computed(layer, inputs)))


@pytest.mark.parametrize("layer", COMPILED)
def test_compiled_layers_stay_within_the_bound_and_coarser_inputs_do_not(layer):
    inputs = random_inputs(layer)
    assert not any(excess(layer, inputs, computed(layer, inputs, "all")))
    assert all(excess(layer, inputs, computed(layer, [x.astype(np.float16) for x in inputs])))

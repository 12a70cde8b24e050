"""What holds for every sample of every operator."""

import numpy as np
import pytest

from netrt.operators import SparseGradient
from netrt.operators.registry import OPERATORS, find_operator
from netrt.proto import NetDef
from tests.operators.sample import define, fed, normal
from tests.operators.table import SAMPLES

TOLERANCES = {np.float64: 1e-12, np.float32: 1e-5, np.float16: 2e-2}
SAMPLING_ERROR = 0.05

every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=str)
differentiable = pytest.mark.parametrize("sample", [s for s in SAMPLES if s.wrt], ids=str)


def float_types(sample):
    return TOLERANCES if any(x.dtype == np.float64 for x in sample.inputs) else [np.float32]


def run(sample, inputs, *more_ops, **more_blobs):
    workspace = fed(sample.op, inputs)
    for name, value in more_blobs.items():
        workspace.feed(name, value)
    net = NetDef(name="sample", op=[sample.op, *more_ops])
    net.device_option.random_seed = 1
    workspace.run(net)
    return workspace


def outputs(sample, inputs):
    workspace = run(sample, inputs)
    return [workspace.fetch(name) for name in sample.op.output]


def assert_close(actual, expected, tolerance):
    scale = np.abs(expected).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


@every_sample
def test_results_equal_the_reference_in_every_float_type(sample):
    for dtype in float_types(sample):
        inputs = sample.inputs_as(dtype)
        results = outputs(sample, inputs)
        if sample.statistics:
            pairs = zip(sample.statistics(*results), sample.expected(inputs), strict=True)
            for actual, expected in pairs:
                np.testing.assert_allclose(actual, expected, atol=SAMPLING_ERROR)
            continue
        for actual, expected in zip(results, sample.expected(inputs), strict=True):
            assert actual.shape == expected.shape
            if expected.dtype.kind == "f":
                assert actual.dtype == (sample.result_type or dtype)
                assert_close(actual, expected, TOLERANCES[actual.dtype.type])
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)


def output_gradients(sample, inputs):
    results = outputs(sample, inputs)
    return {
        index: np.asarray(normal(*results[index].shape, seed=("dy", index)), results[index].dtype)
        for index in sample.through
    }


def input_gradients(sample, inputs, dys):
    """Each gradient that the rule's operators compute, made dense."""
    backward = sample.backward()
    blobs = {f"{sample.op.output[index]}_grad": dy for index, dy in dys.items()}
    workspace = run(sample, inputs, *backward.emitted, **blobs)
    gradients = {}
    for index, name in enumerate(backward.input_gradients):
        if isinstance(name, SparseGradient):
            gradients[index] = np.zeros_like(inputs[index])
            np.add.at(gradients[index], *map(workspace.fetch, name))
        elif name is not None:
            gradients[index] = workspace.fetch(name)
    return gradients


@differentiable
def test_gradients_equal_finite_differences(sample):
    dys = output_gradients(sample, sample.inputs)
    gradients = input_gradients(sample, sample.inputs, dys)
    assert tuple(gradients) == sample.wrt

    def loss(index, change):
        inputs = [x + change if i == index else x for i, x in enumerate(sample.inputs)]
        results = outputs(sample, inputs)
        return sum((results[i] * dy).sum() for i, dy in dys.items())

    for index, gradient in gradients.items():
        assert gradient.shape == sample.inputs[index].shape
        for seed in range(2):
            direction, step = normal(*gradient.shape, seed=("direction", seed)), 1e-6
            slope = (loss(index, step * direction) - loss(index, -step * direction)) / (2 * step)
            assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-6)


@differentiable
def test_float32_gradients_equal_float64_ones(sample):
    narrow = sample.inputs_as(np.float32)
    wide = [x.astype(original.dtype) for x, original in zip(narrow, sample.inputs, strict=True)]
    actual = input_gradients(sample, narrow, output_gradients(sample, narrow))
    expected = input_gradients(sample, wide, output_gradients(sample, wide))
    for index in sample.wrt:
        assert actual[index].dtype == (sample.result_type or np.float32)
        assert_close(actual[index], expected[index], TOLERANCES[np.float32])


@every_sample
def test_inputs_are_unchanged(sample):
    """Even under other names, and even for the operators that update in place."""
    workspace = fed(sample.op, sample.inputs)
    aliases = [define("Alias", [name], [f"{name}_alias"]) for name in sample.op.input]
    ops = [*aliases, sample.op]
    if sample.wrt:
        for index, dy in output_gradients(sample, sample.inputs).items():
            workspace.feed(f"{sample.op.output[index]}_grad", dy)
        ops += sample.backward().emitted
    workspace.run(ops)
    for name, value in zip(sample.op.input, sample.inputs, strict=True):
        np.testing.assert_array_equal(workspace.fetch(f"{name}_alias"), value, strict=True)


def built_in():
    """The operators of the families; RecurrentNetwork has a package, and tests, of its own."""
    return {
        name
        for name, record in OPERATORS.items()
        if record.function.__module__.rpartition(".")[0] == "netrt.operators"
    }


def test_every_operator_has_a_sample():
    reached = {sample.op.type for sample in SAMPLES}
    reached |= {op.type for s in SAMPLES if s.wrt for op in s.backward().emitted}
    assert "LSTMUnit" in built_in()
    assert built_in() - reached == set()


def test_every_gradient_rule_that_emits_has_a_sample():
    checked = {sample.op.type for sample in SAMPLES if sample.wrt}
    for sample in SAMPLES:
        if find_operator(sample.op.type).gradient and sample.op.type not in checked:
            assert not any(sample.backward().input_gradients), sample


def test_every_operator_is_documented():
    assert [name for name in built_in() if not OPERATORS[name].doc] == []

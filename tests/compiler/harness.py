"""Running one piece of array code through the compiler and through NumPy."""

import math
import os

import numpy as np
from hypothesis import HealthCheck, settings

from netrt.compiler.cpu.backend import compile_program
from netrt.compiler.cpu.executable import Instance
from netrt.compiler.cpu.target import host
from netrt.devices.device import HOST
from netrt.ir.tracing.trace import trace

# 1, primes, and just over the width of a vector or a panel.
AWKWARD = [1, 2, 3, 5, 7, 9, 13, 17, 33, 65]


def examples(count):
    """How many random cases to try. NETRT_TEST_EFFORT=20 tries twenty times as many."""
    return math.ceil(count * float(os.environ.get("NETRT_TEST_EFFORT", "1")))


def seeded(count):
    return settings(
        max_examples=examples(count),
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def traced(function, *examples, symbolic=False):
    """The trace of `function(xp, *arrays)`, which returns a list of arrays."""

    def with_inputs(tracer, new_input):
        return function(tracer, *(new_input(i, x) for i, x in enumerate(examples)))

    axes = [(i, axis) for i, x in enumerate(examples) for axis in range(x.ndim)]
    return trace(with_inputs, axes if symbolic else ())


def compile_function(function, *examples, symbolic=False, target=None):
    trace_ = traced(function, *examples, symbolic=symbolic)
    executable = compile_program(trace_.program, target or host())
    instance = Instance(executable)

    def run(*arrays):
        return instance.run(executable.bind(trace_.match(arrays)), arrays)

    run.accepts = lambda *arrays: trace_.match(arrays) is not None
    return run


def interpreted(function, *arrays):
    with np.errstate(all="ignore"):
        return [np.asarray(x) for x in function(HOST.arrays, *arrays)]


def assert_same(actual, expected, name=""):
    """Equal but for rounding, which is measured against the largest element."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    tolerance = {2: 2e-3, 4: 5e-5, 8: 1e-12}[expected.dtype.itemsize]
    scale = max(1.0, float(np.abs(expected[np.isfinite(expected)]).max(initial=0)))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=name)


def assert_compiles_right(function, *arrays, **options):
    actual = compile_function(function, *arrays, **options)(*arrays)
    for got, wanted in zip(actual, interpreted(function, *arrays), strict=True):
        assert_same(got, wanted)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)

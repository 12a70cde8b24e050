"""The CPU's tests of every primitive in every type, on the CUDA back end and through NVRTC."""

import numpy as np
import pytest

from tests.compiler import harness, test_arithmetic
from tests.compiler.test_arithmetic import (  # noqa: F401 (pytest collects them)
    FLOATS,
    test_an_index_out_of_range_fails_the_check_and_touches_no_memory,
    test_booleans,
    test_casts,
    test_floats,
    test_integers,
    test_power,
)
from tests.gpu import compiled
from tests.gpu.nvrtc import check_if_possible


@pytest.fixture(autouse=True)
def on_the_gpu(cupy, monkeypatch):
    def compile_function(*arguments, **options):
        run = compiled.compile_function(*arguments, **options)
        check_if_possible("sm_80", run.code.source)
        return run

    for module in (harness, test_arithmetic):
        monkeypatch.setattr(module, "compile_function", compile_function)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions(dtype):
    x = np.array([np.nan, -np.inf, -30, -1, -0.0, 1e-3, 0.5, 2, np.inf], dtype)
    harness.assert_compiles_right(
        lambda xp, x: [xp.exp(x), xp.log(x), xp.tanh(x), xp.sigmoid(x), xp.log1p(x)], x
    )


def test_constants_are_exact():
    def function(xp, x):
        floats = [np.nan, -np.inf, np.inf, -0.0, 1e-30, 1 / 3, 3e38]
        limits = [(t, n) for t in (np.int32, np.int64, np.uint64) for n in _limits(t)]
        pairs = [*((t, n) for t in (np.float32, np.float64) for n in floats), *limits]
        return [xp.where(x > 0, xp.full((2,), n, t), x.astype(t)) for t, n in pairs]

    test_arithmetic.assert_exact(function, np.array([1, 0]))


def _limits(dtype):
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def test_float16_is_summed_and_multiplied_in_float32():
    x = np.full((2, 4096), 1, np.float16)  # a float16 sum would stop at 2048
    test_arithmetic.assert_exact(lambda xp, x: [xp.sum(x, 1), x @ x.T], x)

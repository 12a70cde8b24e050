"""Element-wise primitives and reductions, in every type and in the corners of each."""

import numpy as np
import pytest

from tests.compiler.harness import assert_compiles_right, compile_function, interpreted

pytestmark = pytest.mark.platforms

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64, np.uint64]
FLOATS = [np.float16, np.float32, np.float64]


def all_pairs(values, dtype):
    values = np.array(values).astype(dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def assert_exact(function, *arrays):
    results = compile_function(function, *arrays)(*arrays)
    for number, pair in enumerate(zip(results, interpreted(function, *arrays), strict=True)):
        np.testing.assert_array_equal(*pair, err_msg=f"result {number}", strict=True)


def common(xp, a, b):
    ordered = [a < b, a <= b, a > b, a >= b, a == b, a != b, xp.maximum(a, b), xp.minimum(a, b)]
    return [a + b, a * b, xp.where(a < b, a, b), a.astype(bool), xp.max(a), xp.min(a), *ordered]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(dtype):
    def function(xp, a, b):
        bits = [a & b, a | b, a ^ b, ~a, a >> 3]
        return [*common(xp, a, b), *bits, a - b, -a, xp.abs(a), a // b, a % b, xp.sum(a)]

    limits = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    values = np.concatenate([limits, np.array([0, 1, -1, 7, -7, 3]).astype(dtype)])
    assert_exact(function, *all_pairs(values, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(dtype):
    def function(xp, a, b):
        return [*common(xp, a, b), a - b, a / b, -a, xp.abs(a), xp.floor(a), xp.sqrt(a)]

    assert_exact(function, *all_pairs([np.nan, np.inf, -np.inf, 0, 1.5, -2.25, 1 / 3], dtype))


def test_booleans():
    assert_exact(
        lambda xp, a, b: [*common(xp, a, b), a ^ b, ~a, xp.sum(a)], *all_pairs([0, 1], bool)
    )


@pytest.mark.parametrize("source", [bool, *INTEGERS, *FLOATS])
def test_casts(source):
    x = np.array([0, 1, 2.75, 100, 127]).astype(source)
    assert_exact(lambda xp, x: [x.astype(target) for target in (bool, *INTEGERS, *FLOATS)], x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_power(dtype):
    assert_compiles_right(lambda xp, a, b: [xp.power(a, b)], *all_pairs([0, 0.5, -2, 3], dtype))


@pytest.mark.parametrize("index", [-1, 3, 2**40, -(2**63)])
def test_an_index_out_of_range_fails_the_check_and_touches_no_memory(index):
    def function(xp, table, indices):
        return [xp.scatter_add(table, indices, xp.take(table, indices))]

    table = np.ones((3, 5), np.float32)
    run = compile_function(function, table, np.array([0, 2]))
    assert run(table, np.array([0, 2])) is not None
    assert run(table, np.array([0, index])) is None


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_long_sum_does_not_drift(symbolic):
    terms = np.full(3_000_001, 0.1, np.float32)
    assert_compiles_right(lambda xp, x: [xp.sum(x), xp.max(x)], terms, symbolic=symbolic)

import numpy as np
import pytest

from netrt.ir import primitives as p
from tests.compiler.harness import compile_function

pytestmark = pytest.mark.platforms

WIDE = np.longdouble
REFERENCES = {
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def whole_range(dtype):
    """Random bit patterns, which cover every exponent, and a dense sweep of the middle."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 256, 200_000 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    reach = np.log(np.finfo(dtype).max) * 1.2
    sweeps = [rng.uniform(-limit, limit, 100_000).astype(dtype) for limit in (2, 20, reach)]
    return np.concatenate([patterns[np.isfinite(patterns)], *sweeps])


def both(name, x):
    (got,) = compile_function(lambda xp, x: [getattr(xp, name)(x)], x)(x)
    with np.errstate(all="ignore"):
        return got, REFERENCES[name](x.astype(WIDE))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", REFERENCES)
def test_within_four_units_in_the_last_place(name, dtype):
    got, exact = both(name, whole_range(dtype))
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtype)
    finite, tiny = np.isfinite(rounded), np.finfo(dtype).tiny
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    # Results below the normal range may be flushed to zero.
    normal = finite & (np.abs(rounded) >= 2 * tiny)
    small = finite & ~normal
    assert np.abs(got[small] - exact[small]).max(initial=0) <= 2 * tiny
    assert (np.abs(got[normal] - exact[normal]) / np.spacing(np.abs(rounded[normal]))).max() <= 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", REFERENCES)
def test_special_values_are_kept(name, dtype):
    got, exact = both(name, np.array([np.nan, np.inf, -np.inf, 0.0, -0.0], dtype))
    np.testing.assert_array_equal(got, exact.astype(dtype))
    numbers = ~np.isnan(got)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(exact[numbers]))


def assert_near(got, exact, units):
    with np.errstate(over="ignore"):
        rounded = exact.astype(got.dtype)
    normal = np.isfinite(rounded) & (np.abs(rounded) >= 2 * np.finfo(got.dtype).tiny)
    flushed = np.isfinite(rounded) & ~normal
    np.testing.assert_array_equal(got[~np.isfinite(rounded)], rounded[~np.isfinite(rounded)])
    assert np.abs(got[flushed]).max(initial=0) <= 2 * np.finfo(got.dtype).tiny
    assert (np.abs(got - rounded)[normal] <= units * np.spacing(np.abs(rounded[normal]))).all()


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_waves_of_any_float32(name):
    x = whole_range(np.float32)
    (got,) = compile_function(lambda xp, x: [getattr(p, name)(xp, x)], x)(x)
    with np.errstate(invalid="ignore"):
        assert_near(got, getattr(np, name)(x.astype(np.float64)), 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("name", "units"), [("power", 1), ("fmod", 0)])
def test_powers_and_remainders(name, units, dtype):
    corners = np.array([np.nan, np.inf, 0, 0.5, 1, 2, 3, 1e30], dtype)
    corners = np.concatenate([corners, -corners])
    numbers = np.concatenate([x := whole_range(dtype)[::20], x.round()])
    numbers = numbers[(np.abs(numbers) >= np.finfo(dtype).tiny) | (numbers == 0)]
    a = np.concatenate([np.repeat(corners, len(corners)), numbers])
    b = np.concatenate(
        [np.tile(corners, len(corners)), np.random.default_rng(0).permutation(numbers)]
    )
    (got,) = compile_function(lambda xp, a, b: [getattr(p, name)(xp, a, b)], a, b)(a, b)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(a.astype(np.float64), b.astype(np.float64))
        assert_near(got, exact, units)
    is_number = ~np.isnan(exact)
    np.testing.assert_array_equal(np.signbit(got[is_number]), np.signbit(exact[is_number]))

import numpy as np
import pytest

from netrt.testing.comparison import Tolerance

LOOSE = Tolerance(rtol=0.01, atol=0.1)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([0.09, 101.0], [0.0, 100.0]),
        ([np.nan, np.inf], [np.nan, np.inf]),
        (np.float16(1), 1),
        ([True, False], [1, 0]),
        (np.array([b"a"], object), ["a"]),
        (np.zeros((0, 2)), np.zeros((0, 2))),
    ],
)
def test_agreeing_arrays(actual, expected):
    assert LOOSE.difference(np.asarray(actual), np.asarray(expected)) is None


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (0.11, 0.0, "at [] expected 0.0, got 0.11"),
        ([[1.0, 5.0, 9.0]], [[1.0, 4.0, 6.0]], "2 of 3 elements differ; at [0, 2] expected 6.0"),
        ([1000.0, 1.0], [1009.0, 2.0], "at [1] expected 2.0, got 1.0, off by 1 "),
        ([9.0, np.nan], [1.0, 1.0], "at [1] expected 1.0, got nan"),
        ([1.0], [np.nan], "expected nan, got 1.0"),
        ([1.0], [np.inf], "expected inf"),
        ([2**62 + 1], [2**62], "off by 1 "),
        (3, 4, "off by 1 "),
        (np.uint8([0]), np.uint8([255]), "off by 255 "),
        ([True], [False], "expected False, got True"),
        (np.array([b"a"], object), ["b"], "expected b, got b'a'"),
        (1.0, None, "expected None"),
        ([1.0], [[1.0]], "expected the shape [1, 1], got [1]"),
    ],
)
def test_differing_arrays(actual, expected, words):
    assert words in LOOSE.difference(np.asarray(actual), np.asarray(expected))

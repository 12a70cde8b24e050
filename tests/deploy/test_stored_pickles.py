"""Pickles that release 0.1.0 wrote. They name its modules, and are never written again."""

import pickle
from pathlib import Path

import numpy as np

PICKLES = Path(__file__).parents[1] / "fixtures" / "pickles_v1"


def stored(name):
    return pickle.loads((PICKLES / f"{name}.pkl").read_bytes())


def expected(name):
    with np.load(PICKLES / "expected.npz") as arrays:
        return arrays[name]


def test_a_predictor():
    [y] = stored("predictor").run({"x": expected("x")}).values()
    np.testing.assert_allclose(y, expected("lstm"), atol=1e-6)


def test_a_snapshot_after_two_steps():
    stream = stored("predictor").stream()
    stream.restore(stored("snapshot"))
    [y] = stream.run({"x": expected("x")[2:]}).values()
    np.testing.assert_allclose(y, expected("lstm")[2:], atol=1e-6)

"""Counter-based random numbers, in array code, so that every back end draws the same ones."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netrt.devices import Array, Arrays
from netrt.operators.shapes import expect_room

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_ARRAYS_AT_ONCE = 4  # of uint64, while NumPy mixes them: eight times a float32 result


def _mix(x: Array) -> Array:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


class RandomKey(NamedTuple):
    """Two uint64 `[1]` arrays: a seed, and a hash of the run, operator and step."""

    seed: Array
    place: Array

    def within(self, index: Array | int) -> "RandomKey":
        """The key of one operator of this run, or one step of this loop."""
        index = index if isinstance(index, int) else index.astype(np.uint64)
        return RandomKey(self.seed, _mix((self.place + 1) * _GOLDEN_GAMMA + index))

    def uniform(self, xp: Arrays, shape: Sequence[int], dtype: DTypeLike) -> Array:
        expect_room((_ARRAYS_AT_ONCE, math.prod(shape)), self.seed)
        counters = xp.arange(math.prod(shape), np.uint64) + 1
        bits = _mix(_mix(self.seed ^ self.place) + counters * _GOLDEN_GAMMA)
        precision = np.finfo(np.dtype(dtype).name).nmant + 1
        whole = (bits >> (64 - precision)).astype(np.int64).astype(dtype)
        return (whole * 2.0**-precision).reshape(shape)


def run_key(seed: int, run: int) -> RandomKey:
    """The key of one run of a net, on the host."""
    parts: list[Any] = [np.array([number], np.uint64) for number in (seed, run)]
    return RandomKey(*parts)

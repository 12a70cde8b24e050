"""Top-k from other primitives: a loop whose every step finds the next best entry of each row."""

import math

import numpy as np

from netrt.devices.arrays import Array, Arrays, Step
from netrt.devices.eager import value_range

__all__: list[str] = []


def top_k(xp: Arrays, x: Array, k: int) -> Array:
    count = x.shape[-1]
    keys = x.reshape((math.prod(x.shape[:-1]), count))
    if keys.dtype.kind == "f":
        keys = xp.where(keys != keys, math.inf, keys)
    lowest, highest = value_range(keys.dtype)
    positions = xp.arange(count, np.int64)

    def next_best(t: Array, previous: list[Array], rows: list[Array]) -> Step:
        key, position = previous
        remaining = (keys < key) | ((keys == key) & (positions > position))
        key = xp.max(xp.where(remaining, keys, lowest), 1, keepdims=True)
        position = xp.min(xp.where(remaining & (keys == key), positions, count), 1, keepdims=True)
        return Step([key, position], [position[:, 0]])

    column = (keys.shape[0], 1)
    start = [xp.full(column, highest, keys.dtype), xp.full(column, -1, np.int64)]
    [ranked] = xp.scan(next_best, k, start, []).stacked
    return ranked.T.reshape((*x.shape[:-1], k))

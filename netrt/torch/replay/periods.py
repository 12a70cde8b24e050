"""Finding the stretches of a sequence that repeat, in time near to linear."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

# A step may repeat within itself, as when it has several layers that differ only in their weights.
_MOST_EQUAL_PARTS = 8


def repeats(tokens: Sequence[int], fewest: int) -> Iterator[tuple[int, list[range]]]:
    """Periods, shortest first, each with the stretches in which it comes so many times."""
    array = np.array(tokens, np.int64)
    found = _distances(array, fewest)
    for period in sorted({n * parts for n in found for parts in range(1, _MOST_EQUAL_PARTS + 1)}):
        if period * fewest > len(array):
            return
        edges = np.diff(array[period:] == array[:-period], prepend=False, append=False)
        starts, ends = np.flatnonzero(edges).reshape(-1, 2).T
        is_long = ends - starts >= (fewest - 1) * period
        if is_long.any():
            yield period, [*map(range, starts[is_long], ends[is_long] + period)]


def _distances(words: NDArray[np.int64], fewest: int) -> set[int]:
    """Those that often part a word from its next use. Words double until some are rare."""
    found: set[int] = set()
    length = 1
    while length * fewest <= 2 * len(words):
        order = np.argsort(words, kind="stable")
        is_again = np.diff(words[order]) == 0
        distances, counts = np.unique(np.diff(order)[is_again], return_counts=True)
        found.update(distances[counts >= fewest - 2].tolist())
        names = np.empty_like(words)
        names[order] = np.cumsum(np.insert(~is_again, 0, False))
        words, length = names[:-length] * len(names) + names[length:], 2 * length
    return found

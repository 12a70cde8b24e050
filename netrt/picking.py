"""Picking items by index, where a microsecond counts."""

import operator
from collections.abc import Callable, Sequence
from typing import Any


def picker(indices: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A quick `[items[i] for i in indices]`."""
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    return lambda items: [items[index] for index in indices]

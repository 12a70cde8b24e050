"""Making, reshaping, joining, cutting and indexing arrays."""

from netrt.operators.tensor import (  # noqa: F401
    concat_split,
    copies,
    fills,
    indexing,
    orthogonal,
    selection,
    views,
)

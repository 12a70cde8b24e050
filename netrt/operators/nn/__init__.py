"""The layers of feed-forward nets, and their losses."""

from netrt.operators.nn import (  # noqa: F401
    batch_norm,
    classification,
    convolution,
    losses,
    normalization,
    pooling,
    resampling,
    scaling,
    stylizer,
)

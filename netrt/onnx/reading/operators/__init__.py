"""A rule for each ONNX operator that is not left to its function body. Importing enters them."""

# ruff: noqa: F401
from netrt.onnx.reading.operators import (
    control,
    elementwise,
    indexing,
    linear,
    normalization,
    on_host,
    quantized,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    signal,
    windows,
)
from netrt.onnx.reading.operators.random import RANDOM as RANDOM

"""The operator registry, and the built-in operators: one folder for each family."""

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Step
from netrt.devices.windows import Window as Sweep  # the released name
from netrt.operators import (  # noqa: F401
    control,
    detection,
    io,
    math,
    nn,
    quantized,
    recurrent,
    sequence,
    tensor,
    training,
)
from netrt.operators.backward import Backward, SparseGradient
from netrt.operators.context import Context
from netrt.operators.registry import gradient, no_gradient, operator

__all__ = [
    "Array",
    "Arrays",
    "Backward",
    "Context",
    "SparseGradient",
    "Step",
    "Sweep",
    "gradient",
    "no_gradient",
    "operator",
]

"""Accumulate: a sum that grows from run to run."""

from netrt.devices import Array, Arrays
from netrt.devices.device import device_of
from netrt.errors import Error
from netrt.ir.pytree import is_array
from netrt.operators.context import Context
from netrt.operators.dtypes import expect_kind, of_one_type
from netrt.operators.registry import no_gradient, operator


@operator("Accumulate", traceable=False, effectful=True)
def accumulate(xp: Arrays, x: Array, *, gamma: float = 1.0, context: Context) -> Array:
    """X + gamma * what the output holds. An output that is missing or of another shape is zero."""
    expect_kind("floats", x)
    name, blobs = context.op.output[0], context.blobs
    if name not in blobs or not is_array(held := blobs[name]) or held.shape != x.shape:
        return x
    if device_of(held) != device_of(x):
        raise Error(f"it runs on {device_of(x)}, but {name!r} is on {device_of(held)}")
    x, held = of_one_type(x, held)
    return x + gamma * held


no_gradient("Accumulate")

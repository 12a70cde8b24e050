"""Looking at blobs while a net runs."""

import math
import sys
from typing import Any

from netrt.devices import Array, Arrays
from netrt.devices.device import HOST, device_of, moved
from netrt.ir.pytree import is_array
from netrt.operators.backward import Backward
from netrt.operators.context import Context
from netrt.operators.dtypes import expect_kind
from netrt.operators.registry import MANY, gradient, no_gradient, operator


@operator(
    "Print",
    outputs=0,
    ignores=("every_n", "to_file"),
    traceable=False,
    effectful=True,
    any_device=(0,),
)
def print_blob(xp: Arrays, x: Any, *, limit: int = 0, context: Context) -> tuple[()]:
    """Write a blob's name, type, shape and first `limit` (or 1000) elements to standard error."""
    if is_array(x):
        with device_of(x).current():
            shown = moved(x.ravel()[: limit if limit > 0 else 1000], HOST)
        more = ["..."] * (shown.size < x.size)
        x = " ".join([f"{x.dtype}{list(x.shape)}", *map(str, shown), *more])
    print(f"{context.op.input[0]!r}: {x}", file=sys.stderr)
    return ()


no_gradient("Print")


@operator("NanCheck", inputs=(1, MANY), mixed_floats=True)
def nan_check(xp: Arrays, x: Array, *others: Array) -> Array:
    """X, if all of it is finite; so must its gradient be. An error also describes the others."""
    expect_kind("floats", x)
    xp.require(xp.abs(x) < math.inf, "expected finite numbers, got NaN or infinity")
    return x


@gradient("NanCheck")
def _(g: Backward) -> None:
    g.emit("NanCheck", [g.dy()], [g.dx()])

"""Looking at blobs while a net runs."""

import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.device import HOST, device_of, moved
from netrt.errors import Error
from netrt.ir.pytree import is_array
from netrt.operators.backward import Backward
from netrt.operators.context import Context
from netrt.operators.dtypes import converted, expect_kind
from netrt.operators.io.checkpoints import root_folder
from netrt.operators.registry import MANY, gradient, no_gradient, operator


@dataclass
class Log:
    """With `to_file`, each run adds a line to a file under the root folder, named after the input.

    A created net starts that file anew.
    """

    to_file: bool = False

    def __post_init__(self) -> None:
        self.runs = 0
        self._started = False

    def write(self, line: str, suffix: str, context: Context) -> None:
        path = Path(root_folder(context), f"{quote(context.op.input[0], safe='')}.{suffix}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a" if self._started else "w", encoding="utf-8") as file:
                print(line, file=file)
        except (OSError, ValueError) as error:
            raise Error(f"cannot write {str(path)!r}: {error}") from None
        self._started = True


@operator("Print", outputs=0, traceable=False, effectful=True, any_device=(0,))
def print_blob(
    xp: Arrays, x: Any, *, limit: int = 0, every_n: int = 1, log: Log, context: Context
) -> tuple[()]:
    """Write a blob's name, type, shape and first `limit` (or 1000) elements, at every n-th run.

    They go to standard error, or to `<input>.log`.
    """
    if every_n < 1:
        raise Error(f"expected a positive every_n, got {every_n}")
    log.runs += 1
    if (log.runs - 1) % every_n:
        return ()
    if is_array(x):
        with device_of(x).current():
            shown = moved(x.ravel()[: limit if limit > 0 else 1000], HOST)
        more = ["..."] * (shown.size < x.size)
        x = " ".join([f"{x.dtype}{list(x.shape)}", *map(str, shown), *more])
    if log.to_file:
        log.write(f"{context.op.input[0]!r}: {x}", "log", context)
    else:
        print(f"{context.op.input[0]!r}: {x}", file=sys.stderr)
    return ()


@operator("Summarize", outputs=(0, 1), traceable=False, effectful=True)
def summarize(xp: Arrays, x: Array, *, log: Log, context: Context) -> Array:
    """The minimum, maximum, mean and sample standard deviation, also for `<input>.summary`."""
    expect_kind("floats", x)
    if not x.size:
        raise Error("expected one or more elements")
    wide = x.astype(np.float64).reshape((x.size,))
    mean = xp.sum(wide, keepdims=True) / x.size
    variance = xp.sum((wide - mean) * (wide - mean), keepdims=True) / max(x.size - 1, 1)
    extremes = xp.min(wide, keepdims=True), xp.max(wide, keepdims=True)
    summary = converted(xp.concatenate([*extremes, mean, xp.sqrt(variance)]), x)
    if log.to_file:
        log.write(" ".join(f"{number:g}" for number in moved(summary, HOST)), "summary", context)
    return summary


@operator("Assert", outputs=0, traceable=False, effectful=True)
def assert_all(xp: Arrays, x: Array, *, error_msg: str = "") -> tuple[()]:
    """Fail the run unless all of X is true, or not zero."""
    xp.require(x.astype(np.bool_), error_msg or "expected only true elements")
    return ()


no_gradient("Assert", "Print", "Summarize")


@operator("NanCheck", inputs=(1, MANY), mixed_floats=True)
def nan_check(xp: Arrays, x: Array, *others: Array) -> Array:
    """X, if all of it is finite; so must its gradient be. An error also describes the others."""
    expect_kind("floats", x)
    xp.require(xp.abs(x) < math.inf, "expected finite numbers, got NaN or infinity")
    return x


@gradient("NanCheck")
def _(g: Backward) -> None:
    g.emit("NanCheck", [g.dy()], [g.dx()])

"""The debug switch `check_finite`: stop at the first operator that makes NaN or infinity.

It wraps the functions of a net's calls, so a net without the switch has no trace of it.
"""

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any

from netrt.devices.arrays import Array, Arrays, Step, StepFunction
from netrt.devices.device import device_of
from netrt.errors import Error
from netrt.ir.pytree import is_array
from netrt.runtime.calls import Call


def watch(calls: Iterable[Call]) -> None:
    """Make these calls and their nested ones check their outputs. They can then not be traced."""
    for call in (inner for outer in calls for inner in outer.walk()):
        if not call.record.control_flow:  # which only hands on what others made
            call.record = dataclasses.replace(call.record, function=_watched(call))


def _watched(call: Call) -> Callable[..., Any]:
    function, asks_for_infinity = call.record.function, _has_infinite_argument(call)

    def watched(xp: Arrays, *inputs: Any, **keywords: Any) -> Any:
        # Looked at first, because an update overwrites its inputs.
        found = dict(zip(call.inputs, map(_flaw, inputs), strict=True))
        flawed = {name: flaw for name, flaw in found.items() if flaw}
        # An infinity that an argument asks for is a mask, and so is what others make of it.
        infinity_is_new = not asks_for_infinity and not flawed

        def check(values: Iterable[tuple[str, Any]]) -> None:
            for what, value in values:
                flaw = _flaw(value)
                if flaw == "NaN" or (flaw and infinity_is_new):
                    causes = [f"its input {name!r} has {kind}" for name, kind in flawed.items()]
                    cause = ", ".join(causes) or "its inputs are finite"
                    raise Error(f"{flaw} in {what}; {cause}")

        results = function(_StepNaming(xp, None if call.nested else check), *inputs, **keywords)
        outputs = results if isinstance(results, tuple | list) else [results]
        check(zip(map(repr, call.outputs), outputs, strict=False))
        return results

    return watched


def _flaw(value: Any) -> str | None:
    if not is_array(value) or value.dtype.kind != "f":
        return None
    with device_of(value).current():
        if (value != value).any():
            return "NaN"
        return "infinity" if (abs(value) == math.inf).any() else None


def _has_infinite_argument(call: Call) -> bool:
    parameters = inspect.signature(call.record.function).parameters
    defaults = [p.default for name, p in parameters.items() if name not in call.keywords]
    given = [number for argument in call.op.arg for number in (argument.f, *argument.floats)]
    return any(isinstance(x, float) and math.isinf(x) for x in [*defaults, *given])


class _StepNaming:
    """An `xp` whose loops say in which step an error arose, and may `check` what they carry."""

    def __init__(self, xp: Arrays, check: Callable[[list[tuple[str, Any]]], None] | None) -> None:
        self._xp, self._check = xp, check

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xp, name)

    def scan(self, step: StepFunction, *arguments: Any, **keywords: Any) -> Step:
        def named(t: Any, carried: list[Array], rows: list[Array]) -> Step:
            try:
                result = step(t, carried, rows)
                if self._check:
                    self._check([("a state", value) for value in result.carried])
            except Error as error:
                error.args = (f"at step {int(t)}: {error}",)
                raise
            return result

        return self._xp.scan(named, *arguments, **keywords)

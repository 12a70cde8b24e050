"""Running array code: compiled at its first call, and in stages if a shape depends on values."""

import itertools
import logging
import time
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from netrt.devices.device import HOST, Device, moved
from netrt.errors import Error
from netrt.ir.tracing.array_code import RANDOM_KEY, ArrayCode, Cut
from netrt.ir.tracing.trace import Axis
from netrt.locks import ForkSafeLock
from netrt.runtime import profiling
from netrt.runtime.blobs import KIND_OF_ARRAY
from netrt.runtime.frozen import VALUE, Frozen, Runner, Values

_LOG = logging.getLogger("netrt.runtime")
_MOST_SPECIALIZATIONS = 12
_MOST_RUNNERS = 512


class Engine:
    """Any number of threads may call it at once."""

    def __init__(self, code: ArrayCode, device: Device, jit: str) -> None:
        self.code, self._whole = code, _Stage(code, device, jit)
        self.inputs = [name for name in code.inputs if name != RANDOM_KEY]
        self._calls = itertools.count()

    def run(self, given: Values) -> list[Any]:
        """A result may be a view of an input, of a weight or of another result."""
        values = dict(given)
        if RANDOM_KEY in self.code.inputs:
            values[RANDOM_KEY] = moved(
                np.array([0, next(self._calls)], np.uint64), self._whole.device
            )
        pending = [self._whole]
        while pending:
            stage = pending.pop()
            if (results := stage.run(values)) is None:
                pending += reversed(stage.parts)
            else:
                values.update(zip(stage.code.outputs, results, strict=True))
        return [values[name] for name in self.code.outputs]

    def frozen_for(self, values: Values) -> Frozen | None:
        """The code for these inputs, if all of it is one native call. It may compile."""
        if RANDOM_KEY in self.code.inputs:
            return None
        found = self._whole.specialized({name: values[name] for name in self.inputs})
        return found and found[0]


class _Stage:
    def __init__(
        self, code: ArrayCode, device: Device, jit: str, by_value: Collection[str] = ()
    ) -> None:
        self.code, self.device, self._jit = code, device, jit
        self._by_value = [name for name in code.inputs if name in by_value]
        self.parts: list[_Stage] = []  # that run in its place
        self._obstacle = "the jit mode is 'never'" if jit == "never" else None
        self._frozen: list[Frozen] = []
        self._runners: dict[Hashable, tuple[Frozen, Runner] | None] = {}
        self._first: dict[Axis, int] = {}
        self._varying: set[Axis] = set()
        self._compiling = ForkSafeLock()

    def run(self, available: Values) -> Sequence[Any] | None:
        """None if it has parts."""
        if self.parts:
            return None
        values = {name: available[name] for name in self.code.inputs}
        found = self.specialized(values)
        if self.parts:
            return None
        if found and (results := found[1]([*values.values()])) is not None:
            return results
        # After a failed check this raises, and says what is wrong.
        name, start = f"the model, up to {self.code.outputs[0]!r}", time.perf_counter()
        with self.device.current():
            results = self.code.run(self.device.arrays, values)
        profiling.record("operator", name, start)
        if recording := profiling.ACTIVE.get():
            recording.reasons[name] = self._obstacle or "it is not compiled for these inputs"
        return results

    def specialized(self, values: Values) -> tuple[Frozen, Runner] | None:
        if self._obstacle or self.parts or any(isinstance(x, tuple) for x in values.values()):
            return None
        try:
            return self._runners[self._kind(values)]
        except KeyError:
            with self._compiling:
                return self._specialize(values)

    def _kind(self, values: Values) -> Hashable:
        fixed = (moved(values[name], HOST).tobytes() for name in self._by_value)
        return *map(KIND_OF_ARRAY, values.values()), *fixed

    def _specialize(self, values: Values) -> tuple[Frozen, Runner] | None:
        values = {
            name: moved(x, HOST) if name in self._by_value else x for name, x in values.items()
        }
        self._note_sizes(values)
        found = next(((x, run) for x in self._frozen if (run := x.runner(values))), None)
        try:
            found = found or self._compile(values)
        except Cut as cut:
            self._cut(cut)
            return None if self.parts or self._obstacle else self._specialize(values)
        if len(self._runners) >= _MOST_RUNNERS:
            self._runners = {}
        self._runners[self._kind(values)] = found
        return found

    def _note_sizes(self, values: Values) -> None:
        """An axis is dynamic from its second size on."""
        for name, x in values.items():
            is_one = name in self._by_value and x.size == 1 and x.dtype.kind == "i"
            for axis, size in [(VALUE, x.item())] if is_one else enumerate(x.shape):
                if self._first.setdefault((name, axis), size) != size:
                    self._varying.add((name, axis))

    def _compile(self, values: Values) -> tuple[Frozen, Runner] | None:
        if self.parts or self._obstacle or len(self._frozen) >= _MOST_SPECIALIZATIONS:
            return None
        try:
            frozen = Frozen(self.code, values, self._by_value, self._varying, self.device)
            runner = frozen.runner(values)
            assert runner, "code must accept the inputs that it was traced with"
        except Cut:
            raise
        except Error as error:  # mostly the inputs are at fault, which the interpreter will say
            _LOG.info("%s is not compiled: %s", self.code.outputs[0], error)
            return None
        except Exception as fault:  # the compiler's own, which must not cost the user a result
            reason = f"the compiler failed with {fault!r}"
            if self._jit != "auto":
                raise Error(f"{reason} (NETRT_JIT=auto would interpret the model)") from fault
            _LOG.warning("%s; the model is interpreted", reason, exc_info=True)
            return None
        self._frozen.append(frozen)
        if len(self._frozen) == _MOST_SPECIALIZATIONS:
            names = ", ".join(
                map(repr, sorted({*self._by_value, *(str(x) for x, _ in self._varying)}))
            )
            _LOG.warning(
                "%s needs new code for each new %s, so further ones are interpreted",
                frozen.name,
                names,
            )
        return frozen, runner

    def _cut(self, cut: Cut) -> None:
        by_value, self._runners = [*self._by_value, *filter(None, [cut.needed])], {}
        if cut.needed in self.code.inputs:
            self._by_value = by_value
        elif len(parts := self.code.split(cut)) > 1:
            self.parts = [_Stage(part, self.device, self._jit, by_value) for part in parts]
        else:
            self._obstacle = str(cut)

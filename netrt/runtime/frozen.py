"""Array code compiled with its weights as constants, for inputs like some examples.

On the CPU the result is cached on disk under the code's digest, so a later process traces nothing.
"""

import functools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from netrt.compiler.cache import cached
from netrt.compiler.schedule.layout import Binding, from_bytes, to_bytes
from netrt.devices.device import HOST, Device, moved
from netrt.ir import storage
from netrt.ir.graph import fingerprint
from netrt.ir.program import Mismatch, Program
from netrt.ir.tracing.array_code import ArrayCode, Cut
from netrt.ir.tracing.recorder import WIDEST_WINDOW
from netrt.ir.tracing.trace import SMALLEST_SYMBOL, Axis, NewInput, trace
from netrt.ir.tracing.traced import Untraceable
from netrt.ir.tracing.tracer import Tracer
from netrt.picking import picker
from netrt.runtime import profiling
from netrt.runtime.timed import run_timed

if TYPE_CHECKING:
    from netrt.compiler.cpu.executable import Executable
    from netrt.compiler.cpu.feedback import Feedback

Values = Mapping[str, Any]
# From a value for each of the code's inputs to new outputs. None: a check has failed.
Runner = Callable[[Sequence[Any]], Sequence[Any] | None]

VALUE = -1  # in place of an axis: the value of an input that is one integer
_FIXED_MEMORY_BYTES = 1 << 21  # up to which a call of fixed shapes has memory set aside


def is_count(x: Any) -> bool:
    """Whether an input that is used as a shape can be a symbolic dim."""
    return bool(x.size == 1 and x.dtype.kind == "i" and SMALLEST_SYMBOL <= x.item() < 1 << 31)


class Frozen:
    """The code is specialized on the values of the inputs `by_value`, which are on the host."""

    def __init__(
        self,
        code: ArrayCode,
        values: Values,
        by_value: Collection[str],
        varying: Collection[Axis],
        device: Device,
    ) -> None:
        self._code, self._device, self._idle = code, device, list[Any]()
        self._counts = [
            name for name in by_value if (name, VALUE) in varying and is_count(values[name])
        ]
        self._fixed = {
            name: np.array(values[name]) for name in by_value if name not in self._counts
        }
        self._kinds = {name: (values[name].shape, values[name].dtype) for name in self._counts}
        self._varying = {(name, max(axis, 0)) for name, axis in varying if name not in self._fixed}
        self.name = f"the model, up to {code.outputs[0]!r}"
        start = time.perf_counter()
        self._executable: Any
        if device == HOST:
            self._load(values)
        else:
            from netrt.compiler.cuda.backend import compile_program

            program = self._trace(values)
            self._signature = _signature(program)
            self._executable = compile_program(program, device, frozen=True)
        profiling.record("compile", self.name, start)

    def runner(self, values: Values) -> Runner | None:
        """For just these shapes, if the code is right for them."""
        if (binding := self._bind(values)) is None:
            return None
        arrays, executable = self._arrays(values), self._executable
        spares = [moved(arrays[name], self._device) for name in self._counts]
        places = {name: i for i, name in enumerate([*self._code.inputs, *self._counts])}  # the last
        pick = picker([places[name] for name in self._signature.inputs])

        def run(given: Sequence[Any]) -> Sequence[Any] | None:
            inputs = pick([*given, *spares])
            try:
                instance = self._idle.pop()
            except IndexError:
                instance = executable.instance()
            if recording := profiling.ACTIVE.get():
                results = run_timed(self.name, executable, instance, binding, inputs, recording)
            else:
                results = instance.run(binding, inputs)
            self._idle.append(instance)
            return results

        return run

    def shortcut(self, values: Values) -> Runner | None:
        """A quicker runner, for small calls of fixed shapes. No profile sees it."""
        is_plain = self._device == HOST and not (self._fixed or self._signature.symbols)
        if not is_plain or (binding := self._bind(values)) is None:
            return None
        executable, inputs = cast("Executable", self._executable), [*values.values()]
        places, wanted = range(len(inputs)), executable.layout.outputs
        found = executable.shortcut(binding, inputs, places, wanted, _FIXED_MEMORY_BYTES)
        return found.run if found else None

    def feedback(
        self,
        values: Values,
        states: Mapping[str, str],
        changing: Sequence[str],
        wanted: Sequence[str],
    ) -> "Feedback | None":
        """`states` maps an output to the input that it feeds. None if that needs copies."""
        if (
            self._device != HOST
            or self._fixed
            or self._counts
            or not (binding := self._bind(values))
        ):
            return None
        from netrt.compiler.cpu.feedback import Feedback

        inputs, outputs = [*self._code.inputs], [*self._code.outputs]
        pairs = {
            inputs.index(name): outputs.index(y) for y, name in states.items() if name in inputs
        }
        for place, result in pairs.items():
            x, view = values[inputs[place]], self._executable.layout.outputs[result] - len(inputs)
            if binding.views[view][:2] != (x.shape, x.dtype):
                return None
        places = [*map(inputs.index, changing)], [*map(outputs.index, wanted)]
        return Feedback(self._executable, binding, [*values.values()], pairs, *places)

    def _arrays(self, values: Values) -> dict[str, Any]:
        """The program's inputs. A count is the first dim of an empty array."""
        return {
            name: np.empty((x.item(), 0), np.uint8) if name in self._counts else x
            for name, x in values.items()
            if name not in self._fixed
        }

    def _bind(self, values: Values) -> Binding | None:
        for name, x in self._fixed.items():
            if values[name].dtype != x.dtype or not np.array_equal(values[name], x):
                return None
        for name, kind in self._kinds.items():
            if (values[name].shape, values[name].dtype) != kind or not is_count(values[name]):
                return None
        try:
            symbols = self._signature.bind([*self._arrays(values).values()])
        except Mismatch:
            return None
        binding: Binding = self._executable.bind(symbols)
        return binding

    def _trace(self, values: Values) -> Program:
        def function(xp: Tracer, new_input: NewInput) -> list[Any]:
            given: dict[str, Any] = dict(self._fixed)
            for name, example in self._arrays(values).items():
                given[name] = x = new_input(name, example)
                x.elements = None
                if name in self._counts:
                    given[name] = xp.full(values[name].shape, x.shape[0], values[name].dtype)
            outputs = self._code.run(cast(Any, xp), given)
            if xp.widest_window > WIDEST_WINDOW:
                raise Untraceable(f"a window has over {WIDEST_WINDOW} elements")
            return outputs

        return trace(function, self._varying, smallest=1, only_varying=True).program

    def _load(self, values: Values) -> None:
        from netrt.compiler.cpu.code import MachineCode
        from netrt.compiler.cpu.executable import Executable
        from netrt.compiler.cpu.target import host

        program = functools.cache(lambda: self._trace(values))

        def make() -> bytes:
            from netrt.compiler.cpu.backend import generate

            try:
                signature = storage.to_bytes(_signature(program()))
            except Cut as cut:
                return to_bytes((None, str(cut), cut.place, cut.needed))
            return to_bytes((signature, *generate(program(), host(), frozen=True)))

        # Code for other sizes of the varying axes will do, unless it has a guard against these.
        for varying in (self._varying, ()):
            kinds = [
                (
                    name,
                    x.dtype,
                    [min(n, 2) if (name, i) in varying else n for i, n in enumerate(x.shape)],
                )
                for name, x in self._arrays(values).items()
            ]
            fixed = [(name, x.dtype, x.tolist()) for name, x in self._fixed.items()]
            digest = self._code.digest or (fingerprint(program().graph), str(_signature(program())))
            key = repr((digest, kinds, fixed, sorted(self._varying, key=str), self._kinds, host()))
            signature, *parts = from_bytes(cached(key, make))
            if signature is None:
                raise Cut(*parts)
            self._signature = storage.from_bytes(signature)
            self._executable = Executable(MachineCode.of(*parts))
            if self._bind(values):
                return


def _signature(program: Program) -> Program:
    return Program(program.inputs, {}, guards=program.guards)

"""Some operators as compiled code, for inputs like those that they were traced with."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from netrt.devices.device import HOST, Device, device_of, moved
from netrt.devices.memory import check_shape
from netrt.errors import Error
from netrt.ir.dims import evaluate
from netrt.ir.graph import walk
from netrt.ir.program import Program
from netrt.ir.pytree import PyTree, emptied, flatten, is_array, layout_of
from netrt.ir.tracing.recorder import WIDEST_WINDOW
from netrt.ir.tracing.trace import Axis, NewInput, trace
from netrt.ir.tracing.traced import Traced
from netrt.ir.tracing.tracer import Tracer
from netrt.operators.control.merging import Maybe
from netrt.operators.random import RandomKey
from netrt.picking import picker
from netrt.runtime import profiling
from netrt.runtime.blobs import BlobStore
from netrt.runtime.calls import Call
from netrt.runtime.timed import run_timed
from netrt.runtime.traced_blobs import TracedBlobs
from netrt.runtime.traced_calls import trace_call

if TYPE_CHECKING:  # a back end is loaded when it is first needed
    from netrt.compiler.cpu.executable import Executable, Shortcut
    from netrt.compiler.cuda.executable import Executable as GpuExecutable


# Given the values of a segment's reads, it stores the outputs. False: the interpreter must decide.
Runner = Callable[[list[Any], BlobStore], bool]

# An output this large gives up its last value before the run, so that both are never held at once.
_BULKY_BYTES = 1 << 18


def compile_program(program: Program, device: Device) -> "Executable | GpuExecutable":
    """A back end is loaded when it is first needed: LLVM, for one, is large."""
    if device == HOST:
        from netrt.compiler.cpu import backend, target

        return backend.compile_program(program, target.host())
    from netrt.compiler.cuda.backend import compile_program as compile_for_gpu

    return compile_for_gpu(program, device)


class TraceFailure(Exception):
    """One call did not trace. Either its inputs are wrong, or it can only be interpreted."""

    def __init__(self, call: Call, reason: str) -> None:
        super().__init__(reason)
        self.call = call


class Specialization:
    """`values` has the blobs that the calls may read, and the random key's parts as 0 and 1.

    The calls run on one device, which gets all outputs.
    An input of the graph is labelled with a name in `values` and its place in that value's arrays.
    With `keep_caches`, an opaque output also holds what it could compute again.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        outputs: Sequence[str],
        values: Mapping[str | int, Any],
        varying: Collection[Axis],
        keep_caches: bool = False,
    ) -> None:
        self.name = f"{calls[-1]} and {len(calls) - 1} more" if calls[1:] else str(calls[0])
        self._device = device = calls[0].device
        # The graph's outputs are the plain arrays, and then the arrays of each bundle.
        self._plain: list[str] = []
        self._bundles: dict[str, PyTree] = {}
        declared = {name for call in calls if call.record.control_flow for name in call.outputs}
        self._declared = [name for name in outputs if name in declared]
        self._layouts: dict[str | int, object] = {}

        def traced_calls(tracer: Tracer, new_input: NewInput) -> list[Traced]:
            blobs = TracedBlobs(values, new_input, device)
            key = RandomKey(blobs[0], blobs[1]) if 0 in values else None
            for call in calls:
                try:
                    blobs.check_devices(call)
                    trace_call(call, blobs, key, tracer)
                    if tracer.widest_window > WIDEST_WINDOW:
                        raise Error(f"its window has over {WIDEST_WINDOW} elements")
                except Error as error:
                    raise TraceFailure(call, str(error)) from error
            # A branch that declares an output and never writes it leaves it as it is.
            written = [name for name in outputs if name in blobs and blobs[name] is not None]
            bundles = [name for name in written if isinstance(blobs[name], PyTree)]
            if keep_caches:
                blobs.update({name: blobs[name].with_cache() for name in bundles})
            self._plain = [name for name in written if name not in bundles]
            self._bundles = {name: emptied([blobs[name]])[0] for name in bundles}
            self._layouts = {name: _kind(values[name]) for name in blobs.read}
            return cast(list[Traced], flatten([blobs[name] for name in [*self._plain, *bundles]]))

        start = time.perf_counter()
        self._trace = trace(traced_calls, varying)
        nodes = walk(self._trace.program.roots) if device == HOST else []
        self._types = list(dict.fromkeys((node.shape, node.dtype) for node in nodes))
        self._check_types(self._trace.examples)
        self._executable = compile_program(self._trace.program, device)
        profiling.record("compile", self.name, start)
        self._idle: list[Any] = []

    @property
    def has_packed(self) -> bool:
        """Whether some run has surely ended, and left the weights packed."""
        return bool(self._idle)

    def runner(self, values: Mapping[str | int, Any]) -> Runner | None:
        """The code, set up for values of just these shapes, if it is right for them."""
        if any(name not in values or _kind(values[name]) != x for name, x in self._layouts.items()):
            return None
        labels = [(name, place) for name in values for place in range(len(flatten([values[name]])))]
        picks = [labels.index(cast(Any, label)) for label in self._trace.labels]
        plain = all(map(is_array, values.values()))
        example: list[Any] = flatten(list(values.values()))
        symbols = self._trace.match([example[index] for index in picks])
        if symbols is None or not self._has_traced_values([example[index] for index in picks]):
            return None
        self._check_types(symbols)
        binding = self._executable.bind(symbols)

        pick = picker(picks)
        sizes = zip(self._plain, binding.owned_bytes, strict=False)
        bulky = [name for name, size in sizes if size >= _BULKY_BYTES]
        sure = [name for name, x in self._bundles.items() if bulky and not isinstance(x, Maybe)]
        released = [name for name in (*bulky, *sure) if name not in values]

        def run(given: list[Any], blobs: BlobStore) -> bool:
            inputs = pick(given if plain else flatten(given))
            if self._trace.values and not self._has_traced_values(inputs):
                return False
            for name in released:
                blobs[name] = None
            try:
                instance = self._idle.pop()
            except IndexError:
                instance = self._executable.instance()
            if recording := profiling.ACTIVE.get():
                results = run_timed(
                    self.name, self._executable, instance, binding, inputs, recording
                )
            else:
                results = instance.run(binding, inputs)
            self._idle.append(instance)
            if results is None:
                return False
            arrays: Any = iter(results)
            blobs.update(zip(self._plain, arrays))  # noqa: B905 (a keyword slows zip down)
            for name, bundle in self._bundles.items():
                value = bundle.with_arrays(arrays)
                if not isinstance(value, Maybe):
                    blobs[name] = value
                elif moved(value.is_written, HOST):
                    blobs[name] = value.value
            for name in self._declared:
                if name not in blobs:
                    blobs[name] = None
            return True

        return run

    def shortcut(
        self, values: Mapping[str | int, Any], changing: Sequence[str | int], outputs: Sequence[str]
    ) -> "Shortcut | None":
        """From the `changing` values to these outputs, if all the others are always these."""
        if self._device != HOST:
            return None
        executable = cast("Executable", self._executable)
        labels = [cast(Any, label)[0] for label in self._trace.labels]
        inputs = [values[name] for name in labels]
        if self._bundles or self._trace.values or not all(map(is_array, inputs)):
            return None
        symbols = self._trace.match(inputs)
        if (
            symbols is None
            or not set(changing) <= set(labels)
            or not set(outputs) <= set(self._plain)
        ):
            return None
        binding, places = executable.bind(symbols), [labels.index(x) for x in changing]
        wanted = [executable.layout.outputs[self._plain.index(name)] for name in outputs]
        return executable.shortcut(binding, inputs, places, wanted)

    def _check_types(self, symbols: Mapping[str, int]) -> None:
        """Fused code might not store a value past the memory limit, but would take for ever."""
        with self._device.current():
            for shape, dtype in self._types:
                check_shape([evaluate(dim, symbols) for dim in shape], dtype)

    def _has_traced_values(self, inputs: Sequence[Any]) -> bool:
        values = self._trace.values.items()
        return all(np.array_equal(moved(inputs[i], HOST), value) for i, value in values)


def _kind(value: Any) -> object:
    return layout_of(value), [*map(device_of, flatten([value]))]

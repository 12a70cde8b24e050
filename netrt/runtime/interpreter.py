"""Running calls one by one: on real arrays, or on the compiler's tracer."""

import time
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netrt.devices import Array, Arrays
from netrt.devices.device import HOST, device_of, gpu_arrays, moved
from netrt.devices.memory import SMALL_BYTES, check_shape, note_allocation
from netrt.devices.mirrors import may_be_extents
from netrt.devices.queued import STRETCH, run_queued
from netrt.errors import Error, did_you_mean
from netrt.ir.pytree import flatten, is_array, unflatten
from netrt.operators.control.merging import Maybe
from netrt.operators.control.scopes import Scope
from netrt.operators.random import RandomKey
from netrt.proto import NetDef
from netrt.runtime import profiling
from netrt.runtime.blobs import BlobStore, device_of_blob
from netrt.runtime.calls import Call, prepare

Blobs = MutableMapping[str, Any]

# What NumPy and CuPy raise for shapes, types and arguments that do not go together.
_ARRAY_ERRORS = (ValueError, TypeError, IndexError, ArithmeticError, AttributeError, MemoryError)


class OperatorError(Error):
    """An error whose message already names its operator."""


def interpret(
    calls: Sequence[Call], blobs: Blobs, key: RandomKey | None, tracer: Arrays | None = None
) -> None:
    timed = tracer is None and profiling.ACTIVE.get() is not None
    for call in calls:
        start = time.perf_counter() if timed else 0
        try:
            inputs = [blobs[name] for name in call.inputs]
        except KeyError as missing:
            name = missing.args[0]
            message = f"{call.op.type}: there is no blob {name!r}{did_you_mean(name, blobs)}"
            raise OperatorError(message) from None
        try:
            if call.device is HOST or tracer:
                outputs = _apply(call, inputs, blobs, key, tracer)
            else:
                outputs = _apply_on_gpu(call, inputs, blobs, key, timed)
            for value in outputs:
                if type(value) is np.ndarray and value.nbytes >= SMALL_BYTES:
                    note_allocation(value.nbytes)
        except OperatorError:
            raise
        except Error as error:
            raise OperatorError(f"{_describe(call, inputs)}: {error}") from None
        except _ARRAY_ERRORS as error:
            raise OperatorError(f"{_describe(call, inputs)}: {error}") from error
        for name, value in zip(call.outputs, outputs, strict=False):
            blobs[name] = np.asarray(value) if isinstance(value, np.generic) else value
        if timed:
            profiling.record("operator", str(call), start)


def _apply(
    call: Call, inputs: list[Any], blobs: Blobs, key: RandomKey | None, tracer: Arrays | None
) -> Sequence[Any]:
    record = call.record
    if not record.control_flow:
        _check_inputs(call, inputs, tracer)
    elif isinstance(blobs, BlobStore) and any(isinstance(x, Scope) for x in inputs):
        blobs.note_written(call.inputs)  # the scope will hold them, so none may change in place
    for index in record.updates:
        inputs[index] = _writable(call, index, blobs)
    xp: Arrays = tracer or call.device.arrays
    keywords = call.keywords
    if record.takes_context:
        keywords = {**keywords, "context": _Context(call, xp, blobs, key, tracer)}
    outputs = record.function(xp, *inputs, **keywords)
    outputs = outputs if isinstance(outputs, tuple | list) else (outputs,)
    if len(outputs) < len(call.outputs):
        raise Error(f"it gives {len(outputs)} outputs here, but {len(call.outputs)} are named")
    return outputs


def _apply_on_gpu(
    call: Call, inputs: list[Any], blobs: Blobs, key: RandomKey | None, timed: bool
) -> Sequence[Any]:
    """The host waits for an operator's checks once, at its end: for a loop's, after all steps."""
    xp, record = gpu_arrays(call.device.gpu), call.record

    def apply() -> Sequence[Any]:
        return _apply(call, inputs, blobs, key, None)

    with xp.current():
        if STRETCH.get() or record.control_flow:
            outputs = apply()
        else:
            repeatable = not record.updates and not any(x.record.effectful for x in call.walk())
            outputs = run_queued(apply, repeatable)
    if not (
        record.effectful or record.updates or record.control_flow or call.random or call.nested
    ):
        _mirror(call, inputs, outputs, blobs)
    if timed:
        xp.wait()
    return outputs


def _mirror(call: Call, inputs: list[Any], outputs: Sequence[Any], blobs: Blobs) -> None:
    """Do arithmetic on shapes on the host as well, for a later operator to read the result."""
    mirrors = gpu_arrays(call.device.gpu).mirrors
    if not all(is_array(x) and may_be_extents(x) for x in inputs):
        return
    known = [x if isinstance(x, np.ndarray) else mirrors.get(x) for x in inputs]
    lacking = [
        index
        for index, y in enumerate(outputs)
        if device_of(y) == call.device and may_be_extents(y) and mirrors.get(y) is None
    ]
    if lacking and all(x is not None for x in known):
        results = _apply(call.on_host, known, blobs, None, None)
        for index in lacking:
            mirrors.add(outputs[index], np.array(results[index]))


def _check_inputs(call: Call, inputs: list[Any], tracer: Arrays | None) -> None:
    """Also brings over the inputs that the call moves."""
    first_float = None
    for index, value in enumerate(inputs):
        if type(value) is not np.ndarray or call.device is not HOST:
            if value is None:
                raise Error(f"the blob {call.inputs[index]!r} has no value yet")
            if tracer and isinstance(value, Maybe):
                value = inputs[index] = value.assumed(tracer)
            if device_of_blob(value) not in (call.device, None) and not tracer:
                inputs[index] = _from_elsewhere(call, index, value)
            if not is_array(value):
                continue
        elif not value.size:
            check_shape(value.shape, value.dtype)
        if value.dtype.kind == "f" and not call.record.mixed_floats:
            if first_float is None:
                first_float = index
            elif value.dtype != inputs[first_float].dtype:
                raise Error(
                    f"expected {call.inputs[index]!r} as {inputs[first_float].dtype}, like "
                    f"{call.inputs[first_float]!r}, got {value.dtype}"
                )


def _from_elsewhere(call: Call, index: int, value: Any) -> Any:
    if index in call.any_device:
        return value
    if index in call.moves:
        return unflatten([value], (moved(x, call.device) for x in flatten([value])))[0]
    name, device = call.inputs[index], device_of_blob(value)
    raise Error(f"it runs on {call.device}, but {name!r} is on {device}")


def _writable(call: Call, index: int, blobs: Blobs) -> Any:
    name = call.inputs[index]
    if isinstance(blobs, BlobStore) and name in call.outputs and call.inputs.count(name) == 1:
        return blobs.writable(name)
    return blobs[name].copy()


def _describe(call: Call, inputs: list[Any]) -> str:
    if call.program:  # its messages name the input, or the line of the source
        return call.op.type
    if call.nested:  # a loop has too many inputs to list
        return f"{call.op.type} over {call.inputs[0]!r}"
    described = [
        f"{name!r}: {value.dtype}{list(value.shape)}" if is_array(value) else repr(name)
        for name, value in zip(call.inputs, inputs, strict=True)
    ]
    text = f"{call.op.type}({', '.join(described)}) -> {', '.join(map(repr, call.outputs))}"
    note = call.op.debug_info.partition("\n")[0]  # what the operator is for, in its maker's words
    return f"{note}: {text}" if note else text


class _Context:
    """The runtime's side of `netrt.operators.Context`."""

    def __init__(
        self, call: Call, xp: Arrays, blobs: Blobs, key: RandomKey | None, tracer: Arrays | None
    ) -> None:
        self.op, self.blobs = call.op, blobs
        self._call, self._xp, self._tracer = call, xp, tracer
        self._draws = 0
        self.key: RandomKey | None = None
        if key and call.random:
            if tracer is None and device_of(key.place) != call.device:
                key = RandomKey(*(moved(part, call.device) for part in key))
            if call.seed is not None:
                key = key._replace(seed=xp.constant([call.seed], np.uint64))
            self.key = key.within(call.position)

    def uniform(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        if self.key is None:
            raise Error("an operator that draws numbers must be registered with random=True")
        self._draws += 1
        return self.key.within(self._draws).uniform(self._xp, shape, dtype)

    def run(self, net: NetDef, blobs: Blobs, key: RandomKey | None) -> None:
        # A net that came in a blob, not in an argument, has not been prepared yet.
        call = self._call
        if id(net) not in call.nested:
            call.nested[id(net)] = net, prepare(net, call.device)
        try:
            if call.run_nested and not self._tracer:
                call.run_nested(id(net), blobs, key)
            else:
                interpret(call.nested[id(net)][1], blobs, key, self._tracer)
        except OperatorError as error:
            kind = "net" if call.record.control_flow else "step net"
            raise OperatorError(f"in the {kind} {net.name!r}: {error}") from error.__cause__

"""Running calls one by one: on real arrays, or on the compiler's tracer."""

import time
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netrt.devices import Array, Arrays
from netrt.devices.device import HOST, device_of
from netrt.errors import Error, did_you_mean
from netrt.operators.bundle import is_array
from netrt.operators.random import RandomKey
from netrt.proto import NetDef
from netrt.runtime import profiling
from netrt.runtime.blobs import BlobStore
from netrt.runtime.calls import Call, prepare

__all__: list[str] = []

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
            outputs = _apply(call, inputs, blobs, key, tracer)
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
        _check_inputs(call, inputs)
    for index in record.updates:
        inputs[index] = _writable(call, index, blobs)
    xp: Arrays = tracer or call.device.arrays
    keywords = call.keywords
    if record.takes_context:
        keywords = {**keywords, "context": _Context(call, xp, blobs, key, tracer)}
    if call.device is HOST:
        outputs = record.function(xp, *inputs, **keywords)
    else:
        with call.device.current():
            outputs = record.function(xp, *inputs, **keywords)
    outputs = outputs if isinstance(outputs, tuple | list) else (outputs,)
    if len(outputs) < len(call.outputs):
        raise Error(f"it gives {len(outputs)} outputs here, but {len(call.outputs)} are named")
    return outputs


def _check_inputs(call: Call, inputs: list[Any]) -> None:
    first_float = None
    for index, value in enumerate(inputs):
        if value is None:
            raise Error(f"the blob {call.inputs[index]!r} has no value yet")
        if not is_array(value):
            continue
        if device_of(value) != call.device and index not in call.record.any_device:
            name, device = call.inputs[index], device_of(value)
            raise Error(f"it runs on {call.device}, but {name!r} is on {device}")
        if value.dtype.kind == "f" and not call.record.mixed_floats:
            if first_float is None:
                first_float = index
            elif value.dtype != inputs[first_float].dtype:
                raise Error(
                    f"expected {call.inputs[index]!r} as {inputs[first_float].dtype}, like "
                    f"{call.inputs[first_float]!r}, got {value.dtype}"
                )


def _writable(call: Call, index: int, blobs: Blobs) -> Any:
    name = call.inputs[index]
    if isinstance(blobs, BlobStore) and name in call.outputs and call.inputs.count(name) == 1:
        return blobs.writable(name)
    return blobs[name].copy()


def _describe(call: Call, inputs: list[Any]) -> str:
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
        if id(net) not in self._call.nested:
            self._call.nested[id(net)] = net, prepare(net, self._call.device)
        try:
            if run := self._call.runners.get(id(net)):
                run(blobs, key)
            else:
                interpret(self._call.nested[id(net)][1], blobs, key, self._tracer)
        except OperatorError as error:
            kind = "net" if self._call.record.control_flow else "step net"
            raise OperatorError(f"in the {kind} {net.name!r}: {error}") from error.__cause__

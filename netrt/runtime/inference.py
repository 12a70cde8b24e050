"""The shapes and types that nets will give, found by tracing them: nothing is computed."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.devices.device import HOST, device_of
from netrt.errors import Error
from netrt.formats.tensors import data_type_of, dtype_of
from netrt.formats.wire import decode
from netrt.ir import build
from netrt.ir.pytree import flatten, is_array, unflatten
from netrt.ir.tracing.guards import Guards
from netrt.ir.tracing.traced import Traced
from netrt.ir.tracing.tracer import Tracer
from netrt.operators.definition import free_blobs
from netrt.operators.random import RandomKey
from netrt.proto import NetDef
from netrt.runtime.blobs import blob_name
from netrt.runtime.calls import Call, prepare
from netrt.runtime.traced_calls import UntraceableCall, trace_call
from netrt.runtime.workspace import NetLike, Workspace, _serialized


class Described:
    """An array of which only the shape and the type are known."""

    def __init__(self, shape: Iterable[int], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), dtype
        if any(dim < 0 for dim in self.shape):
            raise Error(f"expected a shape without negative dims, got {list(self.shape)}")


def infer_types(
    workspace: Workspace,
    nets: Iterable[NetLike],
    shapes: Mapping[Any, Sequence[int]] | None,
    data_types: Mapping[Any, int] | None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """`infer` in the terms of `workspace.InferShapesAndTypes`."""
    if shapes is not None:
        dtypes = {blob_name(name): dtype_of(kind) for name, kind in (data_types or {}).items()}
        given = {
            blob_name(name): Described(shape, dtypes.get(blob_name(name), np.dtype(np.float32)))
            for name, shape in shapes.items()
        }
    elif data_types is None:
        given = {name: workspace._value(name) for name in workspace.blobs}
    else:
        raise Error("expected blob_dimensions along with blob_types")
    found = infer([decode(NetDef, _serialized(net)) for net in nets], given)
    return (
        {name: list(x.shape) for name, x in found.items()},
        {name: data_type_of(x.dtype) for name, x in found.items()},
    )


def infer(nets: Iterable[NetDef], given: Mapping[str, Any]) -> dict[str, Described]:
    """The arrays among the blobs once the nets have run, from values or `Described` ones.

    Whatever follows from a blob that is not given, or from an operator that cannot be traced, is
    left out. Shapes or types that do not go together are an error, as they would be in a run.
    """
    inference = Inference(given)
    for call in itertools.chain.from_iterable(map(prepare, nets)):
        inference.advance(call)
    return inference.known(inference.blobs)


class Inference:
    """`infer`, one call at a time."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._tracer, self._numbers = Tracer(Guards({})), itertools.count()
        self.blobs = {
            name: unflatten([value], map(self._traced, flatten([value])))[0]
            for name, value in given.items()
            if value is not None
        }
        part = Described([1], np.dtype(np.uint64))
        self._key = RandomKey(*(self._traced(part) for _ in RandomKey._fields))

    def advance(self, call: Call) -> None:
        if not _trace(call, self.blobs, self._key, self._tracer):
            self.forget(set(call.outputs) - {call.inputs[index] for index in call.record.updates})

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            self.blobs.pop(name, None)

    def known(self, names: Iterable[str]) -> dict[str, Described]:
        values = {name: self.blobs[name] for name in names if name in self.blobs}
        return {name: Described(x.shape, x.dtype) for name, x in values.items() if is_array(x)}

    def _traced(self, value: Any) -> Any:
        if value.dtype.hasobject:
            return Described(value.shape, value.dtype)

        def elements() -> NDArray[Any]:
            return device_of(value).arrays.to_host(value).astype(object)

        node = build.input_(next(self._numbers), tuple(value.shape), value.dtype)
        known = None if type(value) is Described else elements
        return Traced(self._tracer, node, value.shape, known)


def _trace(call: Call, blobs: dict[str, Any], key: RandomKey, tracer: Tracer) -> bool:
    """Add the call's outputs to the blobs, if they can be known."""
    if any(name not in blobs or type(blobs[name]) is Described for name in call.inputs):
        return False
    for part in call.walk():
        if not part.record.traceable:
            return False
        part.device = HOST
    try:
        trace_call(call, blobs, key, tracer)
    except Error as error:
        if isinstance(error, UntraceableCall) or not blobs.keys() >= set(free_blobs([call.op])):
            return False
        raise
    return True

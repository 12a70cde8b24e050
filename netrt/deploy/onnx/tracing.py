"""A model as a program, for inputs of given sizes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrt.deploy.model import Model, TensorType
from netrt.devices.device import HOST
from netrt.errors import Error, did_you_mean
from netrt.graph import rewrite
from netrt.ir import build
from netrt.ir.dims import Dim, Dims, substitute
from netrt.ir.graph import walk
from netrt.ir.program import Program
from netrt.ir.pytree import flatten
from netrt.ir.tracing.guards import Guards
from netrt.ir.tracing.traced import Traced, Untraceable
from netrt.ir.tracing.tracer import Tracer
from netrt.operators.random import RandomKey
from netrt.runtime.calls import Call, prepare
from netrt.runtime.traced_calls import trace_call

_RANDOM_KEY = build.input_(-1, (1,), np.dtype(np.uint64))


class Sizes(NamedTuple):
    """What a trace knows of the inputs."""

    shapes: dict[str, Dims]
    counts: dict[str, Dim]  # the values of those that are one integer, such as a maximum length

    def at(self, values: Mapping[str, Dim]) -> "Sizes":
        return Sizes(
            {name: tuple(substitute(n, values) for n in x) for name, x in self.shapes.items()},
            {name: substitute(count, values) for name, count in self.counts.items()},
        )


def needs_values(name: str) -> Error:
    return Untraceable(
        f"a shape depends on the values of the input {name!r}; "
        "leave it out of the inputs to store it as a constant"
    )


class TraceableModel:
    """An `Input` node's number is a place in `names`: the model's inputs, then its weights."""

    def __init__(self, model: Model, types: Mapping[str, TensorType]) -> None:
        self.types, self.outputs = types, list(dict.fromkeys(model.outputs))
        stored = {name: x for name, x in model.weights.items() if name not in types}
        self.weights = {name: x for name, x in stored.items() if _holds_numbers(x)}
        self._opaque = dict.fromkeys(stored.keys() - self.weights.keys(), object())
        self.names = [*types, *self.weights]
        self.counted: dict[str, None] = {}  # the inputs whose count some trace has used
        rewrite.drop_padding_fills(net := rewrite.clone(model.net))
        self._calls = prepare(net)
        for call in (part for each in self._calls for part in each.walk()):
            if not call.record.traceable:
                raise Error(f"the operator {call} cannot be traced")
            call.device = HOST
        for name, (dtype, _) in types.items():
            if dtype.kind not in "biuf":
                raise Error(f"expected numbers or booleans as the input {name!r}, got {dtype}")

    def trace(self, sizes: Sizes, guards: Guards) -> Program:
        """With probing guards the code sees symbols, but the nodes get their examples."""
        tracer = Tracer(guards)
        given = {
            name: self._input(tracer, n, sizes) if name in self.types else self._weight(tracer, n)
            for n, name in enumerate(self.names)
        }
        try:
            outputs, checks = tracer.in_region(
                None, lambda: self._run(tracer, given | self._opaque)
            )
        except Untraceable:  # which an operator would have wrapped
            names = ", ".join(str(call) for call in self._calls if call.record.control_flow)
            raise Error(
                f"the outputs' shapes or types depend on which way the net branches ({names})"
            ) from None
        inputs = {name: x.node.type for name, x in given.items()}
        named = {name: x.node for name, x in zip(self.outputs, outputs, strict=True)}
        return Program(inputs, named, checks, weights=self.weights)

    def _input(self, tracer: Tracer, number: int, sizes: Sizes) -> Traced:
        name, wrap = self.names[number], tracer.guards.wrap
        dtype, example_shape = self.types[name]

        def elements() -> NDArray[Any]:
            if name not in sizes.counts:
                raise needs_values(name)
            self.counted[name] = None
            count = np.empty(example_shape, object)
            count.fill(wrap(sizes.counts[name]))
            return count.reshape(shape)  # which pins the shape

        shape = list(map(wrap, sizes.shapes[name]))
        return Traced(tracer, build.input_(number, tracer.dims(shape), dtype), shape, elements)

    def _weight(self, tracer: Tracer, number: int) -> Any:
        weight = self.weights[self.names[number]]
        node = build.input_(number, weight.shape, weight.dtype)
        return Traced(tracer, node, weight.shape, lambda: weight.astype(object))

    def _run(self, tracer: Tracer, blobs: dict[str, Any]) -> list[Any]:
        seed: Any = Traced(tracer, _RANDOM_KEY, (1,))
        for call in self._calls:
            trace_call(call, blobs, RandomKey(seed, seed), tracer)
            _refuse_randomness(call, flatten([blobs[name] for name in call.outputs]))
        for name in self.outputs:
            if name not in blobs:
                raise Error(f"there is no blob {name!r}{did_you_mean(name, blobs)}")
            if not isinstance(blobs[name], Traced):
                raise Error(f"the output {name!r} is not an array of numbers or booleans")
        return [blobs[name] for name in self.outputs]


def _holds_numbers(blob: object) -> bool:
    return isinstance(blob, np.ndarray) and not blob.dtype.hasobject


def _refuse_randomness(call: Call, arrays: Sequence[Any]) -> None:
    if call.random and _RANDOM_KEY in walk(x.node for x in arrays):
        drawing = [part for part in call.walk() if part.record.random]
        culprit = next((x for x in drawing if not x.keywords.get("is_test")), drawing[0])
        raise Error(f"the operator {culprit} draws random numbers")

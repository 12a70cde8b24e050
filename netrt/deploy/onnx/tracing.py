"""A model as a graph in which convolution, pooling, top-k and running totals are nodes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from netrt.deploy.model import Model, TensorType
from netrt.devices.arrays import Shape, Step
from netrt.devices.device import HOST
from netrt.devices.windows import Window, Windows, positions_in
from netrt.errors import Error, did_you_mean
from netrt.ir import build
from netrt.ir.dims import Dim, Dims, substitute
from netrt.ir.graph import Graph, Node, walk
from netrt.ir.tracing.guards import Guards
from netrt.ir.tracing.paths import in_every_case
from netrt.ir.tracing.traced import Traced, Untraceable
from netrt.ir.tracing.tracer import Tracer
from netrt.operators.pytree import flatten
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
    """An `input` node's number is a place in `names`: the model's inputs, then its weights."""

    def __init__(self, model: Model, types: Mapping[str, TensorType]) -> None:
        self.types, self.outputs = types, list(dict.fromkeys(model.outputs))
        self.weights = {name: x for name, x in model.weights.items() if name not in types}
        self.names = [*types, *self.weights]
        self.counted: dict[str, None] = {}  # the inputs whose count some trace has used
        self._calls = prepare(model.net)
        for call in (part for each in self._calls for part in each.walk()):
            if not call.record.traceable:
                raise Error(f"the operator {call} cannot be traced")
            call.device = HOST
        for name, (dtype, _) in types.items():
            if dtype.kind not in "biuf":
                raise Error(f"expected numbers or booleans as the input {name!r}, got {dtype}")

    def trace(self, sizes: Sizes, guards: Guards, probing: bool = False) -> Graph:
        """The outputs, for inputs of these sizes. What `xp.require` checks is left out.

        With `probing` the code sees symbols, but the nodes get their examples.
        """
        tracer = _ExportTracer(guards, probing)
        given = {
            name: self._input(tracer, n, sizes) if name in self.types else self._weight(tracer, n)
            for n, name in enumerate(self.names)
        }
        try:
            outputs = in_every_case(tracer, lambda: Step(self._run(tracer, dict(given)))).carried
        except Untraceable:  # which an operator would have wrapped
            names = ", ".join(str(call) for call in self._calls if call.record.control_flow)
            raise Error(
                f"the outputs' shapes or types depend on which way the net branches ({names})"
            ) from None
        return tuple(cast(Traced, x).node for x in outputs)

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
        if not isinstance(weight, np.ndarray) or weight.dtype.hasobject:
            return object()  # code may not depend on what it holds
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


def _refuse_randomness(call: Call, arrays: Sequence[Any]) -> None:
    if call.random and _RANDOM_KEY in walk(x.node for x in arrays):
        drawing = [part for part in call.walk() if part.record.random]
        culprit = next((x for x in drawing if not x.keywords.get("is_test")), drawing[0])
        raise Error(f"the operator {culprit} draws random numbers")


class _ExportTracer(Tracer):
    """Where ONNX Runtime has no kernel for a sliding window, the composition is inherited."""

    _has_branched = False

    def assume(self, condition: Traced) -> bool:
        raise Untraceable("what it does depends on its inputs' values, through xp.assume")

    def to_extents(self, x: Traced) -> tuple[int, ...]:
        dims = super().to_extents(x)
        self._has_branched |= bool(self.course and self.course.asked)
        return dims

    def _row_numbers(self, table: Traced, indices: Traced) -> Traced:
        rows = super()._row_numbers(table, indices)
        if self._has_branched:  # the branch that is not taken runs too, and must not fail
            rows = self.minimum(self.maximum(rows, 0), table.shape[0] - 1)
        return rows

    def running_total(self, x: Any) -> Any:
        return Traced(self, Node("running_total", [x.node], x.node.shape, x.dtype), x.shape)

    def top_k(self, x: Any, k: int) -> Any:
        keys = self.where(x != x, math.inf, x) if x.dtype.kind == "f" else x
        shape = (*x.shape[:-1], int(k))
        node = Node("top_k", [keys.node], self.dims(shape), np.dtype(np.int64))
        return Traced(self, node, shape)

    def convolve(self, x: Any, w: Any, sweeps: Windows, groups: int) -> Any:
        if not _has_kernel(x, w):
            return super().convolve(x, w, sweeps, groups)
        shape = (x.shape[0], w.shape[0], *positions_in(x.shape[2:], sweeps))
        return self._sliding("convolve", [x, w], shape, sweeps, group=groups)

    def convolve_image_gradient(
        self, dy: Any, w: Any, dims: Shape, sweeps: Windows, groups: int
    ) -> Any:
        if not _has_kernel(dy, w):
            return super().convolve_image_gradient(dy, w, dims, sweeps, groups)
        unmet = tuple(
            int(sweep.before + dim + sweep.after - (count - 1) * sweep.stride - sweep.span)
            for sweep, dim, count in zip(sweeps, dims, dy.shape[2:], strict=True)
        )
        shape = (dy.shape[0], w.shape[1] * groups, *dims)
        return self._sliding(
            "convolve_transposed", [dy, w], shape, sweeps, group=groups, output_padding=unmet
        )

    def max_pool(self, x: Any, sweeps: Windows) -> Any:
        if 0 in x.shape or not all(map(_always_meets_a_pixel, sweeps)):
            return super().max_pool(x, sweeps)
        shape = (*x.shape[:2], *positions_in(x.shape[2:], sweeps))
        return self._sliding("max_pool", [x], shape, sweeps)

    def sum_pool(self, x: Any, sweeps: Windows) -> Any:
        if not _has_kernel(x) or not all(
            sweep.dilation == 1 and _always_meets_a_pixel(sweep) for sweep in sweeps
        ):
            return super().sum_pool(x, sweeps)
        shape = (*x.shape[:2], *positions_in(x.shape[2:], sweeps))
        means = self._sliding("average_pool", [x], shape, sweeps, count_include_pad=1)
        return means * math.prod(sweep.kernel for sweep in sweeps)

    def _sliding(
        self, op: str, operands: Sequence[Traced], shape: Shape, sweeps: Windows, **others: Any
    ) -> Traced:
        """The node's attribute is the items of the ONNX operator's attributes."""
        kernel, stride, dilation, before, after = (
            tuple(map(int, column)) for column in zip(*sweeps, strict=True)
        )
        attributes = {"kernel_shape": kernel, "strides": stride, "pads": before + after, **others}
        if set(dilation) != {1}:
            attributes["dilations"] = dilation
        inputs, dtype = [x.node for x in operands], operands[0].dtype
        node = Node(op, inputs, self.dims(shape), dtype, tuple(attributes.items()))
        return Traced(self, node, shape)


def _has_kernel(*operands: Traced) -> bool:
    return all(x.dtype != np.float64 and 0 not in x.shape for x in operands)


def _always_meets_a_pixel(sweep: Window) -> bool:
    return max(sweep.before, sweep.after) < (sweep.kernel if sweep.dilation == 1 else 1)

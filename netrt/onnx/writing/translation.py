"""Each primitive of the traced graph as ONNX operators. What only rearranges or combines weights
is done here instead, with NumPy.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.onnx.writing import arithmetic
from netrt.onnx.writing.arithmetic import from_ordered, ordered, widened
from netrt.onnx.writing.control import Scan
from netrt.deploy.onnx.tracing import Sizes, TraceableModel
from netrt.onnx.writing.values import INT64, Builder, Port, Value
from netrt.ir import build
from netrt.ir.dims import Dim, Dims, Polynomial
from netrt.ir.graph import ELEMENTWISE, LOOP_RESULTS, Graph, Loop, Node, users

_SLIDING = {
    "convolve": "Conv",
    "convolve_transposed": "ConvTranspose",
    "max_pool": "MaxPool",
    "average_pool": "AveragePool",
}


def translate(
    graph: Graph, model: TraceableModel, sizes: Sizes
) -> tuple[dict[str, Port], dict[str, Port]]:
    """The inputs and the outputs of the ONNX graph."""
    inputs = {
        name: Port(Value("parameter", model.types[name].dtype), shape)
        for name, shape in sizes.shapes.items()
    }
    counts = {count: inputs[name].value for name, count in sizes.counts.items()}
    b = Builder(list(inputs.values()), counts)

    def source(number: int) -> Value:
        name = model.names[number]
        if name in inputs:
            return inputs[name].value
        return b.constant(model.weights[name], model.weights[name].dtype, name)

    translation = _Translation(graph, b, source)
    return inputs, dict(zip(model.outputs, map(translation.port, graph), strict=True))


class _Translation:
    def __init__(self, graph: Graph, b: Builder, source: Callable[[int], Value]) -> None:
        self._b, self._source = b, source
        self._users = users(graph)
        self._values: dict[Node, Value] = {}
        self._scans: dict[Loop, Scan] = {}
        for node in self._users:
            self._values[node] = self._folded(node) or self._translated(node)
        for scan in self._scans.values():
            scan.close()

    def port(self, node: Node) -> Port:
        return Port(self._values[node], node.shape)

    def _operands(self, node: Node) -> list[Value]:
        """Element-wise operators broadcast by themselves, as long as the result is full size."""
        sources = [x.inputs[0] if x.op == "broadcast" else x for x in node.inputs]
        if node.op not in ELEMENTWISE or not all(
            any(x.shape[axis] == dim for x in sources) for axis, dim in enumerate(node.shape)
        ):
            return [self._values[x] for x in node.inputs]
        values = [self._values[x] for x in sources]
        if all(x.array is not None for x in values):
            return values
        return [
            self._b.constant(x.array.reshape(()), x.dtype)
            if x.array is not None and x.array.size == 1
            else x
            for x in values
        ]

    def _folded(self, node: Node) -> Value | None:
        """A node's value as a constant, if that takes no more room than its operands do."""
        operands = self._operands(node)
        arrays = [x.array for x in operands if x.array is not None]
        shape = [dim for dim in node.shape if isinstance(dim, int)]
        if not arrays or len(arrays) < len(operands) or len(shape) < len(node.shape):
            return None
        if math.prod(shape) > sum(x.size for x in arrays):
            return None
        if (array := _computed(node, arrays, shape)) is None:
            return None
        label = next((x.label for x in operands if x.label), "")
        return self._b.constant(array, node.dtype, label)

    def _translated(self, node: Node) -> Value:
        if node.op in ("step", "row", "carry", "loop", *LOOP_RESULTS):
            return self._of_loop(node)
        if not node.inputs:
            return self._leaf(node)
        b, operands = self._b, self._operands(node)
        x, before = operands[0], node.inputs[0].shape
        match node.op:
            case "cast":
                return b.cast(x, node.dtype)
            case "add" if biased := self._with_bias(node, *operands):
                return biased
            case op if op in ELEMENTWISE:
                return arithmetic.elementwise(b, op, operands)
            case "reshape":
                return _reshaped(b, x, before, node.shape)
            case "transpose":
                return b("Transpose", x, perm=node.attribute)
            case "broadcast":
                return b("Expand", x, b.vector(node.shape))
            case "slice":
                return _sliced(b, x, node)
            case "concat":
                return b("Concat", *operands, axis=node.attribute)
            case "sum" | "max" | "min":
                axes = b.constant([i for i, dim in enumerate(before) if dim != node.shape[i]])
                if node.op == "sum":
                    return b.cast(b("ReduceSum", widened(b, x), axes), node.dtype)
                extreme = b(f"Reduce{node.op.title()}", ordered(b, x), axes)
                return from_ordered(b, extreme, node.dtype)
            case "matmul":
                return b.cast(b("MatMul", *(widened(b, y) for y in operands)), node.dtype)
            case "take":
                return b("Gather", *operands)
            case "scatter_add":
                return self._scattered(node, *operands)
            case "running_total":
                return b.cast(b("CumSum", widened(b, x), b.scalar(0)), node.dtype)
            case "top_k":
                ranking = b("TopK", ordered(b, x), b.vector(node.shape[-1:]))
                ranking.results = 2
                return Value("result", INT64, [ranking], scope=ranking.scope, index=1)
        wide = [widened(b, y) for y in operands]
        return b.cast(b(_SLIDING[node.op], *wide, **dict(node.attribute)), node.dtype)

    def _leaf(self, node: Node) -> Value:
        b = self._b
        match node.op:
            case "input":
                return self._source(node.attribute)
            case "constant":
                shape: Any = node.shape
                array = np.frombuffer(node.attribute, node.dtype).reshape(shape)
                return b.constant(array, node.dtype)
            case "scalar" if isinstance(node.attribute, Polynomial):
                return b.cast(b.scalar(node.attribute), node.dtype)
            case "scalar":
                return b.constant(node.attribute, node.dtype)
        return b.cast(b.numbers_below(node.shape[0]), node.dtype)

    def _with_bias(self, node: Node, y: Value, bias: Value) -> Value | None:
        """A convolution takes a bias for each channel as its third input."""
        convolved = node.inputs[0].op in ("convolve", "convolve_transposed")
        if not convolved or y.op == "Cast" or bias.array is None:
            return None
        per_channel = build.replaced((1,) * len(node.shape), 1, node.shape[1])
        if bias.array.shape != per_channel or self._users[node.inputs[0]] != [node]:
            return None
        vector = self._b.constant(bias.array.ravel(), bias.dtype, bias.label)
        return self._b(y.op, *y.operands, vector, **y.attributes)

    def _scattered(self, node: Node, table: Value, rows: Value, updates: Value) -> Value:
        # Not ScatterND, whose rows ONNX Runtime may add from several threads at once.
        b = self._b
        column = b("Unsqueeze", rows, b.constant([1]))
        places = b("Expand", column, b.vector(node.inputs[2].shape))
        sums = b("ScatterElements", widened(b, table), places, widened(b, updates), reduction="add")
        return b.cast(sums, node.dtype)

    def _of_loop(self, node: Node) -> Value:
        loop = node.inputs[1].loop if node.op == "row" else node.loop
        if loop not in self._scans:
            self._scans[loop] = Scan(self._b, loop)
        scan = self._scans[loop]
        match node.op:
            case "step":
                if all(x and x.op == "row" and x.inputs[0] is not node for x in self._users[node]):
                    return scan.value  # a Scan finds its rows without their number
                return scan.step()
            case "row":
                return scan.row(self._values[node.inputs[0]], node.shape)
            case "carry":
                return scan.state(node.attribute[1], node)
            case "loop":
                for index, (first, following) in enumerate(build.carried_values(node)):
                    scan.state(index, first)
                    scan.carry(index, self._values[first], self._values[following])
                return scan.value
            case "final":
                return scan.final(node.attribute)
            case "stack":
                return scan.stack(self.port(node.inputs[1]))
        return scan.total(node, self._values[node.inputs[1]])


def _computed(node: Node, arrays: Sequence[NDArray[Any]], shape: Sequence[int]) -> Any:
    x = arrays[0]
    match node.op:
        case "reshape":
            return x.reshape(shape)
        case "transpose":
            return x.transpose(node.attribute)
        case "concat":
            return np.concatenate(arrays, node.attribute)
        case "slice" if all(isinstance(start, int) for start in node.attribute[0]):
            ahead = x[
                tuple(slice(start, None, by) for start, by in zip(*node.attribute, strict=True))
            ]
            return ahead[tuple(map(slice, shape))]
        case "cast" if node.dtype.itemsize <= x.dtype.itemsize:
            with np.errstate(all="ignore"):
                return x.astype(node.dtype)
        case op if op in ELEMENTWISE - {"cast"}:
            return arithmetic.on_constants(op, arrays)
    return None


def _reshaped(b: Builder, x: Value, old: Dims, new: Dims) -> Value:
    """Where it can, in a form that does not need the sizes of the dynamic axes."""
    for op, short, long in (("Unsqueeze", old, new), ("Squeeze", new, old)):
        if axes := _inserted_ones(short, long):
            return b(op, x, b.constant(axes))
    if sum(isinstance(dim, Polynomial) for dim in new) == 1 and 0 not in new:
        return b("Reshape", x, b.vector([n if isinstance(n, int) else -1 for n in new]))
    return b("Reshape", x, b.vector(new), allowzero=1)


def _inserted_ones(short: Dims, long: Dims) -> list[int]:
    """The axes of dim 1 without which `long` is `short`, if there are such."""
    axes: list[int] = []
    for axis, dim in enumerate(long):
        if short[axis - len(axes) :][:1] != (dim,):
            axes.append(axis)
    fits = len(long) - len(axes) == len(short) and all(long[axis] == 1 for axis in axes)
    return axes if fits else []


def _sliced(b: Builder, x: Value, node: Node) -> Value:
    """Backward, a Slice clamps its start so that it is never empty. So it only turns axes round."""
    forward: list[tuple[Dim, Dim, int, int]] = []
    backward: list[tuple[Dim, Dim, int, int]] = []
    columns = zip(*node.attribute, node.shape, node.inputs[0].shape, strict=True)
    for axis, (start, step, count, dim) in enumerate(columns):
        if step < 0:
            start, step = start + (count - 1) * step, -step
            backward.append((-1, np.iinfo(INT64).min, axis, -1))
        if (step, count) != (1, dim):
            forward.append((start, start + count * step, axis, step))
    for ranges in filter(None, (forward, backward)):
        x = b("Slice", x, *map(b.vector, zip(*ranges, strict=True)))
    return x

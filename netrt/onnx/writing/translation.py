"""Each primitive as ONNX operators. What only rearranges or combines weights
is done here instead, with NumPy.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netrt.devices.device import HOST
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Dims, Polynomial
from netrt.ir.graph import Graph, Node, users
from netrt.ir.regions import Region
from netrt.ir.simplify import uniform_value
from netrt.onnx.writing import arithmetic, windows
from netrt.onnx.writing.arithmetic import from_ordered, ordered, widened
from netrt.onnx.writing.control import IfOperator, LoopOperator
from netrt.onnx.writing.values import INT64, Builder, OnnxValue, Port

_FOLDED = p.Reshape, p.Transpose, p.Slice, p.Concat, p.Cast, p.Elementwise
_SCATTERS = {p.Reduction.SUM: "add", p.Reduction.MAX: "max", p.Reduction.MIN: "min"}


def has_operator(node: Node) -> bool:
    """Whether ONNX has something better than a primitive's decomposition."""
    match node.op:
        case p.Sliding() as op:
            return windows.has_kernel(node, op)
        case p.Cumulative(reduction):
            return reduction is p.Reduction.SUM
        case p.ArgSort():
            return True
    return node.op in arithmetic.OPERATORS and node.dtype.kind == "f"


class Translation:
    def __init__(self, graph: Graph, b: Builder, inputs: Sequence[OnnxValue]) -> None:
        self._b, self._inputs = b, inputs
        self._users = users(graph)
        self._values: dict[Node, OnnxValue] = {}
        self._loops: dict[Region, LoopOperator] = {}
        self._ifs: dict[Node, IfOperator] = {}
        self._means: dict[Node, OnnxValue] = {}  # of the windows of each `SumPool`
        for node in self._users:
            self._values[node] = self._folded(node) or self._translated(node)
        for loop in self._loops.values():
            loop.close()

    def port(self, node: Node) -> Port:
        return Port(self._values[node], node.shape)

    def _operands(self, node: Node) -> list[OnnxValue]:
        """Element-wise operators broadcast by themselves, as long as the result is full size."""
        sources = [x.inputs[0] if isinstance(x.op, p.Broadcast) else x for x in node.inputs]
        if not node.op.is_elementwise or not all(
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

    def _folded(self, node: Node) -> OnnxValue | None:
        """A node's value as a constant, if that takes no more room than its operands do."""
        operands = self._operands(node)
        arrays = [x.array for x in operands if x.array is not None]
        if not isinstance(node.op, _FOLDED) or len(arrays) < len(operands):
            return None
        if not all(isinstance(dim, int) for dim in (*node.shape, *node.op.dims)):
            return None
        widens = node.dtype.itemsize > arrays[-1].itemsize
        if widens or math.prod(p.ints(node.shape)) > sum(x.size for x in arrays):
            return None
        with np.errstate(all="ignore"):
            array = node.op.evaluate(HOST.arrays, *arrays)
        label = next((x.label for x in operands if x.label), "")
        return self._b.constant(array, node.dtype, label)

    def _translated(self, node: Node) -> OnnxValue:
        if isinstance(node.op, p.Capture | p.Cond | p.Merge):
            return self._of_cond(node)
        if isinstance(node.op, p.Parameter | p.Control | p.Result):
            return self._of_loop(node)
        if not node.inputs:
            return self._leaf(node)
        b, operands = self._b, self._operands(node)
        x = operands[0]
        match node.op:
            case p.Cast():
                return b.cast(x, node.dtype)
            case p.add if biased := self._with_bias(node, *operands):
                return biased
            case p.div if means := self._window_means(*node.inputs):
                return means
            case p.Elementwise() as op:
                return arithmetic.elementwise(b, op, operands)
            case p.Reshape():
                return _reshaped(b, x, node.inputs[0].shape, node.shape)
            case p.Transpose(axes):
                return b("Transpose", x, perm=axes)
            case p.Broadcast():
                return b("Expand", x, b.vector(node.shape))
            case p.Slice() as op:
                return _sliced(b, x, op, node.inputs[0].shape)
            case p.Unfold(axis, kernel, stride, dilation):
                starts = b("Mul", b.numbers_below(node.shape[axis]), b.scalar(stride))
                starts = b("Unsqueeze", starts, b.constant([1]))
                places = b("Add", starts, b.constant(np.arange(kernel) * dilation))
                return b("Gather", x, places, axis=axis)
            case p.Concat(axis):
                return b("Concat", *operands, axis=axis)
            case p.Reduce() as op:
                return _reduced(b, x, op)
            case p.Matmul():
                return b.cast(b("MatMul", *(widened(b, y) for y in operands)), node.dtype)
            case p.Take():
                return b("Gather", *operands)  # which fails on most indices that are out of range
            case p.ScatterRows(reduction):
                return _scattered(b, node, reduction, *operands)
            case p.Cumulative(_, axis):
                return b.cast(b("CumSum", widened(b, x), b.scalar(axis)), node.dtype)
            case p.ArgSort() as op:
                return _ranking(b, x, op)
            case p.SumPool() as op:
                self._means[node] = means = windows.slide(b, node, op, operands)
                return b.cast(b("Mul", means, b.constant(op.window_size, means.dtype)), node.dtype)
            case p.Sliding() as op:
                return b.cast(windows.slide(b, node, op, operands), node.dtype)
        raise AssertionError(node.op)

    def _leaf(self, node: Node) -> OnnxValue:
        b = self._b
        match node.op:
            case p.Input(index):
                return self._inputs[index]
            case p.Scalar(Polynomial() as dim):
                return b.cast(b.scalar(dim), node.dtype)
            case p.Iota(count):
                return b.cast(b.numbers_below(count), node.dtype)
        return b.constant(node.op.evaluate(HOST.arrays), node.dtype)

    def _with_bias(self, node: Node, y: OnnxValue, bias: OnnxValue) -> OnnxValue | None:
        """A convolution takes a bias for each channel as its third input."""
        convolved = isinstance(node.inputs[0].op, p.Convolve | p.ConvolveTransposed)
        if not convolved or y.op == "Cast" or bias.array is None:
            return None
        per_channel = p.replaced((1,) * len(node.shape), 1, node.shape[1])
        if bias.array.shape != per_channel or self._users[node.inputs[0]] != [node]:
            return None
        vector = self._b.constant(bias.array.ravel(), bias.dtype, bias.label)
        return self._b(y.op, *y.operands, vector, **y.attributes)

    def _window_means(self, sums: Node, divisor: Node) -> OnnxValue | None:
        """ONNX has only the means, so they are not multiplied and divided again."""
        if isinstance(sums.op, p.SumPool) and uniform_value(divisor) == sums.op.window_size:
            return self._b.cast(self._means[sums], sums.dtype)
        return None

    def _of_cond(self, node: Node) -> OnnxValue:
        x = self._values[node.inputs[0]]
        match node.op:
            case p.Capture(branch):  # a weight stays a constant, for its views to be folded
                return (
                    x if x.array is not None else OnnxValue("Identity", x.dtype, [x], scope=branch)
                )
            case p.Cond() as cond:
                self._ifs[node] = IfOperator(cond, x)
                return self._ifs[node].value
        return self._ifs[node.inputs[0]].merge(*map(self.port, node.inputs[1:]))

    def _of_loop(self, node: Node) -> OnnxValue:
        region: Any = (node.op.regions or node.inputs[0].op.regions)[0]
        if region not in self._loops:
            self._loops[region] = LoopOperator(self._b, region)
        loop = self._loops[region]
        match node.op:
            case p.Index():
                return loop.step()
            case p.Row():
                return loop.row(self._values[node.inputs[0]], node.shape)
            case p.Carry(index=index):
                return loop.state(index, node)
            case p.Loop():
                for index, (first, following) in enumerate(build.carried_values(node)):
                    loop.state(index, first)
                    loop.carry(index, self._values[first], self._values[following])
                return loop.value
            case p.Final(index):
                return loop.final(index)
            case p.Stack():
                return loop.stack(self.port(node.inputs[1]))
            case p.Collect():
                return loop.collect(self.port(node.inputs[1]), node.shape)
        return loop.total(node, self._values[node.inputs[1]])


def _reduced(b: Builder, x: OnnxValue, op: p.Reduce) -> OnnxValue:
    name, axes = f"Reduce{op.reduction.value.title()}", b.constant(op.axes)
    if op.reduction in (p.Reduction.SUM, p.Reduction.PROD):
        return b.cast(b(name, widened(b, x), axes), x.dtype)
    return from_ordered(b, b(name, ordered(b, x), axes), x.dtype)


def _scattered(
    b: Builder,
    node: Node,
    reduction: p.Reduction,
    table: OnnxValue,
    rows: OnnxValue,
    updates: OnnxValue,
) -> OnnxValue:
    """Not ScatterND, whose rows ONNX Runtime may add from several threads at once."""
    count, dtype = b.scalar(node.shape[0]), table.dtype
    bounds = b("GreaterOrEqual", rows, b.scalar(0), dtype=bool), b("Less", rows, count, dtype=bool)
    rows = b("Where", b("And", *bounds), rows, count, dtype=INT64)  # a spare row takes the others
    places = b("Expand", b("Unsqueeze", rows, b.constant([1])), b.vector(node.inputs[2].shape))
    table = widened(b, b("Concat", table, b.zeros((1, node.shape[1]), dtype), axis=0))
    table = b("ScatterElements", table, places, widened(b, updates), reduction=_SCATTERS[reduction])
    return b.cast(b("Slice", table, b.vector([0]), b.vector(node.shape[:1])), dtype)


def _ranking(b: Builder, x: OnnxValue, op: p.ArgSort) -> OnnxValue:
    keys = ordered(b, x)
    if x.dtype.kind == "f":  # TopK has no place for NaN, so it gets that of infinity
        nan, top = b("IsNaN", keys, dtype=bool), b.constant(np.inf, np.float64)
        keys = b("Min", b.cast(keys, np.float64), b.constant(np.finfo(np.float64).max, np.float64))
        keys = b("Where", nan, top, keys, dtype=np.float64)
    ranking = b("TopK", keys, b.vector([op.count]), largest=int(op.descending))
    ranking.number([ranking.result(keys.dtype), indices := ranking.result(INT64)])
    return indices


def _reshaped(b: Builder, x: OnnxValue, old: Dims, new: Dims) -> OnnxValue:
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


def _sliced(b: Builder, x: OnnxValue, op: p.Slice, before: Dims) -> OnnxValue:
    """Backward, a Slice clamps its start so that it is never empty. So it only turns axes round."""
    forward: list[tuple[Dim, Dim, int, int]] = []
    backward: list[tuple[Dim, Dim, int, int]] = []
    columns = zip(op.starts, op.steps, op.shape, before, strict=True)
    for axis, (start, step, count, dim) in enumerate(columns):
        if step < 0:
            start, step = start + (count - 1) * step, -step
            backward.append((-1, np.iinfo(INT64).min, axis, -1))
        if (step, count) != (1, dim):
            forward.append((start, start + count * step, axis, step))
    for ranges in filter(None, (forward, backward)):
        x = b("Slice", x, *map(b.vector, zip(*ranges, strict=True)))
    return x

"""Code for a fused kernel: a nest of loops, one of them over vectors, with reductions innermost."""

import numpy as np

from netrt.compiler.cpu.access import Chunk, KernelWriter, Units
from netrt.compiler.cpu.arithmetic import cast, compute
from netrt.compiler.cpu.assembly import Type, Value, Variable
from netrt.compiler.cpu.target import Target
from netrt.compiler.primitives import Accumulate
from netrt.compiler.schedule.axes import Axis, merged_axes
from netrt.compiler.schedule.kernels import Fused
from netrt.compiler.schedule.views import View
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Polynomial, product, surely_at_least

# Over more terms than these, a running float32 sum drifts away from NumPy's pairwise one.
_LONG_SUM = 1 << 14


def emit_fused(writer: KernelWriter, kernel: Fused) -> Units:
    nest = _Nest(writer, kernel)
    nest.emit()
    outermost = nest.axes[0]
    unit = nest.lanes if outermost is nest.vector_axis else 1
    return [] if outermost.reduced else [(outermost.dim, unit)]


class _Nest:
    def __init__(self, writer: KernelWriter, kernel: Fused) -> None:
        self._writer, self._instructions = writer, kernel.instructions
        axes = merged_axes(kernel)
        self.vector_axis = max(reversed(axes), key=lambda axis: _fitness(axis, writer.target))
        self.axes = sorted(axes, key=lambda axis: (axis.reduced, axis is self.vector_axis))
        self.lanes = _lanes(kernel, self.vector_axis.dim, writer.target)
        self._index: dict[Axis, Value] = {}
        self._chunk = Chunk(writer.begin, self.lanes, None)
        self._partial: dict[int, Variable] = {}  # of each reduction, by instruction

    def emit(self, level: int = 0) -> None:
        if level == len(self.axes):
            self._body()
        elif self.axes[level].reduced and (level == 0 or not self.axes[level - 1].reduced):
            self._start_reductions()
            self._loop(level)
            self._finish_reductions()
        else:
            self._loop(level)

    def _loop(self, level: int) -> None:
        writer, axis = self._writer, self.axes[level]
        start, stop = writer.dim(0), writer.dim(axis.dim)
        if level == 0 and not axis.reduced:
            unit = self.lanes if axis is self.vector_axis else 1
            start, stop = writer.begin * unit, (writer.end * unit).at_most(stop)
        if axis is self.vector_axis:
            for chunk in writer.chunks(start, stop, axis.dim, self.lanes):
                self._chunk, self._index[axis] = chunk, chunk.start
                self.emit(level + 1)
        else:
            with writer.function.count(start, stop) as self._index[axis]:
                self.emit(level + 1)
        del self._index[axis]

    def _body(self) -> None:
        values: dict[View | int, Value] = {}
        for number, (op, dtype, sources, result) in enumerate(self._instructions):
            for source in sources:
                if isinstance(source, View) and source not in values:
                    values[source] = self._load(source)
            operands = [values[source] for source in sources]
            if isinstance(op, p.Reduce):
                self._reduce(self._partial[number], op, operands[0])
                continue
            if isinstance(op, Accumulate) and result:
                op, operands = p.add, [self._load(result), *operands]
            values[number] = compute(op, dtype, *operands)
            if result:
                self._store(result, values[number])

    def _start_reductions(self) -> None:
        terms = product(axis.dim for axis in self.axes if axis.reduced)
        long = self.vector_axis.reduced and not surely_at_least(_LONG_SUM, terms)
        for number, (op, dtype, _, _) in enumerate(self._instructions):
            if isinstance(op, p.Reduce):
                if long and op.reduction is p.Reduction.SUM and dtype == np.float32:
                    dtype = np.dtype(np.float64)
                start = op.reduction.identity(dtype)
                first = self._writer.function.constant(Type(dtype, self.lanes), start)
                self._partial[number] = Variable(first)

    def _reduce(self, partial: Variable, op: p.Reduce, value: Value) -> None:
        before = partial.get()
        after = compute(
            op.reduction.step, before.type.dtype, before, cast(value, before.type.dtype)
        )
        partial.set(self._chunk.mask.select(after, before) if self._chunk.mask else after)

    def _finish_reductions(self) -> None:
        for number, partial in self._partial.items():
            op, dtype, _, result = self._instructions[number]
            assert result is not None and isinstance(op, p.Reduce)
            value = partial.get()
            if not self.vector_axis.reduced:
                self._store(result, value)
                continue
            while (lanes := value.type.lanes or 1) > 1:
                halves = value.shuffle(range(lanes // 2)), value.shuffle(range(lanes // 2, lanes))
                value = compute(op.reduction.step, value.type.dtype, *halves)
            total = cast(value.lane(0), dtype)
            self._writer.store_one(result.buffer, self._position(result), total)

    def _position(self, view: View) -> Value:
        strides = tuple(axis.strides[view] for axis in self._index)
        in_loop_order = View(view.buffer, view.offset, (), strides)
        return self._writer.position(in_loop_order, list(self._index.values()))

    def _load(self, view: View) -> Value:
        stride = self.vector_axis.strides[view]
        return self._writer.load(view.buffer, self._position(view), stride, self._chunk)

    def _store(self, view: View, value: Value) -> None:
        stride = self.vector_axis.strides[view]
        self._writer.store(view.buffer, self._position(view), stride, self._chunk, value)


def _fitness(axis: Axis, target: Target) -> float:
    """Elements per cycle if this axis is the vector: strided memory is touched lane by lane."""
    most = target.vector_bytes // 4
    lanes = most if isinstance(axis.dim, Polynomial) else min(most, axis.dim)
    strided = sum(view.buffer.in_memory and s not in (0, 1) for view, s in axis.strides.items())
    return lanes / (len(axis.strides) + strided * lanes)


def _lanes(kernel: Fused, dim: Dim, target: Target) -> int:
    floats = [view.dtype for view in (*kernel.reads, *kernel.writes) if view.dtype.kind == "f"]
    lanes = min(map(target.lanes, floats or [kernel.instructions[0].dtype]))
    if isinstance(dim, Polynomial):
        return lanes
    # One vector's work is mostly one chain, which waits for itself. Several registers make several.
    for count in (4, 2):
        registers = count * len(kernel.instructions) // 2  # about half of the values live at once
        if dim % (count * lanes) == 0 and registers <= target.vector_registers:
            return count * lanes
    return min(lanes, 1 << (dim - 1).bit_length())

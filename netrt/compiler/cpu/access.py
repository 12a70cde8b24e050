"""How a kernel's code reaches its views.

Every kernel is a function `(frame, begin, end)` that does the units of work from `begin` to `end`,
so that threads can share it. The frame holds the address of each block and the value of each
symbol.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from netrt.compiler.cpu.arithmetic import cast
from netrt.compiler.cpu.assembly import BYTE, I32, I64, POINTER, Function, Module, Type, Value
from netrt.compiler.cpu.target import Target
from netrt.compiler.schedule.kernels import Kernel, Routine
from netrt.compiler.schedule.memory import MemoryPlan
from netrt.compiler.schedule.views import Buffer, View
from netrt.ir.dims import Atom, Dim, FloorDiv, Minimum, Polynomial, symbols_of, terms_of
from netrt.ir.primitives import DType

# How many units of work a kernel has: the product of `ceil(dim / size)` over these pairs.
Units: TypeAlias = list[tuple[Dim, int]]


class Frame:
    """The layout of the frame: one word for each block, then one for each symbol."""

    def __init__(self, plan: MemoryPlan, symbols: Sequence[str], target: Target) -> None:
        self.plan, self.target = plan, target
        self.blocks = sorted({address.block for address in plan.addresses.values()})
        self._words = {item: word for word, item in enumerate([*self.blocks, *symbols])}

    def __len__(self) -> int:
        return len(self._words)

    def address(self, frame: Value, item: int | str) -> Value:
        return frame.advanced(self._words[item], I64)

    def dim(self, frame: Value, dim: Dim) -> Value:
        symbols = {name: self.address(frame, name).load(I64) for name in symbols_of(dim)}
        return _polynomial(frame.function, dim, symbols)


class Chunk(NamedTuple):
    """Consecutive positions along the axis that is vectorised; with a mask, only some are real."""

    start: Value
    lanes: int
    mask: Value | None


class KernelWriter:
    def __init__(self, module: Module, frame: Frame, kernel: Kernel) -> None:
        views = [*kernel.reads, *kernel.writes]
        self.target = frame.target
        self.function = Function(module, [POINTER, I64, I64])
        pointer, self.begin, self.end = self.function.parameters
        # Read from the frame once, here: LLVM cannot know that stores leave the frame alone.
        addresses = {v.buffer: frame.plan.addresses[v.buffer] for v in views if v.buffer.in_memory}
        dims = [x for view in views for x in (view.offset, *view.shape, *view.strides)]
        dims += [v.buffer.source for v in views if isinstance(v.buffer.source, Polynomial)]
        dims += [address.offset for address in addresses.values()]
        dims += [kernel.turn] if isinstance(kernel, Routine) and kernel.turn else []
        names = dict.fromkeys(name for dim in dims for name in symbols_of(dim))
        self._symbols = {name: frame.address(pointer, name).load(I64) for name in names}
        self._starts = {
            buffer: frame.address(pointer, block).load(POINTER).advanced(self.dim(offset), BYTE)
            for buffer, (block, offset) in addresses.items()
        }

    def dim(self, dim: Dim) -> Value:
        return _polynomial(self.function, dim, self._symbols)

    def local(self, size: int, dtype: DType) -> Buffer:
        """A buffer on this thread's stack."""
        buffer = Buffer("temporary", size, dtype)
        self._starts[buffer] = self.function.allocate(Type(dtype), size)
        return buffer

    def position(self, view: View, index: Sequence[Value | int]) -> Value:
        """Where an element is in its buffer. Axes that the index leaves out are at 0."""
        position = self.dim(view.offset)
        for i, stride in zip(index, view.strides, strict=False):
            if stride != 0:
                position = position + self.dim(stride) * i
        return position

    def pointer(self, buffer: Buffer, position: Value) -> Value:
        return self._starts[buffer].advanced(position, _in_memory(Type(buffer.dtype)))

    def chunks(self, start: Value, stop: Value, dim: Dim, lanes: int) -> Iterator[Chunk]:
        """Writes a loop over whole vectors, then a masked rest if `dim` can leave one."""
        function = self.function
        whole = stop - (stop - start) % lanes
        if isinstance(dim, Polynomial) or dim >= lanes:
            with function.count(start, whole, lanes) as index:
                yield Chunk(index, lanes, None)
        if any(factor % lanes for _, factor in terms_of(dim)):
            rest = stop - whole if isinstance(dim, Polynomial) else self.dim(dim % lanes)
            with function.when(whole < stop):
                yield Chunk(whole, lanes, self.first_lanes(rest, lanes))

    def first_lanes(self, count: Value, lanes: int) -> Value:
        bounded = count.at_most(lanes).convert("trunc", np.int32)
        return self.function.lane_numbers(Type(I32.dtype, lanes)) < bounded.splat(lanes)

    def load_one(self, buffer: Buffer, position: Value) -> Value:
        if buffer.kind == "iota":
            return cast(position, buffer.dtype)
        if buffer.kind != "scalar":
            return cast(
                self.pointer(buffer, position).load(_in_memory(Type(buffer.dtype))), buffer.dtype
            )
        if isinstance(buffer.source, Polynomial):
            return cast(self.dim(buffer.source), buffer.dtype)
        return self.function.constant(Type(buffer.dtype), buffer.source)

    def load(self, buffer: Buffer, position: Value, stride: Dim, chunk: Chunk) -> Value:
        """A vector whose first lane is at `position`. Lanes outside the mask are zero."""
        if stride == 0 or chunk.lanes == 1 or buffer.kind == "scalar":
            return self.load_one(buffer, position).splat(chunk.lanes)
        if buffer.kind == "iota":
            return cast(position.splat(chunk.lanes) + self._steps(stride, chunk), buffer.dtype)
        function, type_ = self.function, _in_memory(Type(buffer.dtype, chunk.lanes))
        if stride == 1 and not chunk.mask:
            return cast(self.pointer(buffer, position).load(type_), buffer.dtype)
        name, operands = self._masked("load", "gather", buffer, position, stride, chunk)
        return cast(
            function.call(type_, name, *operands, function.constant(type_, 0)), buffer.dtype
        )

    def store_one(self, buffer: Buffer, position: Value, value: Value) -> None:
        self.pointer(buffer, position).store(cast(value, _in_memory(value.type).dtype))

    def store(
        self, buffer: Buffer, position: Value, stride: Dim, chunk: Chunk, value: Value
    ) -> None:
        if chunk.lanes == 1 or (stride == 1 and not chunk.mask):
            self.store_one(buffer, position, value)
        else:
            name, operands = self._masked("store", "scatter", buffer, position, stride, chunk)
            self.function.call_void(name, cast(value, _in_memory(value.type).dtype), *operands)

    def prefetch(self, pointer: Value) -> None:
        """Into the second-level cache. It never faults, wherever it points."""
        read, locality, data = (self.function.constant(I32, n) for n in (0, 2, 1))
        self.function.call_void("@llvm.prefetch.p0", pointer, read, locality, data)

    def _steps(self, stride: Dim, chunk: Chunk) -> Value:
        lanes = self.function.lane_numbers(Type(I64.dtype, chunk.lanes))
        return lanes * self.dim(stride).splat(chunk.lanes)

    def _masked(
        self,
        dense: str,
        strided: str,
        buffer: Buffer,
        position: Value,
        stride: Dim,
        chunk: Chunk,
    ) -> tuple[str, list[Value]]:
        """The name of a masked intrinsic, and its pointer, alignment and mask."""
        type_ = _in_memory(Type(buffer.dtype, chunk.lanes))
        pointer = self.pointer(buffer, position)
        if stride != 1:
            pointer = pointer.advanced(self._steps(stride, chunk), type_)
        name = (
            f"@llvm.masked.{dense if stride == 1 else strided}.{type_.suffix}.{pointer.type.suffix}"
        )
        mask = chunk.mask or self.function.constant(type_.of(bool), True)
        return name, [pointer, self.function.constant(I32, type_.dtype.itemsize), mask]


def _in_memory(type_: Type) -> Type:
    return type_.of(np.uint8) if type_.dtype.kind == "b" else type_


def _polynomial(function: Function, dim: Dim, symbols: dict[str, Value]) -> Value:
    def value(atom: Atom) -> Value:
        match atom:
            case FloorDiv(dividend, divisor):
                x = _polynomial(function, dividend, symbols)
                return (x < 0).select(x - (divisor - 1), x) / divisor
            case Minimum(left, right):
                a, b = (_polynomial(function, side, symbols) for side in (left, right))
                return a.at_most(b)
        return symbols[atom]

    terms = []
    for atoms, factor in terms_of(dim):
        terms.append(function.constant(I64, factor))
        for atom in atoms:
            terms[-1] = terms[-1] * value(atom)
    return sum(terms[1:], terms[0])

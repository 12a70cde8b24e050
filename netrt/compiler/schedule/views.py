"""Buffers, and strided views of them. Reshapes, slices and the like end here, as arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Dims, divide, product, symbol, total
from netrt.ir.graph import Node
from netrt.ir.primitives import DType


@dataclass(eq=False)
class Buffer:
    """A flat array. A "scalar" and an "iota" (whose element i is i) take no memory.

    A "shared" one is in the shared memory of a GPU's block.
    """

    kind: Literal["input", "constant", "temporary", "packed", "shared", "scalar", "iota"]
    size: Dim
    dtype: DType
    source: Any = None  # an input's index, a constant's bytes, a scalar's value or a shared offset
    carried_rows: tuple[Dim, Dim] | None = None  # a carry's first axis: dim and stride

    @property
    def in_memory(self) -> bool:
        return self.kind not in ("scalar", "iota")


@dataclass(frozen=True)
class View:
    """Element `index` is at `offset + sum(index * strides)`. The offset may name a loop's step."""

    buffer: Buffer
    offset: Dim
    shape: Dims
    strides: Dims

    @classmethod
    def whole(cls, buffer: Buffer, shape: Dims) -> View:
        strides = tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(buffer, 0, shape, strides)

    @classmethod
    def new(cls, shape: Dims, dtype: DType, order: Sequence[int] | None = None) -> View:
        """In memory the axes are in this `order`, the outermost first."""
        if order is None:
            return cls.whole(Buffer("temporary", product(shape), dtype), shape)
        stored = cls.new(tuple(shape[axis] for axis in order), dtype)
        return stored.transposed([order.index(axis) for axis in range(len(order))])

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def transposed(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(x[axis] for axis in axes) for x in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Dims) -> View:
        strides = (0 if old == 1 else s for old, s in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=tuple(strides))

    def sliced(self, starts: Sequence[Dim], steps: Sequence[int], shape: Dims) -> View:
        offset = self.offset + total(i * s for i, s in zip(starts, self.strides, strict=True))
        strides = tuple(step * s for step, s in zip(steps, self.strides, strict=True))
        return View(self.buffer, offset, shape, strides)

    def row(self, index: Dim) -> View:
        offset = self.offset + index * self.strides[0]
        return View(self.buffer, offset, self.shape[1:], self.strides[1:])

    def reshaped(self, shape: Dims) -> View | None:
        """The same elements in the same order, if strides can say that."""
        if 0 in shape:
            return View.whole(self.buffer, shape)
        runs: list[tuple[Dim, Dim]] = []  # evenly spaced elements: how many, how far apart
        for dim, stride in zip(self.shape, self.strides, strict=True):
            if dim != 1:
                if runs and runs[-1][1] == dim * stride:
                    dim = dim * runs.pop()[0]
                runs.append((dim, stride))
        strides: list[Dim] = []
        for dim in reversed(shape):
            if dim == 1:
                strides.append(0)
                continue
            count, stride = runs.pop()
            if (rest := divide(count, dim)) is None:
                return None
            strides.append(stride)
            if rest != 1:
                runs.append((rest, stride * dim))
        return View(self.buffer, self.offset, shape, tuple(reversed(strides)))


def viewed(view: View, node: Node) -> View | None:
    """What a view primitive makes of its operand's view. None for a reshape that needs a copy."""
    match node.op:
        case p.Transpose(axes):
            return view.transposed(axes)
        case p.Broadcast():
            return view.broadcast(node.shape)
        case p.Slice(starts, steps):
            return view.sliced(starts, steps, node.shape)
        case p.Unfold() as op:
            return replace(view, shape=node.shape, strides=op.strides(view.strides))
        case p.Row(scan):
            return view.row(symbol(scan.name))
        case p.Capture():
            return view
    return view.reshaped(node.shape)


def common_refinement(a: Dims, b: Dims) -> Dims | None:
    """A shape that both become by splitting axes other than the last, if there is one."""
    left, right = ([dim for dim in shape if dim != 1] for shape in (a, b))
    if left[-1:] != right[-1:]:
        return None
    refined: list[Dim] = []
    while left and right:
        if divide(left[-1], right[-1]) is None:
            left, right = right, left
        if (rest := divide(left.pop(), right[-1])) is None:
            return None
        refined.append(right.pop())
        if rest != 1:
            left.append(rest)
    return None if left or right else tuple(reversed(refined))

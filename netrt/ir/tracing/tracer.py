"""The `xp` that records. `netrt.devices.Arrays` documents its methods."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from netrt.devices.arrays import Axes, Shape
from netrt.devices.windows import Window, Windows
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.graph import Graph, regions_in
from netrt.ir.program import ASSUMPTION, Check
from netrt.ir.tracing.guards import NoGuards, SymbolicInt
from netrt.ir.tracing.loops import LoopRecorder
from netrt.ir.tracing.traced import Untraceable

_WIDEST_WINDOW = 1 << 14  # each of its elements takes a few nodes


def _function(op: p.Elementwise) -> Callable[..., Any]:
    return lambda xp, *operands: op(xp, *operands)


def _reduction(reduction: p.Reduction) -> Callable[..., Any]:
    def reduce(xp: "Tracer", x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
        axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        how = p.Reduction.MAX if reduction is p.Reduction.SUM and x.dtype == bool else reduction
        y = p.Reduce(how, tuple(sorted(axes)))(xp, p.widened(x)).astype(x.dtype)
        return y if keepdims else y.reshape([n for i, n in enumerate(y.shape) if i not in axes])

    return reduce


class Tracer(LoopRecorder):
    @classmethod
    def beside(cls, graph: Graph) -> Self:
        """For making nodes that join a graph, whatever values its symbols have."""
        return cls(NoGuards(), {region.name for region in regions_in(graph)}, differentiable=True)

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> Any:
        array = np.array(values, self.supported(dtype))
        if array.size == 1:
            return self.full(array.shape, array.item(), dtype)
        return self.record(p.Constant(array.tobytes(), array.shape, array.dtype))

    def full(self, shape: Sequence[int], value: Any, dtype: DTypeLike) -> Any:
        dtype = self.supported(dtype)
        exact: Any = value if isinstance(value, SymbolicInt) else np.array(value, dtype).item()
        return self.broadcast_to(self.record(p.Scalar(exact, dtype)), shape)

    def arange(self, count: int, dtype: DTypeLike) -> Any:
        return self.record(p.Iota(count, np.dtype(dtype)))

    def from_extents(self, extents: Sequence[int], dtype: DTypeLike) -> Any:
        if not any(isinstance(dim, SymbolicInt) for dim in extents):
            return self.constant(list(extents), dtype)
        return self.concatenate([self.full((1,), dim, dtype) for dim in extents])

    def to_extents(self, x: Any) -> Shape:
        if x.elements is None:
            raise Untraceable("a shape depends on computed values")
        return tuple(x.elements().ravel().tolist())

    exp, log, log1p, sqrt = map(_function, (p.exp, p.log, p.log1p, p.sqrt))
    tanh, sigmoid, abs, power = map(_function, (p.tanh, p.sigmoid, p.abs_, p.power))
    maximum, minimum, where = map(_function, (p.maximum, p.minimum, p.where))
    sum, max, min = map(_reduction, (p.Reduction.SUM, p.Reduction.MAX, p.Reduction.MIN))

    def floor(self, x: Any) -> Any:
        return p.floor(self, x) if x.dtype.kind == "f" else x

    def broadcast_to(self, x: Any, shape: Sequence[int]) -> Any:
        if x.ndim < len(shape):
            x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape)
        return self.record(p.Broadcast(tuple(shape)), x)

    def concatenate(self, parts: Sequence[Any], axis: int = 0) -> Any:
        dtype = np.result_type(*(x.dtype for x in parts))
        op = p.Concat(normalize_axis_index(axis, parts[0].ndim))
        return self.record(op, *(x.astype(dtype) for x in parts))

    def take(self, x: Any, indices: Any) -> Any:
        rows = p.Take()(self, p.as_table(x), self._row_numbers(x, indices))
        return rows.reshape((*indices.shape, *x.shape[1:]))

    def scatter_add(self, x: Any, indices: Any, updates: Any) -> Any:
        table, rows = p.as_table(x), self._row_numbers(x, indices)
        updates = self.broadcast_to(updates.astype(x.dtype), (*indices.shape, *x.shape[1:]))
        flat = updates.reshape((rows.size, table.shape[1]))
        return p.ScatterRows(p.Reduction.SUM)(self, table, rows, flat).reshape(x.shape)

    def _row_numbers(self, table: Any, indices: Any) -> Any:
        if indices.dtype.kind not in p.INTEGERS:
            raise Error(f"expected integer indices, got {indices.dtype}")
        rows = indices.astype(p.INT64).reshape((indices.size,))
        self.require((rows >= 0) & (rows < table.shape[0]), "an index is out of range")
        return rows

    def running_total(self, x: Any) -> Any:
        return self.record(p.Cumulative(p.Reduction.SUM, 0), x)

    def top_k(self, x: Any, k: int) -> Any:
        keys = self.where(x != x, math.inf, x) if x.dtype.kind == "f" else x
        return self.record(p.ArgSort(k, descending=True), keys)

    def convolve(self, x: Any, w: Any, sweeps: Windows, groups: int) -> Any:
        return self._sliding(p.Convolve(_fixed(sweeps), int(groups)), x, w)

    def convolve_image_gradient(
        self, dy: Any, w: Any, extents: Shape, sweeps: Windows, groups: int
    ) -> Any:
        op = p.ConvolveTransposed(_fixed(sweeps), int(groups), tuple(extents))
        return self._sliding(op, dy, w)

    def convolve_filter_gradient(self, x: Any, dy: Any, sweeps: Windows, groups: int) -> Any:
        return self._sliding(p.ConvolveFilters(_fixed(sweeps), int(groups)), x, dy)

    def max_pool(self, x: Any, sweeps: Windows) -> Any:
        return self._sliding(p.MaxPool(_fixed(sweeps)), x)

    def max_pool_gradient(self, x: Any, y: Any, dy: Any, sweeps: Windows) -> Any:
        return self._noted(p.MaxPool(_fixed(sweeps))).gradient_to_all_ties(self, x, y, dy)

    def sum_pool(self, x: Any, sweeps: Windows) -> Any:
        return self._sliding(p.SumPool(_fixed(sweeps)), x)

    def sum_pool_gradient(self, dy: Any, extents: Shape, sweeps: Windows) -> Any:
        return self._noted(p.SumPool(_fixed(sweeps))).transposed(self, dy, extents)

    def _sliding(self, op: p.Sliding, *operands: Any) -> Any:
        dtype = np.result_type(*(x.dtype for x in operands))
        return self.record(op, *(x.astype(dtype) for x in operands))

    def _noted(self, op: Any) -> Any:
        """For a window that is about to be unrolled."""
        if op.window_size > _WIDEST_WINDOW:
            raise Untraceable(f"its window has over {_WIDEST_WINDOW} elements")
        self.note_window(op.window_size)
        return op

    def require(self, condition: Any, message: str) -> None:
        self.checks.append(Check(message, self.max(~condition.astype(bool)).astype(p.INT32).node))

    def assume(self, condition: Any) -> bool:
        self.require(condition, ASSUMPTION)
        return True


def _fixed(windows: Windows) -> tuple[Window, ...]:
    return tuple(Window(*map(operator.index, window)) for window in windows)

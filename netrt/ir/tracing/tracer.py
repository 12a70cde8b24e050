"""The `xp` that records: `netrt.devices.Arrays` documents its methods."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from netrt.devices.arrays import Axes, Step
from netrt.errors import Error
from netrt.ir import build
from netrt.ir.dims import Dim, Dims
from netrt.ir.graph import COMPARISONS, DType, Loop, Node
from netrt.ir.tracing.guards import Guards, SymbolicInt, unwrap, unwrap_all
from netrt.ir.tracing.paths import Course, chosen_elements, in_every_case
from netrt.ir.tracing.running_total import running_total
from netrt.ir.tracing.sliding import ComposedSliding
from netrt.ir.tracing.top_k import top_k
from netrt.ir.tracing.traced import Elements, Traced, Untraceable

__all__: list[str] = []

_MOST_CARRIES = 512

_TO_FLOAT = frozenset({"exp", "log", "tanh", "sigmoid", "sqrt"})
_ON_INTEGERS = frozenset({"and", "or", "xor", "not", "shift_right", "floordiv", "mod"})
_ON_BOOLEANS = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}
_ON_EXTENTS = frozenset({"add", "sub", "mul", "floordiv", "neg"})
_INT32, _INT64, _FLOAT32 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float32)


class Tracer(ComposedSliding):
    """With `probing`, nodes get the example's dims: only the guards are of interest."""

    def __init__(self, guards: Guards, probing: bool) -> None:
        self.guards, self._probing = guards, probing
        self.step_counts: list[Dim] = []
        self.failures: list[Node] = []  # int32 scalars; not zero if a `require` does not hold
        self.course: Course | None = None  # of the step being traced
        self._loop: Loop | None = None

    def dims(self, shape: Iterable[SupportsIndex]) -> Dims:
        dims = unwrap_all(shape)
        return tuple(map(self.guards.example, dims)) if self._probing else dims

    def supported(self, dtype: DTypeLike) -> DType:
        dtype = np.dtype(dtype)
        if dtype.kind not in "biuf":
            raise Untraceable(f"it computes with the type {dtype}")
        return dtype

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> Traced:
        array = np.array(values, self.supported(dtype))
        return Traced(self, build.constant(array), array.shape, lambda: array.astype(object))

    def full(self, shape: Sequence[int], value: Any, dtype: DTypeLike) -> Traced:
        _check_dims(shape)
        number = self.dims([value])[0] if isinstance(value, SymbolicInt) else value
        node = build.full(self.dims(shape), number, self.supported(dtype))
        exact = value if isinstance(value, SymbolicInt) else np.array(value, dtype).item()
        return Traced(self, node, shape, lambda: np.full(shape, exact, object))

    def arange(self, count: int, dtype: DTypeLike) -> Traced:
        _check_dims([count])
        return Traced(self, build.iota(self.dims([count])[0], self.supported(dtype)), [count])

    def from_extents(self, dims: Sequence[int], dtype: DTypeLike) -> Traced:
        if not any(isinstance(dim, SymbolicInt) for dim in dims):
            return self.constant(list(dims), dtype)
        return self.concatenate([self.full((1,), dim, dtype) for dim in dims])

    def to_extents(self, x: Traced) -> tuple[int, ...]:
        if x.elements is None:
            raise Untraceable("a shape depends on computed values")
        return tuple(x.elements().ravel().tolist())

    def apply(self, op: str, *operands: Any) -> Traced:
        """An element-wise primitive, with NumPy's broadcasting and promotion."""
        conditions = [operands[0].astype(bool)] if op == "where" else []
        values = operands[len(conditions) :]
        dtype = _common_type(op, values)
        op = _ON_BOOLEANS.get(op, op) if dtype.kind == "b" else op
        if (op in _ON_INTEGERS and dtype.kind == "f") or (op == "pow" and dtype.kind != "f"):
            raise Untraceable(f"it applies {op} to {dtype}")
        arrays = conditions + [self._array(value, dtype) for value in values]
        shape = _broadcast_shape([x.shape for x in arrays])
        nodes = [self.broadcast_to(x, shape).node for x in arrays]
        node = nodes[1] if conditions and nodes[1] is nodes[2] else build.elementwise(op, *nodes)
        elements = _combined(getattr(operator, op), arrays) if op in _ON_EXTENTS else None
        return Traced(self, node, shape, chosen_elements(*arrays) if conditions else elements)

    exp = functools.partialmethod(apply, "exp")
    log = functools.partialmethod(apply, "log")
    tanh = functools.partialmethod(apply, "tanh")
    sigmoid = functools.partialmethod(apply, "sigmoid")
    sqrt = functools.partialmethod(apply, "sqrt")
    abs = functools.partialmethod(apply, "abs")
    power = functools.partialmethod(apply, "pow")
    maximum = functools.partialmethod(apply, "maximum")
    minimum = functools.partialmethod(apply, "minimum")
    where = functools.partialmethod(apply, "where")

    def floor(self, x: Traced) -> Traced:
        return self.apply("floor", x) if x.dtype.kind == "f" else x

    def log1p(self, x: Traced) -> Traced:
        # The quotient makes up for what the addition rounded away.
        rounded = 1 + x
        corrected = self.log(rounded) * (x / (rounded - 1))
        return self.apply("where", (rounded == 1) | (x == math.inf), x, corrected)

    def _reduce(self, op: str, x: Traced, axis: Axes = None, keepdims: bool = False) -> Traced:
        if x.dtype == np.float16:
            return self._reduce(op, x.astype(_FLOAT32), axis, keepdims).astype(x.dtype)
        axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        op = "max" if op == "sum" and x.dtype.kind == "b" else op
        shape = [1 if i in axes else dim for i, dim in enumerate(x.shape)]
        result = Traced(self, build.reduce(op, x.node, axes), shape)
        return (
            result
            if keepdims
            else result.reshape([e for i, e in enumerate(shape) if i not in axes])
        )

    sum = functools.partialmethod(_reduce, "sum")
    max = functools.partialmethod(_reduce, "max")
    min = functools.partialmethod(_reduce, "min")

    def broadcast_to(self, x: Traced, shape: Sequence[int]) -> Traced:
        pairs = zip(x.shape[::-1], shape[::-1], strict=False)
        if x.ndim > len(shape) or not all(old == 1 or old == new for old, new in pairs):
            raise Error(f"cannot broadcast {list(x.shape)} to {list(shape)}")
        _check_dims(shape)
        elements = _combined(lambda values: np.broadcast_to(values, tuple(map(int, shape))), [x])
        return Traced(self, build.broadcast(x.node, self.dims(shape)), shape, elements)

    def concatenate(self, parts: Sequence[Traced], axis: int = 0) -> Traced:
        first = parts[0].shape
        axis = normalize_axis_index(axis, len(first))
        for x in parts:
            if x.ndim != len(first) or x.shape[:axis] + x.shape[axis + 1 :] != (
                first[:axis] + first[axis + 1 :]
            ):
                raise Error(f"cannot concatenate {list(first)} and {list(x.shape)}")
        dtype = np.result_type(*(x.dtype for x in parts))
        shape = (*first[:axis], sum(x.shape[axis] for x in parts), *first[axis + 1 :])
        node = build.concat([x.astype(dtype).node for x in parts], axis)
        return Traced(self, node, shape, _combined(lambda *xs: np.concatenate(xs, axis), parts))

    def matmul(self, a: Traced, b: Traced) -> Traced:
        if a.ndim == 1:
            return self.matmul(a[None], b)[(..., 0) if b.ndim == 1 else (..., 0, slice(None))]
        if b.ndim == 1:
            return self.matmul(a, b[:, None])[..., 0]
        if a.shape[-1] != b.shape[-2]:
            raise Error(f"cannot multiply {list(a.shape)} and {list(b.shape)}")
        if a.ndim > 2 and b.ndim == 2:  # one tall product rather than a batch of them
            rows = a.reshape((math.prod(a.shape[:-1]), a.shape[-1]))
            return self.matmul(rows, b).reshape((*a.shape[:-1], b.shape[-1]))
        dtype = np.result_type(a.dtype, b.dtype)
        working = _FLOAT32 if dtype == np.float16 else dtype
        batch = _broadcast_shape([a.shape[:-2], b.shape[:-2]])
        nodes = [self.broadcast_to(x.astype(working), (*batch, *x.shape[-2:])).node for x in (a, b)]
        return Traced(self, build.matmul(*nodes), (*batch, a.shape[-2], b.shape[-1])).astype(dtype)

    def take(self, x: Traced, indices: Traced) -> Traced:
        node = build.take(_as_table(x).node, self._row_numbers(x, indices).node)
        shape = (*indices.shape, *x.shape[1:])
        elements = _combined(lambda table, rows: table[rows.astype(int), ...], [x, indices])
        return Traced(self, build.reshape(node, self.dims(shape)), shape, elements)

    def scatter_add(self, x: Traced, indices: Traced, updates: Traced) -> Traced:
        table, rows = _as_table(x), self._row_numbers(x, indices)
        updates = self.broadcast_to(updates.astype(x.dtype), (*indices.shape, *x.shape[1:]))
        flat = updates.reshape((rows.size, table.shape[1]))
        node = build.scatter_add(table.node, rows.node, flat.node)
        return Traced(self, node, table.shape).reshape(x.shape)

    running_total = running_total
    top_k = top_k

    def require(self, condition: Traced, message: str) -> None:
        # Compiled code only reports that something failed. The interpreter then finds out what.
        self.failures.append(self._reduce("max", ~condition.astype(bool)).astype(_INT32).node)

    def assume(self, condition: Traced) -> bool:
        self.require(condition, "an assumption does not hold")
        return True

    def scan(
        self,
        step: Callable[[Traced, list[Traced], list[Traced]], Any],
        steps: int,
        initial: Sequence[Traced],
        sequences: Sequence[Traced],
        reverse: bool = False,
    ) -> Step:
        if steps < 1 or any(x.shape[0] != steps for x in sequences):
            raise Error(
                f"expected at least one step and as many rows in each sequence, got {steps}"
            )
        if len(initial) > _MOST_CARRIES:
            raise Untraceable(f"it carries {len(initial)} values, and code is written for each")
        loop = Loop(f"t{len(self.step_counts)}", self.dims([steps])[0], reverse, self._loop)
        self.step_counts.append(unwrap(steps))
        carried = [
            Traced(self, build.carry(loop, i, x.node), x.shape) for i, x in enumerate(initial)
        ]
        rows = [
            Traced(self, build.row(x.node, loop), x.shape[1:])
            if x.every_row is None
            else x.every_row
            for x in sequences
        ]
        self._loop = loop
        t = Traced(self, build.step(loop), ())
        result: Any = in_every_case(self, lambda: step(t, list(carried), list(rows)))
        self._loop = loop.parent
        for before, after in zip(initial, result.carried, strict=True):
            if (before.shape, before.dtype) != (after.shape, after.dtype):
                raise Error("a carried value changes its shape or type")
        run = build.run_loop(loop, [x.node for x in initial], [x.node for x in result.carried])
        self.failures = [build.total(run, x) if x.scope is loop else x for x in self.failures]
        results: Any = (
            [
                Traced(self, build.history(run, i), (steps + 1, *x.shape))
                for i, x in enumerate(initial)
            ],
            [self._stack(run, x, steps) for x in result.stacked],
            [Traced(self, build.total(run, x.node), x.shape) for x in result.summed],
        )
        return Step(*results)

    def _stack(self, run: Node, x: Traced, steps: int) -> Traced:
        stack = Traced(self, build.stack(run, x.node), (steps, *x.shape))
        if x.node.scope is not run.loop:
            stack.every_row = x
        return stack

    def _row_numbers(self, table: Traced, indices: Traced) -> Traced:
        if indices.dtype.kind not in "iu":
            raise Error(f"expected integer indices, got {indices.dtype}")
        rows = indices.astype(_INT64).reshape((indices.size,))
        self.require((rows >= 0) & (rows < table.shape[0]), "an index is out of range")
        return rows

    def _array(self, value: Any, dtype: DType) -> Traced:
        if isinstance(value, Traced):
            return value.astype(dtype)
        if isinstance(value, np.ndarray):
            return self.constant(value, dtype)
        return self.full((), value, dtype)


def _common_type(op: str, values: Sequence[Any]) -> DType:
    symbolic = any(isinstance(value, SymbolicInt) for value in values)
    dtype = np.result_type(
        *(
            0 if isinstance(value, SymbolicInt) else getattr(value, "dtype", value)
            for value in values
        )
    )
    if dtype.kind == "f":
        return dtype
    if op == "div":
        return np.dtype(np.float64)
    if op in _TO_FLOAT:
        return np.result_type(dtype, np.float16)
    return _INT64 if symbolic and op in COMPARISONS else dtype  # the dim may not fit `dtype`


def _broadcast_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """The largest of the shapes; `broadcast_to` finds out whether the others go with it."""
    ndim = max(map(len, shapes))
    padded = [(1,) * (ndim - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(next((e for e in column if e != 1), 1) for column in zip(*padded, strict=True))


def _check_dims(shape: Sequence[int]) -> None:
    # Asking for zero too means that kernels never meet an empty axis at run time.
    if any(not dim > 0 and dim != 0 for dim in shape):
        raise Error(f"expected a shape without negative dims, got {list(shape)}")


def _as_table(x: Traced) -> Traced:
    return x.reshape((x.shape[0], math.prod(x.shape[1:])))


def _combined(function: Callable[..., Any], arrays: Sequence[Traced]) -> Elements | None:
    sources = [x.elements for x in arrays if x.elements]
    if len(sources) < len(arrays):
        return None
    return lambda: np.asarray(function(*(source() for source in sources)), object)

"""The array protocol that operators are written against.

NumPy, CuPy and the compiler's tracer each implement it, so one definition of an operator serves
all three. Semantics are NumPy's wherever a name is NumPy's.

Under the tracer an extent in `Array.shape` may be symbolic. It adds, multiplies, divides (`//`) and
compares like the int that it is typed as, and may be an operand of array arithmetic. Anything else
(`range(n)`, `1.0 / n`) still works, but ties the compiled code to that extent's present value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netrt.devices.windows import Windows

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = int | Sequence[int] | None
Operand: TypeAlias = "Array | float"
_Index: TypeAlias = int | slice | EllipsisType | None


class Array(Protocol):
    """An immutable array. Its values are not readable from Python: there may be none yet."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def T(self) -> Array: ...

    def reshape(self, shape: Sequence[int], /) -> Array: ...
    def transpose(self, axes: Sequence[int], /) -> Array: ...
    def astype(self, dtype: DTypeLike, /) -> Array: ...
    def __getitem__(self, index: _Index | tuple[_Index, ...], /) -> Array: ...
    def __matmul__(self, other: Array, /) -> Array: ...
    def __neg__(self) -> Array: ...
    def __invert__(self) -> Array: ...
    def __add__(self, other: Operand, /) -> Array: ...
    def __radd__(self, other: float, /) -> Array: ...
    def __sub__(self, other: Operand, /) -> Array: ...
    def __rsub__(self, other: float, /) -> Array: ...
    def __mul__(self, other: Operand, /) -> Array: ...
    def __rmul__(self, other: float, /) -> Array: ...
    def __truediv__(self, other: Operand, /) -> Array: ...
    def __rtruediv__(self, other: float, /) -> Array: ...
    def __floordiv__(self, other: Operand, /) -> Array: ...
    def __mod__(self, other: Operand, /) -> Array: ...
    def __and__(self, other: Operand, /) -> Array: ...
    def __or__(self, other: Operand, /) -> Array: ...
    def __xor__(self, other: Operand, /) -> Array: ...
    def __rshift__(self, bits: int, /) -> Array: ...
    def __lt__(self, other: Operand, /) -> Array: ...
    def __le__(self, other: Operand, /) -> Array: ...
    def __gt__(self, other: Operand, /) -> Array: ...
    def __ge__(self, other: Operand, /) -> Array: ...
    def __eq__(self, other: Operand, /) -> Array: ...  # type: ignore[override]
    def __ne__(self, other: Operand, /) -> Array: ...  # type: ignore[override]


class Step(NamedTuple):
    """What one step of `Arrays.scan` gives; `scan` returns the same three lists for all steps."""

    carried: Sequence[Array]
    stacked: Sequence[Array] = ()
    summed: Sequence[Array] = ()


StepFunction: TypeAlias = Callable[[Array, list[Array], list[Array]], Step]


class Arrays(Protocol):
    """The functions of one back end: the `xp` that an operator receives."""

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> Array:
        """An array of values that are known when the net is built."""

    def full(self, shape: Sequence[int], value: float, dtype: DTypeLike) -> Array: ...

    def arange(self, count: int, dtype: DTypeLike) -> Array: ...

    def from_extents(self, extents: Sequence[int], dtype: DTypeLike) -> Array:
        """A vector that holds a shape, or other numbers made from extents."""

    def to_extents(self, x: Array) -> Shape:
        """The elements of an integer array, for use as a shape.

        The tracer can tell them for an array that was fed, or made from extents and constants.
        In a step of `scan` it can also follow a `where` that picks one of two such arrays.
        """

    def exp(self, x: Array) -> Array: ...
    def log(self, x: Array) -> Array: ...
    def log1p(self, x: Array) -> Array: ...
    def tanh(self, x: Array) -> Array: ...
    def sigmoid(self, x: Array) -> Array: ...
    def sqrt(self, x: Array) -> Array: ...
    def abs(self, x: Array) -> Array: ...
    def floor(self, x: Array) -> Array: ...
    def power(self, x: Operand, y: Operand) -> Array: ...
    def maximum(self, x: Operand, y: Operand) -> Array: ...
    def minimum(self, x: Operand, y: Operand) -> Array: ...
    def where(self, condition: Array, x: Operand, y: Operand) -> Array: ...

    def sum(self, x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
        """A sum of x's own type: unlike NumPy's, it does not widen integers."""

    def max(self, x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
        """The maximum; of no elements, the lowest value of the type."""

    def min(self, x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
        """The minimum; of no elements, the highest value of the type."""

    def broadcast_to(self, x: Array, shape: Sequence[int]) -> Array: ...
    def concatenate(self, parts: Sequence[Array], axis: int = 0) -> Array: ...

    def take(self, x: Array, indices: Array) -> Array:
        """The rows `x[indices]`. An index outside `0 <= i < len(x)` is an error."""

    def scatter_add(self, x: Array, indices: Array, updates: Array) -> Array:
        """A copy of x with each `updates[i]` added to row `indices[i]`: the gradient of `take`."""

    def running_total(self, x: Array) -> Array:
        """The cumulative sum of a vector of integers, in their own type."""

    def top_k(self, x: Array, k: int) -> Array:
        """The int64 indices of the k largest entries on the last axis, which has at least k >= 1.

        The largest comes first, and of equal ones the earliest. NaN ranks as infinity.
        """

    def convolve(self, x: Array, w: Array, sweeps: Windows, groups: int) -> Array:
        """Images [N, C, *extents] under filters [M, C / groups, *kernel]: [N, M, *positions]."""

    def convolve_image_gradient(
        self, dy: Array, w: Array, extents: Shape, sweeps: Windows, groups: int
    ) -> Array: ...

    def convolve_filter_gradient(
        self, x: Array, dy: Array, sweeps: Windows, groups: int
    ) -> Array: ...

    def max_pool(self, x: Array, sweeps: Windows) -> Array:
        """Each window's maximum, for float images [N, C, *extents]. Padding takes no part."""

    def max_pool_gradient(self, x: Array, y: Array, dy: Array, sweeps: Windows) -> Array:
        """For each pixel, the sum of dy over the windows whose maximum y it equals."""

    def sum_pool(self, x: Array, sweeps: Windows) -> Array: ...

    def sum_pool_gradient(self, dy: Array, extents: Shape, sweeps: Windows) -> Array: ...

    def require(self, condition: Array, message: str) -> None:
        """Fail the run with `message` unless every element of `condition` is true."""

    def assume(self, condition: Array) -> bool:
        """Whether all of `condition` is true, as it nearly always is.

        The tracer says yes, so inferred shapes are those of the usual case. Compiled code checks,
        and leaves the other runs to the interpreter.
        """

    def scan(
        self,
        step: StepFunction,
        steps: int,
        initial: Sequence[Array],
        sequences: Sequence[Array],
        reverse: bool = False,
    ) -> Step:
        """Call `step(t, carried, rows)` for each of `steps` >= 1 steps; t is an int32 scalar.

        `rows` has row t of each sequence. The result has the history `[steps + 1, ...]` of each
        carried value (its initial value is the first row, or the last with `reverse`), the
        `[steps, ...]` stack of each stacked value, and the sum of each summed one.
        """

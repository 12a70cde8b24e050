"""A rule takes an `Operation`, and then the ATen operation's own arguments.

It gives an array, or a list of them. It may leave out further results that only serve PyTorch's own
gradients. Casting, broadcasting and reshaping the results to their types is done for it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.ir import primitives as p
from netrt.ir.tracing.traced import Traced

Operand: TypeAlias = Any  # an array, a constant tensor or a number
Axes: TypeAlias = int | Sequence[int] | None

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}  # by an operation's name, with or without its overload


def lowers(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def rule_for(op: Any) -> Callable[..., Any] | None:
    if getattr(op, "namespace", None) not in ("aten", "prims"):
        return None
    return RULES.get(op.__name__) or RULES.get(op.overloadpacket.__name__)


class Fill(NamedTuple):
    """A tensor's method that fills it with random numbers, with its arguments."""

    method: str
    numbers: Sequence[float] = ()
    generator: torch.Generator | None = None

    def __call__(self, x: Tensor) -> None:
        getattr(x, self.method)(*self.numbers, generator=self.generator)


class Operation(NamedTuple):
    """`shape` and `dtype` are those of its first result."""

    xp: Arrays
    shape: Shape
    dtype: p.DType
    source: str
    draw: Callable[[Fill, torch.dtype, Shape], Array]  # numbers that PyTorch draws for each step

    def array(self, x: Operand, dtype: Any = None) -> Array:
        """In this type, or else in its own."""
        if isinstance(x, Tensor):
            values = x.float() if x.dtype in (torch.float16, torch.bfloat16) else x
            x = self.xp.constant(array := values.numpy(force=True), array.dtype)
        if isinstance(x, Traced):
            return x if dtype is None else x.astype(dtype)  # type: ignore[return-value]
        if isinstance(x, int | float):
            with np.errstate(all="ignore"):  # it wraps around, or becomes infinite
                x = np.array(x).astype(dtype).item()
        return self.xp.full((), x, dtype or np.int64)

    def cast(self, x: Operand) -> Array:
        """In the result's type."""
        return self.array(x, self.dtype)

    def require(self, condition: Array, fault: str) -> None:
        self.xp.require(condition, f"{fault}, in {self.source}")


def axes_of(x: Array, dims: Axes) -> Shape:
    """No dims stand for all."""
    listed = [dims] if isinstance(dims, int) else dims
    return tuple(sorted(dim % x.ndim for dim in listed) if listed and x.ndim else range(x.ndim))


def with_axis(x: Array, dim: int) -> tuple[Array, int]:
    """PyTorch lets a scalar pass for a vector."""
    return (x, dim % x.ndim) if x.ndim else (x[None], 0)


def places(xp: Arrays, x: Array, axis: int) -> Array:
    """The numbers of the places along one of x's axes, in a shape that broadcasts with it."""
    return xp.arange(x.shape[axis], np.int64).reshape(p.replaced([1] * x.ndim, axis, x.shape[axis]))

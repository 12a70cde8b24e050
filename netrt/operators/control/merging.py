"""Tracing nets that may or may not run, and joining the blobs that they leave."""

from collections import ChainMap
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.device import HOST, device_of, moved
from netrt.errors import Error
from netrt.ir.pytree import PyTree, flatten, is_array, layout_of, unflatten
from netrt.ir.tracing.traced import Untraceable
from netrt.operators.control.scopes import Blobs
from netrt.operators.dtypes import as_scalar, expect_kind
from netrt.operators.recurrent.links import StepBlobs


@dataclass(frozen=True, eq=False)
class Maybe(PyTree):
    """In a trace, a new blob that only some runs write. Otherwise its value is zeros."""

    is_written: Array  # a boolean scalar
    value: Any

    def assumed(self, xp: Arrays) -> Any:
        """A run that reads the blob without having written it is left to the interpreter."""
        xp.assume(self.is_written)
        return self.value

    @property
    def layout(self) -> Hashable:
        return "maybe", layout_of(self.value)

    def arrays(self) -> list[Array]:
        return [self.is_written, *flatten([self.value])]

    def with_arrays(self, arrays: Iterator[Array]) -> "Maybe":
        return Maybe(next(arrays), unflatten([self.value], arrays)[0])


class UnlikeBlobs(Untraceable):
    pass


def forked(blobs: Blobs) -> Blobs:
    """Blobs that start as these, and whose changes stay their own."""
    return blobs.forked() if isinstance(blobs, StepBlobs) else ChainMap({}, blobs)


def alike(xp: Arrays, name: str, a: Any, b: Any) -> tuple[Any, Any]:
    """Two values of a blob, or None where it has none, with the same layout and types."""
    if any(x is None or isinstance(x, Maybe) for x in (a, b)):
        a, b = _as_maybe(xp, a, b), _as_maybe(xp, b, a)
    types = [[(x.shape, x.dtype) for x in flatten([value])] for value in (a, b)]
    if layout_of(a) != layout_of(b) or types[0] != types[1]:
        raise UnlikeBlobs(f"the shape or type of {name!r} depends on how often a net has run")
    return a, b


def _as_maybe(xp: Arrays, value: Any, other: Any) -> Maybe:
    if value is not None:
        return value if isinstance(value, Maybe) else Maybe(xp.full((), True, bool), value)
    like = other.value if isinstance(other, Maybe) else other
    zeros = (xp.full(x.shape, 0, x.dtype) for x in flatten([like]))
    return Maybe(xp.full((), False, bool), unflatten([like], zeros)[0])


def as_predicate(xp: Arrays, condition: Any) -> Array:
    if isinstance(condition, Maybe):
        condition = condition.assumed(xp)
    if not is_array(condition):
        raise Error("expected a boolean as the condition, got a blob that holds no array")
    expect_kind("booleans", condition, what="the condition")
    return as_scalar("the condition", condition)


def holds(xp: Arrays, condition: Any) -> bool:
    """A tracer follows both answers, for the rest of the step that it is in."""
    condition = as_predicate(xp, condition)
    if isinstance(condition, np.ndarray) or device_of(condition) != HOST:
        return bool(moved(condition, HOST))  # it may be anywhere, whatever the operator's device
    picked = xp.where(condition, xp.constant(1, np.int32), xp.constant(0, np.int32))
    return xp.to_extents(picked) == (1,)

"""References to blobs, and the rule that turns what a caller wrote into them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from netrt.errors import Error, did_you_mean
from netrt.graph.scope import SEPARATOR, CurrentNameScope
from netrt.operators.registry import OPERATORS

Maker: TypeAlias = Any  # the `Net` that a reference adds operators to, or None


_ONLY_A_NAME = (
    "is only a name: compute on it with a net's operators, or list it in scan's `constants`"
)


class UnknownMethod(Error, AttributeError):
    """Bad input to netrt, and a missing attribute to `hasattr`, `copy` and `pickle`."""


def check_operator_method(owner: object, name: str) -> None:
    """Raise unless `name`, which is no ordinary attribute of `owner`, is an operator."""
    if name not in OPERATORS:
        kind = type(owner)
        hint = "" if name.startswith("_") else did_you_mean(name, [*OPERATORS, *dir(kind)])
        raise UnknownMethod(f"{name!r} is no operator and no attribute of {kind.__name__}{hint}")


class BlobReference:
    """A blob's full name, which no name scope alters. It equals that name as a string.

    One that belongs to a net has the operators as methods: `x.Relu([], "y")` is
    `net.Relu([x], "y")`.
    """

    def __init__(self, name: "Blob | bytes", net: Maker = None) -> None:
        self._name = name.decode() if isinstance(name, bytes) else str(name)
        self._from_net = net
        self.meta: dict[Any, Any] = {}

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f'BlobReference("{self._name}")'

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, bytes):
            return self._name.encode() == other
        return isinstance(other, str | BlobReference) and self._name == str(other)

    def _arithmetic(self, other: object = 0) -> Any:
        """An error, unless the other operand may know what to do, as a step's value does."""
        if isinstance(other, int | float | BlobReference):
            raise Error(f"the blob {self._name!r} {_ONLY_A_NAME}")
        return NotImplemented

    __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _arithmetic
    __matmul__ = __pow__ = __neg__ = __abs__ = _arithmetic

    def __add__(self, suffix: str) -> "BlobReference":
        if not isinstance(suffix, str):
            return cast(BlobReference, self._arithmetic(suffix))
        return BlobReference(self._name + suffix, self._from_net)

    def __radd__(self, prefix: str) -> "BlobReference":
        if not isinstance(prefix, str):
            return cast(BlobReference, self._arithmetic(prefix))
        return BlobReference(prefix + self._name, self._from_net)

    def Net(self) -> Maker:
        return self._from_net

    def GetNameScope(self) -> str:
        """The name up to and including its last slash."""
        return self._name.removesuffix(self.GetUnscopedName())

    def GetUnscopedName(self) -> str:
        return self._name.rpartition(SEPARATOR)[2]

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type in ("T", "shape"):
            raise UnknownMethod(f"{op_type}: the blob {self._name!r} {_ONLY_A_NAME}")
        check_operator_method(self, op_type)
        if self._from_net is None:
            raise UnknownMethod(f"{op_type}: the blob {self._name!r} belongs to no net")
        method = getattr(self._from_net, op_type)

        def add_operator(inputs: "Blobs | None" = None, *args: Any, **kwargs: Any) -> Any:
            return method([self, *scoped_blobs(inputs or [])], *args, **kwargs)

        return add_operator

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *OPERATORS})


Blob: TypeAlias = str | BlobReference
Blobs: TypeAlias = Blob | Sequence[Blob]


class GradientSlice(NamedTuple):
    """A sparse gradient: `values[i]` is to be added to the row `indices[i]`."""

    indices: BlobReference
    values: BlobReference


def ScopedName(name: str | bytes) -> str:
    """The name within the current name scope."""
    return CurrentNameScope() + (name.decode() if isinstance(name, bytes) else name)


def ScopedBlobReference(name: str | bytes, net: Maker = None) -> BlobReference:
    """A reference to the blob of this name within the current name scope."""
    return BlobReference(ScopedName(name), net)


def scoped_blob(blob: Blob | bytes, net: Maker = None) -> BlobReference:
    """A string gets the current name scope; a reference is taken as it is."""
    if isinstance(blob, BlobReference):
        return blob
    if isinstance(blob, str | bytes):
        return ScopedBlobReference(blob, net)
    is_data = isinstance(blob, np.ndarray | np.generic | int | float | list)
    advice = "; feed data to the workspace under a name, or use net.Const" if is_data else ""
    raise Error(f"expected a blob's name or a BlobReference, got {type(blob).__name__}{advice}")


def scoped_blobs(blobs: Blobs, net: Maker = None) -> list[BlobReference]:
    """`scoped_blob` of one blob or of a list of them."""
    if isinstance(blobs, str | bytes) or not isinstance(blobs, Sequence):
        return [scoped_blob(blobs, net)]
    return [scoped_blob(blob, net) for blob in blobs]

"""What an entry of the table of primitives consists of."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import (
    Any,
    ClassVar,
    NamedTuple,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    cast,
    dataclass_transform,
)

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.devices.eager import EagerArrays
from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.ir.dims import Dim, Dims, Polynomial, surely_at_least
from netrt.ir.regions import Region, innermost

DType: TypeAlias = np.dtype[Any]
Cotangents: TypeAlias = Sequence[Array | None]  # one for each operand; None stands for zeros

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# Sets of types, by NumPy's letters for their kinds.
FLOATS, INTEGERS, NUMBERS, BITS, ANY = "f", "iu", "iuf", "biu", "biuf"


class ArrayType(NamedTuple):
    shape: Dims
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Typed(Protocol):
    """A node, an array or an `ArrayType`."""

    @property
    def shape(self) -> Dims: ...
    @property
    def dtype(self) -> DType: ...


class Primitive:
    """An operation with one result. A subclass's dataclass fields are its attributes.

    `op(xp, *operands)` applies it in array code. It gives some result for any values of its
    operands and never fails, so it is safe to compute ahead of a check.
    """

    name: str
    attribute_types: ClassVar[Mapping[str, Any]] = {}
    # It only addresses its first operand's elements in another way, so it costs nothing.
    is_view: ClassVar[bool] = False
    # Each element of the result depends only on the operands' elements at the same place.
    is_elementwise: ClassVar[bool] = False

    def result_type(self, *operands: Any, **_: Any) -> ArrayType:
        """The type rule. It raises `Error` for operands that do not go together.

        It sees ints, polynomials or the tracer's symbolic ints as dims. So it compares them only
        with `==` and `at_least`.
        """
        raise NotImplementedError

    def evaluate(self, xp: EagerArrays, *operands: Any, **_: Any) -> Any:
        """The result on NumPy or CuPy, which is `xp.library`. By default, the decomposition's."""
        return self.decompose(xp, *operands)

    def decompose(self, xp: Arrays, *operands: Any, **_: Any) -> Array | None:
        """The same in simpler primitives, for a back end that has no code for this one."""
        return None

    def vjp(self, xp: Arrays, g: Array, y: Array, *operands: Any, **_: Any) -> Cotangents:
        """The derivative: the operands' cotangents, from the cotangent g of the float result y."""
        raise NotImplementedError

    def apply(self, xp: Arrays, *operands: Any) -> Any:
        """Compute the result or, if `xp` is a tracer, record it."""
        if hasattr(xp, "record"):
            return xp.record(self, *operands)
        eager = cast(EagerArrays, xp)
        shape, dtype = self.result_type(*operands)
        if not self.is_view:
            check_allocation(ints(shape), dtype)
        return eager.library.asarray(self.evaluate(eager, *operands))

    def __call__(self, xp: Arrays, *operands: Any) -> Array:
        result: Array = self.apply(xp, *operands)
        return result

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.attribute_types}

    @property
    def regions(self) -> list[Region]:
        """Those among its attributes."""
        return [x for x in self.attributes.values() if isinstance(x, Region)]

    def scope(self, operands: Sequence[Region | None]) -> Region | None:
        """The region of the result, from those of the operands."""
        return innermost(operands)

    @property
    def dims(self) -> list[Dim]:
        """Those among its attributes, and the steps of its regions."""
        found = [getattr(x, name, 0) or 0 for x in self.regions for name in ("steps", "max_steps")]
        self.map_dims(lambda dim: found.append(dim) or dim)  # type: ignore[func-returns-value]
        return found

    def map_dims(self, change: Callable[[Any], Any]) -> Self:
        """With `change` applied to each dim among the attributes."""
        changes = {
            name: change(getattr(self, name))
            if kind == Dim
            else (*map(change, getattr(self, name)),)
            for name, kind in self.attribute_types.items()
            if kind in (Dim, Dims)
        }
        return dataclasses.replace(self, **changes) if changes else self  # type: ignore[type-var]


# By name: the class of each primitive, or the primitive itself if it is a row of `Elementwise`.
PRIMITIVES: dict[str, type[Primitive] | Primitive] = {}

_Class = TypeVar("_Class", bound=type[Primitive])


@dataclass_transform(frozen_default=True)
def operation(cls: _Class) -> _Class:
    """Make a class's fields its attributes, and name it after the class."""
    dataclasses.dataclass(frozen=True)(cls)
    cls.name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
    cls.attribute_types = {x.name: x.type for x in dataclasses.fields(cls)}  # type: ignore[arg-type]
    return cls


@dataclass_transform(frozen_default=True)
def primitive(cls: _Class) -> _Class:
    """Enter a class in the table. Files store its name and its attributes, so those must stay."""
    PRIMITIVES[operation(cls).name] = cls
    return cls


def expect(holds: bool, what: str, *operands: Typed) -> None:
    if not holds:
        got = ", ".join(f"{x.dtype}{list(x.shape)}" for x in operands)
        raise Error(f"expected {what}{got and ', got '}{got}")


def expect_axis(axis: int, x: Typed) -> None:
    expect(0 <= axis < len(x.shape), f"an array with an axis {axis}", x)


def at_least(dim: Any, bound: Any) -> bool:
    """`dim >= bound`, in a type rule. Polynomials pass unless they surely fail: guards decide."""
    difference = dim - bound
    if isinstance(difference, Polynomial):
        return not surely_at_least(-1, difference)
    return bool(difference >= 0)


def is_one(dim: Any) -> bool:
    """Whether an axis broadcasts. A symbolic int answers that without a guard against 1."""
    return bool(dim.is_one() if hasattr(dim, "is_one") else dim == 1)


def ints(dims: Sequence[Dim]) -> Shape:
    """An attribute's dims in array code, where they are ints or pass for them."""
    return tuple(dims)  # type: ignore[arg-type]


_Item = TypeVar("_Item")


def replaced(items: Sequence[_Item], index: int, item: _Item) -> tuple[_Item, ...]:
    return (*items[:index], item, *items[index + 1 :])


def widened(x: Array) -> Array:
    """float16 is a storage type: arithmetic of several steps is done in float32."""
    return x.astype(FLOAT32) if x.dtype == np.float16 else x

"""Blobs with arithmetic, so that a step can be written as a Python function."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, UnknownMethod, scoped_blob
from netrt.graph.net import Net

Operand: TypeAlias = "Value | Blob | NDArray[Any] | float"


def _binary(
    op_type: str, swapped: bool = False, **arguments: Any
) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        return apply(op_type, *((other, self) if swapped else (self, other)), **arguments)

    return method


def _refused(what: str, advice: str) -> Callable[..., NoReturn]:
    def method(self: "Value", *others: object) -> NoReturn:
        raise Error(f"{self!r} has no {what}: {advice}")

    return method


class Value:
    """A blob of a step net. `+ - * / ** @` add operators to that net.

    The other operand is a Value, a blob from outside the loop, a number or a NumPy array. Shapes
    broadcast as in NumPy, and `@` multiplies matrices, or stacks of them. Only netrt makes Values.
    """

    __array_ufunc__ = None  # so that NumPy leaves `array * value` to this class

    def __init__(self, net: Net, blob: BlobReference, prefix: str) -> None:
        """The blobs that are made from this one get names that start with `prefix`."""
        self._net, self._blob, self._prefix = net, blob, prefix

    def __repr__(self) -> str:
        return f"Value({str(self._blob)!r})"

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __matmul__, __rmatmul__ = _binary("MatMul", stacked=1), _binary("MatMul", True, stacked=1)

    def __pow__(self, exponent: float) -> "Value":
        if not isinstance(exponent, numbers.Real):
            raise Error(f"expected a number as the exponent, got {exponent!r}")
        return apply("Sqr", self) if exponent == 2 else apply("Pow", self, exponent=float(exponent))

    def __neg__(self) -> "Value":
        return apply("Negative", self)

    def __abs__(self) -> "Value":
        return apply("Abs", self)

    @property
    def T(self) -> "Value":
        return apply("Transpose", self)

    @property
    def mT(self) -> "Value":
        """With the last two axes swapped."""
        return apply("Transpose", self, axes=[-1, -2])

    def __getitem__(self, index: Any) -> "Value":
        """Only to add axes, as in `x[:, None]` or `x[..., None]`."""
        parts = list(index) if isinstance(index, tuple) else [index]
        is_whole = [
            x is None or x is ... or (isinstance(x, slice) and x == slice(None)) for x in parts
        ]
        if not all(is_whole) or None not in parts or parts.count(...) > 1:
            raise Error(
                f"{self!r} has no indexing but to add axes: cut it with netrt.functions.split"
            )
        middle = parts.index(...) if ... in parts else len(parts)
        dims = [i if i < middle else i - len(parts) for i, x in enumerate(parts) if x is None]
        return apply("ExpandDims", self, dims=dims)

    __bool__ = _refused("truth value", "a step function runs once, before there is data")
    __rpow__ = _refused("use as an exponent", "write exp(x * math.log(base))")
    # Left alone, `(x == 0) * h` would be `False * h`.
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refused(
        "comparisons", 'use maximum or minimum, or apply("Where", apply("GT", a, b), c, d)'
    )
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> NoReturn:
        raise UnknownMethod(
            f"a step's value has no attribute {name!r}: it holds no data and has no shape yet. "
            "Compute on it with arithmetic and netrt.functions"
        )


def apply(op_type: str, /, *inputs: Operand, **arguments: Any) -> Value:
    """The output of any registered operator: `apply("LeakyRelu", x, alpha=0.1)`."""
    return apply_many(op_type, 1, *inputs, **arguments)[0]


def apply_many(op_type: str, outputs: int, /, *inputs: Operand, **arguments: Any) -> list[Value]:
    """Several outputs of any registered operator: `y, mask = apply_many("Dropout", 2, x)`."""
    like = next((x for x in inputs if isinstance(x, Value)), None)
    if like is None:
        raise Error(
            f"{op_type}: expected one of the step function's values, got {list(inputs)}; "
            "a blob becomes one if it is listed in scan's `constants`"
        )
    net, prefix = like._net, like._prefix
    blobs = [_as_blob(x, like) for x in inputs]
    names = [net.NextBlob(prefix + op_type) for _ in range(outputs)]
    getattr(net, op_type)(blobs, names, **arguments)
    return [Value(net, name, prefix) for name in names]


def row_value(net: Net, row: BlobReference, name: str, prefix: str) -> Value:
    """A step's blob `[1, N, ...]` as a Value `[N, ...]`."""
    return Value(net, net.Squeeze(row, net.NextBlob(prefix + name), dims=[0]), prefix)


def value_row(value: Value, name: str) -> BlobReference:
    """The inverse of `row_value`."""
    row = value._net.NextBlob(value._prefix + name)
    value._net.ExpandDims(value._blob, row, dims=[0])
    return row


def next_state(value: Value, previous: BlobReference, name: str) -> BlobReference:
    """`value_row`, checked at run time to be like the state's previous row."""
    row = value_row(value, f"{name}_next")
    # Of Caffe2's operators, this one compares both shapes and types. Compiled code drops it.
    value._net.Concat(
        [previous, row],
        [row + "_check", row + "_check_split"],
        axis=0,
        add_axis=1,
        debug_info=f"the state {name!r} must keep its shape and type",
    )
    return row


def returned_values(result: object, net: Net, function: object) -> list[Value]:
    """What a user's function returned, as a list of Values of this net."""
    results: Sequence[object] = result if isinstance(result, tuple | list) else [result]
    values = [x for x in results if isinstance(x, Value) and x._net is net]
    if len(values) < len(results):
        name = getattr(function, "__name__", "the function")
        raise Error(f"expected {name} to return values made from its arguments, got {result!r}")
    return values


def _as_blob(x: Operand, like: Value) -> BlobReference:
    net = like._net
    if isinstance(x, Value):
        if x._net is not net:
            raise Error(f"{x!r} and {like!r} belong to different steps")
        return x._blob
    if isinstance(x, numbers.Real):
        name = net.NextBlob(f"{like._prefix}number")
        # ConstantFill would make float32 of float16, and Caffe2 has no ZerosLike for the CPU.
        net.Clip(net.StopGradient(like._blob, name + "_like"), name, min=float(x), max=float(x))
        return name
    if isinstance(x, np.ndarray):
        return net.Const(x, net.NextBlob(f"{like._prefix}array"))
    if isinstance(x, str | BlobReference):
        return scoped_blob(x)
    raise Error(f"expected a value, a blob, a number or an array, got {type(x).__name__}")

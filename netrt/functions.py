"""Functions on the values of a step that is written in Python, as for `netrt.scan`."""

from collections.abc import Sequence

from netrt.errors import Error
from netrt.graph.values import Operand, Value, apply, apply_many

__all__ = [
    "Value",
    "apply",
    "apply_many",
    "concat",
    "exp",
    "log",
    "maximum",
    "mean",
    "minimum",
    "relu",
    "sigmoid",
    "softmax",
    "split",
    "sqrt",
    "stop_gradient",
    "sum",
    "tanh",
]


def sigmoid(x: Value) -> Value:
    return apply("Sigmoid", x)


def tanh(x: Value) -> Value:
    return apply("Tanh", x)


def relu(x: Value) -> Value:
    return apply("Relu", x)


def exp(x: Value) -> Value:
    return apply("Exp", x)


def log(x: Value) -> Value:
    return apply("Log", x)


def sqrt(x: Value) -> Value:
    return apply("Sqrt", x)


def maximum(a: Operand, b: Operand) -> Value:
    """Element-wise, of two values of one shape, or of a value and a number."""
    return apply("Max", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    """Element-wise, of two values of one shape, or of a value and a number."""
    return apply("Min", a, b)


def softmax(x: Value) -> Value:
    """Over the last axis."""
    return apply("Softmax", x, axis=-1)


def sum(x: Value) -> Value:
    """Over the last axis, which stays with extent 1."""
    return apply("ReduceSum", x, axes=[-1], keepdims=1)


def mean(x: Value) -> Value:
    """Over the last axis, which stays with extent 1."""
    return apply("ReduceMean", x, axes=[-1], keepdims=1)


def split(x: Value, pieces: int | Sequence[int]) -> list[Value]:
    """The last axis cut into this many equal pieces, or into pieces of these widths."""
    count, widths = (len(pieces), pieces) if isinstance(pieces, Sequence) else (pieces, None)
    if count < 1:
        raise Error(f"split: expected at least one piece, got {pieces}")
    return apply_many("Split", count, x, axis=-1, split=widths)


def concat(*pieces: "Operand | list[Operand] | tuple[Operand, ...]") -> Value:
    """Joined along the last axis: `concat(a, b)` or `concat([a, b])`."""
    flat = [x for piece in pieces for x in (piece if isinstance(piece, list | tuple) else [piece])]
    return apply_many("Concat", 2, *flat, axis=-1)[0]


def stop_gradient(x: Value) -> Value:
    """The same value, through which no gradient passes."""
    return apply("StopGradient", x)

"""Arithmetic in ONNX, on the types that ONNX Runtime has kernels for.

Those are float32, float64, int32 and int64. Any other type is widened for the operator, and its
result is cast back, which rounds or wraps around as NumPy does.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netrt.onnx.writing.values import INT64, Builder, Value
from netrt.devices.device import HOST
from netrt.ir.graph import DType

# For each element-wise primitive: ONNX's operator, if there is one, and NumPy's for constants.
_ELEMENTWISE: dict[str, tuple[str | None, Callable[..., Any]]] = {
    "neg": ("Neg", np.negative),
    "abs": ("Abs", np.abs),
    "floor": ("Floor", np.floor),
    "sqrt": ("Sqrt", np.sqrt),
    "exp": ("Exp", np.exp),
    "log": ("Log", np.log),
    "tanh": ("Tanh", np.tanh),
    "sigmoid": ("Sigmoid", HOST.arrays.sigmoid),
    "not": ("Not", np.invert),
    "add": ("Add", np.add),
    "sub": ("Sub", np.subtract),
    "mul": ("Mul", np.multiply),
    "div": ("Div", np.divide),
    "pow": ("Pow", np.power),
    "maximum": ("Max", np.maximum),
    "minimum": ("Min", np.minimum),
    "and": ("And", np.bitwise_and),
    "or": ("Or", np.bitwise_or),
    "xor": ("Xor", np.bitwise_xor),
    "lt": ("Less", np.less),
    "le": ("LessOrEqual", np.less_equal),
    "eq": ("Equal", np.equal),
    "ne": (None, np.not_equal),
    "where": ("Where", np.where),
    "floordiv": (None, np.floor_divide),
    "mod": (None, np.mod),
    "shift_right": (None, np.right_shift),
}


def on_constants(op: str, arrays: Sequence[Any]) -> Any:
    with np.errstate(all="ignore"):
        return _ELEMENTWISE[op][1](*arrays)


def widened(b: Builder, x: Value) -> Value:
    """uint64 has no wider type. As int64 it still adds, multiplies and compares for equality."""
    if x.dtype.kind == "f":
        return b.cast(x, np.promote_types(x.dtype, np.float32))
    return b.cast(x, np.int32 if np.can_cast(x.dtype, np.int32) else INT64)


def ordered(b: Builder, x: Value) -> Value:
    """Widened so that the order is kept. `from_ordered` undoes it."""
    return _top_bit_flipped(b, widened(b, x)) if x.dtype == np.uint64 else widened(b, x)


def from_ordered(b: Builder, x: Value, dtype: DType) -> Value:
    return b.cast(_top_bit_flipped(b, x) if dtype == np.uint64 else x, dtype)


def _top_bit_flipped(b: Builder, x: Value) -> Value:
    return b("BitwiseXor", x, b.constant(np.iinfo(INT64).min))


def elementwise(b: Builder, op: str, operands: Sequence[Value]) -> Value:
    """The operands broadcast against each other."""
    name, dtype, x, y = _ELEMENTWISE[op][0] or "", operands[-1].dtype, operands[0], operands[-1]
    match op:
        case "not" | "and" | "or" | "xor":
            return b(name if dtype.kind == "b" else f"Bitwise{name}", *operands)
        case "lt" | "le":
            return b(name, ordered(b, x), ordered(b, y), dtype=bool)
        case "eq":
            return b(name, widened(b, x), widened(b, y), dtype=bool)
        case "ne":
            return b("Not", elementwise(b, "eq", operands))
        case "abs" if dtype.kind in "bu":
            return x
        case "maximum" if dtype.kind == "f" and _is_zero(y):
            return b.cast(b("Relu", widened(b, x)), dtype)
        case "maximum" | "minimum":
            return from_ordered(b, b(name, ordered(b, x), ordered(b, y)), dtype)
        case "where":
            choices = [widened(b, choice) for choice in operands[1:]]
            return b.cast(b(name, x, *choices, dtype=choices[0].dtype), dtype)
        case "floordiv" | "mod":
            return b.cast(_divided(b, op, x, y), dtype)
        case "shift_right":
            return b.cast(_shifted(b, x, y), dtype)
    return b.cast(b(name, *(widened(b, operand) for operand in operands)), dtype)


def _is_zero(x: Value) -> bool:
    return x.array is not None and x.array.ndim == 0 and not x.array


def _divided(b: Builder, op: str, x: Value, y: Value) -> Value:
    if y.array is None or not y.array.all():  # a zero would end the run, if not the process
        zero = elementwise(b, "eq", [y, b.constant(0, y.dtype)])
        y = elementwise(b, "where", [zero, b.constant(1, y.dtype), y])
    if x.dtype == np.uint64:
        return b("Mod" if op == "mod" else "Div", x, y)
    x, y = widened(b, x), widened(b, y)
    rest = b("Mod", x, y)
    if op == "mod":
        return rest
    # Div rounds toward zero, and Mod does not: where they disagree, the quotient is one too high.
    quotient = b("Div", x, y)
    too_high = elementwise(b, "ne", [rest, b("Sub", x, b("Mul", quotient, y))])
    return b("Sub", quotient, b.cast(too_high, x.dtype))


def _shifted(b: Builder, x: Value, bits: Value) -> Value:
    """ONNX shifts only unsigned numbers, so a negative one is inverted before and after."""
    if x.dtype.kind == "u":
        return b("BitShift", b.cast(x, np.uint64), b.cast(bits, np.uint64), direction="RIGHT")
    x = b.cast(x, INT64)
    signs = b("Neg", b.cast(b("Less", x, b.constant(0), dtype=bool), INT64))
    shifted = _shifted(b, b.cast(b("BitwiseXor", x, signs), np.uint64), bits)
    return b("BitwiseXor", b.cast(shifted, INT64), signs)

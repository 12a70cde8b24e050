"""Arithmetic in ONNX, on the types that ONNX Runtime has kernels for.

Those are float32, float64, int32 and int64. Any other type is widened for the operator, and its
result is cast back, which rounds or wraps around as NumPy does.
"""

from collections.abc import Sequence

import numpy as np

from netrt.ir import primitives as p
from netrt.ir.primitives import DType
from netrt.onnx.writing.values import INT64, Builder, OnnxValue

OPERATORS = {
    p.neg: "Neg",
    p.abs_: "Abs",
    p.floor: "Floor",
    p.round_: "Round",
    p.sqrt: "Sqrt",
    p.exp: "Exp",
    p.log: "Log",
    p.tanh: "Tanh",
    p.sigmoid: "Sigmoid",
    p.sin: "Sin",
    p.cos: "Cos",
    p.not_: "Not",
    p.add: "Add",
    p.sub: "Sub",
    p.mul: "Mul",
    p.div: "Div",
    p.power: "Pow",
    p.maximum: "Max",
    p.minimum: "Min",
    p.and_: "And",
    p.or_: "Or",
    p.xor: "Xor",
    p.lt: "Less",
    p.le: "LessOrEqual",
    p.eq: "Equal",
    p.where: "Where",
}


def widened(b: Builder, x: OnnxValue) -> OnnxValue:
    """uint64 has no wider type. As int64 it still adds, multiplies and compares for equality."""
    if x.dtype.kind == "f":
        return b.cast(x, np.promote_types(x.dtype, np.float32))
    return b.cast(x, np.int32 if np.can_cast(x.dtype, np.int32) else INT64)


def ordered(b: Builder, x: OnnxValue) -> OnnxValue:
    """Widened so that the order is kept. `from_ordered` undoes it."""
    return _top_bit_flipped(b, widened(b, x)) if x.dtype == np.uint64 else widened(b, x)


def from_ordered(b: Builder, x: OnnxValue, dtype: DType) -> OnnxValue:
    return b.cast(_top_bit_flipped(b, x) if dtype == np.uint64 else x, dtype)


def _top_bit_flipped(b: Builder, x: OnnxValue) -> OnnxValue:
    return b("BitwiseXor", x, b.constant(np.iinfo(INT64).min))


def elementwise(b: Builder, op: p.Elementwise, operands: Sequence[OnnxValue]) -> OnnxValue:
    """The operands broadcast against each other."""
    name, dtype, x, y = OPERATORS.get(op, ""), operands[-1].dtype, operands[0], operands[-1]
    match op:
        case p.not_ | p.and_ | p.or_ | p.xor:
            return b(name if dtype.kind == "b" else f"Bitwise{name}", *operands)
        case p.lt | p.le:
            return b(name, ordered(b, x), ordered(b, y), dtype=bool)
        case p.eq:
            return b(name, widened(b, x), widened(b, y), dtype=bool)
        case p.ne:
            return b("Not", elementwise(b, p.eq, operands))
        case p.abs_ if dtype.kind in "bu":
            return x
        case p.maximum if dtype.kind == "f" and _is_zero(y):
            return b.cast(b("Relu", widened(b, x)), dtype)
        case p.maximum | p.minimum:
            return from_ordered(b, b(name, ordered(b, x), ordered(b, y)), dtype)
        case p.where:
            choices = [widened(b, choice) for choice in operands[1:]]
            return b.cast(b(name, x, *choices, dtype=choices[0].dtype), dtype)
        case p.floordiv | p.mod:
            return b.cast(_divided(b, op, x, y), dtype)
        case p.fmod:
            return b.cast(b("Mod", widened(b, x), widened(b, y), fmod=1), dtype)
        case p.shift_left | p.shift_right:
            return b.cast(_shifted(b, op, x, y), dtype)
    return b.cast(b(name, *(widened(b, operand) for operand in operands)), dtype)


def _is_zero(x: OnnxValue) -> bool:
    return x.array is not None and x.array.ndim == 0 and not x.array


def _divided(b: Builder, op: p.Elementwise, x: OnnxValue, y: OnnxValue) -> OnnxValue:
    if y.array is not None and (y.array > 0).all():
        return _divided_safely(b, op, x, y)
    # A zero would end the run, if not the process, and so would the lowest integer by -1.
    zero, one = b.constant(0, y.dtype), b.constant(1, y.dtype)
    is_zero = is_special = elementwise(b, p.eq, [y, zero])
    if y.dtype.kind == "i":
        is_special = b("Or", is_zero, elementwise(b, p.eq, [y, b.constant(-1, y.dtype)]))
    result = _divided_safely(b, op, x, elementwise(b, p.where, [is_special, one, y]))
    special = elementwise(b, p.mul, [x, y]) if op is p.floordiv else zero
    return elementwise(b, p.where, [is_special, special, b.cast(result, y.dtype)])


def _divided_safely(b: Builder, op: p.Elementwise, x: OnnxValue, y: OnnxValue) -> OnnxValue:
    if x.dtype == np.uint64:
        return b("Mod" if op is p.mod else "Div", x, y)
    x, y = widened(b, x), widened(b, y)
    rest = b("Mod", x, y)
    if op is p.mod:
        return rest
    # Div rounds toward zero, and Mod does not: where they disagree, the quotient is one too high.
    quotient = b("Div", x, y)
    too_high = elementwise(b, p.ne, [rest, b("Sub", x, b("Mul", quotient, y))])
    return b("Sub", quotient, b.cast(too_high, x.dtype))


def _shifted(b: Builder, op: p.Elementwise, x: OnnxValue, bits: OnnxValue) -> OnnxValue:
    """ONNX shifts only unsigned numbers, so a negative one is inverted before and after."""
    if op is p.shift_right and x.dtype.kind == "i":
        x = b.cast(x, INT64)
        signs = b("Neg", b.cast(b("Less", x, b.constant(0), dtype=bool), INT64))
        shifted = _shifted(b, op, b.cast(b("BitwiseXor", x, signs), np.uint64), bits)
        return b("BitwiseXor", b.cast(shifted, INT64), signs)
    x, bits = b.cast(x, np.uint64), b.cast(bits, np.uint64)
    shifted = b("BitShift", x, bits, direction="RIGHT" if op is p.shift_right else "LEFT")
    if bits.array is not None and (bits.array < 64).all():
        return shifted
    is_within = elementwise(b, p.lt, [bits, b.constant(64, np.uint64)])
    return elementwise(b, p.where, [is_within, shifted, b.constant(0, np.uint64)])

"""The element-wise primitives as instructions, with NumPy's results in every corner."""

import operator
from collections.abc import Callable

import numpy as np

from netrt.compiler.cpu import vector_math
from netrt.compiler.cpu.assembly import Value
from netrt.ir.graph import DType


def compute(op: str, dtype: DType, *operands: Value) -> Value:
    if op == "cast":
        return cast(operands[0], dtype)
    if operands[-1].type.dtype == np.float16 and op not in ("where", "copy"):
        # As NumPy does: compute in float32 and round the result.
        widened = [cast(x, np.dtype(np.float32)) for x in operands]
        return cast(_OPERATIONS[op](*widened), dtype)
    return _OPERATIONS[op](*operands)


def cast(x: Value, dtype: DType) -> Value:
    old = x.type.dtype
    if old == dtype:
        return x
    if np.float16 in (old, dtype) and np.float32 not in (old, dtype):
        # Processors convert float16 to and from float32 only.
        single = _round_to_odd(x) if old == np.float64 else cast(x, np.dtype(np.float32))
        return cast(single, dtype)
    if dtype.kind == "b":
        return x.differs(0)
    if old.kind == "f" and dtype.kind == "f":
        return x.convert("fpext" if dtype.itemsize > old.itemsize else "fptrunc", dtype)
    if dtype.kind == "f":
        return x.convert("sitofp" if old.kind == "i" else "uitofp", dtype)
    if old.kind == "f":
        whole = x.convert("fptosi", np.int32 if np.can_cast(dtype, np.int32) else np.int64)
        # Out of range that is poison to LLVM. Frozen, it is just some number.
        return cast(x.function.write(whole.type, f"freeze {whole}"), dtype)
    if old.kind == "b" or dtype.itemsize > old.itemsize:
        return x.convert("sext" if old.kind == "i" else "zext", dtype)
    return x.convert("trunc" if dtype.itemsize < old.itemsize else "bitcast", dtype)


def _round_to_odd(x: Value) -> Value:
    """As float32, with the last bit set if any were lost: rounding that again is rounding once."""
    nearest = x.convert("fptrunc", np.float32)
    widened, bits = nearest.convert("fpext", np.float64), nearest.convert("bitcast", np.uint32)
    truncated = (widened.intrinsic("fabs") > x.intrinsic("fabs")).select(bits - 1, bits)
    return widened.differs(x).select(truncated | 1, bits).convert("bitcast", np.float32)


def _extreme(beats: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def extreme(a: Value, b: Value) -> Value:
        wins = beats(a, b)
        return (wins | a.differs(a) if a.is_float else wins).select(a, b)

    return extreme


def _floor_divide(a: Value, b: Value) -> tuple[Value, Value]:
    """Quotient and remainder. Dividing by zero, or the lowest integer by -1, would trap."""
    zero, signed = b.equals(0), a.type.dtype.kind == "i"
    divisor = (zero | b.equals(-1) if signed else zero).select(b.like(1), b)
    quotient, remainder = a / divisor, a % divisor
    if signed:
        short = remainder.differs(0) & ((remainder ^ b) < 0)
        quotient = b.equals(-1).select(-a, short.select(quotient - 1, quotient))
        remainder = short.select(remainder + b, remainder)
    return zero.select(a.like(0), quotient), remainder


def _absolute(x: Value) -> Value:
    return x.intrinsic("fabs") if x.is_float else (x < 0).select(-x, x)


def _shift_right(x: Value, bits: Value) -> Value:
    most = 8 * x.type.dtype.itemsize - 1
    shifted = x >> bits.at_most(most).at_least(0)
    return shifted if x.type.dtype.kind == "i" else (bits > most).select(x.like(0), shifted)


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "copy": lambda x: x,
    "neg": operator.neg,
    "not": operator.invert,
    "abs": _absolute,
    "floor": lambda x: x.intrinsic("floor"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "exp": vector_math.exp,
    "log": vector_math.log,
    "tanh": vector_math.tanh,
    "sigmoid": vector_math.sigmoid,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floordiv": lambda a, b: _floor_divide(a, b)[0],
    "mod": lambda a, b: _floor_divide(a, b)[1],
    "pow": lambda a, b: a.intrinsic("pow", b),
    "maximum": _extreme(operator.gt),
    "minimum": _extreme(operator.lt),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_right": _shift_right,
    "lt": operator.lt,
    "le": operator.le,
    "eq": Value.equals,
    "ne": Value.differs,
    "where": Value.select,
}

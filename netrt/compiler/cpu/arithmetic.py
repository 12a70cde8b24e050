"""The element-wise primitives as instructions, with NumPy's results in every corner."""

import operator
from collections.abc import Callable

import numpy as np

from netrt.compiler.cpu import vector_math
from netrt.compiler.cpu.assembly import Type, Value
from netrt.compiler.cpu.target import Target
from netrt.compiler.primitives import Copy
from netrt.ir import primitives as p
from netrt.ir.primitives import DType

# By lanes: the feature and the intrinsic.
_X86_PAIRS = {
    4: ("sse2", "sse2.pmadd.wd"),
    8: ("avx2", "avx2.pmadd.wd"),
    16: ("avx512bw", "avx512.pmaddw.d.512"),
}


def compute(op: p.Primitive, dtype: DType, *operands: Value) -> Value:
    if isinstance(op, p.Cast):
        return cast(operands[0], dtype)
    if operands[-1].type.dtype == np.float16 and op not in (p.where, Copy()):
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


def from_bfloat16(bits: Value) -> Value:
    return (bits.convert("zext", np.uint32) << 16).convert("bitcast", np.float32)


def sums_of_pairs(a: Value, b: Value, target: Target) -> Value:
    """From vectors of int16, the int32 sum of each two neighbouring products."""
    lanes = (a.type.lanes or 0) // 2
    feature, name = _X86_PAIRS[lanes]
    if target.has(feature):  # with VNNI, LLVM fuses it with the addition that follows
        return a.function.call(Type(p.INT32, lanes), f"@llvm.x86.{name}", a, b)
    products = cast(a, p.INT32) * cast(b, p.INT32)
    return products.shuffle(range(0, 2 * lanes, 2)) + products.shuffle(range(1, 2 * lanes, 2))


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


def _shift_left(x: Value, bits: Value) -> Value:
    return _is_within(bits).select(x << bits, 0)


def _shift_right(x: Value, bits: Value) -> Value:
    beyond = x >> (8 * x.type.dtype.itemsize - 1) if x.type.dtype.kind == "i" else 0
    return _is_within(bits).select(x >> bits, beyond)


def _is_within(bits: Value) -> Value:
    """Any other count shifts every bit out."""
    return (bits >= 0) & (bits < 8 * bits.type.dtype.itemsize)


_OPERATIONS: dict[p.Primitive, Callable[..., Value]] = {
    Copy(): lambda x: x,
    p.FromBfloat16(): from_bfloat16,
    p.neg: operator.neg,
    p.not_: operator.invert,
    p.abs_: _absolute,
    p.floor: lambda x: x.intrinsic("floor"),
    p.round_: lambda x: x.intrinsic("rint"),
    p.sqrt: lambda x: x.intrinsic("sqrt"),
    p.exp: vector_math.exp,
    p.log: vector_math.log,
    p.tanh: vector_math.tanh,
    p.sigmoid: vector_math.sigmoid,
    p.sin: vector_math.sin,
    p.cos: vector_math.cos,
    p.add: operator.add,
    p.sub: operator.sub,
    p.mul: operator.mul,
    p.div: operator.truediv,
    p.floordiv: lambda a, b: _floor_divide(a, b)[0],
    p.mod: lambda a, b: _floor_divide(a, b)[1],
    p.fmod: vector_math.fmod,
    p.power: vector_math.power,
    p.maximum: _extreme(operator.gt),
    p.minimum: _extreme(operator.lt),
    p.and_: operator.and_,
    p.or_: operator.or_,
    p.xor: operator.xor,
    p.shift_left: _shift_left,
    p.shift_right: _shift_right,
    p.lt: operator.lt,
    p.le: operator.le,
    p.eq: Value.equals,
    p.ne: Value.differs,
    p.where: Value.select,
}

"""Types, constants and the element-wise primitives as C++ expressions."""

import math

import numpy as np

from netrt.compiler.primitives import Copy
from netrt.ir import primitives as p
from netrt.ir.primitives import DType

_FLOAT32 = np.dtype(np.float32)
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_SIGNS = {p.div: "/", p.and_: "&", p.or_: "|", p.xor: "^"}
_COMPARISONS = {p.lt: "<", p.le: "<=", p.eq: "==", p.ne: "!="}
# CUDA's functions. Every other primitive has one of its own name in prelude.cuh.
_OF_THE_LIBRARY = {op: op.name for op in (p.floor, p.sqrt, p.exp, p.log, p.tanh, p.power, p.fmod)}
_OF_THE_LIBRARY |= {p.sin: "sin", p.cos: "cos", p.round_: "rint"}


def register_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    if dtype.kind == "b":
        return "bool"
    sign = "unsigned " if dtype.kind == "u" else "signed " if dtype.itemsize == 1 else ""
    return sign + _INTEGERS[dtype.itemsize]


def memory_type(dtype: DType) -> str:
    as_bits = dtype.kind == "b" or dtype == np.float16
    return register_type(np.dtype(f"u{dtype.itemsize}") if as_bits else dtype)


def loaded(element: str, dtype: DType) -> str:
    if dtype.kind == "b":
        return f"({element} != 0)"
    return f"from_half({element})" if dtype == np.float16 else element


def stored(value: str, dtype: DType) -> str:
    return f"to_half({value})" if dtype == np.float16 else value


def literal(value: float, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind != "f":
        digits = f"{value}" if abs(value) < 1 << 31 else f"{int(value) % (1 << 64):#x}ULL"
        return digits if dtype == np.int32 and "x" not in digits else _as(dtype, digits)
    if math.isfinite(value):
        return f"({float(value)!r}{'' if dtype.itemsize == 8 else 'f'})"
    return _as(dtype, f"__uint_as_float({int(np.float32(value).view(np.uint32)):#x}u)")


def compute(op: p.Primitive, dtype: DType, operand_dtype: DType, *operands: str) -> str:
    """Each operand is a name, or stands as alone as one."""
    if isinstance(op, Copy):
        return operands[0]
    if isinstance(op, p.Cast):
        return cast(operands[0], operand_dtype, dtype)
    assert isinstance(op, p.Elementwise)
    if op is p.where:
        return "({} ? {} : {})".format(*operands)
    if op in _COMPARISONS:
        return f"({operands[0]} {_COMPARISONS[op]} {operands[1]})"
    if op in _SIGNS:
        value = f"({operands[0]} {_SIGNS[op]} {operands[1]})"
        value = value if dtype.kind == "f" else _as(dtype, value)
    elif op in _OF_THE_LIBRARY:
        value = f"{_OF_THE_LIBRARY[op]}{'' if dtype.itemsize == 8 else 'f'}({', '.join(operands)})"
    else:
        value = f"op::{'invert' if op is p.not_ else op.name}({', '.join(operands)})"
    # As NumPy does: compute in float32 and round the result.
    return cast(value, _FLOAT32, dtype) if dtype == np.float16 else value


def cast(value: str, old: DType, new: DType) -> str:
    if old == new:
        return value
    if new == np.float16:
        return loaded(stored(cast(value, old, _FLOAT32), new), new)
    if new.kind == "b":
        return f"({value} != 0)"
    if old.kind == "f" and new.kind != "f":  # to a narrow or unsigned type, a GPU would saturate
        value = _as(np.dtype(np.int32 if np.can_cast(new, np.int32) else np.int64), value)
    return _as(new, value)


def _as(dtype: DType, value: str) -> str:
    return f"static_cast<{register_type(dtype)}>({value})"

"""Arithmetic, logic, casts and activations."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.composites import activations
from netrt.onnx.reading.table import Operation, Value, choice, dtype_of, rule


def _same_types(*operands: Array) -> None:
    if len({x.dtype for x in operands}) > 1:
        raise Error("expected operands of one type")


def _enter(name: str, function: Callable[..., Array], widens: bool = False) -> None:
    @rule(name, widens=widens)
    def apply(op: Operation, *operands: Array) -> Array:
        _same_types(*operands)
        return function(op.xp, *operands)


def _swapped(function: p.Elementwise) -> Callable[..., Array]:
    return lambda xp, a, b: function(xp, b, a)


def _folded(function: p.Elementwise) -> Callable[..., Array]:
    return lambda xp, *operands: functools.reduce(functools.partial(function, xp), operands)


def _divide(xp: Arrays, a: Array, b: Array) -> Array:
    """Integers round toward zero."""
    if a.dtype.kind == "f":
        return p.div(xp, a, b)
    is_short = (p.mod(xp, a, b) != 0) & ((a < 0) != (b < 0))
    return p.floordiv(xp, a, b) + is_short.astype(a.dtype)


def _with_sign(xp: Arrays, size: Array, x: Array) -> Array:
    return xp.where(x < 0, -size, size)


def _sinh(xp: Arrays, x: Array) -> Array:
    half = p.expm1(xp, xp.abs(x) / 2)  # exp(|x|) overflows before the result does
    near = half * (half + 2)
    size = xp.where(half < 1, (near + near / (near + 1)) / 2, (half + 1) / 2 * (half + 1))
    return _with_sign(xp, xp.where(half < 1, size, size - xp.exp(-xp.abs(x)) / 2), x)


def _cosh(xp: Arrays, x: Array) -> Array:
    root = xp.exp(xp.abs(x) / 2)
    return root / 2 * root + xp.exp(-xp.abs(x)) / 2


def _asinh(xp: Arrays, x: Array) -> Array:
    size = xp.abs(x)
    near = xp.log1p(size + size * size / (1 + xp.sqrt(1 + size * size)))
    return _with_sign(xp, xp.where(size > 1e9, xp.log(size) + math.log(2), near), x)


def _acosh(xp: Arrays, x: Array) -> Array:
    near = xp.log1p((x - 1) + xp.sqrt(x - 1) * xp.sqrt(x + 1))
    return xp.where(x > 1e9, xp.log(x) + math.log(2), near)


def _cathetus(xp: Arrays, x: Array) -> Array:
    return xp.sqrt((1 - x) * (1 + x))


_EXACT: dict[str, Callable[..., Array]] = {
    "Abs": p.abs_,
    "Neg": p.neg,
    "Exp": p.exp,
    "Log": p.log,
    "Sqrt": p.sqrt,
    "Erf": p.erf,
    "Tanh": p.tanh,
    "Sin": p.sin,
    "Cos": p.cos,
    "Floor": p.floor,
    "Round": p.round_,
    "Expm1": p.expm1,
    "Log1p": p.log1p,
    "Not": p.not_,
    "BitwiseNot": p.not_,
    "Add": p.add,
    "Sub": p.sub,
    "Mul": p.mul,
    "Div": _divide,
    "And": p.and_,
    "Or": p.or_,
    "Xor": p.xor,
    "BitwiseAnd": p.and_,
    "BitwiseOr": p.or_,
    "BitwiseXor": p.xor,
    "Equal": p.eq,
    "Less": p.lt,
    "LessOrEqual": p.le,
    "Greater": _swapped(p.lt),
    "GreaterOrEqual": _swapped(p.le),
    "Max": _folded(p.maximum),
    "Min": _folded(p.minimum),
    "Sum": _folded(p.add),
    "Ceil": lambda xp, x: -p.floor(xp, -x),
    "Reciprocal": lambda xp, x: 1 / x,
    "Sign": lambda xp, x: xp.where(x != x, x, activations.sign(xp, x)),
    "IsNaN": lambda xp, x: x != x,
    "Relu": lambda xp, x: xp.maximum(x, 0),
    "PRelu": lambda xp, x, slope: xp.where(x < 0, x * slope, x),
}
_OF_SEVERAL_STEPS: dict[str, Callable[..., Array]] = {
    "Sigmoid": p.sigmoid,
    "Sinh": _sinh,
    "Cosh": _cosh,
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Softplus": activations.softplus,
    "Mish": activations.mish,
    "Tan": lambda xp, x: p.sin(xp, x) / p.cos(xp, x),
    "Asin": lambda xp, x: p.atan2(xp, x, _cathetus(xp, x)),
    "Acos": lambda xp, x: p.atan2(xp, _cathetus(xp, x), x),
    "Atan": lambda xp, x: p.atan2(xp, x, 1),
    "Atanh": lambda xp, x: (xp.log1p(x) - xp.log1p(-x)) / 2,
    "Softsign": lambda xp, x: x / (1 + xp.abs(x)),
    "Mean": lambda xp, *x: _folded(p.add)(xp, *x) / len(x),
}
for _name, _function in (_EXACT | _OF_SEVERAL_STEPS).items():
    _enter(_name, _function, widens=_name in _OF_SEVERAL_STEPS)


@rule("Where")
def where(op: Operation, condition: Array, x: Array, y: Array) -> Array:
    _same_types(x, y)
    return p.where(op.xp, condition, x, y)


@rule("Pow", widens=True)
def power(op: Operation, x: Array, exponent: Value) -> Array:
    is_scalar = isinstance(exponent, np.ndarray) and exponent.size == 1 and exponent.ndim <= x.ndim
    if is_scalar and exponent.item() in (1, 2, 3):
        return functools.reduce(lambda y, _: y * x, range(int(exponent.item()) - 1), x)
    y = op.array(exponent)
    dtype = p.FLOAT64 if x.dtype.kind != "f" and y.dtype.kind == "f" else x.dtype
    return p.power(op.xp, x.astype(dtype), y.astype(dtype)).astype(x.dtype)


@rule("Mod")
def modulo(op: Operation, a: Array, b: Array, *, fmod: int = 0) -> Array:
    _same_types(a, b)
    if not fmod:
        return p.mod(op.xp, a, b)
    return p.fmod(op.xp, a, b) if a.dtype.kind == "f" else a - _divide(op.xp, a, b) * b


@rule("BitShift")
def bit_shift(op: Operation, x: Array, bits: Array, *, direction: str) -> Array:
    shifts = {"LEFT": p.shift_left, "RIGHT": p.shift_right}
    return choice(shifts, direction, "the direction")(op.xp, x, bits)


@rule("IsInf")
def is_inf(op: Operation, x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    above, below = x == math.inf, x == -math.inf
    return (above & bool(detect_positive)) | (below & bool(detect_negative))


@rule("Clip")
def clip(op: Operation, x: Array, min: Any = None, max: Any = None) -> Array:
    with np.errstate(over="ignore"):  # an old attribute's default is beyond float16
        low, high = (x.dtype.type(b) if isinstance(b, float) else b for b in (min, max))
    x = x if low is None else p.maximum(op.xp, x, low)
    return x if high is None else p.minimum(op.xp, x, high)


@rule("Cast")
def cast(op: Operation, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """`saturate` and `round_mode` are for types that netrt lacks."""
    return as_type(op, x, dtype_of(to))


@rule("CastLike")
def cast_like(
    op: Operation, x: Value, like: Array, *, saturate: int = 1, round_mode: str = "up"
) -> Array:
    return as_type(op, x, like.dtype)


def as_type(op: Operation, x: Value, dtype: p.DType) -> Array:
    """A stored tensor may be of any narrow type that ONNX has, such as bfloat16 or int4."""
    if isinstance(x, np.ndarray) and x.dtype.name == "bfloat16":
        x = p.FromBfloat16()(op.xp, op.array(x.view(np.uint16)))
    elif isinstance(x, np.ndarray) and x.dtype.type.__module__ != "numpy":
        x = x.astype(np.float32)
    array = op.array(x)
    return array if array.dtype == dtype else p.Cast(dtype)(op.xp, array)


@rule("Identity", "Optional", "OptionalGetElement")
def identity(op: Operation, x: Value = None, *, type: object = None) -> list[Value]:
    return [x]


@rule("OptionalHasElement")
def has_element(op: Operation, x: Value = None) -> Value:
    return np.array(x is not None)


@rule("LeakyRelu", widens=True)
def leaky_relu(op: Operation, x: Array, *, alpha: float = 0.01) -> Array:
    return op.xp.where(x < 0, x * alpha, x)


@rule("ThresholdedRelu")
def thresholded_relu(op: Operation, x: Array, *, alpha: float = 1.0) -> Array:
    return op.xp.where(x > alpha, x, 0)


@rule("Elu", widens=True)
def elu(op: Operation, x: Array, *, alpha: float = 1.0) -> Array:
    return op.xp.where(x < 0, alpha * p.expm1(op.xp, x), x)


@rule("Selu", widens=True)
def selu(op: Operation, x: Array, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Array:
    return gamma * elu(op, x, alpha=alpha)


@rule("HardSigmoid", widens=True)
def hard_sigmoid(op: Operation, x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return op.xp.minimum(op.xp.maximum(alpha * x + beta, 0), 1)


@rule("Gelu", "com.microsoft.Gelu", widens=True)
def gelu(op: Operation, x: Array, *, approximate: str = "none") -> Array:
    return activations.gelu(op.xp, x, choice({"none": False, "tanh": True}, approximate, "it"))


@rule("com.microsoft.BiasGelu", "com.microsoft.FastGelu", widens=True)
def bias_gelu(op: Operation, x: Array, bias: Array | None = None) -> Array:
    return activations.gelu(op.xp, x if bias is None else x + bias, "Fast" in op.node.type)

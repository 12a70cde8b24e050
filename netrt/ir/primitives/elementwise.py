"""The element-wise primitives, a row each. Results are NumPy's, and derivatives PyTorch's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.devices.eager import EagerArrays
from netrt.errors import Error
from netrt.ir.primitives.base import (
    ANY,
    BITS,
    BOOL,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    NUMBERS,
    PRIMITIVES,
    ArrayType,
    Cotangents,
    DType,
    Primitive,
    Typed,
    expect,
    is_one,
    primitive,
    widened,
)


class Elementwise(Primitive):
    """Its operands have one shape and one type. Calling it promotes and broadcasts as NumPy does.

    Args:
        kinds: the types that it takes.
        numpy: the name of NumPy's function, or a function `(xp, *operands)`. By default the
            decomposition serves.
        derivative: `(xp, g, y, *operands)` gives the cotangents. By default they are zero.
        decomposition: `(xp, *operands)`. It gives None for types that every back end has code for.
        cycles: a rough cost for one vector. It decides what is shared between threads, and what is
            computed again rather than kept for the gradient.
    """

    is_elementwise = True

    def __init__(
        self,
        name: str,
        arity: int,
        kinds: str,
        numpy: str | Callable[..., Any] | None = None,
        derivative: Callable[..., Cotangents] | None = None,
        decomposition: Callable[..., Array | None] | None = None,
        cycles: float = 0.5,
    ) -> None:
        self.name, self.arity, self.kinds, self.cycles = name, arity, kinds, cycles
        self._numpy, self._derivative, self._decomposition = numpy, derivative, decomposition
        PRIMITIVES[name] = self

    @property
    def has_derivative(self) -> bool:
        return self._derivative is not None

    def __repr__(self) -> str:
        return self.name

    def result_type(self, *operands: Typed) -> ArrayType:
        x = operands[-1] if operands else ArrayType((), BOOL)
        if len(operands) != self.arity or x.dtype.kind not in self.kinds:
            raise Error(f"{self} cannot be applied to {[str(y.dtype) for y in operands]}")
        for y in operands[:-1]:
            expect(y.dtype == x.dtype and y.shape == x.shape, "operands of one type", x, y)
        return ArrayType(x.shape, x.dtype)

    def evaluate(self, xp: EagerArrays, *operands: Any) -> Any:
        if isinstance(self._numpy, str):
            return getattr(xp.library, self._numpy)(*operands)
        return (self._numpy or self.decompose)(xp, *operands)

    def decompose(self, xp: Arrays, *operands: Array) -> Array | None:
        y = self._decomposition(xp, *map(widened, operands)) if self._decomposition else None
        return None if y is None else y.astype(operands[0].dtype)

    def vjp(self, xp: Arrays, g: Array, y: Array, *operands: Array) -> Cotangents:
        return self._derivative(xp, g, y, *operands) if self._derivative else [None] * self.arity

    def __call__(self, xp: Arrays, *operands: Any) -> Array:
        dtype = self._common_type(operands)
        op = _ON_BOOLEANS.get(self, self) if dtype.kind == "b" else self
        y: Array = op.apply(xp, *_broadcast(xp, [_array(xp, x, dtype) for x in operands]))
        return y

    def _common_type(self, operands: Sequence[Any]) -> DType:
        dtype = np.result_type(
            *(0 if _is_symbolic(x) else getattr(x, "dtype", x) for x in operands)
        )
        if self.kinds == FLOATS and dtype.kind != "f":
            return FLOAT64 if self is div else np.result_type(dtype, np.float16)
        return dtype


class _Comparison(Elementwise):
    def result_type(self, *operands: Typed) -> ArrayType:
        return ArrayType(super().result_type(*operands).shape, BOOL)

    def _common_type(self, operands: Sequence[Any]) -> DType:
        dtype = super()._common_type(operands)  # which a dim may not fit
        return INT64 if dtype.kind != "f" and any(map(_is_symbolic, operands)) else dtype


class _Where(Elementwise):
    def result_type(self, *operands: Typed) -> ArrayType:
        expect(len(operands) == 3, "a condition and two values", *operands)
        condition, x, y = operands
        expect(condition.dtype == BOOL and condition.shape == x.shape, "a mask", condition, x)
        return super().result_type(x, x, y)

    def __call__(self, xp: Arrays, *operands: Any) -> Array:
        condition, *values = operands
        arrays = [_array(xp, x, self._common_type(values)) for x in values]
        y: Array = self.apply(xp, *_broadcast(xp, [condition.astype(BOOL), *arrays]))
        return y


@primitive
class Cast(Primitive):
    """A float that is out of an integer type's range gives some number."""

    dtype: DType
    is_elementwise = True

    def result_type(self, x: Typed) -> ArrayType:
        return ArrayType(x.shape, self.dtype)

    def evaluate(self, xp: EagerArrays, x: Any) -> Any:
        return x.astype(self.dtype)

    def vjp(self, xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
        return [g.astype(x.dtype)]


def _is_symbolic(x: Any) -> bool:
    return not hasattr(x, "dtype") and not isinstance(x, int | float)


def _array(xp: Arrays, x: Any, dtype: DType) -> Array:
    if isinstance(x, np.generic) or not hasattr(x, "dtype"):
        return xp.full((), x, dtype)
    if isinstance(x, np.ndarray) and getattr(xp, "library", None) is not np:
        return xp.constant(x, dtype)
    array: Array = x if x.dtype == dtype else x.astype(dtype)
    return array


def _broadcast(xp: Arrays, arrays: Sequence[Array]) -> list[Array]:
    shape = broadcast_shape([x.shape for x in arrays])
    return [xp.broadcast_to(x, shape) for x in arrays]


def broadcast_shape(shapes: Sequence[Sequence[int]]) -> Shape:
    """The largest of the shapes; `broadcast_to` finds out whether the others go with it."""
    ndim = max(map(len, shapes))
    padded = [(1,) * (ndim - len(shape)) + tuple(shape) for shape in shapes]
    columns = zip(*padded, strict=True)
    return tuple(next((n for n in column if not is_one(n)), 1) for column in columns)


def _abs_derivative(xp: Arrays, g: Array, y: Array, x: Array) -> Cotangents:
    return [g * ((x > 0).astype(x.dtype) - (x < 0).astype(x.dtype))]


def _maximum_derivative(xp: Arrays, g: Array, y: Array, a: Array, b: Array) -> Cotangents:
    share = xp.where(a == b, g / 2, g)
    return [xp.where(a < b, 0, share), xp.where(b < a, 0, share)]


def _power_derivative(xp: Arrays, g: Array, y: Array, a: Array, b: Array) -> Cotangents:
    by_base = xp.where(b == 0, 0, g * (b * xp.power(a, b - 1)))
    return [by_base, g * xp.where((a == 0) & (b >= 0), 0, y * xp.log(a))]


def _integer_power(xp: Arrays, base: Array, exponent: Array) -> Array | None:
    """By squaring. A negative exponent gives the reciprocal, rounded toward zero."""
    if base.dtype.kind == "f":
        return None
    result, square = xp.full(base.shape, 1, base.dtype), base
    for bit in range(8 * base.dtype.itemsize):
        result = xp.where(((exponent >> bit) & 1) != 0, result * square, result)
        square = square * square
    return xp.where((exponent < 0) & (xp.abs(base) != 1), 0, result)


def _numpy_power(xp: EagerArrays, base: Any, exponent: Any) -> Any:
    exact = _integer_power(xp, base, exponent)
    return xp.library.power(base, exponent) if exact is None else exact


def _float_mod(xp: Arrays, a: Array, b: Array) -> Array | None:
    if a.dtype.kind != "f":
        return None
    rest = fmod(xp, a, b)
    return xp.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _float_floordiv(xp: Arrays, a: Array, b: Array) -> Array | None:
    """From the exact remainder: `floor(a / b)` is one too high where the quotient rounds up."""
    if a.dtype.kind != "f":
        return None
    rest = fmod(xp, a, b)
    quotient = round_(xp, (a - rest) / b) - ((rest != 0) & ((rest < 0) != (b < 0))).astype(a.dtype)
    return xp.where(b == 0, a / b, quotient)


def tanh_derivative(xp: Arrays, g: Array, y: Array) -> Array:
    return g * (1 - y * y)


neg = Elementwise("neg", 1, NUMBERS, "negative", lambda xp, g, y, x: [-g])
abs_ = Elementwise("abs", 1, ANY, "abs", _abs_derivative)
floor = Elementwise("floor", 1, FLOATS, "floor")
round_ = Elementwise("round", 1, FLOATS, "rint")  # a half goes to the even neighbour
sqrt = Elementwise("sqrt", 1, FLOATS, "sqrt", lambda xp, g, y, x: [g / (2 * y)], cycles=10)
exp = Elementwise("exp", 1, FLOATS, "exp", lambda xp, g, y, x: [g * y], cycles=12)
log = Elementwise("log", 1, FLOATS, "log", lambda xp, g, y, x: [g / x], cycles=12)
tanh = Elementwise(
    "tanh", 1, FLOATS, "tanh", lambda xp, g, y, x: [tanh_derivative(xp, g, y)], cycles=12
)
sigmoid = Elementwise(
    "sigmoid", 1, FLOATS, EagerArrays.sigmoid, lambda xp, g, y, x: [g * (1 - y) * y], cycles=12
)

add = Elementwise("add", 2, NUMBERS, "add", lambda xp, g, y, a, b: [g, g])
sub = Elementwise("sub", 2, NUMBERS, "subtract", lambda xp, g, y, a, b: [g, -g])
mul = Elementwise("mul", 2, NUMBERS, "multiply", lambda xp, g, y, a, b: [g * b, g * a])
div = Elementwise(
    "div", 2, FLOATS, "divide", lambda xp, g, y, a, b: [g / b, -g * (y / b)], cycles=10
)
power = Elementwise("pow", 2, NUMBERS, _numpy_power, _power_derivative, _integer_power, 300)
maximum = Elementwise("maximum", 2, NUMBERS, "maximum", _maximum_derivative)
minimum = Elementwise(
    "minimum", 2, NUMBERS, "minimum", lambda xp, g, y, a, b: _maximum_derivative(xp, g, y, b, a)
)
# An integer divided by zero gives zero. `mod` has the divisor's sign, and `fmod` the dividend's.
floordiv = Elementwise("floordiv", 2, NUMBERS, "floor_divide", None, _float_floordiv, 300)
mod = Elementwise(
    "mod", 2, NUMBERS, "remainder", lambda xp, g, y, a, b: [g, -g * (a // b)], _float_mod, 300
)
fmod = Elementwise(
    "fmod", 2, FLOATS, "fmod", lambda xp, g, y, a, b: [g, g * round_(xp, (y - a) / b)], cycles=300
)

not_ = Elementwise("not", 1, BITS, "invert")
and_ = Elementwise("and", 2, BITS, "bitwise_and")
or_ = Elementwise("or", 2, BITS, "bitwise_or")
xor = Elementwise("xor", 2, BITS, "bitwise_xor")
shift_left = Elementwise("shift_left", 2, INTEGERS, "left_shift")
shift_right = Elementwise("shift_right", 2, INTEGERS, "right_shift")

lt = _Comparison("lt", 2, ANY, "less")
le = _Comparison("le", 2, ANY, "less_equal")
eq = _Comparison("eq", 2, ANY, "equal")
ne = _Comparison("ne", 2, ANY, "not_equal")
where = _Where(
    "where", 3, ANY, "where", lambda xp, g, y, c, a, b: [None, xp.where(c, g, 0), xp.where(c, 0, g)]
)

stop_gradient = Elementwise("stop_gradient", 1, ANY, decomposition=lambda xp, x: x)

_ON_BOOLEANS = {add: or_, maximum: or_, mul: and_, minimum: and_}

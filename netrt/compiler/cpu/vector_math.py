"""Mathematical functions on vectors of float32 or float64. LLVM would call libm for each lane.

All are within a few units in the last place, and keep NaN and infinity. Only in float64 do some
still call libm.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from netrt.compiler.cpu.assembly import Value, Variable

# The first two are so short that their multiples are exact, up to the largest angle.
_PARTS_OF_PI = (3.141592502593994, 1.5099578831723193e-07, 1.0780605716316238e-14)
_LARGEST_ANGLE = 1e8
_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041  # its first 192 binary places


class _Format(NamedTuple):
    integer: type
    mantissa_bits: int
    bias: int
    # ln 2 in two parts. The first is short, so that its product with any exponent is exact.
    ln2_high: float
    ln2_low: float
    exp_degree: int
    log_terms: int


_FORMATS = {
    4: _Format(np.int32, 23, 127, 0.693359375, math.log(2) - 0.693359375, 6, 4),
    8: _Format(np.int64, 52, 1023, 6.93147180369123816490e-01, 1.90821492927058770002e-10, 12, 10),
}


def exp(x: Value) -> Value:
    form = _format(x)
    underflow, overflow = -(form.bias + form.mantissa_bits + 2), form.bias + 2
    exponent, fraction = _reduce(
        x.at_least(underflow * math.log(2)).at_most(overflow * math.log(2))
    )
    # In two halves, since the whole power of two may be out of range while the result is not.
    half = exponent >> 1
    return (fraction + 1) * _power_of_two(half, x) * _power_of_two(exponent - half, x)


def sigmoid(x: Value) -> Value:
    form = _format(x)
    # At the upper bound the power of two is infinity, and the result 0.
    bounded = (-x).at_least(-2.0 * form.mantissa_bits).at_most((form.bias + 1) * math.log(2))
    exponent, fraction = _reduce(bounded)
    return x.like(1) / (fraction + 1).multiply_add(_power_of_two(exponent, x), 1)


def tanh(x: Value) -> Value:
    # tanh(x) = e / (e + 2) with e = exp(2x) - 1, which loses nothing near zero.
    magnitude = x.intrinsic("fabs").at_most(_format(x).mantissa_bits / 2)
    exponent, fraction = _reduce(magnitude + magnitude)
    scale = _power_of_two(exponent, x)
    e = fraction.multiply_add(scale, scale - 1)
    return (e / (e + 2)).intrinsic("copysign", x)


def log(x: Value) -> Value:
    form, dtype = _format(x), x.type.dtype
    subnormal = x < 2.0 ** (1 - form.bias)
    normal = subnormal.select(x * 2.0**form.mantissa_bits, x)
    # x = m * 2**exponent with m between sqrt(1/2) and sqrt(2).
    bits = normal.convert("bitcast", form.integer)
    exponent = (
        bits - int(np.array(math.sqrt(0.5), dtype).view(form.integer))
    ) >> form.mantissa_bits
    f = (bits - (exponent << form.mantissa_bits)).convert("bitcast", dtype) - 1
    n = subnormal.select(exponent - form.mantissa_bits, exponent).convert("sitofp", dtype)
    # log(1 + f) = 2 atanh(s), and 2s = f - s*f, which keeps the leading term exact.
    s = f / (f + 2)
    square = s * s
    series = square * _polynomial(square, [2 / (2 * k + 3) for k in range(form.log_terms)])
    result = n.multiply_add(
        form.ln2_high, n.multiply_add(form.ln2_low, s.multiply_add(series - f, f))
    )
    outside = x.equals(0).select(x.like(-math.inf), (x < 0).select(x.like(math.nan), x))
    return ((x > 0) & (x < math.inf)).select(result, outside)


def _format(x: Value) -> _Format:
    return _FORMATS[x.type.dtype.itemsize]


def _reduce(x: Value) -> tuple[Value, Value]:
    """The integer n and the fraction f for which exp(x) = 2**n * (1 + f)."""
    form = _format(x)
    # Adding this number rounds to an integer, which then sits in the low bits.
    shifter = 1.5 * 2.0**form.mantissa_bits
    shifted = x.multiply_add(1 / math.log(2), shifter)
    n = shifted - shifter
    r = n.multiply_add(-form.ln2_low, n.multiply_add(-form.ln2_high, x))
    exponent = shifted.convert("bitcast", form.integer) - x.like(shifter).convert(
        "bitcast", form.integer
    )
    return exponent, (r * r).multiply_add(_polynomial(r, _exp_coefficients(form.exp_degree)), r)


@functools.cache
def _exp_coefficients(degree: int) -> list[float]:
    """Of P in exp(r) = 1 + r + r**2 P(r). Truncating in Chebyshev's basis saves Taylor a term."""
    reach = math.log(2) / 2
    taylor = Polynomial([1 / math.factorial(k) for k in range(2, degree + 6)])
    economised = taylor.convert(domain=[-reach, reach], kind=Chebyshev).truncate(degree - 1)
    return [float(x) for x in economised.convert(kind=Polynomial).coef]


def _power_of_two(exponent: Value, like: Value) -> Value:
    form = _format(like)
    return ((exponent + form.bias) << form.mantissa_bits).convert("bitcast", like.type.dtype)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def sin(x: Value) -> Value:
    return _wave(x, 0, "sin")


def cos(x: Value) -> Value:
    return _wave(x, 0.5, "cos")


def _wave(x: Value, phase: float, name: str) -> Value:
    """sin(x + phase * pi). A huge x needs more digits of pi."""
    is_single, is_huge = x.type.dtype == np.float32, x.intrinsic("fabs") > _LARGEST_ANGLE
    angle = x
    if is_single:
        reduced = Variable(wide := x.convert("fpext", np.float64))
        with x.function.when(is_huge.any()):
            reduced.set(is_huge.select(_without_turns(wide), wide))
        angle = reduced.get()
    half_turns = angle.multiply_add(1 / math.pi, phase + 0.5).intrinsic("floor")
    for part in _PARTS_OF_PI:
        angle = angle - (half_turns - phase) * part
    square, series = angle * angle, angle.like(0)
    for power in range(13 if is_single else 21, 0, -2):
        series = series.multiply_add(square, (-1) ** (power // 2) / math.factorial(power))
    is_odd = half_turns.differs((half_turns * 0.5).intrinsic("floor") * 2)
    y = is_odd.select(-angle, angle) * series
    if is_single:
        return y.convert("fptrunc", np.float32)
    result = Variable(y)
    with x.function.when(is_huge.any()):
        result.set(is_huge.select(x.intrinsic(name), result.get()))
    return result.get()


def _without_turns(x: Value) -> Value:
    """Of a widened float32, whose product with 24 binary places of 1 / 2 pi is exact."""
    turns = x.like(0)
    for place in range(24, 193, 24):
        part = x * ((_TWO_OVER_PI >> 192 - place & 0xFFFFFF) * 2.0 ** -(place + 2))
        turns = turns + (part - part.intrinsic("rint"))
        turns = turns - turns.intrinsic("rint")
    return turns * math.tau


def power(base: Value, exponent: Value) -> Value:
    if base.type.dtype != np.float32:
        return base.intrinsic("pow", exponent)
    x, y = (each.convert("fpext", np.float64) for each in (base, exponent))
    magnitude = x.intrinsic("fabs")
    is_one = (
        y.equals(0) | x.equals(1) | (magnitude.equals(1) & y.intrinsic("fabs").equals(math.inf))
    )
    result = is_one.select(x.like(1), exp(y * log(magnitude)))
    is_whole = y.intrinsic("floor").equals(y)
    is_odd = is_whole & (y * 0.5).intrinsic("floor").differs(y * 0.5)
    result = is_odd.select(result.intrinsic("copysign", x), result)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return is_complex.select(x.like(math.nan), result).convert("fptrunc", np.float32)


def fmod(dividend: Value, divisor: Value) -> Value:
    """By long division, each step of which is exact."""
    if is_single := dividend.type.dtype == np.float32:  # so that nothing is subnormal
        dividend, divisor = (x.convert("fpext", np.float64) for x in (dividend, divisor))
    function, x, y = dividend.function, dividend.intrinsic("fabs"), divisor.intrinsic("fabs")
    is_valid = (x < math.inf) & (y > 0)
    y = is_valid.select(y, math.inf)
    rest, multiple = Variable(is_valid.select(x, math.nan)), Variable(y)
    for factor in 2.0**32, 2.0:
        with function.forever() as large_enough:
            fits = (larger := multiple.get() * factor) <= rest.get()
            function.jump_if(~fits.any(), large_enough)
            multiple.set(fits.select(larger, multiple.get()))
    with function.forever() as divided:
        now, part = rest.get(), multiple.get()
        rest.set(now := (now >= part).select(now - part, now))
        function.jump_if(~((now >= y) & (part > y)).any(), divided)
        multiple.set((part > y).select(part * 0.5, part))
    result = rest.get().intrinsic("copysign", dividend)
    return result.convert("fptrunc", np.float32) if is_single else result

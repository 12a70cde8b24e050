"""Quantized operators, ONNX's and those that ONNX Runtime's quantizer leaves.

Products are of int16, from which the zero points are taken, and are summed exactly in int32.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.composites.normalization import softmax
from netrt.onnx.reading.operators import elementwise, recurrent, reductions, windows
from netrt.onnx.reading.operators.linear import product
from netrt.onnx.reading.operators.windows import Geometry
from netrt.onnx.reading.table import Operation, Value, along, axis_of, dtype_of, rule

_MICROSOFT = "com.microsoft."


def _spread(xp: Arrays, numbers: Array, x: Array, axis: int, block_size: int) -> Array:
    """Scales or zero points, for the whole of x, for each place on an axis, or for blocks of it."""
    if not block_size:
        return (
            numbers.reshape(()) if numbers.size == 1 else along(numbers, axis_of(x, axis), x.ndim)
        )
    axis = axis_of(x, axis)
    outer, count, inner = numbers.shape[:axis], numbers.shape[axis], numbers.shape[axis + 1 :]
    blocks = xp.broadcast_to(
        numbers.reshape((*outer, count, 1, *inner)), (*outer, count, block_size, *inner)
    )
    return p.narrow(
        xp, blocks.reshape((*outer, count * block_size, *inner)), axis, 0, x.shape[axis]
    )


def _rounded(xp: Arrays, x: Array, zero: Array) -> Array:
    """To the type of the zero point, and saturated."""
    limits = np.iinfo(zero.dtype)
    shifted = p.round_(xp, p.widened(x)) + zero.astype(np.float32)
    return xp.minimum(xp.maximum(shifted, limits.min), limits.max).astype(zero.dtype)


@rule("QuantizeLinear", f"{_MICROSOFT}QuantizeLinear")
def quantize(
    op: Operation,
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    xp, dtype = op.xp, dtype_of(precision) if precision else scale.dtype
    if zero is None:
        zero = xp.full(scale.shape, 0, dtype_of(output_dtype) if output_dtype else np.uint8)
    scale, zero = (_spread(xp, each, x, axis, block_size) for each in (scale, zero))
    return _rounded(xp, x.astype(dtype) / scale.astype(dtype), zero)


@rule("DequantizeLinear", f"{_MICROSOFT}DequantizeLinear")
def dequantize(
    op: Operation,
    x: Value,
    scale: Array,
    zero: Value = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    y = elementwise.as_type(op, x, p.FLOAT32)
    if zero is not None:
        y = y - _spread(op.xp, elementwise.as_type(op, zero, p.FLOAT32), y, axis, block_size)
    y = y * _spread(op.xp, scale, y, axis, block_size).astype(np.float32)
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@rule("DynamicQuantizeLinear")
def dynamic_quantize(op: Operation, x: Array) -> list[Array]:
    xp = op.xp
    low, high = xp.minimum(xp.min(x), 0), xp.maximum(xp.max(x), 0)
    scale = xp.where(low == high, 1, (high - low) / 255)
    zero = _rounded(xp, -low / scale, xp.full((), 0, np.uint8))
    return [_rounded(xp, x / scale, zero), scale, zero]


def _centered(x: Array, zero: Array | None, axis: int = -1) -> Array:
    """A vector of zero points goes along the axis."""
    if x.dtype not in (np.int8, np.uint8):
        raise Error(f"expected 8-bit integers, got {x.dtype}")
    return x.astype(np.int16) if zero is None else x.astype(np.int16) - _on(zero, x, axis)


def _on(numbers: Array, x: Array, axis: int) -> Array:
    return along(numbers, axis % x.ndim, x.ndim) if numbers.ndim == 1 else numbers


@rule("MatMulInteger")
def matmul_integer(
    op: Operation, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return product(op.xp, _centered(a, a_zero, -2), _centered(b, b_zero), p.INT32)


@rule("ConvInteger", attributes=Geometry._fields)
def conv_integer(
    op: Operation,
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    *,
    group: int = 1,
    **others: Any,
) -> Array:
    images, filters = _centered(x, x_zero), _centered(w, w_zero, 0)
    return windows.convolved(op.xp, images, filters, group, Geometry(**others))


def _rescaled(sums: Array, *scales: Array) -> Array:
    y = sums.astype(np.float32)
    first, second, *result = (scale.astype(np.float32) for scale in scales)
    return y * (first * second / result[0] if result else first * second)


@rule("QLinearMatMul")
def qlinear_matmul(op: Operation, *operands: Array) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    sums = matmul_integer(op, a, b, a_zero, b_zero)
    return _rounded(op.xp, _rescaled(sums, _on(a_scale, a, -2), b_scale, scale), zero)


@rule("QLinearConv", attributes=("group", *Geometry._fields))
def qlinear_conv(op: Operation, *operands: Array, **others: Any) -> Array:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    sums = conv_integer(op, x, w, x_zero, w_zero, **others)
    sums = sums + along(bias[0], 1, x.ndim) if bias else sums
    return _rounded(op.xp, _rescaled(sums, x_scale, _on(w_scale, x, 1), scale), zero)


@rule(f"{_MICROSOFT}MatMulIntegerToFloat")
def matmul_integer_to_float(
    op: Operation,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    y = _rescaled(matmul_integer(op, a, b, a_zero, b_zero), a_scale, b_scale).astype(a_scale.dtype)
    return y if bias is None else y + bias


@rule(f"{_MICROSOFT}DynamicQuantizeMatMul")
def dynamic_matmul(
    op: Operation,
    a: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    rows, scale, zero = dynamic_quantize(op, a)
    return matmul_integer_to_float(op, rows, b, scale, b_scale, zero, b_zero, bias)


def _filled(operands: tuple[Any, ...], count: int) -> list[Any]:
    """With None for the omitted ones at the end."""
    return [*operands, *[None] * (count - len(operands))]


@rule(f"{_MICROSOFT}QGemm")
def qgemm(
    op: Operation, *operands: Any, alpha: float = 1.0, trans_a: int = 0, trans_b: int = 0
) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = _filled(operands, 9)
    sums = matmul_integer(op, a.T if trans_a else a, b.T if trans_b else b, a_zero, b_zero)
    y = _rescaled(sums if bias is None else sums + bias, a_scale * alpha, b_scale)
    return y if scale is None else quantize(op, y, scale, zero)


@rule(f"{_MICROSOFT}DynamicQuantizeLSTM", attributes=recurrent.Layer._fields)
def dynamic_lstm(
    op: Operation,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: Value,
    *operands: Any,
    input_forget: int = 0,
    **others: Any,
) -> list[Array]:
    """Its weights are transposed. The input, and each step's state, are quantized as they come."""
    initial_h, initial_c, peepholes, w_scale, w_zero, r_scale, r_zero = operands
    layer, biases = recurrent.Layer(**others), recurrent.both_biases(bias)

    def project(x: Array, side: int) -> Array:
        own = None if biases is None else biases[side]
        return dynamic_matmul(op, x, w[side], w_scale[side], w_zero[side], own)

    def recur(h: Array, side: int) -> Array:
        return dynamic_matmul(op, h, r[side], r_scale[side], r_zero[side])

    cells = recurrent.lstm_cells(op, layer, recur, peepholes, input_forget)
    return layer.run(op, x, lengths, [initial_h, initial_c], r.shape[1], project, cells)


def _in_floats(name: str, function: Callable[..., Array], *attributes: str) -> None:
    """Its operands are threes of values, scale and zero point, and then the result's last two."""

    @rule(f"{_MICROSOFT}QLinear{name}", attributes=attributes)
    def apply(op: Operation, *operands: Any, channels_last: int = 0, **others: Any) -> Array:
        *given, scale, zero = _filled(operands, len(operands) // 3 * 3 + 2)
        floats = [dequantize(op, *given[i : i + 3]) for i in range(0, len(given), 3)]
        last = floats[0].ndim - 1
        if channels_last:
            y = p.move_axis(function(op, p.move_axis(floats[0], last, 1), **others), 1, last)
        else:
            y = function(op, *floats, **others)
        return quantize(op, y, scale, op.xp.full((), 0, given[0].dtype) if zero is None else zero)


def _softmax(op: Operation, x: Array, axis: int = -1, opset: int = 13) -> Array:
    first = axis_of(x, axis)
    return softmax(op.xp, x, tuple(range(first, x.ndim)) if opset < 13 else (first,))


_in_floats("Add", lambda op, a, b: a + b)
_in_floats("Mul", lambda op, a, b: a * b)
_in_floats("Sigmoid", lambda op, x: op.xp.sigmoid(x))
_in_floats("LeakyRelu", elementwise.leaky_relu, "alpha")
_in_floats("Softmax", _softmax, "axis", "opset")
_in_floats("GlobalAveragePool", reductions.global_pool)
_in_floats("AveragePool", windows.average_pool, "count_include_pad", *Geometry._fields)


@rule(f"{_MICROSOFT}QLinearConcat")
def qlinear_concat(op: Operation, scale: Array, zero: Array, *operands: Array, axis: int) -> Array:
    parts = [dequantize(op, *operands[i : i + 3]) for i in range(0, len(operands), 3)]
    return quantize(op, op.xp.concatenate(parts, axis), scale, zero)


@rule(f"{_MICROSOFT}QLinearWhere")
def qlinear_where(op: Operation, condition: Array, *operands: Array) -> Array:
    x, y = (dequantize(op, *operands[i : i + 3]) for i in (0, 3))
    return quantize(op, op.xp.where(condition, x, y), *operands[6:])

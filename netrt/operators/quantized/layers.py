"""Layers on quantized images, which have their channels last.

They round in fixed point as Caffe2's kernels for phones do, so the bytes are the same.
"""

import math
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.operators.dtypes import as_int64
from netrt.operators.nn.convolution import convolution_operands
from netrt.operators.nn.images import Geometry, channels_last
from netrt.operators.nn.pooling import Pool, max_pool, window_sums
from netrt.operators.nn.resampling import Scaling, resize_nearest
from netrt.operators.quantized.tensors import Quantization, Quantized, quantized
from netrt.operators.registry import no_gradient, operator
from netrt.operators.shapes import as_matrix, expect_shape

_f32 = np.float32
_KEPT = "Y_scale", "Y_zero_point"  # where the result's are the input's


def _rounded(xp: Arrays, x: Array, shift: int) -> Array:
    """x / 2**shift, with halves away from zero."""
    return (x + ((1 << shift >> 1) - (x < 0).astype(x.dtype) * (shift > 0))) >> shift


def _fixed_point(ratio: Any, bits: int) -> tuple[int, int]:
    """The integer m of so many bits, and the shift s, for which a float32 is m / 2**s."""
    if not 2**-32 <= ratio < 256:
        raise Error(f"expected scales whose ratio is from 2**-32 to 256, got {ratio}")
    fraction, exponent = math.frexp(ratio)
    return round(fraction * 2**bits), bits - exponent


def _requantized(
    xp: Arrays, sums: Array, x: Quantized, w: Quantized, result: Quantization
) -> Array:
    multiplier, shift = _fixed_point(_f32(x.scale) * _f32(w.scale) / _f32(result.Y_scale), 31)
    if shift < 31:
        return _rounded(xp, as_int64(sums) * multiplier, shift)
    return _rounded(xp, (as_int64(sums) * multiplier + (1 << 30)) >> 31, shift - 31)


def _bias(b: Any, count: int) -> Array:
    expect_shape("a bias", data := quantized("the bias", b, np.int32).data, [count])
    return data


def _last(order: Any) -> Any:
    if order.order != "NHWC":
        raise Error("expected order='NHWC'")
    return order


def _register(relu: bool) -> None:
    def convolution(
        xp: Arrays, x: Any, w: Any, b: Any, *, group: int = 1, geometry: Geometry, y: Quantization
    ) -> Quantized:
        centered = quantized("X", x).centered(), quantized("W", w).centered()
        images, filters, windows = convolution_operands(*centered, group, _last(geometry))
        sums = channels_last(p.Convolve(tuple(windows), group)(xp, images, filters))
        return y.saturated(xp, _requantized(xp, sums + _bias(b, filters.shape[0]), x, w, y), relu)

    def add(xp: Arrays, a: Any, b: Any, *, y: Quantization) -> Quantized:
        expect_shape("B", quantized("B", b).data, quantized("A", a).data.shape)
        ratios = [_f32(x.scale) / _f32(y.Y_scale) for x in (a, b)]
        _, shift = _fixed_point(max(ratios), 22)
        first, second = (
            as_int64(x.centered()) * round(float(ratio) * 2**shift)
            for x, ratio in zip((a, b), ratios, strict=True)
        )
        return y.saturated(xp, _rounded(xp, first + second, shift), relu)

    def average_pool(xp: Arrays, x: Any, *, pool: Pool, y: Quantization) -> Quantized:
        images, windows = _last(pool).over(quantized("X", x).centered().astype(np.float32))
        count = math.prod(images.shape[2:] if windows is None else [w.kernel for w in windows])
        sums = as_int64(channels_last(window_sums(xp, images, windows)))
        multiplier, shift = _fixed_point(_f32(x.scale) / (_f32(y.Y_scale) * int(count or 1)), 24)
        return y.saturated(xp, _rounded(xp, sums * multiplier, shift), relu)

    def maximum_pool(xp: Arrays, x: Any, *, pool: Pool) -> Quantized:
        steps = max_pool(xp, quantized("X", x).centered().astype(np.float32), pool=_last(pool))
        return Quantization(x.scale, x.zero_point).saturated(xp, steps, relu)

    for name, function, ignored, doc in [
        ("Conv", convolution, (), "Conv, with a bias in the product of X's and W's scales"),
        ("Add", add, (), "The sum of two blobs of one shape"),
        ("Sum", add, (), "The sum of two blobs of one shape"),
        ("AveragePool", average_pool, (), "The mean of each window, padding included"),
        ("MaxPool", maximum_pool, _KEPT, "The maximum of each window"),
    ]:
        function.__doc__ = f"{doc}{', and no less than zero' * relu}."
        operator(name := f"Int8{name}{'Relu' * relu}", ignores=ignored)(function)  # type: ignore[type-var]
        no_gradient(name)


_register(relu=False)
_register(relu=True)


@operator("Int8FC")
def fully_connected(xp: Arrays, x: Any, w: Any, b: Any, *, y: Quantization) -> Quantized:
    """X [M, K] times the transpose of W [N, K], plus a bias in the product of their scales."""
    rows, weights = (as_matrix(quantized(*each).centered(), 1) for each in (("X", x), ("W", w)))
    expect_shape("X", rows, (rows.shape[0], weights.shape[1]))
    sums = p.Matmul(p.INT32)(xp, rows, weights.T)
    return y.saturated(xp, _requantized(xp, sums + _bias(b, weights.shape[0]), x, w, y))


@operator("Int8Relu", ignores=_KEPT)
def rectify(xp: Arrays, x: Any) -> Quantized:
    """No less than zero."""
    return Quantized(xp.maximum(quantized("X", x).data, x.zero_point), x.scale, x.zero_point)


@operator("Int8ResizeNearest", ignores=(*_KEPT, "order"))
def resize(xp: Arrays, x: Any, *, height_scale: float = 1.0, width_scale: float = 1.0) -> Quantized:
    """ResizeNearest."""
    scaling = Scaling("NHWC", height_scale, width_scale)
    data = resize_nearest(xp, quantized("X", x).data, scaling=scaling)
    return Quantized(data, x.scale, x.zero_point)


@operator("Int8Softmax")
def softmax(xp: Arrays, x: Any, *, y: Quantization) -> Quantized:
    """Softmax over all axes but the first, in steps of 1/256."""
    if (y.Y_scale, y.Y_zero_point) != (1 / 256, 0):
        raise Error("expected a Y_scale of 1/256, and a Y_zero_point of 0")
    rows = as_int64(as_matrix(quantized("X", x).data, 1))
    largest = min((2**32 - 1) / int(rows.shape[1] or 1), 2**23 - 1)
    table = xp.constant(np.rint(np.exp(-np.arange(256) * x.scale) * largest), np.int64)
    powers = xp.take(table, xp.max(rows, 1, keepdims=True) - rows)
    total = xp.sum(powers, 1, keepdims=True)
    return y.saturated(xp, ((powers * 256 + (total >> 1)) // total).reshape(x.data.shape))


no_gradient("Int8FC", "Int8Relu", "Int8ResizeNearest", "Int8Softmax")

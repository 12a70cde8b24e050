"""Quantized blobs, and making them of floats or of given numbers."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.pytree import PyTree
from netrt.operators.dtypes import expect_kind
from netrt.operators.registry import no_gradient, operator

FILLS = "Int8GivenTensorFill", "Int8GivenIntTensorFill"


@dataclass(frozen=True, eq=False)
class Quantized(PyTree):
    """It stands for `scale * (data - zero_point)`. The data is uint8, or for a bias int32."""

    data: Array
    scale: float
    zero_point: int

    def __str__(self) -> str:
        about = f"{self.data.dtype}{list(self.data.shape)}"
        return f"{about}, quantized with scale {self.scale:g} and zero point {self.zero_point}"

    @property
    def layout(self) -> Hashable:
        return Quantized, self.scale, self.zero_point

    def arrays(self) -> list[Array]:
        return [self.data]

    def with_arrays(self, arrays: Iterator[Array]) -> "Quantized":
        return Quantized(next(arrays), self.scale, self.zero_point)

    def centered(self) -> Array:
        return self.data.astype(np.int16) - self.zero_point


def quantized(what: str, x: Any, dtype: type = np.uint8) -> Quantized:
    if not isinstance(x, Quantized) or x.data.dtype != dtype:
        raise Error(f"expected {what} as a quantized blob of {np.dtype(dtype)}")
    return x


@dataclass(frozen=True)
class Quantization:
    """That of the result."""

    Y_scale: float = 1.0
    Y_zero_point: int = 0

    def __post_init__(self) -> None:
        if not (0 < self.Y_scale < math.inf and 0 <= self.Y_zero_point <= 255):
            raise Error("expected a positive Y_scale, and a Y_zero_point from 0 to 255")

    def of(self, data: Array) -> Quantized:
        return Quantized(data, self.Y_scale, self.Y_zero_point)

    def saturated(self, xp: Arrays, steps: Array, relu: bool = False) -> Quantized:
        """From a whole number of steps of the scale."""
        data = xp.maximum(steps + self.Y_zero_point, self.Y_zero_point * relu)
        return self.of(xp.minimum(data, 255).astype(np.uint8))


def _shaped(xp: Arrays, values: Any, shape: Shape) -> Array:
    if min(shape, default=0) < 0 or math.prod(shape) != values.size:
        raise Error(f"expected values for the shape {list(shape)}, got {values.size}")
    return xp.constant(values.reshape(shape), values.dtype)


@operator(FILLS[0])
def given_bytes(
    xp: Arrays, *, values: bytes = b"", shape: Shape = (), result: Quantization
) -> Quantized:
    """A quantized blob of the bytes in the string `values`."""
    return result.of(_shaped(xp, np.frombuffer(values, np.uint8), shape))


@operator(FILLS[1])
def given_integers(
    xp: Arrays, *, values: tuple[int, ...] = (), shape: Shape = (), result: Quantization
) -> Quantized:
    """A quantized blob of int32, as a bias is."""
    return result.of(_shaped(xp, np.array(values, np.int64).astype(np.int32), shape))


@operator("Int8Quantize")
def quantize(xp: Arrays, x: Array, *, result: Quantization) -> Quantized:
    """The nearest bytes. Of two, the even step is taken."""
    expect_kind("floats", x)
    steps = p.round_(xp, x.astype(np.float32) * float(1 / np.float32(result.Y_scale)))
    return result.saturated(xp, xp.where(steps == steps, steps, 0))


@operator("Int8Dequantize")
def dequantize(xp: Arrays, x: Any) -> Array:
    """The float32 numbers that a quantized blob stands for."""
    return quantized("X", x).centered().astype(np.float32) * x.scale  # type: ignore[no-any-return]


no_gradient(*FILLS, "Int8Quantize", "Int8Dequantize")

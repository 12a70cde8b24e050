"""Operators that make an array: of a constant, of given values, or of random numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Operand, Shape
from netrt.devices.device import HOST, moved
from netrt.errors import Error
from netrt.formats.arguments import argument_array
from netrt.formats.tensors import dtype_of
from netrt.ir.primitives import sin
from netrt.operators.context import Context
from netrt.operators.dtypes import as_scalar, expect_kind
from netrt.operators.registry import no_gradient, operator
from netrt.proto import Argument


@dataclass(frozen=True)
class Filled:
    """The array to fill has `shape`, or the first input's shape and then `extra_shape`.

    With `input_as_shape` that input holds the extents instead.
    """

    shape: int | tuple[int, ...] = ()
    extra_shape: tuple[int, ...] = ()
    input_as_shape: bool = False

    def extents(self, xp: Arrays, like: Array | None) -> Shape:
        if isinstance(self.shape, int):
            raise Error(f"expected a list as the argument `shape`, got {self.shape}")
        if like is None:
            if self.extra_shape or self.input_as_shape:
                raise Error("expected an input along with `extra_shape` or `input_as_shape`")
            shape = self.shape
        elif self.shape:
            raise Error("expected either the argument `shape` or an input, got both")
        else:
            shape = (xp.to_extents(like) if self.input_as_shape else like.shape) + self.extra_shape
        if any(extent < 0 for extent in shape):
            raise Error(f"expected a shape without negative extents, got {list(shape)}")
        return shape


def _float_type(like: Array | None) -> np.dtype[Any]:
    """float32, unless the input is float64: a float64 net's gradients and moments start here."""
    return np.dtype(np.float64 if like is not None and like.dtype == np.float64 else np.float32)


def _elements(values: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An argument's values as a vector, if the type can hold them."""
    if isinstance(values, Argument):
        values = argument_array(values)
    listed = values if isinstance(values, list | np.ndarray) else [values]
    if len(listed) and not isinstance(listed[0], bytes if dtype.hasobject else Real):
        raise Error(f"expected {'strings' if dtype.hasobject else 'numbers'} to fill with")
    exact = np.asarray(listed, dtype=object if dtype.hasobject else None)
    elements = exact.astype(dtype, copy=False)
    if dtype.kind in "iu" and (elements != exact).any():
        raise Error(f"expected values that fit {dtype}, got {exact[elements != exact][0]}")
    return elements


def _element(value: Any, dtype: np.dtype[Any]) -> Any:
    elements = _elements(value, dtype)
    if elements.size != 1:
        raise Error(f"expected one value, got {elements.size}")
    return elements.item()


def _fill_type(value: Any, dtype: int | None, for_floats: np.dtype[Any]) -> np.dtype[Any]:
    if dtype is not None:
        return dtype_of(dtype)
    return np.dtype(np.int64) if isinstance(value, int) else for_floats


@operator("ConstantFill", mixed_floats=True, any_device=(0,))
def constant_fill(
    xp: Arrays,
    like: Array | None = None,
    given: Array | None = None,
    *,
    value: Any = 0.0,
    dtype: int | None = None,
    target: Filled,
    context: Context,
) -> Array:
    """An array full of `value`, or of the second input's element.

    Without `dtype`, an integer gives int64 and a float gives float32, or float64 like the input. In
    a backward pass it is float16 like the input too, since a gradient has its blob's type.
    """
    shape = target.extents(xp, like)
    is_half = context.op.is_gradient_op and like is not None and like.dtype == np.float16
    element_type = _fill_type(value, dtype, np.dtype(np.float16) if is_half else _float_type(like))
    if given is not None:
        return xp.broadcast_to(as_scalar("the value", given).astype(element_type), shape)
    return xp.full(shape, _element(value, element_type), element_type)


@operator("DiagonalFill", any_device=(0,))
def diagonal_fill(
    xp: Arrays,
    like: Array | None = None,
    *,
    value: Any = 0.0,
    dtype: int | None = None,
    target: Filled,
) -> Array:
    """Zeros, with `value` where all indices are equal. In a tall matrix the diagonal recurs."""
    shape = target.extents(xp, like)
    if len(shape) < 2 or (len(shape) > 2 and any(extent != shape[0] for extent in shape)):
        raise Error(f"expected a matrix, or more axes of one extent, got shape {list(shape)}")
    element_type = _fill_type(value, dtype, _float_type(like))
    step = sum(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    on_diagonal = (xp.arange(math.prod(shape), np.int64) % step == 0).reshape(shape)
    diagonal = xp.full((), _element(value, element_type), element_type)
    return xp.where(on_diagonal, diagonal, xp.full((), 0, element_type))


@operator("Range", inputs=(1, 3), traceable=False, mixed_floats=True, any_device=(0, 1, 2))
def evenly_spaced(xp: Arrays, *limits: Array) -> Array:
    """From (stop), (start, stop) or (start, stop, step): the numbers from start to before stop."""
    expect_kind("numbers", *limits)
    numbers = [moved(as_scalar("a limit", limit), HOST).item() for limit in limits]
    start, stop, step = [*([0] if len(numbers) == 1 else []), *numbers, 1][:3]
    if step == 0:
        raise Error("Step size cannot be 0")  # the words that Caffe2's programs look for
    dtype = limits[0].dtype
    count = math.ceil((stop - start) / step) if dtype.kind == "f" else -((start - stop) // step)
    exact = xp.arange(max(int(count), 0), np.float64 if dtype.kind == "f" else np.int64)
    return (exact * step + start).astype(dtype)


@operator("ZerosLike")
def zeros_like(xp: Arrays, x: Array) -> Array:
    """Zeros of X's shape and type. Caffe2 cannot run it on a CPU, so rules emit ConstantFill."""
    return xp.full(x.shape, 0, x.dtype)


def _given(xp: Arrays, elements: NDArray[Any], shape: Shape) -> Array:
    if elements.size != math.prod(shape):
        raise Error(f"{elements.size} values do not fill the shape {list(shape)}")
    return xp.constant(elements, elements.dtype).reshape(shape)


@operator("GivenTensorFill", any_device=(0,))
def given_tensor_fill(
    xp: Arrays, like: Array | None = None, *, values: Argument, dtype: int = 1, target: Filled
) -> Array:
    """An array of `values`, in the type `dtype`: float32 by default."""
    return _given(xp, _elements(values, dtype_of(dtype)), target.extents(xp, like))


_GIVEN_TYPES: dict[str, DTypeLike] = {
    "GivenTensorBoolFill": np.bool_,
    "GivenTensorDoubleFill": np.float64,
    "GivenTensorInt16Fill": np.int16,
    "GivenTensorInt64Fill": np.int64,
    "GivenTensorIntFill": np.int32,
    "GivenTensorStringFill": object,
}


def _register_given(name: str, dtype: np.dtype[Any]) -> None:
    def fill(xp: Arrays, like: Array | None = None, *, values: Argument, target: Filled) -> Array:
        return _given(xp, _elements(values, dtype), target.extents(xp, like))

    fill.__doc__ = f"An array of `values`, as {'strings' if dtype.hasobject else dtype}."
    text = dtype.hasobject
    operator(name, ignores=("dtype",), traceable=not text, any_device=(0,), on_host=text)(fill)


for _name, _dtype in _GIVEN_TYPES.items():
    _register_given(_name, np.dtype(_dtype))


@operator("GivenTensorByteStringToUInt8Fill", ignores=("dtype",), any_device=(0,))
def given_bytes_fill(
    xp: Arrays, like: Array | None = None, *, values: tuple[bytes, ...], target: Filled
) -> Array:
    """The bytes of the string in `values`, as uint8."""
    return _given(xp, np.frombuffer(b"".join(values), np.uint8), target.extents(xp, like))


def _range(
    xp: Arrays, inputs: Sequence[Array], low: float, high: float, target: Filled, dtype: DTypeLike
) -> tuple[Shape, Operand, Operand]:
    """The shape and limits of a uniform fill. Inputs with max < min ask for no rows."""
    shape = target.extents(xp, inputs[0] if inputs else None)
    if len(inputs) < 2:
        if not low <= high:
            raise Error(f"expected min <= max, got {low} and {high}")
        return shape, low, high
    if len(inputs) != 3:
        raise Error("expected both min and max as inputs, or neither")
    expect_kind("numbers", *inputs[1:])
    least, most = (as_scalar("a limit", limit).astype(dtype) for limit in inputs[1:])
    return shape if xp.assume(least <= most) else (0, *shape[1:]), least, most


@operator("UniformFill", inputs=(0, 3), random=True, mixed_floats=True, any_device=(0,))
def uniform_fill(
    xp: Arrays,
    *inputs: Array,
    min_: float = 0.0,
    max_: float = 1.0,
    target: Filled,
    context: Context,
) -> Array:
    """Floats drawn evenly from `min` to `max`, which may be the second and third input."""
    dtype = _float_type(inputs[0] if inputs else None)
    shape, low, high = _range(xp, inputs, min_, max_, target, dtype)
    return xp.minimum(context.uniform(shape, dtype) * (high - low) + low, high)


@operator("UniformIntFill", inputs=(0, 3), random=True, any_device=(0,))
def uniform_int_fill(
    xp: Arrays, *inputs: Array, min_: int = 0, max_: int = 1, target: Filled, context: Context
) -> Array:
    """int32 drawn evenly from `min` to `max` inclusive, which may be the second and third input."""
    _elements([min_, max_], np.dtype(np.int32))
    shape, low, high = _range(xp, inputs, min_, max_, target, np.float64)
    return (xp.floor(context.uniform(shape, np.float64) * (high - low + 1)) + low).astype(np.int32)


def _normal(xp: Arrays, context: Context, shape: Shape, dtype: DTypeLike) -> Array:
    """The Box-Muller transform; half a turn gives every sine."""
    radius = xp.sqrt(-2 * xp.log1p(-context.uniform(shape, dtype)))
    return radius * sin(xp, (context.uniform(shape, dtype) - 0.5) * math.pi)


@operator("GaussianFill", random=True, any_device=(0,))
def gaussian_fill(
    xp: Arrays,
    like: Array | None = None,
    *,
    mean: float = 0.0,
    std: float = 1.0,
    target: Filled,
    context: Context,
) -> Array:
    """Floats drawn from a normal distribution."""
    if not std >= 0:
        raise Error(f"expected a standard deviation that is not negative, got {std}")
    return _normal(xp, context, target.extents(xp, like), _float_type(like)) * std + mean


def _fan(xp: Arrays, shape: Shape, without: int, dtype: DTypeLike) -> Array:
    """The number of weights for each index on one axis."""
    if len(shape) <= without:
        raise Error(f"expected a shape of {without + 1} or more axes, got {list(shape)}")
    return xp.from_extents([math.prod(shape[:without] + shape[without + 1 :])], dtype).reshape(())


@operator("XavierFill", random=True, any_device=(0,))
def xavier_fill(
    xp: Arrays, like: Array | None = None, *, target: Filled, context: Context
) -> Array:
    """Uniform floats with variance 1 / fan-in, the size of all axes but the first."""
    shape, dtype = target.extents(xp, like), _float_type(like)
    return (2 * context.uniform(shape, dtype) - 1) * xp.sqrt(3 / _fan(xp, shape, 0, dtype))


@operator("MSRAFill", random=True, any_device=(0,))
def msra_fill(xp: Arrays, like: Array | None = None, *, target: Filled, context: Context) -> Array:
    """Normal floats with variance 2 / fan-out, the size of all axes but the second."""
    shape, dtype = target.extents(xp, like), _float_type(like)
    return _normal(xp, context, shape, dtype) * xp.sqrt(2 / _fan(xp, shape, 1, dtype))


no_gradient(*_GIVEN_TYPES, "GivenTensorFill", "GivenTensorByteStringToUInt8Fill")
no_gradient("ConstantFill", "DiagonalFill", "Range", "ZerosLike")
no_gradient("UniformFill", "UniformIntFill", "GaussianFill", "XavierFill", "MSRAFill")

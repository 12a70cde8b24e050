"""Conversions between element types."""

import numpy as np

from netrt.devices import Array, Arrays
from netrt.errors import Error, did_you_mean
from netrt.formats.tensors import dtype_of
from netrt.ir import primitives as p
from netrt.operators.backward import Backward
from netrt.operators.dtypes import expect_kind
from netrt.operators.registry import gradient, operator
from netrt.proto import TensorProto


def _data_type(given: int | str | bytes) -> int:
    """A `TensorProto.DataType`, from its number or its name."""
    if isinstance(given, int):
        return given
    name = (given.decode(errors="replace") if isinstance(given, bytes) else given).upper()
    known = dict(TensorProto.DataType.items())
    if name not in known:
        raise Error(f"unknown data type {name!r}{did_you_mean(name, known)}")
    return int(known[name])


@operator("Cast", ignores=("from_type",))
def cast(xp: Arrays, x: Array, *, to: int | str = TensorProto.FLOAT) -> Array:
    """X in the type `to`. Only the gradient needs `from_type`."""
    dtype = dtype_of(_data_type(to))
    if np.dtype(object) in (dtype, x.dtype):
        raise Error("casts to and from strings are not implemented")
    return x.astype(dtype)


@gradient("Cast")
def _(g: Backward) -> None:
    source, target = g.argument("from_type"), g.argument("to", TensorProto.FLOAT)
    if source is None:
        raise Error(
            f"the gradient of Cast needs the type of {g.x[0]!r} as the argument `from_type`; "
            "where no gradient is wanted, put StopGradient after the Cast"
        )
    g.emit("Cast", [g.dy()], [g.dx()], to=_data_type(source), from_type=_data_type(target))


@operator("FloatToHalf")
def float_to_half(xp: Arrays, x: Array, *, clip: bool = False) -> Array:
    """X as float16, with `clip` inside that type's range. Caffe2's Cast cannot do it on a CPU.

    The gradient passes through as float32, whatever was rounded or clipped.
    """
    expect_kind("floats", x)
    most = float(np.finfo(np.float16).max)
    return (xp.minimum(xp.maximum(x, -most), most) if clip else x).astype(np.float16)


@operator("HalfToFloat")
def half_to_float(xp: Arrays, x: Array) -> Array:
    """X as float32. The gradient passes through as float16."""
    expect_kind("floats", x)
    return x.astype(np.float32)


@operator("BFloat16ToFloat")
def bfloat16_to_float(xp: Arrays, bits: Array) -> Array:
    """The float32 numbers that a uint16 blob holds as bfloat16."""
    if bits.dtype != np.uint16:
        raise Error(f"expected uint16, got {bits.dtype}")
    return p.FromBfloat16()(xp, bits)


@gradient("FloatToHalf", "HalfToFloat")
def _(g: Backward) -> None:
    g.emit("HalfToFloat" if g.op.type == "FloatToHalf" else "FloatToHalf", [g.dy()], [g.dx()])

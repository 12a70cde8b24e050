"""Weights as the fill operators of an init net, exactly, and only ones that Caffe2 runs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.errors import Error
from netrt.formats.arguments import make_argument
from netrt.formats.tensors import BLOB_DTYPES, data_type_of
from netrt.formats.wire import MOST_BYTES, extend_repeated
from netrt.graph.rewrite import unused_name
from netrt.operators.training.counters import Mutex
from netrt.proto import OperatorDef, TensorProto

# For each dtype that has a fill operator: its type, and the field of its argument `values`.
_FILLS = {
    "float32": ("GivenTensorFill", "floats"),
    "bool": ("GivenTensorBoolFill", "ints"),
    "int16": ("GivenTensorInt16Fill", "ints"),
    "int32": ("GivenTensorIntFill", "ints"),
    "int64": ("GivenTensorInt64Fill", "ints"),
    "object": ("GivenTensorStringFill", "strings"),
}
# The least that one element takes in the file, with its tag.
_ELEMENT_BYTES = {"float16": 5, "float32": 5, "float64": 5, "uint8": 1}


def fill_operators(weights: Mapping[str, Any], scratch: str) -> Iterator[OperatorDef]:
    """Operators that make the weights, in order. They may also write to the blob `scratch`."""
    arrays = [value for value in weights.values() if isinstance(value, np.ndarray)]
    check_size(sum(x.size * _ELEMENT_BYTES.get(x.dtype.name, 2) for x in arrays))
    scratch = unused_name(scratch, weights)
    for name, value in weights.items():
        if isinstance(value, Mutex):
            yield OperatorDef(type="CreateMutex", output=[name])
        elif isinstance(value, bytes):  # no operator makes a bare string
            yield _fill(name, np.array(value, object))
        elif isinstance(value, np.ndarray) and value.dtype.newbyteorder("=") in BLOB_DTYPES:
            yield from _making(
                name, value.astype(value.dtype.newbyteorder("="), copy=False), scratch
            )
        else:
            raise Error(f"an init net cannot hold the blob {name!r}, which is not a tensor")


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise Error(
            f"the init net needs at least {size:,} bytes, and protobuf's limit is 2 GB: "
            "export to a .safetensors file, which has none"
        )


def _making(name: str, x: NDArray[Any], scratch: str) -> Iterator[OperatorDef]:
    if x.dtype.name in _FILLS:
        yield _fill(name, x)
    elif x.dtype == np.uint8:
        yield _operator("GivenTensorByteStringToUInt8Fill", [], name, x.shape, values=[x.tobytes()])
    elif x.dtype == np.float16:
        yield _fill(scratch, x.astype(np.float32))
        yield _operator("FloatToHalf", [scratch], name)
    elif x.dtype == np.float64:
        yield from _making_doubles(name, x, scratch)
    else:
        yield _fill(scratch, x.astype(np.int32))
        yield _operator("Cast", [scratch], name, to=data_type_of(x.dtype))


def _making_doubles(name: str, x: NDArray[np.float64], scratch: str) -> Iterator[OperatorDef]:
    """An argument holds only float32, so the rest is an integer times powers of two."""
    with np.errstate(all="ignore"):
        narrow = x.astype(np.float32)
    if np.array_equal(narrow, x, equal_nan=True):
        yield _fill(name, narrow, "GivenTensorDoubleFill")
        return
    ordinary = np.isfinite(x) & (x != 0)
    fractions, exponents = np.frexp(np.where(ordinary, x, 1))
    yield _fill(scratch, np.asarray(np.ldexp(fractions, 53)).astype(np.int64))
    yield _operator("Cast", [scratch], name, to=TensorProto.DOUBLE)
    exponents = exponents - 53
    while True:
        step = np.clip(exponents, -126, 127)
        factors = np.where(ordinary, np.ldexp(np.float32(1), step), narrow)
        yield _fill(scratch, factors, "GivenTensorDoubleFill")
        yield _operator("Mul", [name, scratch], name)
        exponents = exponents - step
        if not exponents.any():
            return


def _fill(name: str, x: NDArray[Any], op_type: str | None = None) -> OperatorDef:
    usual_type, field = _FILLS[x.dtype.name]
    op = _operator(op_type or usual_type, [], name, x.shape)
    extend_repeated(op.arg.add(name="values"), field, x.ravel())
    return op


def _operator(
    op_type: str, inputs: list[str], output: str, shape: object = None, **arguments: object
) -> OperatorDef:
    given = arguments if shape is None else {"shape": shape, **arguments}
    made = [make_argument(key, value) for key, value in given.items()]
    return OperatorDef(type=op_type, input=inputs, output=[output], arg=made)

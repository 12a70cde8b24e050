"""`caffe2.python.utils`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from netrt.formats.arguments import argument_value, make_argument
from netrt.formats.tensors import tensor_from_proto, tensor_to_proto
from netrt.proto import Argument, TensorProto

__all__ = [
    "NCHW2NHWC",
    "NHWC2NCHW",
    "ArgsToDict",
    "Caffe2TensorToNumpyArray",
    "MakeArgument",
    "NumpyArrayToCaffe2Tensor",
    "debug",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def MakeArgument(key: str, value: object) -> Argument:
    return make_argument(key, value)


def ArgsToDict(args: Iterable[Argument]) -> dict[str, Any]:
    return {argument.name: argument_value(argument) for argument in args}


def NumpyArrayToCaffe2Tensor(arr: NDArray[Any], name: str | None = None) -> TensorProto:
    tensor = tensor_to_proto(arr)
    if name:
        tensor.name = name
    return tensor


def Caffe2TensorToNumpyArray(tensor: TensorProto) -> NDArray[Any]:
    return tensor_from_proto(tensor)


def NHWC2NCHW(tensor: NDArray[Any]) -> NDArray[Any]:
    return np.moveaxis(tensor, -1, 1)


def NCHW2NHWC(tensor: NDArray[Any]) -> NDArray[Any]:
    return np.moveaxis(tensor, 1, -1)


def debug(f: _Function) -> _Function:
    """f itself. Caffe2 opened a debugger when f raised; `pytest --pdb` and `pdb` still do."""
    return f

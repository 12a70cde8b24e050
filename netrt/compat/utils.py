"""`caffe2.python.utils`."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from netrt.errors import Error
from netrt.formats.arguments import argument_value, make_argument
from netrt.formats.tensors import tensor_from_proto, tensor_to_proto
from netrt.graph.blobs import Blob, BlobReference
from netrt.graph.net import Net
from netrt.proto import CPU, Argument, DeviceOption, TensorProto

__all__ = [
    "NCHW2NHWC",
    "NHWC2NCHW",
    "ArgsToDict",
    "BuildUniqueMutexIter",
    "Caffe2TensorToNumpyArray",
    "EnumClassKeyVals",
    "MakeArgument",
    "NumpyArrayToCaffe2Tensor",
    "debug",
    "raiseIfNotEqual",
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


def BuildUniqueMutexIter(
    init_net: Net,
    net: Net,
    iter: Blob | None = None,
    iter_mutex: Blob | None = None,
    iter_val: int = 0,
) -> BlobReference:
    """The count of the net's runs, by default the one that the optimizers share."""
    counter, cpu = BlobReference(iter or "optimizer_iteration", net), DeviceOption(device_type=CPU)
    if not init_net.BlobIsDefined(counter):
        int64 = TensorProto.INT64
        init_net.ConstantFill(
            [], counter, shape=[1], value=iter_val, dtype=int64, device_option=cpu
        )
        net.Iter(counter, counter, device_option=cpu)
    return counter


def EnumClassKeyVals(cls: type) -> dict[str, str]:
    """The strings that a class has under names in capitals."""
    members = inspect.getmembers(cls, lambda value: isinstance(value, str))
    return {name: value for name, value in members if name.isupper()}


def raiseIfNotEqual(a: object, b: object, msg: str) -> None:
    if a != b:
        raise Error(f"{msg}: {a} is not {b}")


def debug(f: _Function) -> _Function:
    """f itself. Caffe2 opened a debugger when f raised; `pytest --pdb` and `pdb` still do."""
    return f

"""`caffe2.python.workspace`: netrt.workspace, and the questions old code asks about its build."""

from typing import Any, NamedTuple

from netrt import proto, workspace
from netrt.compat import c_extension as C
from netrt.errors import Error
from netrt.operators.quantized.tensors import Quantized
from netrt.runtime.blobs import blob_name, from_blob
from netrt.workspace import *  # noqa: F403

__all__ = [
    *workspace.__all__,
    "C",
    "FetchInt8Blob",
    "GetCuDNNVersion",
    "GetNetName",
    "GpuDeviceType",
    "IsImmediate",
    "NumGpuDevices",
    "RegisteredOperators",
    "RunOperatorMultiple",
    "StringifyBlobName",
    "StringifyNetName",
    "StringifyProto",
    "has_cuda_support",
    "has_fbgemm",
    "has_gpu_support",
    "has_hip_support",
]

GpuDeviceType = proto.CUDA
NumGpuDevices = workspace.NumCudaDevices
has_cuda_support = has_gpu_support = NumGpuDevices() > 0
RegisteredOperators = C.registered_operators
StringifyBlobName = blob_name
has_fbgemm = has_hip_support = False


def GetCuDNNVersion() -> int:
    """0, as in a Caffe2 built without cuDNN."""
    return 0


def GetNetName(net: object) -> str:
    """The name of a Net or a NetDef; a name itself is returned."""
    return net.name if isinstance(net, proto.NetDef) else str(net)


StringifyNetName = GetNetName


def StringifyProto(obj: Any) -> bytes:
    """The bytes of a message, or of a net or plan."""
    message = obj.Proto() if hasattr(obj, "Proto") else obj
    return message if isinstance(message, bytes) else bytes(message.SerializeToString())


def RunOperatorMultiple(operator: proto.OperatorDef, num_runs: int) -> bool:
    return all(workspace.RunOperatorOnce(operator) for _ in range(num_runs))


def IsImmediate() -> bool:
    """netrt has no immediate mode."""
    return False


class _Int8Tensor(NamedTuple):
    data: Any
    scale: float
    zero_point: int


def FetchInt8Blob(name: object) -> _Int8Tensor:
    """A copy of a quantized blob's data, its scale and its zero point."""
    name = blob_name(name)
    if not isinstance(x := workspace.current()._value(name), Quantized):
        raise Error(f"expected a quantized blob as {name!r}")
    return _Int8Tensor(from_blob(name, x.data), x.scale, x.zero_point)

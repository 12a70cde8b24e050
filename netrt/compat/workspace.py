"""`caffe2.python.workspace`: netrt.workspace, and the questions old code asks about its build."""

from netrt import proto, workspace
from netrt.compat import c_extension as C
from netrt.workspace import *  # noqa: F403

__all__ = [
    *workspace.__all__,
    "C",
    "GetCuDNNVersion",
    "GetNetName",
    "GpuDeviceType",
    "NumGpuDevices",
    "has_cuda_support",
    "has_fbgemm",
    "has_gpu_support",
    "has_hip_support",
]

GpuDeviceType = proto.CUDA
NumGpuDevices = workspace.NumCudaDevices
has_cuda_support = has_gpu_support = NumGpuDevices() > 0
has_fbgemm = has_hip_support = False


def GetCuDNNVersion() -> int:
    """0, as in a Caffe2 built without cuDNN."""
    return 0


def GetNetName(net: object) -> str:
    """The name of a Net or a NetDef; a name itself is returned."""
    return net.name if isinstance(net, proto.NetDef) else str(net)

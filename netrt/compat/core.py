"""`caffe2.python.core`: netrt.core, and what Caffe2's own modules ask of it besides."""

from collections.abc import Sequence
from typing import Any

from netrt import core, proto
from netrt.compat import c_extension as C
from netrt.compat import caffe2_pb2, utils, workspace
from netrt.core import *  # noqa: F403
from netrt.graph import scope
from netrt.graph.blobs import BlobReference
from netrt.graph.net import Net
from netrt.graph.ssa import get_output_producers, get_undefined_blobs

__all__ = [
    *core.__all__,
    "C",
    "InferBlobDevices",
    "InferOpBlobDevicesAsDict",
    "IsOperatorWithEngine",
    "RefreshRegisteredOperators",
    "caffe2_pb2",
    "get_net_name",
    "get_output_producers",
    "get_undefined_blobs",
    "output_to_list",
    "scope",
    "utils",
    "workspace",
]

get_net_name = workspace.GetNetName


def output_to_list(op_output: BlobReference | Sequence[BlobReference]) -> list[BlobReference]:
    """What an operator's method returned, as a list."""
    return [op_output] if isinstance(op_output, BlobReference) else list(op_output)


def InferBlobDevices(net: Net) -> dict[str, proto.DeviceOption]:
    """For each blob, the device option of the last operator that writes it."""
    return {name: op.device_option for op in net.Proto().op for name in op.output}


def InferOpBlobDevicesAsDict(op: proto.OperatorDef) -> tuple[dict[str, Any], dict[str, Any]]:
    """The device option of each input, and of each output."""
    host, own = proto.DeviceOption(), op.device_option
    read = host if op.type in ("CopyCPUToGPU", "CopyFromCPUInput") else own
    written = host if op.type in ("CopyGPUToCPU", "EnsureCPUOutput") else own
    return dict.fromkeys(op.input, read), dict.fromkeys(op.output, written)


def IsOperatorWithEngine(op_type: str, engine: str) -> bool:
    """netrt has only the default engine."""
    return engine in ("", "DEFAULT") and core.IsOperator(op_type)


def RefreshRegisteredOperators(trigger_lazy: Any = True) -> None:
    """There is nothing to refresh: an operator is known as soon as it is registered."""

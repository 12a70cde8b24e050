"""The protobuf messages that describe nets, wire-compatible with Caffe2."""

from netrt.proto.caffe2_pb2 import (
    PROTO_CPU,
    PROTO_CUDA,
    Argument,
    BlobProto,
    DeviceOption,
    NetDef,
    OperatorDef,
    TensorProto,
)

__all__ = [
    "CPU",
    "CUDA",
    "Argument",
    "BlobProto",
    "DeviceOption",
    "NetDef",
    "OperatorDef",
    "TensorProto",
]

CPU: int = PROTO_CPU
CUDA: int = PROTO_CUDA

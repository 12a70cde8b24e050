"""`caffe2.proto.caffe2_pb2`: the messages, and the short names of the device types."""

from netrt.proto import caffe2_pb2
from netrt.proto.caffe2_pb2 import *  # noqa: F403

CPU = caffe2_pb2.PROTO_CPU
CUDA = caffe2_pb2.PROTO_CUDA
MKLDNN = caffe2_pb2.PROTO_MKLDNN
OPENGL = caffe2_pb2.PROTO_OPENGL
OPENCL = caffe2_pb2.PROTO_OPENCL
IDEEP = caffe2_pb2.PROTO_IDEEP
HIP = caffe2_pb2.PROTO_HIP
COMPILE_TIME_MAX_DEVICE_TYPES = caffe2_pb2.PROTO_COMPILE_TIME_MAX_DEVICE_TYPES

__all__ = [name for name in dir() if name[0].isupper()]

"""`caffe2.proto.caffe2_legacy_pb2`: the values of the argument `legacy_pad`."""

__all__ = ["CAFFE_LEGACY_POOLING", "NOTSET", "SAME", "VALID"]

NOTSET, VALID, SAME, CAFFE_LEGACY_POOLING = range(4)

"""Caffe2's `Int8` operators, which compute on bytes with a scale and a zero point."""

from netrt.operators.quantized import layers, tensors  # noqa: F401

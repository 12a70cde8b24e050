"""Convolution and pooling as ONNX's own operators, where ONNX Runtime has kernels for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netrt.devices.windows import Window
from netrt.ir import primitives as p
from netrt.ir.graph import Node
from netrt.onnx.writing.arithmetic import widened
from netrt.onnx.writing.values import Builder, OnnxValue


def has_kernel(node: Node, op: p.Sliding) -> bool:
    if any(0 in x.shape for x in node.inputs) or node.dtype.kind != "f":
        return False
    fits = all(map(_always_meets_a_pixel, op.windows))
    if isinstance(op, p.MaxPool):
        return fits
    if node.dtype == np.float64:
        return False
    if isinstance(op, p.SumPool):
        return fits and all(window.dilation == 1 for window in op.windows)
    if isinstance(op, p.ConvolveTransposed):
        return all(isinstance(count, int) for count in _unmet(node, op))
    return isinstance(op, p.Convolve)


def slide(b: Builder, node: Node, op: p.Sliding, operands: Sequence[OnnxValue]) -> OnnxValue:
    """For a `SumPool` it gives the means."""
    kernel, stride, dilation, before, after = zip(*op.windows, strict=True)
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": stride, "pads": before + after}
    if set(dilation) != {1}:
        attributes["dilations"] = dilation
    name = "MaxPool"
    match op:
        case p.Convolve(_, groups):
            name, attributes["group"] = "Conv", groups
        case p.ConvolveTransposed(_, groups):
            name, attributes["group"] = "ConvTranspose", groups
            attributes["output_padding"] = _unmet(node, op)
        case p.SumPool():
            name, attributes["count_include_pad"] = "AveragePool", 1
    return b(name, *(widened(b, x) for x in operands), **attributes)


def _unmet(node: Node, op: p.ConvolveTransposed) -> tuple[Any, ...]:
    """How many pixels at the end of each axis no window reaches."""
    axes = zip(op.windows, op.size, node.inputs[0].shape[2:], strict=True)
    return tuple(x.before + dim + x.after - (n - 1) * x.stride - x.span for x, dim, n in axes)


def _always_meets_a_pixel(window: Window) -> bool:
    return max(window.before, window.after) < (window.kernel if window.dilation == 1 else 1)

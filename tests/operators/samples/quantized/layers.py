"""Whole numbers are quantized, go through one layer, and come back. Steps of 3 meet no ties."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from netrt import core
from tests.operators.sample import NetSample, extent, normal, softmax

W, B = np.arange(24).reshape(2, 2, 2, 3) % 5 - 2, np.array([4, -7])
THIRDS = {"Y_scale": 3.0, "Y_zero_point": 100}


def layer(name, x, reference, others=(), **arguments):
    net = core.Net("quantized")
    blobs = [net.Int8Quantize("x", "q", Y_scale=1.0, Y_zero_point=128)]
    for number, each in enumerate(others):
        fill, values = net.Int8GivenIntTensorFill, {"values": each.tolist()}
        if each.ndim > 1:
            data = (each + 9).astype(np.uint8).tobytes()
            fill, values = net.Int8GivenTensorFill, {"values": data, "Y_zero_point": 9}
        blobs.append(fill([], f"given{number}", shape=each.shape, **values))
    net.Int8Dequantize(getattr(net, name)(blobs, "result", **arguments), "y")
    return NetSample(net, {"x": x}, reference, (), result_type=np.float32, title=name)


def rounded_twice(x):
    """As a product's sums are: to halves of a step, and then away from zero."""
    return np.sign(x) * np.ceil(np.abs(np.rint(2 * x / 3)) / 2) * 3


def windows(x, size):
    return sliding_window_view(x, (size, size), (1, 2))


def samples():
    x = np.rint(3 * normal(2, extent(2) + 2, 4, 3))
    other, image = x[::-1].astype(int).clip(-9, 9), {"order": "NHWC"}
    exact = {
        "Conv": (
            lambda x: rounded_twice(np.einsum("nijcab,mabc->nijm", windows(x, 2), W) + B),
            [W, B],
            image,
        ),
        "Add": (lambda x: x + other, [other], {}),
        "Sum": (lambda x: x + other, [other], {}),
        "AveragePool": (lambda x: windows(x, 3).mean((4, 5)), [], image | {"kernel": 3}),
    }
    for suffix, least in ("", -np.inf), ("Relu", 0):
        for name, (function, others, arguments) in exact.items():

            def reference(x, function=function, least=least):
                return np.maximum(3 * np.rint(function(x) / 3), least)

            yield layer(f"Int8{name}{suffix}", x, reference, others, **arguments, **THIRDS)

        def pooled(x, least=least):
            return windows(x, 2).max((4, 5), initial=least)

        yield layer(f"Int8MaxPool{suffix}", x, pooled, kernel=2, **image)
    rows, w = x[:, 0], W.reshape(2, 12)
    yield layer(
        "Int8FC", rows, lambda x: rounded_twice(x.reshape(2, 12) @ w.T + B), [w, B], **THIRDS
    )
    yield layer("Int8Relu", x, lambda x: np.maximum(x, 0))
    yield layer("Int8ResizeNearest", x, lambda x: x.repeat(2, 2), width_scale=2.0)
    logits = np.array([[0.0, 1, 2], [-3, 9, 0]])
    yield layer(
        "Int8Softmax", logits, lambda x: np.rint(256 * softmax(x)).clip(0, 255) / 256, Y_scale=2**-8
    )

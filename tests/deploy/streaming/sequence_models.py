"""Small ONNX models for whole sequences."""

import numpy as np

WEIGHTS = {
    "w": (3, 3, 3),
    "w4": (3, 3, 4),
    "depthwise": (3, 1, 5),
    "dense": (3, 3),
    "six": (6, 3),
    "lw": (1, 12, 3),
    "lr": (1, 12, 3),
    "gw": (1, 9, 3),
    "gr": (1, 9, 3),
    "plane": (1, 1, 3, 3),
    "start": (2, 3, 2),
    "scale": (3,),
    "zero": [0],
    "one": [1],
    "two": [2],
    "minus": [-1],
    "far": [1 << 60],
    "pads": [0, 0, 2, 0, 0, 1],
    "pairs": [0, -1, 6],
    "rows": [-1, 3],
    "unrows": [2, -1, 3],
    "half": np.float32(0.5),
    "time": np.int64(2),
}
STEPS = "s = Transpose<perm = [2, 0, 1]>(x) "
UNSTEPS = " z = Squeeze(h, one) y = Transpose<perm = [1, 2, 0]>(z)"
ROWS = "s = Transpose<perm = [0, 2, 1]>(x) "

# From x to y, both [batch, channel, time], and the delay.
MODELS = {
    "pointwise": ("y = Tanh(x)", 0),
    "causal": ("y = Conv<pads = [2, 0]>(x, w)", 0),
    "centred": ("y = Conv<pads = [1, 1]>(x, w)", 1),
    "unpadded": ("y = Conv(x, w)", 2),
    "dilated": ("y = Conv<pads = [4, 4], dilations = [4]>(x, w)", 4),
    "strided": ("y = Conv<pads = [1, 1], strides = [2]>(x, w)", 0),
    "depthwise": ("y = Conv<pads = [2, 2], group = 3>(x, depthwise)", 2),
    "transposed": ("y = ConvTranspose<pads = [1, 1], strides = [2]>(x, w4)", 1),
    "max pool": ("y = MaxPool<kernel_shape = [3], pads = [1, 1], strides = [2]>(x)", 0),
    "average pool": ("y = AveragePool<kernel_shape = [3], pads = [1, 1]>(x)", 1),
    "pad": ("p = Pad(x, pads, half) y = Conv(p, w)", 0),
    "learned start": ("p = Concat<axis = 2>(start, x) y = Conv(p, w)", 0),
    "chomp": ("c = Conv<pads = [1, 2]>(x, w) y = Slice(c, zero, minus, two)", 1),
    "difference": (
        "a = Slice(x, one, far, two) b = Slice(x, zero, minus, two) y = Sub(a, b)",
        1,
    ),
    "cumsum": ("c = Conv<pads = [1, 1]>(x, w) y = CumSum(c, time)", 1),
    "residual": ("c = Conv<pads = [1, 1]>(x, w) d = Conv<pads = [1, 1]>(c, w) y = Add(x, d)", 2),
    "two dimensions": (
        "u = Unsqueeze(x, one) c = Conv<pads = [1, 1, 1, 1]>(u, plane) y = Squeeze(c, one)",
        1,
    ),
    "dense on rows": (
        ROWS + "r = Reshape(s, rows) m = Gemm(r, dense) n = LayerNormalization(m, scale) "
        "u = Reshape(n, unrows) y = Transpose<perm = [0, 2, 1]>(u)",
        0,
    ),
    "stacked frames": (
        ROWS + "r = Reshape(s, pairs) m = MatMul(r, six) y = Transpose<perm = [0, 2, 1]>(m)",
        0,
    ),
    "lstm": (STEPS + "h = LSTM<hidden_size = 3>(s, lw, lr)" + UNSTEPS, 0),
    "gru after look-ahead": (
        "c = Conv<pads = [1, 1]>(x, w) s = Transpose<perm = [2, 0, 1]>(c) "
        "h = GRU<hidden_size = 3>(s, gw, gr)" + UNSTEPS,
        1,
    ),
    "down and up": (
        "d = Conv<pads = [1, 1], strides = [2]>(x, w4) e = Elu(d) "
        "y = ConvTranspose<pads = [1, 1], strides = [2]>(e, w4)",
        3,
    ),
}


def graph_of(body, outputs="y"):
    return f"(float[batch, 3, steps] x) => ({outputs}) {{ {body} }}"

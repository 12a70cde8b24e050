import itertools
from functools import partial

import numpy as np

from tests.operators.sample import extent, normal, sample


def product(a, b, trans_a=0, trans_b=0):
    left, right = "...ki" if trans_a else "...ik", "...jk" if trans_b else "...kj"
    return np.einsum(f"{left},{right}->...ij", a, b)


def matrix_products():
    m, k, n = extent(2), extent(3), extent(5)
    yield sample("FC", [normal(m, k), normal(n, k), normal(n)], lambda x, w, b: x @ w.T + b)
    for a, b in [((m, k), (k, n)), ((2, m, k), (k, n)), ((1, m, k), (2, k, n))]:
        yield sample("MatMul", [normal(*a), normal(*b)], np.matmul, stacked=1)
    yield sample("FC", [normal(0, 3), normal(5, 3), normal(5)], lambda x, w, b: x @ w.T + b)
    yield sample(
        "FC",
        [normal(2, 3, 2, 2), normal(1, 5, 4), normal(5)],
        lambda x, w, b: x.reshape(2, 3, 4) @ w[0].T + b,
        axis=2,
        axis_w=2,
    )
    yield sample(
        "FCTransposed",
        [normal(2, 3), normal(3, 1, 5), normal(5)],
        lambda x, w, b: x @ w[:, 0] + b,
        axis_w=2,
    )
    for trans_a, trans_b in itertools.product([0, 1], repeat=2):
        a, b = (k, m) if trans_a else (m, k), (n, k) if trans_b else (k, n)
        flags = {"trans_a": trans_a, "trans_b": trans_b}
        reference = partial(product, **flags)
        yield sample("MatMul", [normal(*a), normal(*b)], reference, **flags)
        yield sample("BatchMatMul", [normal(2, 4, *a), normal(2, 4, *b)], reference, **flags)
        yield sample(
            "MatMul",
            [normal(1, *a), normal(1, 1, *b)],
            lambda a, b, reference=reference: reference(a[0], b[0, 0]),
            axis_a=2,
            axis_b=3,
            **flags,
        )
    yield sample("BatchMatMul", [normal(2, 3, 0), normal(2, 0, 4)], product)
    for a, b in [((2, 1, 2, 3), (4, 3, 5)), ((3,), (2, 3, 5)), ((2, 4, 3), (3,))]:
        yield sample("BatchMatMul", [normal(*a), normal(*b)], np.matmul, wrt=(), broadcast=1)
    yield sample("BatchMatMul", [normal(3), normal(3, seed=1)], lambda a, b: [a @ b], wrt=())


def convolve(x, w, b=None, *, strides, pads, dilations, group, order):
    """One output element at a time."""
    if order == "NHWC":
        x, w = np.moveaxis(x, -1, 1), np.moveaxis(w, -1, 1)
    count = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:count], pads[count:], strict=True)])
    spans = (np.array(w.shape[2:]) - 1) * dilations + 1
    y = np.zeros((len(x), len(w), *((x.shape[2:] - spans) // strides + 1)))
    for n, m, *position in np.ndindex(y.shape):
        first = m // (len(w) // group) * w.shape[1]
        corner = np.array(position) * strides
        window = map(slice, corner, corner + spans, dilations)
        patch = x[n, first : first + w.shape[1], *window]
        y[n, m, *position] = (patch * w[m]).sum() + (0 if b is None else b[m])
    return np.moveaxis(y, 1, -1) if order == "NHWC" else y


def convolution(name, image, filters, order, geometry, *, bias=True, **arguments):
    """`geometry` is what the arguments should mean, where they do not say it in the same words."""
    count = len(image) - 2
    plain = {"strides": [1] * count, "pads": [0] * 2 * count, "dilations": [1] * count, "group": 1}
    meaning = {key: arguments.get(key, value) for key, value in plain.items()} | geometry
    inputs = [normal(*image), normal(*filters, seed=1)]
    if order == "NHWC":
        inputs = [np.moveaxis(x, 1, -1).copy() for x in inputs]
    inputs += [normal(filters[0])] if bias else []
    return sample(name, inputs, partial(convolve, order=order, **meaning), order=order, **arguments)


def convolutions(order):
    image, filters = (2, 2, 5, 6), (3, 2, 2, 2)
    plane = partial(convolution, "Conv", image, filters, order, kernel=2)
    yield plane({})
    yield plane({}, bias=False)
    yield plane({}, no_gradient_to_input=1).but(wrt=(1, 2))
    yield plane({"strides": [3, 3], "pads": [1] * 4}, stride=3, pad=1)
    yield plane({"dilations": [2, 2]}, dilation=2)
    yield plane({"strides": [2, 2]}, stride=2, legacy_pad=1)
    yield plane({"strides": [2, 2], "pads": [0, 0, 1, 0]}, stride=2, legacy_pad=2)
    yield plane({"strides": [2, 2], "pads": [1, 1, 0, 1]}, stride=2, pad=1, legacy_pad=3)
    yield convolution("Conv", (0, 2, 3, 3), filters, order, {}, kernel=2)
    apart = {"kernel_h": 3, "kernel_w": 2, "stride_h": 1, "stride_w": 2}
    apart |= {"pad_t": 0, "pad_l": 3, "pad_b": 2, "pad_r": 1, "dilation_h": 2, "dilation_w": 1}
    geometry = {"strides": [1, 2], "pads": [0, 3, 2, 1], "dilations": [2, 1]}
    yield convolution("Conv2D", (1, 4, 5, 4), (6, 2, 3, 2), order, geometry, group=2, **apart)
    line = {"kernels": [3], "strides": [2], "pads": [2, 0], "dilations": [2]}
    yield convolution("Conv1D", (2, 3, 8), (2, 3, 3), order, {}, **line)
    space = {"kernels": [2, 1, 2], "strides": [1, 2, 1], "pads": [1, 0, 0, 0, 1, 1]}
    yield convolution("Conv3D", (1, 2, 3, 3, 2), (2, 2, 2, 1, 2), order, {}, **space)


def samples():
    yield from matrix_products()
    yield from convolutions("NCHW")
    yield from convolutions("NHWC")

from functools import partial

import numpy as np

from tests.operators.sample import int32, normal, normals, positive, sample, softmax


def in_layout(order, name, inputs, reference, **arguments):
    """Inputs and results with 3 or more axes are images, here with channels first."""

    def moved(arrays, source, target):
        return [np.moveaxis(x, source, target).copy() if np.ndim(x) > 2 else x for x in arrays]

    def channels_last(*inputs):
        results = reference(*moved(inputs, -1, 1))
        return tuple(moved(results if isinstance(results, tuple) else [results], 1, -1))

    if order == "NHWC":
        return sample(name, moved(inputs, 1, -1), channels_last, order=order, **arguments)
    return sample(name, inputs, reference, **arguments)


def spread_out(*shape):
    """No two are close, so a maximum stays where it is under rounding and small steps."""
    ranks = normal(*shape).argsort(axis=None).reshape(shape)
    return ranks / 16 - 4


def pool(x, *, reduce, kernels, strides, pads):
    """One window at a time. Padding is NaN, which `reduce` skips or counts as it likes."""
    count = x.ndim - 2
    margins = [(0, 0), (0, 0), *zip(pads[:count], pads[count:], strict=True)]
    x = np.pad(x, margins, constant_values=np.nan)
    y = np.zeros(x.shape[:2] + tuple((np.array(x.shape[2:]) - kernels) // strides + 1))
    for n, c, *position in np.ndindex(y.shape):
        corner = np.array(position) * strides
        y[n, c, *position] = reduce(x[n, c, *map(slice, corner, corner + kernels)])
    return y


def pools():
    for stem, reduce in {"MaxPool": np.nanmax, "AveragePool": np.nanmean}.items():

        def case(
            order, suffix, shape, kernels, strides, pads, /, reduce=reduce, stem=stem, **given
        ):
            meaning = {"kernels": kernels, "strides": strides, "pads": pads}
            reference = partial(pool, reduce=reduce, **meaning)
            return in_layout(
                order, stem + suffix, [spread_out(*shape)], reference, **given or meaning
            )

        image = (2, 3, 5, 6)
        yield case("NCHW", "", image, [2, 2], [2, 2], [0] * 4, kernel=2, stride=2)
        yield case(
            "NCHW", "", image, [3, 3], [2, 2], [0, 0, 0, 1], kernel=3, stride=2, legacy_pad=3
        )
        yield case("NHWC", "", image, [5, 6], [1, 1], [0] * 4, global_pooling=1)
        yield case("NCHW", "", (0, 2, 3, 3), [2, 2], [1, 1], [0] * 4)
        yield case("NHWC", "2D", image, [3, 2], [1, 3], [2, 0, 1, 1])
        yield case("NCHW", "1D", (2, 2, 7), [3], [2], [1, 1])
        yield case("NCHW", "3D", (1, 2, 3, 4, 2), [2, 2, 1], [1, 2, 1], [1, 0, 0, 0, 1, 0])
    geometry = {"kernels": [3], "strides": [2], "pads": [2, 1]}
    reference = partial(pool, reduce=lambda window: np.nansum(window) / 3, **geometry)
    yield sample("AveragePool", [normal(2, 2, 6)], reference, count_include_pad=1, **geometry)
    geometry = {"kernels": [2, 3], "strides": [1, 2], "pads": [1, 0, 0, 1]}
    reference = partial(
        pool, reduce=lambda window: np.cbrt(np.nansum(abs(window) ** 3)), **geometry
    )
    yield sample("LpPool", [normal(2, 2, 3, 4)], reference, p=3.0, **geometry)
    norms = partial(np.linalg.norm, axis=(2, 3), keepdims=True)
    yield in_layout("NHWC", "LpPool", [normal(2, 2, 3, 4)], norms, global_pooling=1)


def transposed_convolution(x, w, b=None, *, strides, pads, adjs, group=1):
    """Each pixel adds a copy of its channel's filter to the result."""
    kernel, depth = np.array(w.shape[2:]), w.shape[1]
    y = np.zeros((len(x), depth * group, *((np.array(x.shape[2:]) - 1) * strides + kernel + adjs)))
    for n, m, row, column in np.ndindex(x.shape):
        first, corner = m // (len(w) // group) * depth, np.array([row, column]) * strides
        y[n, first : first + depth, *map(slice, corner, corner + kernel)] += (
            x[n, m, row, column] * w[m]
        )
    y = y[:, :, pads[0] : y.shape[2] - pads[2], pads[1] : y.shape[3] - pads[3]]
    return y if b is None else y + b[:, None, None]


def transposed_convolutions():
    inputs = [normal(2, 4, 3, 2), normal(4, 3, 3, 2), normal(6)]
    geometry = {"strides": [2, 3], "pads": [1, 0, 2, 1], "adjs": [1, 2], "group": 2}
    reference = partial(transposed_convolution, **geometry)
    for order in ("NCHW", "NHWC"):
        yield in_layout(order, "ConvTranspose", inputs, reference, kernels=[3, 2], **geometry)
    reference = partial(transposed_convolution, strides=2, pads=[0] * 4, adjs=0)
    yield sample("ConvTranspose", [inputs[0], normal(4, 1, 2, 2)], reference, kernel=2, stride=2)


def by_channel(x):
    return np.moveaxis(x, 1, 0).reshape(x.shape[1], -1)


def normalized(x, scale, bias, mean, variance, epsilon=1e-5):
    return ((x.swapaxes(1, -1) - mean) / (variance + epsilon) ** 0.5 * scale + bias).swapaxes(1, -1)


def batch_norm(x, scale, bias, old_mean, old_variance, *, momentum, epsilon, others=()):
    rows = by_channel(np.concatenate([x, *others]))
    mean, variance = rows.mean(1), rows.var(1)
    return (
        normalized(x, scale, bias, mean, variance, epsilon),
        momentum * old_mean + (1 - momentum) * mean,
        momentum * old_variance + (1 - momentum) * rows.var(1, ddof=1),
        mean,
        (variance + epsilon) ** -0.5,
    )


def instance_norm(x, scale, bias):
    means, variances = x.mean((2, 3)), x.var((2, 3))
    images = zip(x[:, None], means, variances, strict=True)
    y = np.concatenate([normalized(image, scale, bias, *rest) for image, *rest in images])
    return y, means, (variances + 1e-5) ** -0.5


def response_norm(x, *, size, alpha, beta, bias):
    reach, channels = size // 2, range(x.shape[1])
    sums = np.stack([(x[:, max(c - reach, 0) : c + reach + 1] ** 2).sum(1) for c in channels], 1)
    divisor = bias + alpha * sums / size
    return x / divisor**beta, divisor


def normalizations():
    x, other = normals(2, 3, 4, 2, 3)
    parameters = [*normals(3, 4), positive(4)]
    training = {"momentum": 0.75, "epsilon": 0.125}
    outputs = {"outputs": ["y0", "x3", "x4", "y3", "y4"], "is_test": 0}
    nearby = {"size": 3, "alpha": 0.75, "beta": 0.75, "bias": 2.0}
    for order in ("NCHW", "NHWC"):
        case = partial(in_layout, order)
        yield case("SpatialBN", [x, *parameters], normalized, wrt=(0, 1, 2), is_test=1)
        reference = partial(batch_norm, **training)
        yield case("SpatialBN", [x, *parameters], reference, wrt=(0, 1, 2), **training, **outputs)
        yield case("InstanceNorm", [x, *parameters[:2]], instance_norm, outputs=3)
        yield case("LRN", [x], partial(response_norm, **nearby), outputs=2, **nearby)
        yield case("PRelu", [x, normal(4)], lambda x, a: np.where(x > 0, x, a[:, None, None] * x))
    yield sample("PRelu", [normal(5), normal(1)], lambda x, a: np.where(x > 0, x, a * x))

    def sums(x):
        return by_channel(x).sum(1), by_channel(x**2).sum(1)

    def gradient_sums(x, mean, inverse, dy):
        standard = (by_channel(x) - mean[:, None]) * inverse[:, None]
        return (by_channel(dy) * standard).sum(1), by_channel(dy).sum(1)

    for name, inputs, reference in [
        ("ChannelStats", [x], sums),
        ("ChannelBackpropStats", [x, *parameters[2:], other], gradient_sums),
    ]:
        yield sample(name, map(np.float32, inputs), reference, outputs=2, wrt=())
    # The sums are float32, and so exact only for small dyadic numbers.
    x, other = np.round(4 * x) / 4, np.round(4 * other) / 4
    yield sample(
        "SpatialBN",
        [x, *parameters, *np.float32(sums(np.concatenate([x, other])))],
        lambda *inputs: batch_norm(*inputs[:5], others=[other], **training),
        wrt=(),
        num_batches=2,
        **training,
        **outputs,
    )


def spatial_softmax(x, labels, weights=None):
    p = np.moveaxis(softmax(np.moveaxis(x, 1, -1)), -1, 1)
    counted = [pixel for pixel in np.ndindex(labels.shape) if labels[pixel] != -1]
    losses = [-np.log(p[n, labels[n, h, w], h, w]) for n, h, w in counted]
    return p, np.average(losses, weights=None if weights is None else [weights[i] for i in counted])


def samples():
    yield from pools()
    yield from transposed_convolutions()
    yield from normalizations()
    yield sample("NCHW2NHWC", [normal(2, 3, 4, 5)], lambda x: np.einsum("nchw->nhwc", x))
    yield sample("NHWC2NCHW", [normal(2, 3, 4)], lambda x: np.einsum("nwc->ncw", x))
    inputs = [normal(2, 3, 1, 3), int32([[0, -1, 2]], [[1, 1, -1]]), positive(2, 1, 3)]
    for count in (2, 3):
        loss = sample("SpatialSoftmaxWithLoss", inputs[:count], spatial_softmax, outputs=2, wrt=[0])
        yield loss.but(through=(1,))

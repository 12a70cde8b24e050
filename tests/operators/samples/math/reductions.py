from functools import partial

import numpy as np

from tests.operators.sample import extent, int32, int64, normal, normals, positive, sample, softmax

CUBE = normal(2, 3, 4)
ANY_CUBE = normal(extent(2), extent(3), extent(4))
REDUCTIONS = {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min}


def ragged(function, front):
    def reference(x, lengths):
        rows = x.T if front else x
        return [function(row[:length]) for row, length in zip(rows, lengths, strict=True)]

    return reference


def reductions():
    for name, function in REDUCTIONS.items():
        yield sample(f"Reduce{name}", [ANY_CUBE], partial(function, keepdims=True))
        over = partial(function, axis=(0, 2))
        yield sample(f"Reduce{name}", [ANY_CUBE], over, axes=[-1, 0], keepdims=0)
    for name in ("Sum", "Mean", "Max"):
        function, front, back = REDUCTIONS[name], f"ReduceFront{name}", f"ReduceBack{name}"
        yield sample(front, [ANY_CUBE], partial(function, axis=0))
        yield sample(back, [ANY_CUBE], partial(function, axis=(1, 2)), num_reduce_dim=2)
        yield sample(front, [normal(4, 3), int32(1, 4, 2)], ragged(function, front=True))
        yield sample(back, [normal(3, 4), int64(1, 4, 2)], ragged(function, front=False))
    yield sample("ReduceSum", [int32([1, 2], [3, 4])], lambda _: int32([4, 6]), axes=[0])
    yield sample("ReduceMean", [normal(0, 2)], lambda _: np.zeros((1, 2)), axes=[0])
    yield sample("ReduceBackMean", [normal(1, 2), int32(0)], lambda *_: np.zeros(1))
    older = [normal(3), int64(2, 3)]
    yield sample("ReduceFrontMeanGradient", older, lambda dy, _: [dy / 2, dy / 2], wrt=())
    yield sample("SumElements", [CUBE], np.sum)
    yield sample("SumElements", [CUBE], np.mean, average=1)
    yield sample("SumSqrElements", [CUBE], lambda x: (x**2).sum())
    yield sample("SumSqrElements", [CUBE], lambda x: (x**2).mean(), average=1)
    for p in (1, 2):
        norms = partial(np.linalg.norm, ord=p, axis=1)
        yield sample(f"ReduceL{p}", [CUBE], norms, axes=[1], keepdims=0)
    yield sample("LpNorm", [CUBE], lambda x: [(x**2).sum()])
    yield sample("LpNorm", [CUBE], lambda x: [abs(x).mean()], p=1, average=1)
    yield sample("AveragedLoss", [CUBE], np.mean)
    yield sample("AveragedLoss", [normal(0)], lambda _: 0.0)


def layer_norm(x, gamma=1, beta=0, *, axis, epsilon=1e-5):
    rows = x.reshape(*x.shape[:axis], np.prod(x.shape[axis:]))
    mean, std = rows.mean(-1, keepdims=True), np.sqrt(rows.var(-1, keepdims=True) + epsilon)
    return ((rows - mean) / std * gamma + beta).reshape(x.shape), mean, std


def normalization():
    yield sample("Softmax", [CUBE], lambda x: softmax(x.reshape(2, 12)).reshape(x.shape))
    yield sample("Softmax", [ANY_CUBE], softmax, axis=-1)
    yield sample("Softmax", [normal(2, 3) + 1000], lambda x: softmax(x - 1000))
    yield sample("Softmax", [normal(2, 0)], np.copy)
    yield sample("LayerNorm", [ANY_CUBE], partial(layer_norm, axis=1), outputs=3)
    yield sample("LayerNorm", [normal(0, 3)], partial(layer_norm, axis=1), outputs=3)
    for axis, width in [(1, 12), (-1, 4)]:
        inputs = [CUBE, *normals(2, width)]
        arguments = {"axis": axis, "epsilon": 0.25}
        reference = partial(layer_norm, **arguments)
        yield sample("LayerNorm", inputs, reference, outputs=3, elementwise_affine=1, **arguments)
        yield sample(
            "ElementwiseLinear",
            inputs,
            lambda x, w, b: (x.reshape(-1, len(w)) * w + b).reshape(x.shape),
            axis=axis,
        )
    yield sample("Dropout", [CUBE], np.copy, is_test=1)
    x = positive(100, 100)
    yield sample("Dropout", [x], lambda _: (0.75, 0.0), outputs=2, ratio=0.25, is_test=0).but(
        statistics=lambda y, mask: (mask.mean(), abs(y - mask * x / 0.75).max())
    )


def softmax_loss(x, labels, weights=None, *, scale=1, average_by_batch_size=0, **_):
    p = softmax(x.reshape(-1, x.shape[-1]))
    targets = np.eye(p.shape[1])[labels.ravel()] if labels.dtype.kind == "i" else labels
    weights = np.ones(len(p)) if weights is None else weights
    divisor = len(p) if average_by_batch_size else weights.sum()
    loss = -(weights @ (targets * np.log(p)).sum(1)) / divisor if divisor else 0.0
    return p.reshape(x.shape), scale * loss


def log_sigmoid(x):
    return -np.logaddexp(0, -x)


def losses():
    logits, labels, weights = normal(3, 4), int32(3, 0, 3), np.array([2, 0, 0.5])
    shares = np.array([[0.25, 0.25, 0.5, 0], [0, 1, 0, 0], [0.125, 0.125, 0.25, 0.5]])
    for inputs, arguments in [
        ([logits, labels], {}),
        ([logits, int64([3], [0], [1]), weights], {"scale": 2.5}),
        ([logits, labels, weights], {"average_by_batch_size": 1}),
        ([logits, labels, 0 * weights], {}),
        ([logits, shares, weights], {"label_prob": 1}),
        ([CUBE, int32([0, 1, 2], [3, 3, 0])], {"axis": 2}),
        ([normal(0, 4), int32()], {}),
    ]:
        reference = partial(softmax_loss, **arguments)
        loss = sample("SoftmaxWithLoss", inputs, reference, outputs=2, wrt=(0,), **arguments)
        yield loss.but(through=(1,))
    yield sample("SoftmaxWithLoss", [logits, labels], softmax_loss, outputs=2).but(through=(0, 1))
    p = softmax(logits)
    yield sample("LabelCrossEntropy", [p, labels], lambda p, k: -np.log(p[range(3), k]))
    yield sample("LabelCrossEntropy", [p[0], int64(2)], lambda p, k: -np.log(p[k]))
    yield sample("CrossEntropy", [p, shares], lambda p, t: -(t * np.log(p)).sum(1), wrt=(0,))
    for arguments, terms in [
        ({}, lambda x, t: -t * log_sigmoid(x) - (1 - t) * log_sigmoid(-x)),
        ({"log_D_trick": 1}, lambda x, t: (1 - 2 * t) * log_sigmoid(x)),
        ({"unjoined_lr_loss": 1}, lambda x, t: -t * x - (1 - t) * log_sigmoid(-x)),
    ]:
        yield sample(
            "SigmoidCrossEntropyWithLogits",
            [logits * [1, 1, 1, 200], shares],
            lambda x, t, terms=terms: terms(x, t).mean(1),
            wrt=(0,),
            **arguments,
        )
    pair = normals(2, 2, 3, 2)
    yield sample("SquaredL2Distance", pair, lambda x, y: ((x - y) ** 2).sum((1, 2)) / 2)
    yield sample("SquaredL2Distance", normals(2, 3), lambda x, y: (x - y) ** 2 / 2)
    yield sample("DotProduct", pair, partial(np.einsum, "nij,nij->n"))


def samples():
    for family in (reductions, normalization, losses):
        yield from family()

import numpy as np

from tests.operators.sample import extent, int32, int64, normal, positive, sample, sigmoid


def weighted_cross_entropy(x, targets, weights):
    y = sigmoid(x)
    return -(weights * (targets * np.log(y) + (1 - targets) * np.log(1 - y))).mean(-1)


def samples():
    x = np.round(normal(2, extent(4), 3))  # with ties
    yield sample("ArgMax", [x], lambda x: x.argmax(-1, keepdims=True), wrt=())
    yield sample("ArgMin", [x], lambda x: x.argmin(1), wrt=(), axis=1, keepdims=0)
    yield sample("ArgMax", [int32([1, 5], [7, 5])], lambda _: int64([1, 0]), axis=0)
    one_hot = sample("OneHot", [int64(2, 0), np.int64(3)], lambda i, n: np.eye(n)[i])
    yield one_hot.but(result_type=np.float32)
    scores = np.float64([[1, 2, 3], [3, 3, 1], [0, 0, 0], [4, 2, 3]])
    for top_k, share in {1: 0.25, 2: 0.75}.items():
        inputs = [scores, int32(2, 1, 2, 2)]
        accuracy = sample("Accuracy", inputs, lambda *_, share=share: share, wrt=(), top_k=top_k)
        yield accuracy.but(result_type=np.float32)
    yield sample("MakeTwoClass", [normal(2, extent(3))], lambda x: np.stack([1 - x, x], -1))
    inputs = [normal(2, 3), sigmoid(normal(2, 3, seed=1)), positive(2, 3)]
    yield sample("WeightedSigmoidCrossEntropyWithLogits", inputs, weighted_cross_entropy, wrt=[0])

import numpy as np

from netrt.operators.io.python import register
from tests.operators.sample import int32, normal, normals, sample


def product_and_sum(inputs, outputs):
    a, b = (x.data for x in inputs)
    outputs[0].feed(a * b)
    outputs[1].feed(a + b)


def gradients(inputs, outputs):
    a, b, _, _, dproduct, dsum = (x.data for x in inputs)
    outputs[0].feed(dproduct * b + dsum)
    outputs[1].feed(dproduct * a + dsum)


def summary(x):
    return np.array([x.min(), x.max(), x.mean(), x.std(ddof=1)])


def samples():
    token = register(product_and_sum, gradients, pass_workspace=False)
    yield sample("Python", normals(2, 3), lambda a, b: (a * b, a + b), outputs=2, token=token)
    yield sample("Print", [normal(3)], lambda _: (), outputs=0, wrt=()).but(through=())
    yield sample("Assert", [int32(1, 2)], lambda _: (), outputs=0).but(through=())
    yield sample("Summarize", [normal(2, 3)], summary, wrt=())
    yield sample("NanCheck", [normal(2, 3), normal(1)], lambda x, _: x, wrt=[0])

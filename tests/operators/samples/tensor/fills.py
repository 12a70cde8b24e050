import numpy as np

from netrt.proto import TensorProto
from tests.operators.sample import int32, int64, normal, sample

SHAPE = [200, 50, 4]


def fill(name, inputs, expected, **arguments):
    expected = np.asarray(expected)
    made = sample(name, inputs, lambda *_: expected, wrt=(), **arguments)
    return made.but(result_type=expected.dtype)


def draws(name, inputs, mean, std, kurtosis, /, **arguments):
    """Standardised by the expected mean and deviation, the draws have these moments."""

    def statistics(y):
        z = (y.astype(np.float64) - mean) / std
        return z.mean(), z.std(), (z**4).mean() / kurtosis, y.shape

    made = sample(name, inputs, lambda *_: (0.0, 1.0, 1.0, SHAPE), wrt=(), **arguments)
    return made.but(statistics=statistics)


def samples():
    like, halves = np.zeros((2, 3), np.float32), np.full((2, 3), 0.5, np.float32)
    yield fill("ConstantFill", [], np.float32(0))
    yield fill("ConstantFill", [], halves, shape=[2, 3], value=0.5)
    yield fill("ConstantFill", [like], halves, value=0.5)
    yield fill("ConstantFill", [int32(7, 7)], halves, value=0.5, extra_shape=[3])
    yield fill("ConstantFill", [int64(2)], halves, value=0.5, input_as_shape=1, extra_shape=[3])
    yield fill("ConstantFill", [like, np.float32([0.5])], halves)
    yield fill("ConstantFill", [], int64(2**60 + 1), shape=[1], value=2**60 + 1)
    yield fill("ConstantFill", [], int32(-3), shape=[1], value=-3, dtype=TensorProto.INT32)
    yield fill("ConstantFill", [], [True], shape=[1], value=True, dtype=TensorProto.BOOL)
    yield fill("ConstantFill", [], [0.5], shape=[1], value=0.5, dtype=TensorProto.DOUBLE)
    yield fill("DiagonalFill", [like], np.eye(2, 3, dtype=np.float32) / 2, value=0.5)
    yield fill(
        "DiagonalFill", [], int64([[3, 0], [0, 0]], [[0, 0], [0, 3]]), shape=[2] * 3, value=3
    )
    yield fill("Range", [np.int32(3)], int32(0, 1, 2))
    yield fill("Range", [int64(5), int64(0), int64(-2)], int64(5, 3, 1))
    yield fill("Range", [np.float32(0.5), np.float32(3)], np.float32([0.5, 1.5, 2.5]))
    yield sample("ZerosLike", [normal(2, 3)], np.zeros_like, wrt=())
    yield sample("ZerosLike", [int64(4)], np.zeros_like)
    for name, values in {
        "GivenTensorFill": np.float32([[1.5, -2]]),
        "GivenTensorDoubleFill": np.float64([[1.5, -2]]),
        "GivenTensorBoolFill": np.array([[True, False]]),
        "GivenTensorInt16Fill": np.int16([[1, -2]]),
        "GivenTensorIntFill": int32([1, -2]),
        "GivenTensorInt64Fill": int64([2**60 + 1, -2]),
        "GivenTensorStringFill": np.array([[b"a", b"bc"]], object),
    }.items():
        yield fill(name, [], values, shape=[1, 2], values=values)
    yield fill("GivenTensorFill", [int64(0, 0)], int32(1, 2), values=[1, 2], dtype=2)
    yield fill(
        "GivenTensorByteStringToUInt8Fill", [], np.uint8([97, 0]), shape=[2], values=[b"a\0"]
    )

    yield draws("UniformFill", [], 1, 4 / 12**0.5, 1.8, shape=SHAPE, min=-1.0, max=3.0)
    limits = [int64(*SHAPE), np.float32(2), np.float32(3)]
    yield draws("UniformFill", limits, 2.5, 1 / 12**0.5, 1.8, input_as_shape=1)
    yield fill("UniformFill", [], halves, shape=[2, 3], min=0.5, max=0.5)
    yield draws("UniformIntFill", [], -1, (2 / 3) ** 0.5, 1.5, shape=SHAPE, min=-2, max=0)
    yield fill("UniformIntFill", [like, int32(4), int32(4)], np.full((2, 3), 4, np.int32))
    yield draws("GaussianFill", [], 2, 0.5, 3, shape=SHAPE, mean=2.0, std=0.5)
    yield draws("GaussianFill", [np.zeros(SHAPE)], 0, 1, 3)
    yield draws("XavierFill", [], 0, (1 / 200) ** 0.5, 1.8, shape=SHAPE)
    yield draws("MSRAFill", [], 0, (2 / 800) ** 0.5, 3, shape=SHAPE)

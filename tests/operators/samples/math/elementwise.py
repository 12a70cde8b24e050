import math

import numpy as np

from netrt.proto import TensorProto
from tests.operators.sample import extent, int32, int64, normal, normals, positive, sample, sigmoid

erf = np.vectorize(math.erf, otypes=[float])

ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}

# A's shape, B's shape, the shape in which B meets A by NumPy's rule, and the arguments.
BROADCASTS = [
    ((2, 3), (2, 3), (2, 3), {}),
    ((2, 1, 4), (3, 1), (3, 1), {}),
    ((), (3,), (3,), {}),
    ((0, 3), (1, 3), (1, 3), {}),
    ((2, 3, 4), (3, 4), (3, 4), {"broadcast": 1}),
    ((3, 3, 3), (3,), (3, 1), {"broadcast": 1, "axis": 1}),
    ((2, 3, 4), (1, 3, 1), (3, 1), {"broadcast": 1}),
    ((2, 3), (1, 1, 1), (), {"broadcast": 1}),
    ((2, 3, 3, 3), (3,), (3, 1, 1), {"broadcast": 1, "axis_str": "C"}),
]

ANY_INPUT = {
    "Abs": np.abs,
    "Cos": np.cos,
    "Cube": lambda x: x**3,
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Erf": erf,
    "Exp": np.exp,
    "Gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "HardSigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "LeakyRelu": lambda x: np.maximum(x, 0.01 * x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "Negative": np.negative,
    "Relu": lambda x: x * (x > 0),
    "Sigmoid": sigmoid,
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqr": np.square,
    "Swish": lambda x: x * sigmoid(x),
    "Tanh": np.tanh,
}
POSITIVE_INPUT = {
    "Log": np.log,
    "Log1p": np.log1p,
    "Reciprocal": np.reciprocal,
    "Rsqrt": lambda x: x**-0.5,
    "Sqrt": np.sqrt,
}
COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def meeting(function, shape):
    return lambda a, b: function(a, b.reshape(shape))


def binary():
    for a, b, aligned, arguments in BROADCASTS:
        for name, function in ARITHMETIC.items():
            yield sample(name, [normal(*a), positive(*b)], meeting(function, aligned), **arguments)
        if arguments or a == b:
            inputs = [positive(*a, seed=1), positive(*b)]
            yield sample("Pow", inputs, meeting(np.power, aligned), **arguments)
    a, b = int32(7, -7, 6, -6, 0, 7), int32(2, 2, -3, -4, 5, -2)
    for name in ("Add", "Sub", "Mul"):
        yield sample(name, [a, b], ARITHMETIC[name])
    yield sample("Add", [a, b.astype(np.int64)], np.add)
    yield sample("Div", [a, b], lambda a, b: np.trunc(a / b).astype(np.int32))
    yield sample("Pow", [normal(2, 3)], np.square, exponent=2.0)
    yield sample("Pow", [positive(2, 3)], lambda x: x**-0.5, exponent=-0.5)
    yield sample("Pow", [np.arange(3.0)], np.ones_like, exponent=0.0)
    yield sample("SumReduceLike", [normal(2, 3), normal(2)], lambda a, b: a.sum(1), wrt=(), axis=0)
    yield sample(
        "DivGradient",
        [positive(3), *normals(2, 3)],
        lambda b, y, dy: (dy / b, -dy * y / b),
        outputs=2,
        wrt=(),
    )


def variadic():
    for name, function in {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min}.items():
        for count in (1, 3):
            yield sample(name, normals(count, 2, extent(5)), lambda *xs, f=function: f(xs, axis=0))
    yield sample("Sum", [int32(1, 2), int32(3, 4)], np.add)
    inputs = [normal(2, 3), normal(1), positive(2, 3), positive(1)]
    yield sample("WeightedSum", inputs, lambda x, v, y, w: x * v + y * w, wrt=(0, 2))
    yield sample("WeightedSum", inputs, lambda x, v, y, w: x * v + y * w, grad_on_w=1)
    yield sample("WeightedSum", [normal(3), np.float32([0.5])], np.multiply, wrt=(0,))


def unary():
    x = 2 * normal(extent(3), extent(7))
    for name, function in ANY_INPUT.items():
        yield sample(name, [x], function)
    for name, function in POSITIVE_INPUT.items():
        yield sample(name, [positive(*x.shape)], function)
    for name, function in {"Ceil": np.ceil, "Floor": np.floor, "Sign": np.sign}.items():
        yield sample(name, [np.append(x, 0)], function, wrt=())
    for name, function in {"Abs": np.abs, "Negative": np.negative, "Sign": np.sign}.items():
        yield sample(name, [int32(-2, 0, 3)], function)
    yield sample("Tanh", [normal()], np.tanh)
    yield sample("Sigmoid", [normal(0, 3)], sigmoid)
    yield sample("Sigmoid", [np.array([-1000.0, 1000.0])], sigmoid)
    yield sample("Softplus", [np.array([-1000.0, 1000.0])], ANY_INPUT["Softplus"])
    yield sample("Cbrt", [positive(2, 3) * [1, -9, 4]], np.cbrt)
    yield sample("ReluN", [x], lambda x: x.clip(0, 0.75), n=0.75)
    yield sample("Gelu", [np.linspace(-40, 40, 33) + 0.25], ANY_INPUT["Gelu"])
    yield sample(
        "Gelu",
        [x],
        lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        fast_gelu=1,
    )
    yield sample("Scale", [x], lambda x: -1.5 * x, scale=-1.5)
    yield sample("Clip", [x], lambda x: x.clip(-0.5, 1), min=-0.5, max=1.0)
    yield sample("Clip", [x], lambda x: x.clip(0), min=0.0)
    yield sample("LeakyRelu", [x], lambda x: np.maximum(x, x / 4), alpha=0.25)
    yield sample("LeakyRelu", [x], ANY_INPUT["Relu"], alpha=0.0)
    yield sample("Elu", [x], lambda x: np.where(x > 0, x, np.expm1(x) / 2), alpha=0.5)
    yield sample("HardSigmoid", [x], lambda x: (x / 2 + 0.25).clip(0, 1), alpha=0.5, beta=0.25)


def logic():
    for name, function in COMPARISONS.items():
        yield sample(name, [np.round(normal(4, 3)), np.round(normal(3))], function, wrt=())
        yield sample(name, [int64(0, 1, 2), int32(1)], function, broadcast=1)
    p, q = np.array([[False], [True]]), np.array([False, True])
    for name in ("And", "Or", "Xor"):
        yield sample(name, [p, q], getattr(np, f"logical_{name.lower()}"))
        bits = [int32(12, -1), int32(10, 5)]
        yield sample(f"Bitwise{name}", bits, getattr(np, f"bitwise_{name.lower()}"))
    yield sample("Not", [q], np.logical_not)
    yield sample("IsNaN", [np.array([1, np.nan, np.inf])], lambda _: np.uint8([0, 1, 0]), wrt=())
    yield sample("Where", [normal(2, 3, seed=7) > 0, *normals(2, 2, 3)], np.where)
    yield sample(
        "Where",
        [q, *normals(2, 2, 2)],
        lambda _, x, y: np.stack([y[0], x[1]]),
        broadcast_on_rows=1,
    )
    x = 3 * normal(7)
    yield sample("Cast", [x], lambda x: np.trunc(x).astype(np.int32), wrt=(), to=TensorProto.INT32)
    yield sample("Cast", [int32(0, 2)], lambda x: x != 0, to="bool")
    yield sample("Cast", [q], lambda x: x * 1.0).but(result_type=np.float32)
    double = TensorProto.DOUBLE
    yield sample("Cast", [x], np.copy, to=double, from_type=double).but(result_type=np.float64)
    halves = np.round(x * 8) / 8  # float16 holds them exactly
    yield sample("HalfToFloat", [halves], np.copy, wrt=()).but(result_type=np.float32)
    yield sample("FloatToHalf", [halves], np.copy, wrt=()).but(result_type=np.float16)
    clipped = sample(
        "FloatToHalf", [[np.inf, -np.inf]], lambda x: np.sign(x) * 65504, wrt=(), clip=1
    )
    yield clipped.but(result_type=np.float16)


def samples():
    bits = np.uint16([0x3F80, 0xC020])
    yield sample("BFloat16ToFloat", [bits], lambda _: np.array([1, -2.5])).but(result_type="f")
    for family in (binary, variadic, unary, logic):
        yield from family()

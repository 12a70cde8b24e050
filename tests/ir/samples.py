"""For each entry of the table of primitives, array code that uses it, and its arrays."""

import itertools

import numpy as np

from netrt.devices.windows import Window
from netrt.ir import primitives as p
from tests.ir.harness import normal

DTYPES = [*map(np.dtype, ["float16", "float32", "float64", "int8", "int64", "uint64", "bool"])]
ELEMENTWISE = [op for op in p.PRIMITIVES.values() if isinstance(op, p.Elementwise)]
_SCATTERS = p.Reduction.SUM, p.Reduction.MAX, p.Reduction.MIN


def corners(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        sizes = [0, 1e-3, 0.2, 0.5, 1, 2.5, 3, 9, 1000, np.finfo(dtype).max, np.inf]
        return np.array([*sizes, *(-float(x) for x in sizes), np.nan], dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([least, most, 0, 1, 2, 3, 7, 64, *([-1, -2, -7] if least else [])], dtype)


def every_elementwise(dtype):
    """The primitives that take this type, and code that applies each to all pairs of corners."""
    ops = [op for op in ELEMENTWISE if dtype.kind in op.kinds]

    def function(xp, a, b):
        return [op.apply(xp, *(a < b, a, b)[-op.arity :]) for op in ops]

    return ops, function, [x.ravel() for x in np.meshgrid(corners(dtype), corners(dtype))]


_X, _IMAGES, _FILTERS = normal(3, 4, 5), normal(2, 4, 7, 6), normal(6, 2, 3, 2)
_WINDOWS = Window(3, 2, 1, 1, 1), Window(2, 1, 2, 0, 1)
_POOLS = Window(3, 2, 1, 1, 1), Window(2, 2, 1, 0, 0)
_ROWS, _PLACES = np.array([2, 0, 2, 1]), np.arange(30).reshape(3, 2, 5) % 3
_DY = normal(2, 6, 4, 5)

# Each is a primitive, and then its operands. tests/ir/regions.py has those of control flow.
STRUCTURAL = [
    (p.Constant(_X.tobytes(), _X.shape, _X.dtype),),
    (p.Scalar(2.5, p.FLOAT64),),
    (p.Iota(5, p.INT32),),
    (p.Cast(p.INT32), 10 * _X),
    (p.Convolve((Window(3, 1, 2, 1, 2), Window(2)), 1), normal(2, 8, 6, 5), normal(2, 8, 3, 2)),
    (p.FromBfloat16(), np.array([0, 0x3F80, 0xC049, 0x7F80], np.uint16)),
    (p.Reshape((6, 10)), _X),
    (p.Transpose((2, 0, 1)), _X),
    (p.Broadcast((3, 4, 5)), _X[:, :1]),
    (p.Slice((1, 3, 0), (1, -2, 3), (2, 2, 2)), _X),
    (p.Unfold(2, 2, 2, 2), _X),
    (p.Concat(1), _X, _X[:, :2]),
    (p.Pad((0, 1, 2), (1, 0, 2), (0, 2, 0), 1.5), _X),
    *((p.Reduce(each, axes), _X) for each, axes in itertools.product(p.Reduction, [(1,), (0, 2)])),
    *((p.Cumulative(each, 2), _X) for each in p.Reduction),
    (p.ArgSort(2, True), np.round(_X)),
    (p.ArgSort(5, False), np.array([[np.nan, 1, np.inf, -np.inf, 1]], np.float32)),
    (p.Matmul(p.FLOAT64), _X, normal(3, 5, 2)),
    (p.Matmul(p.FLOAT32), _X[0].astype(np.float16), normal(5, 9, dtype=np.float32)),
    (p.Matmul(p.INT32), (900 * _X[0]).astype(np.int16), (40 * normal(5, 9)).astype(np.int8)),
    (p.Take(), _X[0], _ROWS),
    *((p.ScatterRows(each), _X[0], np.array([2, -1, 2, 4]), _X[1]) for each in _SCATTERS),
    (p.Gather(1), _X, _PLACES),
    *((p.Scatter(each, 1), _X, _PLACES, normal(3, 2, 5)) for each in _SCATTERS),
    (p.Convolve(_WINDOWS, 2), _IMAGES, _FILTERS),
    (p.ConvolveTransposed(_WINDOWS, 2, (7, 6)), _DY, _FILTERS),
    (p.Convolve(_WINDOWS, 4), _IMAGES, normal(8, 1, 3, 2)),
    (p.Convolve((Window(5, 2, 1, 3, 2),), 1), _X[..., :2], normal(3, 4, 5)),
    (p.Convolve(_WINDOWS, 2), (90 * _IMAGES).astype(np.int16), (90 * _FILTERS).astype(np.int16)),
    (p.ConvolveTransposed((Window(3, 4, 2, 1, 2),), 1, (20,)), _X, normal(4, 3, 3)),
    (p.ConvolveTransposed((Window(4, 2, 1, 3, 0),), 2, (10,)), _X, normal(4, 3, 4)),
    (p.MaxPool((Window(9, 1, 1, 1, 1), Window(8, 1, 1, 2, 1))), _IMAGES),
    (p.SumPool((Window(9, 1, 1, 1, 1), Window(8, 1, 1, 2, 1))), _IMAGES),
    (p.ConvolveFilters(_WINDOWS, 2), _IMAGES, _DY),
    (p.MaxPool(_POOLS), _IMAGES),
    (p.SumPool(_POOLS), _IMAGES),
]


def every_structural(dtype):
    """The samples with their float64 operands in this type, and code that applies them all."""
    samples = [
        (
            p.Matmul(dtype) if op == p.Matmul(p.FLOAT64) else op,
            [np.array(x, dtype if x.dtype == np.float64 else x.dtype) for x in operands],
        )
        for op, *operands in STRUCTURAL
    ]

    def function(xp, *arrays):
        given = iter(arrays)
        return [op.apply(xp, *itertools.islice(given, len(operands))) for op, operands in samples]

    return [op for op, _ in samples], function, [x for _, operands in samples for x in operands]

import numpy as np

from tests.operators.sample import int32, int64, normal, normals, sample

CUBE = normal(2, 3, 4)


def reshaped(*shape):
    return lambda x, *_: x.reshape(shape)


def views():
    for old, wanted, new in [
        ((2, 3, 4), [6, 4], (6, 4)),
        ((2, 3, 4), [0, -1, 2], (2, 6, 2)),
        ((1,), [], ()),
        ((0, 3), [-1, 3], (0, 3)),
        ((2, 0, 3, 2), [0, 0, -1], (2, 0, 6)),
        ((0,), [0, -1], (0, 0)),
        ((2,), [0, -1], (2, 1)),
        ((2, 0), [0, 5], (0, 5)),
    ]:
        yield sample(
            "Reshape",
            [normal(*old)],
            lambda x, new=new: (x.reshape(new), int64(*x.shape)),
            outputs=2,
            shape=wanted,
        )
    yield sample(
        "Reshape", [CUBE, int32(0, -1)], lambda x, _: (x.reshape(2, 12), int32(2, 3, 4)), outputs=2
    )
    yield sample("Squeeze", [normal(1, 3, 1, 1)], reshaped(3, 1), dims=[2, 0])
    yield sample("ExpandDims", [normal(2, 3)], reshaped(1, 2, 3, 1), dims=[3, 0])
    yield sample("Flatten", [CUBE], reshaped(2, 12))
    yield sample("Flatten", [CUBE], reshaped(24, 1), axis=3)
    yield sample("FlattenToVec", [CUBE], np.ravel)
    yield sample("ResizeLike", [CUBE, normal(4, 6)], reshaped(4, 6), wrt=(0,))
    yield sample("Transpose", [CUBE], lambda x: x.T)
    yield sample("Transpose", [CUBE], lambda x: np.moveaxis(x, 0, 2), axes=[1, 2, 0])
    yield sample("Shape", [CUBE], lambda _: int64(2, 3, 4), wrt=())
    yield sample("Shape", [CUBE], lambda _: int64(4, 2), wrt=(), axes=[2, 0])
    yield sample("Size", [CUBE], lambda _: np.int64(24), wrt=())
    for name in ("Alias", "Copy", "CopyFromCPUInput", "EnsureDense"):
        yield sample(name, [CUBE], np.copy)
    for name in ("EnsureCPUOutput", "StopGradient"):
        yield sample(name, [CUBE], np.copy, wrt=())
    yield sample("CopyOnDeviceLike", [CUBE, int32(1)], lambda x, _: x)


def joined(axis):
    return lambda *xs: (np.concatenate(xs, axis), int32(*(x.shape[axis] for x in xs)))


def pieces():
    yield sample("Concat", [normal(2, 1), normal(2, 0), normal(2, 3)], joined(1), outputs=2)
    yield sample("Concat", [CUBE, normal(2, 3, 1)], joined(2), outputs=2, axis=-1)
    yield sample("Concat", normals(2, 1, 2, 2, 3), joined(3), outputs=2, order="NHWC")
    yield sample("Concat", [int32(1), int32(2, 3)], joined(0), outputs=2, axis=0)
    yield sample(
        "Concat",
        normals(2, 2, 3),
        lambda *xs: (np.stack(xs, -1), int32(1, 1)),
        outputs=2,
        axis=-1,
        add_axis=1,
    )
    thirds = sample("Split", [CUBE], lambda x: tuple(np.split(x, 3, 1)), outputs=3)
    yield thirds.but(through=(0, 1, 2))
    yield thirds.but(through=(1,))
    for inputs, arguments in [([CUBE], {"split": [1, 3]}), ([CUBE, int32(1, 3)], {})]:
        yield sample(
            "Split", inputs, lambda x, *_: (x[..., :1], x[..., 1:]), outputs=2, axis=2, **arguments
        ).but(through=(0, 1))
    yield sample("Split", [CUBE], tuple, outputs=2, axis=0, add_axis=1).but(through=(0, 1))
    yield sample("Slice", [CUBE], lambda x: x[:, 1:2], starts=[0, 1], ends=[-1, -2])
    yield sample("Slice", [CUBE], lambda x: x[1:, :, 2:], starts=[1, 0, -3], ends=[9, -1, -1])
    yield sample("Slice", [CUBE, int32(0, 0, 1), int32(-1, -1, 3)], lambda x, *_: x[..., 1:3])
    yield sample("Slice", [normal(0, 3)], lambda x: x[:, :2], starts=[0, 0], ends=[-1, 2])


def densified(rows):
    def reference(indices, values, *_):
        return np.array([values[indices == row].sum(0) for row in range(rows)])

    return reference


def indexing():
    table = normal(5, 2)
    for indices in (int32(4, 0, 4), int64([1, 2], [2, 3]), int32()):
        yield sample("Gather", [table, indices], lambda x, i: x[i])
    yield sample("Gather", [table, int32(-1, -5)], lambda x, i: x[i], wrt=())
    yield sample("Gather", [table, int32(1, 1)], lambda x, i: x[i], dense_gradient=1)
    yield sample("Gather", [CUBE, int32([3, 3], [0, 1])], lambda x, i: x[:, :, i], axis=2)
    yield sample("Gather", [CUBE, int32(-1, 2)], lambda x, i: x[:, i], axis=1, wrap_indices=1)
    yield sample(
        "Gather",
        [CUBE, int64([2, 2], [0, 1])],
        lambda x, i: np.stack([x[0, i[0]], x[1, i[1]]]),
        axis=1,
        match_outer=1,
    )
    yield sample("BatchGather", [CUBE, int32(2, 0, 2)], lambda x, i: x[:, i])
    rows = [int32(2, 0, 2), normal(3, 2)]
    yield sample("SparseToDense", rows, densified(3))
    yield sample("SparseToDense", rows, densified(4), output_first_dim=4)
    yield sample("SparseToDense", [*rows, table], densified(5), wrt=(1,))
    yield sample("SparseToDense", [int64([1, 1]), normal(1, 2, 2), table], densified(5), wrt=(1,))


def reversed_within(x, lengths):
    for row, length in enumerate(lengths):
        x[:length, row] = x[:length, row][::-1].copy()
    return x


def masked(hides):
    """`hides` takes the second input, if any, and then an element's index."""

    def reference(x, *per_row):
        for index in np.ndindex(x.shape):
            x[index] = -2 if hides(*per_row, *index) else x[index]
        return x

    return reference


def mask(inputs, mode, hides, **arguments):
    return sample("SequenceMask", inputs, masked(hides), mode=mode, fill_val=-2.0, **arguments)


def sequences():
    yield sample("ReversePackedSegs", [normal(4, 3, 2), int32(4, 0, 3)], reversed_within)
    yield sample("ReversePackedSegs", [normal(0, 2, 2), int64(0, 0)], reversed_within)
    matrix = normal(3, 4)
    yield mask([matrix, int32(0, 2, 9)], "sequence", lambda n, i, j: j >= n[i])
    yield mask([CUBE, int64(5, 7)], "sequence", lambda n, i, j, k: 4 * j + k >= n[i])
    yield mask([CUBE, int32(1, 2)], "sequence", lambda n, i, j, k: j >= n[i], repeat_from_axis=2)
    yield mask([CUBE, int32(1, 2, 3)], "sequence", lambda n, b, i, j: j >= n[i], batch=0, axis=2)
    yield mask([matrix, int32(0, 3, 1)], "window", lambda c, i, j: abs(j - c[i]) > 1, radius=1)
    yield mask([matrix], "upper", lambda i, j: j > i)
    yield mask([matrix], "lower", lambda i, j: j < i)
    yield mask([matrix], "upperdiag", lambda i, j: j >= i)
    yield mask([CUBE], "lowerdiag", lambda b, i, j: j <= i, batch=0, axis=2)


def samples():
    for family in (views, pieces, indexing, sequences):
        yield from family()

import numpy as np

from tests.operators.sample import int32, int64, normal, normals, sample


def best(k, axis=-1, outputs=2):
    def reference(x, *_):
        indices = np.take(np.argsort(-x, axis, kind="stable"), range(min(k, x.shape[axis])), axis)
        values = np.take_along_axis(x, indices, axis)
        flat = np.take_along_axis(np.arange(x.size).reshape(x.shape), indices, axis)
        widths = [(0, 0)] * x.ndim
        widths[axis] = (0, k - indices.shape[axis])
        indices, flat = (np.pad(i, widths, constant_values=-1) for i in (indices, flat))
        return (np.pad(values, widths), indices, flat.ravel())[:outputs]

    return reference


def spaced(*shape):
    """Far enough apart that neither rounding nor a finite difference changes their order."""
    return np.argsort(normal(*shape), axis=None).reshape(shape) / 4 - 2


def top_k():
    yield sample("TopK", [spaced(3, 7)], best(3), outputs=2, k=3)
    yield sample("TopK", [spaced(5)], best(1), outputs=2, k=1)
    yield sample("TopK", [spaced(2, 4, 3)], best(2, 1, 3), outputs=3, k=2, axis=1)
    yield sample("TopK", [spaced(3, 2)], best(5, 0, 3), outputs=3, k=5, axis=0)
    yield sample("TopK", [spaced(2, 5), int64(2)], best(2), outputs=2)
    yield sample("TopK", [normal(2, 0)], best(2), outputs=2, k=2)
    yield sample("TopK", [int32(1, 3, 1, 3, 0, 1)], best(4), outputs=2, k=4)


def tile():
    def tiled(tiles, axis):
        return lambda x, *_: np.concatenate([x] * tiles, axis)

    yield sample("Tile", [normal(2, 3, 2)], tiled(3, 1), tiles=3, axis=1)
    yield sample("Tile", [normal(2, 3), int32(2)], tiled(2, 0), axis=0)
    yield sample("Tile", [normal(3, 2), int64(2), int32(-1)], tiled(2, 1))
    yield sample("Tile", [int32(1, 2)], tiled(1, 0), tiles=1, axis=0)


def conditional():
    def rows(condition, x, y):
        return np.stack([a if pick else b for pick, a, b in zip(condition, x, y, strict=True)])

    yield sample("Conditional", [[True, False, True], *normals(2, 3, 2, 2)], rows)
    yield sample("Conditional", [[False], int32(3), int32(-1)], rows)


def samples():
    for family in (top_k, tile, conditional):
        yield from family()

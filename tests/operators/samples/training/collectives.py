"""On one rank. tests/models/test_parallel.py runs these operators on two."""

from tests.operators.sample import int32, int64, normal, sample


def samples():
    blobs = [normal(2, 3), int32(1, 2)]
    yield sample("Broadcast", blobs, lambda *blobs: blobs, outputs=2, wrt=())
    yield sample("Allreduce", blobs, lambda *blobs: blobs, outputs=2, wrt=())
    yield sample("Allreduce", [normal(4)], lambda x: x, wrt=(), average=True)
    yield sample(
        "SparseAllreduce",
        [int64([4, 0], [4, 1]), normal(2, 2, 3)],
        lambda indices, values: (indices.ravel(), values.reshape(4, -1)),
        outputs=2,
        wrt=(),
    )

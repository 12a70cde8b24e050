from functools import partial

import numpy as np

from tests.operators.sample import extent, int32, int64, normal, normals, sample

LENGTHS, INDICES = int32(2, 0, 3, 1), int64(3, 0, 3, 1, 1, 3)
WIDTH = extent(3)
ROWS, TABLE, WEIGHTS = normal(6, WIDTH), normal(4, WIDTH), normal(6)


def cut(x, lengths):
    return np.split(x, np.cumsum(lengths)[:-1])


def reduced(segments, mean=False):
    return np.array([x.sum(0) / (max(len(x), 1) if mean else 1) for x in segments])


def lookup(name, *arguments, **options):
    return sample(name, *arguments, **options).but(widens_float16=name.startswith("Sparse"))


def reductions():
    yield sample(
        "Unique", [INDICES], lambda _: (int64(0, 1, 3), int32(2, 0, 2, 1, 1, 2)), outputs=2
    )
    yield sample("Unique", [int32()], lambda _: (int32(), int32()), outputs=2)
    for noun in ("Sum", "Mean"):
        reduce = partial(reduced, mean=noun == "Mean")

        def by_id(x, ids, count=4, reduce=reduce):
            return reduce([x[ids == i] for i in range(count)])

        def by_length(x, lengths, reduce=reduce):
            return reduce(cut(x, lengths))

        inputs = [ROWS, np.int32(INDICES)]
        yield sample(f"UnsortedSegment{noun}", inputs, partial(by_id, count=5), num_segments=5)
        yield sample(f"SortedSegment{noun}", [WEIGHTS, int32(0, 0, 1, 2, 3, 3)], by_id)
        yield sample(f"Lengths{noun}", [ROWS, LENGTHS], by_length)
        inputs = [TABLE, INDICES, LENGTHS]
        yield lookup(f"SparseLengths{noun}", inputs, lambda x, i, n, f=by_length: f(x[i], n))
    yield sample("UnsortedSegmentSum", [normal(0, 2), int32()], lambda *_: np.zeros((0, 2)))
    yield lookup("SparseLengthsSum", [TABLE, int64(), int32(0)], lambda *_: np.zeros((1, WIDTH)))

    def weighted(x, weights, *rest):
        rows = x[rest[0]] if len(rest) == 2 else x
        return reduced(cut(rows * weights[:, None], rest[-1]))

    for name, inputs in {
        "LengthsWeightedSum": [ROWS, WEIGHTS, LENGTHS],
        "SparseLengthsWeightedSum": [TABLE, WEIGHTS, INDICES, LENGTHS],
    }.items():
        yield lookup(name, inputs, weighted, wrt=[0])
        yield lookup(name, inputs, weighted, grad_on_weights=1)


def lengths():
    yield sample("LengthsToRanges", [LENGTHS], lambda _: int32([0, 2], [2, 0], [2, 3], [5, 1]))
    yield sample("LengthsToShape", [int32(4, 4, 4)], lambda _: int32(3, 4))
    yield sample("LengthsToSegmentIds", [LENGTHS], lambda _: int32(0, 0, 2, 2, 2, 3))
    yield sample("LengthsRangeFill", [LENGTHS], lambda _: int32(0, 1, 0, 1, 2, 0))
    inputs = [ROWS, LENGTHS, int32(2, 1, 0, 2)]
    yield sample("LengthsGather", inputs, lambda x, *_: x[[2, 3, 4, 0, 1, 2, 3, 4]])
    split = partial(sample, "SplitByLengths", outputs=2)
    yield split([ROWS, LENGTHS], lambda x, _: (x[:2], x[2:]), axis=0).but(through=(0, 1))
    yield split([ROWS.T, int32(2, 1)], lambda x, _: (x[:, :4], x[:, 4:]), use_scaling_lengths=1)


def add_padding(x, lengths, first, last=None, *, before, after):
    last = first if last is None else last
    rows = [row for part in cut(x, lengths) for row in [first] * before + [*part] + [last] * after]
    return np.array(rows), lengths + before + after


def packed(x, lengths, steps=3, fill=0.0):
    result = np.full((len(lengths), steps, *x.shape[1:]), fill)
    for target, part in zip(result, cut(x, lengths), strict=True):
        target[: len(part)] = part[:steps]
    return result


def unpacked(x, lengths):
    return np.concatenate([rows[:length] for rows, length in zip(x, lengths, strict=True)])


def padding():
    first, last = normals(2, WIDTH)
    widths = {"padding_width": 2, "end_padding_width": 1}
    padded = partial(add_padding, before=2, after=1)
    yield sample("AddPadding", [ROWS, LENGTHS, first, last], padded, outputs=2, **widths)
    yield sample("AddPadding", [ROWS, LENGTHS, first], lambda *x: padded(*x)[0], **widths)
    yield sample("AddPadding", [WEIGHTS], lambda x: (np.pad(x, 1), int32(8)), outputs=2)
    inputs = [normal(8, WIDTH), int32(3, 5)]
    yield sample("RemovePadding", inputs, lambda x, _: (x[5:7], int32(0, 2)), outputs=2, **widths)
    yield sample("RemovePadding", [WEIGHTS], lambda x: x[1:-1])

    def margins(x, _):
        return x[[0, 1, 3, 4]].sum(0), x[[2, 7]].sum(0)

    yield sample("GatherPadding", inputs, margins, outputs=2, wrt=(), **widths)

    yield sample("PackSegments", [LENGTHS, ROWS], lambda n, x: packed(x, n))
    yield sample(
        "PackSegments",
        [LENGTHS, ROWS],
        lambda n, x: (packed(x, n, 2, -np.inf), np.arange(2) < n[:, None]),
        outputs=2,
        wrt=(),
        max_length=2,
        pad_minf=1,
        return_presence_mask=1,
    )
    yield sample("UnpackSegments", [LENGTHS, normal(4, 5, WIDTH)], lambda n, x: unpacked(x, n))
    inputs = [LENGTHS, normal(4, 2, WIDTH)]
    yield sample("UnpackSegments", inputs, lambda n, x: unpacked(x, n), max_length=2)
    yield sample("PackSegments", [LENGTHS, ROWS], lambda n, x: packed(x, n, 2), max_length=2)
    yield sample("PackRNNSequence", [ROWS, LENGTHS], lambda *x: packed(*x).swapaxes(0, 1))
    inputs = [normal(5, 4, WIDTH), LENGTHS]
    yield sample("UnpackRNNSequence", inputs, lambda x, n: unpacked(x.swapaxes(0, 1), n))


def samples():
    for family in (reductions, lengths, padding):
        yield from family()

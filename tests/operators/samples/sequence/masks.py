from functools import partial

import numpy as np

from tests.operators.sample import extent, int32, int64, normal, sample, sigmoid


def pattern(*shape, seed=0):
    """A mask whose first row is never on."""
    mask = normal(*shape, seed=(seed, "mask")) > -0.4
    mask[..., :1] = False
    return mask


def select(mask, x, y=0.0):
    x, y = np.broadcast_arrays(x, y)
    result = y.copy()
    result[mask != 0] = x[mask != 0]
    return result


def valid(sequence, *limits, sequence_lengths=False):
    on = np.ones(sequence.shape[:2], bool)
    for row, length in enumerate(limits[0] if sequence_lengths else ()):
        on[length:, row] = False
    for mask in limits[sequence_lengths:]:
        on[mask == 0] = False
    return on, int32(*(len(np.trim_zeros(row, "b")) if row.any() else 0 for row in on.T))


def filled(x, mask):
    return np.where(mask[..., None], x, x[0])


def last(sequence, ends=None, *, count):
    on = np.zeros(sequence.shape[:2], bool)
    for row in range(on.shape[1]):
        on[max((len(on) if ends is None else ends[row]) - count, 0) :, row] = True
    return on


def segment_ends(starts, on):
    ends = np.zeros(on.shape, bool)
    for row in range(on.shape[1]):
        steps = np.flatnonzero(on[:, row])
        ends[steps[:-1], row] = starts[steps[1:], row]
    return ends


def masked_lstm(z, w_re, c0, index, y0=None):
    ys, hs, d = np.zeros((len(z), *c0.shape)), np.zeros(z.shape), c0.copy()
    for row, c in enumerate(c0):
        y = 0 * c if y0 is None else y0[row]
        for t, z_t in enumerate(z[:, row]):
            gates, candidate = np.split(z_t + y @ w_re, [3 * len(c)])
            i, f, o = np.split(sigmoid(gates) if index[t, row] else 0 * gates, 3)
            c = f * c + i * np.tanh(candidate) if index[t, row] else c
            ys[t, row] = y = o * np.tanh(c)
            hs[t, row], d[row] = np.concatenate([i, f, o, c]), c
    return ys, hs, d


def samples():
    rows, width = extent(4), extent(3)
    mask, x = pattern(5, rows), normal(5, rows, width)
    yield sample("SelectRows", [mask.astype(np.int8), x], select)
    yield sample("SelectRows", [mask, x, normal(5, rows, width, seed=1)], select)
    yield sample("SelectRows", [mask[:1], normal(width), x[:1]], select)
    yield sample("SelectRows", [int32(0, 1), int64(5, 6)], lambda *_: int64(0, 6))

    lengths = np.resize(int64(9, 3, 0, 5), rows)
    for inputs, arguments in [
        ([x, mask.astype(np.int8)], {}),
        ([x, lengths, mask], {"sequence_lengths": True}),
        ([x[:0], lengths], {"sequence_lengths": True}),
    ]:
        reference = partial(valid, **arguments)
        yield sample("ValidSteps", inputs, reference, outputs=2, wrt=(), **arguments)
    first = np.arange(5)[:, None] < np.maximum(lengths, 1)
    yield sample("FillPadding", [x, first], filled, wrt=())
    yield sample("FillPadding", [x, np.ones_like(first)], filled)
    yield sample("CleanPadding", [x, lengths], lambda x, _: x)
    for inputs in ([x], [x, lengths]):
        yield sample("LastSteps", inputs, partial(last, count=2), wrt=(), count=2)
    yield sample("SegmentEnds", [pattern(5, rows, seed=1), mask], segment_ends)
    yield sample("CarriedState", [normal(width), x[:1]], lambda _, carried: carried, wrt=())
    yield sample("CarriedState", [normal(width), normal(0)], lambda initial, _: initial, wrt=())
    yield sample("Accumulate", [x], lambda x: x, wrt=())

    for steps, y0 in [(5, []), (5, [normal(rows, width, seed=1)]), (0, [])]:
        z, w_re = normal(steps, rows, 4 * width), normal(width, 4 * width) / width**0.5
        inputs = [z, w_re, normal(rows, width), mask[:steps].astype(np.int8), *y0]
        yield sample("MaskedLSTM", inputs, masked_lstm, outputs=3).but(through=(0, 2))

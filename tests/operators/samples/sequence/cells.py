from functools import partial

import numpy as np

from tests.operators.sample import extent, int32, int64, normal, normals, sample, sigmoid


def ended_rows(clock):
    return [] if len(clock) == 1 else np.flatnonzero(clock[0] <= clock[1])


def lstm(h_prev, c_prev, gates, *clock, forget_bias=0, drop_states=False, **_):
    i, f, o, g = np.split(gates, 4, axis=2)
    c = sigmoid(f + forget_bias) * c_prev + sigmoid(i) * np.tanh(g)
    h = sigmoid(o) * np.tanh(c)
    for row in ended_rows(clock):
        h[0, row], c[0, row] = (0, 0) if drop_states else (h_prev[0, row], c_prev[0, row])
    return h, c


def gru(h_prev, gates, *clock, drop_states=False, **_):
    _, update, candidate = np.split(gates, 3, axis=2)
    h = np.tanh(candidate) + sigmoid(update) * (h_prev - np.tanh(candidate))
    for row in ended_rows(clock):
        h[0, row] = 0 if drop_states else h_prev[0, row]
    return h


def samples():
    width = extent(5)
    for batch, clock, arguments in [
        (4, [int32(0, 2, 3, 9), int32(2)], {}),
        (4, [int64(0, 2, 3, 9), int32(2)], {"drop_states": True, "forget_bias": 0.75}),
        (2, [int32(1)], {"sequence_lengths": False}),
        (0, [int32(), int32(0)], {}),
    ]:
        h, c = normals(2, 1, batch, width)
        inputs = [h, c, normal(1, batch, 4 * width), *clock]
        unit = sample("LSTMUnit", inputs, partial(lstm, **arguments), outputs=2, **arguments)
        yield unit.but(through=(0, 1))
        inputs = [h, normal(1, batch, 3 * width), *clock]
        yield sample("GRUUnit", inputs, partial(gru, **arguments), **arguments)
    inputs = [*normals(2, 1, 2, 3), normal(1, 2, 12), int32(1, 0), int32(0)]
    yield sample("LSTMUnit", inputs, lstm, outputs=2)

"""Array code with each kind of region, and arrays to call it with."""

import numpy as np

from netrt.devices.arrays import Step
from netrt.ir import control
from netrt.ir import primitives as p
from tests.ir.harness import normal

CASES = {}


def case(*shapes):
    def register(function):
        CASES[function.__name__] = function, [normal(*x, seed=i) for i, x in enumerate(shapes)]
        return function

    return register


def lstm_step(xp, w):
    def step(t, carried, rows):
        h, c = carried
        gates = rows[0] + h @ w
        i, f, o, g = (gates[:, 3 * k : 3 * k + 3] for k in range(4))
        c = xp.sigmoid(f) * c + xp.sigmoid(i) * xp.tanh(g)
        h = xp.sigmoid(o) * xp.tanh(c)
        return Step([h, c], [h])

    return step


@case((5, 2, 12), (2, 3), (3, 12))
def lstm(xp, x, h, w):
    ends = control.scan(xp, lstm_step(xp, w), x.shape[0], [h, h], [x])
    return [*ends.stacked, ends.carried[1]]


@case((5, 2, 12), (2, 3), (3, 12))
def reversed_histories(xp, x, h, w):
    return xp.scan(lstm_step(xp, w), x.shape[0], [h, 2 * h], [x], reverse=True).carried


@case((4, 3), (3,), (3,))
def swapped_carries_and_totals(xp, x, a, b):
    def step(t, carried, rows):
        u, v, count = carried
        scaled = rows[0] * t.astype(x.dtype)
        return Step([v, xp.tanh(u * scaled), count + 1], [u, a, rows[0]], [u * v, b])

    ends = xp.scan(step, x.shape[0], [a, b, xp.full((), 0, np.int64)], [x])
    return [*ends.carried, *ends.stacked, *ends.summed]


@case((4, 3, 2), (2,), (2, 2))
def nested_scans(xp, x, h, w):
    def outer(t, carried, rows):
        def inner(s, inside, row):
            return Step([xp.tanh(inside[0] @ w + row[0] * carried[0])], [inside[0] * row[0]])

        ends = control.scan(xp, inner, 3, carried, rows, reverse=True)
        return Step(ends.carried, [xp.sum(ends.stacked[0], 0)])

    ends = control.scan(xp, outer, x.shape[0], [h], [x])
    return [*ends.carried, *ends.stacked]


@case((3,), (3,))
def branch_not_taken_is_singular(xp, a, b):
    size = xp.sum(a * a)
    return control.cond(
        xp, size < 0, lambda: [xp.sqrt(-size) * a, b], lambda: [xp.exp(a) * b, xp.tanh(a)]
    )


@case((6, 3), (3,), (3, 3))
def cond_in_scan(xp, x, h, w):
    def step(t, carried, rows):
        (h,), (row,) = carried, rows
        [h] = control.cond(
            xp, row[0] > 0, lambda: [xp.tanh(h @ w) * xp.log(row[0])], lambda: [h + row * w[0]]
        )
        return Step([h], [h])

    return control.scan(xp, step, x.shape[0], [h], [x]).stacked


@case((4, 3), (3,))
def scan_in_cond(xp, x, h):
    def looped():
        def step(t, carried, rows):
            return Step([xp.tanh(carried[0] * rows[0])])

        return control.scan(xp, step, x.shape[0], [h], [x]).carried

    return [control.cond(xp, sign * h[0] > 0, looped, lambda: [h * h])[0] for sign in (1, -1)]


@case((3,), (3,))
def bounded_while(xp, x, rate):
    def step(t, carried):
        halved = carried[0] * xp.sigmoid(rate) * 0.9
        return control.Turn(xp.max(xp.abs(halved)) > 0.1, [halved], [halved * halved])

    ends = control.while_loop(xp, step, x[0] == x[0], [x], 12, [x])
    return [*ends.carried, *ends.stacked]


@case((4, 2), (2,))
def while_in_scan(xp, x, h):
    def step(t, carried, rows):
        def turn(s, inside):
            return control.Turn(s < t, [xp.tanh(inside[0] + rows[0])])

        return Step(control.while_loop(xp, turn, t > 0, carried, 3).carried)

    return control.scan(xp, step, x.shape[0], [h], [x]).carried


@case((4, 3), (3,))
def custom_gradient_in_scan(xp, x, h):
    def step(t, carried, rows):
        z = carried[0] * rows[0]
        y = xp.tanh(p.stop_gradient(xp, z))
        return Step(control.custom_gradient(xp, [z], [y], lambda g: [g[0] * (1 - y * y)]))

    return control.scan(xp, step, x.shape[0], [h], [x]).carried


@case((5, 3), (4, 3))
def rows_of_a_table(xp, table, x):
    def step(t, carried, rows):
        picked = xp.take(table, (2 * t.reshape((1,))) % 5)[0]
        return Step([xp.tanh(carried[0] + picked * rows[0])])

    return control.scan(xp, step, x.shape[0], [table[0]], [x]).carried


@case((2, 9))
def overlapping_slices(xp, x):
    return [x[:, :3] * x[:, 5:8], x[:, 2:6] * x[:, 1::2], x[0] * x[1, ::-1]]

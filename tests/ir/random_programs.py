"""Random array code with scans, whiles and conds inside one another."""

import random

import numpy as np

from netrt.devices.arrays import Step
from netrt.ir import control
from tests.ir.harness import normal, program_of


def random_program(seed):
    """The program, and arrays for it."""
    arrays = [normal(3, 5, seed=seed), normal(3, 5, seed=seed + 1), normal(5, 5), normal(4, 3, 5)]

    def function(xp, a, b, w, sequence):
        return _block(xp, seed, [a, b], w, sequence, depth=3)

    return program_of(function, *arrays), arrays


def _block(xp, seed, values, w, sequence, depth):
    """Two new values from any number. A body may be traced again, so each has a seed of its own."""
    choices, values = random.Random(seed), list(values)

    def inner(seed, more=()):
        return _block(xp, seed, [*values[-3:], *more], w, sequence, depth - 1)

    def arithmetic(_, x, y):
        return [choices.choice([xp.tanh(x @ w) + y, xp.sigmoid(x) * y, x - xp.sum(y, 0) / 4, x])]

    def branch(seed, x, y):
        return control.cond(xp, xp.sum(x) > 0.01, lambda: inner(seed), lambda: inner(-seed - 1))

    def scan(seed, x, y):
        def step(t, carried, rows):
            u, v = inner(seed, [*rows, *carried])
            return Step([xp.tanh(u), carried[0]], [v], [u * v])

        ends = xp.scan(step, 4, [x, y], [sequence], reverse=seed % 2 == 0)
        return [ends.carried[1][2] + ends.stacked[0][1], xp.tanh(ends.summed[0])]

    def loop(seed, x, y):
        def step(t, carried):
            u, v = inner(seed, carried)
            return control.Turn((xp.sum(u) > -2.01) & (t < seed % 4), [xp.tanh(v), u], [u])

        ends = control.while_loop(xp, step, xp.max(y) > 0.3, [x, y], 3, [x])
        return [ends.carried[0] + xp.sum(ends.stacked[0], 0), ends.carried[1]]

    for _ in range(choices.randint(1, 2)):
        kind = choices.choice([arithmetic, *[branch, scan, loop] * bool(depth)])
        values += kind(choices.randrange(1 << 20), *choices.choices(values[-3:], k=2))
    return [values[-1], choices.choice(values[-3:]).astype(np.float64)]

"""Random programs of the array protocol: views, fusion and loops in any combination."""

import math
import random

import numpy as np
import pytest

from netrt.devices.arrays import Step
from tests.compiler.harness import assert_same, compile_function, examples, interpreted, normal


def view(rng, xp, x, pool):
    match rng.randrange(6):
        case 0:
            return x.transpose(rng.sample(range(x.ndim), x.ndim))
        case 1 if x.ndim > 1:
            at = rng.randrange(x.ndim - 1)
            return x.reshape((*x.shape[:at], math.prod(x.shape[at : at + 2]), *x.shape[at + 2 :]))
        case 2 if x.ndim:
            part = rng.choice([slice(1, None), slice(-2), slice(None, None, -1), slice(0, None, 2)])
            return x[(*[slice(None)] * rng.randrange(x.ndim), part)]
        case 3 if x.ndim < 4:
            return xp.broadcast_to(x, (3, *x.shape))
        case 4 if x.ndim < 4:
            return x[..., None]
    return x.reshape(x.shape[::-1])


def partner(rng, xp, x, pool):
    """Another array of x's shape."""
    other = rng.choice(pool)
    if other.shape == x.shape:
        return other
    return xp.broadcast_to(xp.tanh(xp.sum(other)), x.shape)


def elementwise(rng, xp, x, pool):
    y = partner(rng, xp, x, pool)
    return rng.choice([x + y, x * xp.sigmoid(y), xp.maximum(x, -y), xp.tanh(x) - 0.5, xp.abs(x)])


def reduction(rng, xp, x, pool):
    axes = rng.sample(range(x.ndim), rng.randint(0, x.ndim))
    reduced = xp.tanh(rng.choice([xp.sum, xp.max, xp.min])(x, axes, True) / 8)
    return rng.choice([reduced, x - reduced])


def concatenation(rng, xp, x, pool):
    parts = [x, partner(rng, xp, x, pool), x * 2][: rng.randint(2, 3)]
    return xp.concatenate(parts, rng.randrange(x.ndim)) if x.ndim else x


def product(rng, xp, x, pool):
    if x.ndim < 2:
        return x
    turned = partner(rng, xp, x, pool).transpose([*range(x.ndim - 2), -1, -2])
    return xp.tanh(rng.choice([x @ turned, turned @ x, x @ turned @ x]) / 64)


def rows(rng, xp, x, pool):
    if x.ndim == 0 or x.shape[0] == 0:
        return x
    indices = xp.arange(5, np.int64) * 3 % x.shape[0]
    taken = xp.take(x, indices)
    return rng.choice([taken, xp.scatter_add(x, indices, taken)])


def loop(rng, xp, x, pool):
    if x.ndim < 2 or x.shape[0] == 0:
        return x
    seed = rng.random()

    def step(t, carried, current):
        inner = random.Random(seed)
        values = grow(inner, xp, [*pool[:2], *carried, *current], 3)
        fresh = xp.tanh(partner(inner, xp, carried[0], values) + current[0] + t.astype(x.dtype))
        choices = [[fresh, carried[0]], [fresh, fresh], [current[0], carried[1]]]
        if x.ndim == 3:  # two layers, each with a weight
            weight = x[0].T @ x[-1] / 64
            lower = xp.tanh(carried[0] @ weight + current[0])
            choices += [[lower, xp.tanh(carried[1] @ weight + lower @ weight + fresh)]] * 2
        following = inner.choice(choices)
        return Step(following, [inner.choice(values)], [inner.choice(values) / 8])

    start = [x[0, ...], x[-1, ...] * 2]
    (first, second), (stack,), (total,) = xp.scan(step, x.shape[0], start, [x], rng.random() < 0.5)
    pool += [stack, total, rng.choice([second[-1:], second[:1]])]
    return first


MOVES = [view, view, view, elementwise, elementwise, reduction, concatenation, product, rows, loop]


def grow(rng, xp, pool, count):
    for _ in range(count):
        result = rng.choice(MOVES)(rng, xp, rng.choice(pool[-3:]), pool)
        pool.append(result)
    return pool


@pytest.mark.parametrize("seed", range(examples(120)))
def test_compiled_equals_numpy(seed):
    check_random_program(seed, compile_function)


def check_random_program(seed, compile_function):
    def program(xp, *inputs):
        rng = random.Random(seed)
        pool = grow(rng, xp, list(inputs), 8)
        return [pool[-1], *rng.sample(pool, 3)]

    def inputs(*shape):
        return [normal(*shape, dtype=np.float64, seed=i) for i in range(2)]

    shape = random.Random(seed).choices([1, 2, 3, 5, 9, 17], k=3)
    run = compile_function(program, *inputs(*shape), symbolic=seed % 2)
    # Where the code claims to be right for other shapes, it must be.
    others = [[dim + (dim > 1) * more for dim in shape] for more in (0, 1, 4)]
    for arrays in (inputs(*other) for other in others):
        if run.accepts(*arrays):
            for got, wanted in zip(run(*arrays), interpreted(program, *arrays), strict=True):
                assert_same(got, wanted)
    assert run.accepts(*inputs(*shape))

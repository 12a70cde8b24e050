"""Which inputs a traced graph accepts, and that it is right for them."""

import numpy as np
import pytest

from netrt.devices.arrays import Step
from netrt.ir.dims import symbol
from netrt.ir.tracing.guards import Guards
from netrt.ir.tracing.trace import _solve_for_one
from tests.compiler.harness import assert_same, compile_function, interpreted, normal, traced


def running_sum(xp, x):
    return xp.scan(lambda t, h, rows: Step([h[0] + rows[0]]), x.shape[0], [x[0]], [x]).carried[0]


def test_a_common_factor_is_not_solved_as_zero():
    a, b, t = map(symbol, "abt")
    facts = Guards({"a": 3, "b": 5, "t": 5})
    assert _solve_for_one(a * b - a * t, facts, {"t": t}) == ("b", t)


def test_dims_that_are_tied_through_a_product_follow_the_steps():
    def function(xp, x, y):
        return [running_sum(xp, x), x + y.reshape((x.shape[0], y.shape[0]))]

    run, others = (
        compile_function(function, normal(5, 3), normal(3, 5)),
        (normal(7, 3), normal(3, 7)),
    )
    for got, wanted in zip(run(*others), interpreted(function, *others), strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize("steps", [2, 4, 9])
def test_an_input_that_is_shorter_than_the_steps_is_never_accepted_empty(steps):
    def function(xp, x, y):
        joined = xp.concatenate([y, x[:2]]).reshape(x.shape)
        return [running_sum(xp, x), joined, xp.sum(y, 0), y.T @ y]

    run = compile_function(function, normal(5, 3), normal(3, 3))
    others = normal(steps, 3), normal(steps - 2, 3)
    assert run.accepts(*others) == (steps > 2)
    if steps > 2:
        for got, wanted in zip(run(*others), interpreted(function, *others), strict=True):
            assert_same(got, wanted)


def test_a_dim_may_be_the_product_of_two_that_vary():
    def function(xp, lengths, x, labels):
        rows = (lengths * running_sum(xp, x)[1:]).reshape((-1,))
        return [rows + labels]

    trace = traced(function, normal(3), normal(5, 3), normal(15), symbolic=True)
    assert trace.match([normal(4), normal(7, 4), normal(28)])
    assert not trace.match([normal(4), normal(7, 4), normal(21)])


def test_a_broadcast_extent_still_serves_as_a_shape():
    def function(xp, x):
        steps = xp.broadcast_to(xp.from_extents(x.shape[:1], np.int64), (2,))
        shape = steps * xp.constant([1, 0], np.int64) + xp.constant([0, 3], np.int64)
        return [running_sum(xp, x)[1:] + xp.full(xp.to_extents(shape), 1, x.dtype)]

    run, longer = compile_function(function, normal(5, 3)), normal(8, 3)
    assert_same(run(longer)[0], interpreted(function, longer)[0])

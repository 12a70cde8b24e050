"""What the passes are meant to achieve. Other files test that results stay right."""

import numpy as np
import pytest

from netrt.compiler.passes import PASSES
from netrt.devices.arrays import Step
from netrt.ir import primitives as p
from netrt.ir.decompose import decompose
from netrt.ir.graph import walk
from tests.compiler.harness import assert_compiles_right, normal, traced

X, H, W = normal(5, 3, 4), normal(3, 4), normal(4, 4)


def loop(step, results=lambda scan: [x for part in scan for x in part]):
    def function(xp, x, h, w):
        def body(t, carried, rows):
            return step(xp, rows[0], carried[0], w)

        return results(xp.scan(body, x.shape[0], [h], [x]))

    return function


def optimized(function):
    assert_compiles_right(function, X, H, W)
    graph = decompose(traced(function, X, H, W).program.graph)
    for each in PASSES:
        graph = each(graph)
    return walk(graph)


def products(nodes):
    """How many are inside the loop, and how many outside."""
    inside = [node.scope is not None for node in nodes if isinstance(node.op, p.Matmul)]
    return inside.count(True), inside.count(False)


def test_invariant_work_is_outside_the_loop():
    nodes = optimized(loop(lambda xp, x, h, w: Step([h * xp.exp(w[0]) + x])))
    assert [node.scope for node in nodes if node.op is p.exp] == [None]


def test_a_projection_of_the_input_is_one_product_before_the_loop():
    assert products(optimized(loop(lambda xp, x, h, w: Step([xp.tanh(x) @ w + h])))) == (0, 1)


def test_so_is_the_input_part_of_a_joined_projection():
    def step(xp, x, h, w):
        return Step([xp.concatenate([x, h], 1) @ xp.concatenate([w, w.T])])

    assert products(optimized(loop(step))) == (1, 1)


def test_a_sum_of_products_is_one_product_after_the_loop():
    step = loop(lambda xp, x, h, w: Step([xp.tanh(h + x)], summed=[h.T @ x + x.T @ (h * h)]))
    assert products(optimized(step)) == (0, 2)


def test_a_projection_that_no_step_needs_is_one_product_after_the_loop():
    step = loop(lambda xp, x, h, w: Step([xp.tanh(h + x)], stacked=[h @ w]))
    assert products(optimized(step)) == (0, 1)


@pytest.mark.parametrize("stacked", [False, True])
def test_only_the_columns_that_later_steps_need_are_multiplied_in_the_loop(stacked):
    def step(xp, x, h, w):
        both = (xp.tanh(h + x) @ xp.concatenate([w, w.T], 1))[None]
        return Step([both[..., 4:][0]], [both[..., :4]] * stacked)

    nodes = optimized(loop(step))
    assert products(nodes) == (1, stacked)
    assert {node.shape[-1] for node in nodes if isinstance(node.op, p.Matmul)} == {4}


def test_rows_are_added_to_a_table_once_after_the_loop():
    def step(xp, x, h, w):
        rows = (x[:, 0] > 0).astype(np.int64) + (h[:, 1] > 0).astype(np.int64)
        return Step([xp.tanh(h + x)], summed=[xp.scatter_add(w, rows, h) + x[0]])

    assert [node.scope for node in optimized(loop(step)) if isinstance(node.op, p.ScatterRows)] == [
        None
    ]


def test_products_of_one_operand_are_merged():
    step = loop(lambda xp, x, h, w: Step([xp.tanh(h @ w) * (h @ w.T) + x]))
    assert products(optimized(step)) == (1, 0)


@pytest.mark.parametrize("reverse", [False, True])
def test_stacked_layers_become_loops_of_their_own(reverse):
    def function(xp, x, h, w):
        def step(t, carried, rows):
            layers = [rows[0]]
            for number, state in enumerate(carried, 1):
                layers.append(xp.tanh(layers[-1] @ w + state @ w.T / number))
            return Step(layers[1:], [layers[1] * layers[3]], [carried[0].T @ layers[2]])

        return [y for part in xp.scan(step, x.shape[0], [h, -h, h * h], [x], reverse) for y in part]

    nodes = optimized(function)
    assert [node.op.name for node in nodes].count("loop") == 3
    assert products(nodes) == (3, 4)


def test_a_part_of_a_stacked_concatenation_is_not_stacked_again():
    def step(xp, x, h, w):
        return Step([h + x], [xp.tanh(h), xp.concatenate([x * h, xp.tanh(h)], 1)])

    assert [node.op.name for node in optimized(loop(step))].count("stack") == 1


def test_no_history_is_kept_for_a_last_state():
    step = loop(lambda xp, x, h, w: Step([h + x]), lambda scan: [scan.carried[0][-1]])
    assert {"history", "final"} & {node.op.name for node in optimized(step)} == {"final"}

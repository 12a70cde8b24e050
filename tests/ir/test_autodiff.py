import numpy as np
import pytest

from netrt.devices.arrays import Step
from netrt.errors import Error
from netrt.ir import control
from netrt.ir import primitives as p
from netrt.ir.autodiff import differentiate
from netrt.ir.dims import symbol
from netrt.ir.graph import walk
from netrt.ir.tracing.trace import trace_program
from tests.ir.harness import assert_gradient_matches_differences, gradients, normal, program_of
from tests.ir.regions import CASES


def saved_shapes(program, wrt, of=("0",)):
    forward, _, saved, _ = differentiate(program, wrt, of)
    return sorted(forward.outputs[name].shape for name in saved)


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences(name):
    function, arrays = CASES[name]
    assert_gradient_matches_differences(program_of(function, *arrays), arrays)


@pytest.mark.parametrize("name", ["lstm", "reversed_histories", "cond_in_scan", "nested_scans"])
def test_one_gradient_serves_every_length(name):
    function, (x, *others) = CASES[name]
    types = {"x": p.ArrayType((symbol("T"), *x.shape[1:]), x.dtype)}
    types |= {f"x{i}": p.ArrayType(y.shape, y.dtype) for i, y in enumerate(others)}
    program = trace_program(function, types, {"T": 5})
    for steps in (1, 7):
        assert_gradient_matches_differences(program, [normal(steps, *x.shape[1:]), *others])


@pytest.mark.parametrize("name", ["lstm", "cond_in_scan", "overlapping_slices"])
def test_a_backward_program_has_a_gradient_too(name):
    function, arrays = CASES[name]
    program = program_of(function, *arrays)
    backward = differentiate(program, list(program.inputs), ["0"]).backward
    inputs = [
        abs(normal(*x.shape, seed=i)).astype(x.dtype) + x.dtype.type(1)
        for i, x in enumerate(backward.inputs.values())
    ]
    assert_gradient_matches_differences(backward, inputs)


def test_an_lstm_saves_its_activations_and_each_history_once():
    function, arrays = CASES["lstm"]
    shapes = saved_shapes(program_of(function, *arrays), ["x0", "x2"])
    assert shapes == [(5, 2, 3)] * 5 + [(6, 2, 3)] * 2


def test_what_follows_cheaply_from_the_inputs_is_not_saved():
    def function(xp, x, y):
        return [(x + 1) * (x - y)[:, ::-1] * (y / 3)]

    assert saved_shapes(program_of(function, normal(4, 5), normal(4, 5)), ["x0", "x1"]) == []


def test_a_mask_is_saved_rather_than_the_floats_that_it_comes_from():
    def function(xp, x, w):
        z = x @ w
        return [xp.where(z > 0, z, 0)]

    forward, _, [name], _ = differentiate(
        program_of(function, normal(4, 5), normal(5, 6)), ["x0"], ["0"]
    )
    assert forward.outputs[name].type == ((4, 6), p.BOOL)


def test_nothing_is_saved_for_an_input_that_wants_no_gradient():
    def function(xp, x, w, scale):
        return [xp.exp(x @ w) + scale]

    assert saved_shapes(program_of(function, normal(4, 5), normal(5, 6), normal(6)), ["x2"]) == []


def test_the_cotangents_of_gates_are_joined_without_additions():
    def function(xp, x):
        return [x[:, 4:] * x[:, :2]]

    backward = differentiate(program_of(function, normal(3, 6)), ["x0"], ["0"]).backward
    assert not [x for x in walk(backward.roots) if x.op is p.add or isinstance(x.op, p.Pad)]


def test_a_custom_gradient_replaces_the_true_one():
    def function(xp, x):
        spike = (x > 0).astype(x.dtype)
        return control.custom_gradient(xp, [x], [spike], lambda g: [g[0] / (1 + x * x)])

    x = normal(5)
    found = gradients(program_of(function, x), [x], {"0": np.ones(5)})
    np.testing.assert_allclose(found["x0"], 1 / (1 + x * x))


def test_no_gradient_passes_a_stop():
    def function(xp, x):
        def step(t, carried, rows):
            return Step([p.stop_gradient(xp, carried[0]) * rows[0]])

        return control.scan(xp, step, 3, [x[0]], [x]).carried

    x = normal(3, 2)
    found = gradients(program_of(function, x), [x], {"0": np.ones(2)})
    np.testing.assert_allclose(found["x0"], [[0, 0], [0, 0], x[0] * x[0] * x[1]])


def test_an_unbounded_while_is_refused_only_where_a_gradient_would_pass():
    def function(xp, x, y):
        def step(t, carried):
            return control.Turn(carried[0] > 2, [carried[0] / 2])

        return [y * control.while_loop(xp, step, x > 1, [x]).carried[0]]

    program = program_of(function, np.array(8.0), np.array(3.0))
    assert list(differentiate(program, ["x1"], ["0"]).backward.outputs) == ["x1"]
    with pytest.raises(Error, match="only if the number of its steps is bounded"):
        differentiate(program, ["x0"], ["0"])

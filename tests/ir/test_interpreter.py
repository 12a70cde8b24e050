import tracemalloc

import numpy as np
import pytest

from netrt.devices.arrays import Step
from netrt.devices.device import HOST
from netrt.errors import Error
from netrt.ir import control
from netrt.ir.decompose import decompose
from netrt.ir.dims import symbol
from netrt.ir.interpreter import interpret
from netrt.ir.primitives import FLOAT64, ArrayType
from netrt.ir.simplify import simplify
from netrt.ir.tracing.trace import trace_program
from tests.ir.harness import normal, on_numpy, program_of
from tests.ir.regions import CASES


def inlined(program, arrays):
    return program_of(lambda xp, *inputs: interpret(program, xp, inputs), *arrays)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "change",
    [
        lambda program, _: program,
        lambda program, _: program.transformed(simplify),
        lambda program, _: program.transformed(decompose),
        inlined,
    ],
    ids=["traced", "simplified", "decomposed", "inlined"],
)
def test_a_program_computes_what_its_array_code_does(name, change):
    function, arrays = CASES[name]
    program = change(program_of(function, *arrays), arrays)
    program.verify()
    for got, wanted in zip(on_numpy(program, arrays), function(HOST.arrays, *arrays), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-12, strict=True)


def test_one_program_serves_every_length():
    function, (_, h, w) = CASES["lstm"]
    types = {"x": ArrayType((symbol("T"), 2, 12), FLOAT64)}
    types |= {"h": ArrayType(h.shape, FLOAT64), "w": ArrayType(w.shape, FLOAT64)}
    program = trace_program(function, types, {"T": 5})
    for steps in (1, 2, 9):
        arrays = [normal(steps, 2, 12), h, w]
        np.testing.assert_allclose(on_numpy(program, arrays)[0], function(HOST.arrays, *arrays)[0])
    with pytest.raises(Error, match=r"the input 'x' as float64\[T, 2, 12\]"):
        on_numpy(program, [normal(5, 3, 12), h, w])


def test_a_check_fails_only_in_the_branch_that_is_taken():
    def function(xp, x, index):
        return control.cond(xp, x[0] > 0, lambda: [xp.take(x, index)], lambda: [x[:1]])

    program = program_of(function, np.ones(3), np.array([7]))
    assert on_numpy(program, [-np.ones(3), np.array([7])])[0] == [-1]
    with pytest.raises(Error, match="an index is out of range"):
        on_numpy(program, [np.ones(3), np.array([7])])


def test_a_failed_check_ends_an_endless_loop():
    def function(xp, x):
        def step(t, carried):
            xp.require(t < 5, "too late")
            return control.Turn(t >= 0, [carried[0] + 1])

        return control.while_loop(xp, step, x > 0, [x]).carried

    with pytest.raises(Error, match="too late"):
        on_numpy(program_of(function, np.ones(())), [np.ones(())])


def test_memory_does_not_grow_with_steps_or_nodes():
    def function(xp, x):
        for _ in range(30):
            x = xp.tanh(x)
        return control.scan(xp, lambda t, h, _: Step([xp.tanh(h[0])]), 30, [x]).carried

    x = normal(100_000)
    program = program_of(function, x)
    tracemalloc.start()
    on_numpy(program, [x])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * x.nbytes

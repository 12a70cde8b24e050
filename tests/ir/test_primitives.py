"""Every entry of the table, on every engine. tests/gpu/test_cuda_primitives.py adds the GPU."""

import math

import numpy as np
import pytest

from netrt.devices.device import HOST
from netrt.ir import primitives as p
from netrt.ir.graph import walk
from tests.compiler.harness import examples
from tests.ir import engines
from tests.ir.harness import assert_gradient_matches_differences, normal, program_of
from tests.ir.random_programs import random_program
from tests.ir.regions import CASES
from tests.ir.samples import DTYPES, ELEMENTWISE, STRUCTURAL, every_elementwise, every_structural

every_engine = pytest.mark.parametrize(
    "run", [engines.on_numpy, engines.decomposed, engines.compiled, engines.in_onnx_runtime]
)


def test_every_primitive_has_a_sample():
    programs = [program_of(function, *arrays) for function, arrays in CASES.values()]
    used = {node.op.name for program in programs for node in walk(program.roots)}
    used |= {op.name for op in (*ELEMENTWISE, *(op for op, *_ in STRUCTURAL))}
    assert used == set(p.PRIMITIVES)


@pytest.mark.platforms
@every_engine
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_elementwise_primitives_at_the_corners(run, dtype):
    engines.check_each(run, *every_elementwise(dtype))


@every_engine
@pytest.mark.parametrize("dtype", [p.FLOAT32, p.FLOAT64], ids=str)
def test_structural_primitives(run, dtype):
    engines.check_each(run, *every_structural(dtype))


@pytest.mark.parametrize("run", [engines.compiled, engines.in_onnx_runtime])
@pytest.mark.parametrize("name", CASES)
def test_regions_and_their_gradients(run, name):
    function, arrays = CASES[name]
    engines.check_program(run, program_of(function, *arrays), arrays)


@pytest.mark.parametrize("seed", range(examples(12)))
def test_random_programs_and_their_gradients(seed):
    program, arrays = random_program(seed)
    assert_gradient_matches_differences(program, arrays)
    engines.check_program(
        engines.in_onnx_runtime if seed % 3 == 2 else engines.compiled, program, arrays
    )


@pytest.mark.parametrize("op", [x for x in ELEMENTWISE if x.has_derivative], ids=repr)
def test_an_elementwise_derivative(op):
    def function(xp, a, b):
        return [op(xp, *(a < b, a, b)[-op.arity :])]

    arrays = [normal(9, seed=seed) for seed in (1, 2)]
    if op in (p.sqrt, p.log, p.log1p, p.power):
        arrays = [*map(np.abs, arrays)]
    assert_gradient_matches_differences(program_of(function, *arrays), arrays)


@pytest.mark.parametrize("sample", STRUCTURAL, ids=lambda sample: sample[0].name)
def test_a_structural_derivative(sample):
    op, *operands = sample
    arrays = [np.array(x) for x in operands if x.dtype in (np.float64, np.int64)]
    if len(arrays) == len(operands):
        assert_gradient_matches_differences(
            program_of(lambda xp, *x: [op(xp, *x)], *arrays), arrays
        )


@pytest.mark.parametrize("dtype", [p.FLOAT32, p.FLOAT64], ids=str)
@pytest.mark.parametrize(("op", "reference"), [(p.erf, math.erf), (p.erfc, math.erfc)])
def test_functions_that_numpy_lacks(op, reference, dtype):
    x = np.concatenate([np.linspace(-9, 9, 721), [1e-20, np.inf, -np.inf]]).astype(dtype)
    with np.errstate(all="ignore"):
        got = op(HOST.arrays, x)
    np.testing.assert_allclose(got, [*map(reference, x)], rtol=100 * np.finfo(dtype).eps)

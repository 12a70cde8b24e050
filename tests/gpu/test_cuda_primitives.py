"""Every entry of the table of primitives, on CuPy and as CUDA."""

import pytest

from netrt.ir import primitives as p
from tests.compiler.harness import examples
from tests.ir import engines
from tests.ir.harness import program_of
from tests.ir.random_programs import random_program
from tests.ir.regions import CASES
from tests.ir.samples import DTYPES, every_elementwise, every_structural


@pytest.fixture(params=[engines.on_cupy, engines.on_gpu], ids=["cupy", "cuda"])
def run(request, cupy):
    return request.param


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_elementwise_primitives_at_the_corners(run, dtype):
    engines.check_each(run, *every_elementwise(dtype))


def test_structural_primitives(run):
    engines.check_each(run, *every_structural(p.FLOAT32))


@pytest.mark.parametrize("name", CASES)
def test_regions_and_their_gradients(run, name):
    function, arrays = CASES[name]
    engines.check_program(run, program_of(function, *arrays), arrays)


@pytest.mark.parametrize("seed", range(examples(2)))
def test_random_programs_and_their_gradients(run, seed):
    engines.check_program(run, *random_program(seed))

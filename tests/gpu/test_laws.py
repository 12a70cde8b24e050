"""The table of laws, with a GPU among the engines: the first case of each entry.

Laws 2 and 6 hold the CPU to finite differences and to inference; here the GPU is held to the CPU.
Emulating compiled code for all of it would take minutes, so that takes hardware or more effort.
"""

import numpy as np
import pytest

from netrt.testing import hypothesis_test_util as hu
from netrt.testing.properties import agreement, memory, values
from netrt.testing.properties.engines import Engine
from netrt.testing.properties.experiment import Experiment
from tests.compiler.harness import examples
from tests.models import cell_table
from tests.operators.table import SAMPLES


def every_float_type_agrees(experiment):
    host, *others = experiment.engines
    for engine in others:
        for dtype in [np.float32] if engine.compiles else experiment.float_types:
            actual, expected = (experiment.outcome(x, dtype).labelled() for x in (engine, host))
            experiment.check_alike(f"{engine} in {np.dtype(dtype)}", actual, expected, dtype)


def check(case, compiled):
    engines = [Engine("never"), Engine("never", hu.gpu_do), *[Engine("all", hu.gpu_do)] * compiled]
    experiment = Experiment(case._subject(), engines, slack=1)
    values.results_equal_the_reference(experiment)
    values.gradients_add_up(experiment)
    memory.inputs_are_unchanged(experiment)
    every_float_type_agrees(experiment)
    if not experiment.effectful:
        memory.garbage_changes_nothing(experiment)
        agreement.loops_equal_their_steps(experiment)


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_an_operator_keeps_the_laws(cupy, hardware, sample):
    check(sample, compiled=hardware or examples(1) > 1)


@pytest.mark.parametrize("name", cell_table.CASES)
def test_a_cell_keeps_the_laws(cupy, hardware, name):
    check(cell_table.drawn(name, 0), compiled=hardware or examples(1) > 1)

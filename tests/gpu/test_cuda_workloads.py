"""Every benchmark workload, at its real batch and width."""

import functools

import pytest

from netrt import proto
from netrt.compiler.cuda.backend import generate
from netrt.compiler.cuda.code import Steps
from tests.compiler.harness import examples
from tests.gpu.compiled import TARGETS, assert_same_blobs, emulate
from tests.gpu.nvrtc import compile_for
from tests.gpu.workloads import WORKLOADS, ran, traced_program

every_workload = pytest.mark.parametrize("work", WORKLOADS, ids=str)


@functools.cache
def program_of(work, architecture):
    return generate(traced_program(work), TARGETS[architecture])


@every_workload
@pytest.mark.parametrize("architecture", TARGETS)
def test_nvrtc_compiles_it_and_keeps_everything_in_registers(work, architecture):
    program = program_of(work, architecture)
    usage = compile_for(architecture, program.source)
    assert usage.keys() == {function.name for function in program.functions}
    assert {name: each for name, each in usage.items() if each.local_bytes} == {}
    assert max(x.shared_bytes for x in program.functions) <= TARGETS[architecture].shared_bytes


@every_workload
def test_small_weights_make_one_launch_and_large_ones_one_or_two_a_step(work):
    loops = [x for x in program_of(work, "sm_90").commands if isinstance(x, Steps)]
    forward, backward = [1] * work.layers, [2] * work.layers * (work.mode == "train")
    expected = [] if work.width <= 128 else forward + backward
    assert [len(launches.functions) for loop in loops for launches in loop.body] == expected


@every_workload
def test_it_equals_the_interpreter(cupy, hardware, monkeypatch, work):
    if not hardware:
        emulate(monkeypatch, TARGETS["sm_90"])
        work = work._replace(steps=min(work.steps, 1 + examples(1)))
    assert_same_blobs(ran(work, "always", proto.CUDA), ran(work, "never"))

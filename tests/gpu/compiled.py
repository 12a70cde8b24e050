"""Running array code through the CUDA back end. Its callers use the fixture `cupy`."""

import os
import random
from contextlib import contextmanager
from unittest import mock

import numpy as np

from netrt.compiler.cuda.backend import compile_program
from netrt.compiler.cuda.launch import Launch
from netrt.compiler.cuda.planning import format_plan, plan_launches
from netrt.compiler.cuda.target import Target
from netrt.compiler.cuda.tiling import tile_matmuls
from netrt.compiler.pipeline import to_kernels
from netrt.devices.device import HOST, Device, moved
from tests.compiler.harness import assert_same, interpreted, traced
from tests.gpu.emulation.kernels import ATTRIBUTES

GPU = Device(0)
# Multiprocessors and shared memory, from NVIDIA's data sheets.
TARGETS = {"sm_80": Target(108, 166_912), "sm_90": Target(132, 232_448)}


def compile_function(function, *examples, symbolic=False):
    """The result takes and gives arrays on the host, and None if a check failed."""
    trace = traced(function, *examples, symbolic=symbolic)
    executable = compile_program(trace.program, GPU)
    instance = executable.instance()

    def run(*arrays):
        binding = executable.bind(trace.match(arrays))
        results = instance.run(binding, [moved(x, GPU) for x in arrays])
        return None if results is None else [moved(x, HOST) for x in results]

    run.accepts = lambda *arrays: trace.match(arrays) is not None
    run.code = executable.code
    return run


def assert_compiles_right(function, *arrays, symbolic=False):
    run = compile_function(function, *arrays, symbolic=symbolic)
    for got, wanted in zip(run(*arrays), interpreted(function, *arrays), strict=True):
        assert_same(np.asarray(got), wanted)
    return run


def plan_of(function, *arrays, symbolic=False, target=TARGETS["sm_90"]):
    graph = traced(function, *arrays, symbolic=symbolic).program.graph
    return format_plan(plan_launches(to_kernels(graph, tile_matmuls), target))


def emulate(monkeypatch, target):
    """Have the fake pose as this GPU. A real one gets the same code, if it has the room."""
    of = Target.of
    monkeypatch.setattr(
        Target, "of", lambda gpu: min(target, target._replace(shared_bytes=of(gpu).shared_bytes))
    )
    monkeypatch.setitem(ATTRIBUTES, "MultiProcessorCount", target.multiprocessors)
    monkeypatch.setitem(ATTRIBUTES, "MaxSharedMemoryPerBlockOptin", target.shared_bytes)


@contextmanager
def any_plan(seed):
    """The cost model gives way to chance, so that ways are tried that it would seldom choose.

    Stripes win wherever they are thought to be right.
    """

    def cycles(launch, target):
        return random.Random(f"{seed} {launch.describe()}").random() / (
            100 if launch.stripes else 1
        )

    with (
        mock.patch.object(Launch, "cycles", cycles),
        mock.patch.dict(os.environ, NETRT_CACHE_DIR=""),
    ):
        yield


def assert_same_blobs(actual, expected):
    """Of two workspaces."""
    assert set(actual.blobs) == set(expected.blobs)
    for name in expected.blobs:
        if isinstance(value := expected.fetch(name), np.ndarray):
            assert_same(np.asarray(actual.fetch(name)), value, name)

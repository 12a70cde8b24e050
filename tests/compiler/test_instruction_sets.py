"""NETRT_MAX_ISA, and what differs between processors: float16 and the profiler's clock."""

import ctypes
import itertools
import sys

import numpy as np
import pytest

from netrt.compiler.cpu import backend
from netrt.compiler.cpu.executable import Instance
from netrt.compiler.cpu.native import Library, object_code
from netrt.compiler.cpu.target import Target, host
from netrt.errors import Error
from tests.compiler.harness import assert_compiles_right, normal, traced
from tests.compiler.test_arithmetic import assert_exact
from tests.compiler.test_targets import TARGETS, cell, inputs

pytestmark = pytest.mark.platforms

# The feature by which each is known.
X86_LEVELS = {"sse2": "sse2", "sse4": "sse4.2", "avx": "avx", "avx2": "avx2", "avx512": "avx512f"}
LEVELS = [x for x in X86_LEVELS if host().has(X86_LEVELS[x])] if host().is_x86 else ["neon"]


@pytest.fixture
def cap(monkeypatch):
    def set_cap(isa):
        monkeypatch.setenv("NETRT_MAX_ISA", isa)
        host.cache_clear()

    yield set_cap
    host.cache_clear()


@pytest.mark.parametrize("isa", LEVELS)
def test_capped_code_gives_right_results(cap, isa):
    cap(isa)
    assert host().vector_bytes == {"avx": 32, "avx2": 32, "avx512": 64}.get(isa, 16)
    assert_compiles_right(cell, *inputs(7, 11, 37), symbolic=True)
    assert_compiles_right(lambda xp, x: [xp.floor(x), x.astype(np.int64)], normal(37) * 5)


@pytest.mark.parametrize("isa", [isa for isa in LEVELS if isa in X86_LEVELS])
def test_the_cap_reaches_the_machine_code(cap, isa):
    """A multiply-add rounds once from AVX2 on, so its result shows which code ran."""
    cap(isa)
    x = np.tile(np.float32([-1, 1 + 2**-12]), (4, 1))
    w = np.tile(np.float32([[1], [1 + 2**-12]]), (1, 32))
    fused = isa in ("avx2", "avx512")
    executable = backend.compile_program(traced(lambda xp, x, w: [x @ w], x, w).program, host())
    (result,) = Instance(executable).run(executable.bind({}), (x, w))
    np.testing.assert_array_equal(result, np.float32(2**-11 + fused * 2**-24))


def test_each_cap_has_code_of_its_own_on_disk(cap, tmp_path, monkeypatch):
    monkeypatch.setenv("NETRT_CACHE_DIR", str(tmp_path))
    counts = []
    for isa in ["", *LEVELS, LEVELS[0]]:
        cap(isa)
        assert_exact(lambda xp, x: [x + x], normal(40))
        counts.append(len(list(tmp_path.iterdir())))
    assert [b - a for a, b in itertools.pairwise(counts)] == [1] * len(LEVELS) + [0]


def test_a_cap_adds_nothing_to_an_older_processor():
    old = Target(TARGETS["sse4"].triple, "nehalem", "+64bit,+sse,+sse2,+sse4.2,-avx")
    capped = old.capped("avx512")
    assert {"+sse4.2", "-avx", "-fma", "-avx512f"} <= set(capped.features.split(","))
    assert capped.vector_bytes == 16


def test_an_unknown_cap_is_refused(cap):
    cap("avx3")
    with pytest.raises(Error, match=f"NETRT_MAX_ISA as one of .*{LEVELS[0]}.*, got 'avx3'"):
        host()


@pytest.mark.parametrize("isa", LEVELS)
@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_every_float16_converts_as_in_numpy(cap, isa, wide):
    cap(isa)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    ordered = np.append(halves[:0x7C00].astype(wide), wide(65536))
    ties = (ordered[1:] + ordered[:-1]) / 2
    beyond = wide([1e-30, 1e30, np.finfo(wide).max, np.inf, np.nan])
    x = np.concatenate([ordered, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), beyond])

    def function(xp, halves, x):
        return [halves.astype(wide), halves * halves, x.astype(np.float16), (-x).astype(np.float16)]

    assert_exact(function, halves, x)


def test_the_clock_times_the_kernels():
    arrays = inputs(200, 16, 64)
    trace = traced(cell, *arrays)
    executable = backend.compile_program(trace.program, host())
    clocks = np.zeros(1 + len(executable.descriptions), np.int64)
    Instance(executable).run(executable.bind(trace.match(arrays)), arrays, clocks)
    assert 0 < clocks[1:].sum() <= clocks[0]


@pytest.mark.skipif(
    not host().is_x86 or sys.platform != "linux",
    reason="Linux on x86-64 has the calling convention of an Intel Mac",
)
def test_float16_converts_by_apples_convention():
    text = """
    define float @rounded(float %x) nounwind {
      %half = fptrunc float %x to half
      %y = fpext half %half to float
      ret float %y
    }"""
    target = Target("x86_64-apple-darwin", "x86-64-v2", "+sse4.2")
    library = Library(object_code(text, target), ["_rounded"], {})
    rounded = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(library.address("_rounded"))
    assert rounded(-1 / 3) == float(np.float16(-1 / 3))

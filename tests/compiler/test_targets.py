"""Code for each instruction set and thread count. All compile, and run if the host can."""

import numpy as np
import pytest

from netrt.compiler.cpu.backend import generate
from netrt.compiler.cpu.native import object_code
from netrt.compiler.cpu.target import Target, host
from netrt.compiler.cpu.threads import emit_pool
from netrt.devices.arrays import Step
from tests.compiler.harness import assert_compiles_right, normal, traced

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TARGETS = {
    "avx512": Target(
        X86, "x86-64-v4", "+avx512f,+avx512vl,+avx512bw,+avx512dq,+avx2,+avx,+fma,+f16c"
    ),
    "avx2": Target(X86, "x86-64-v3", "+avx2,+avx,+fma,+f16c"),
    "sse4": Target(X86, "x86-64-v2", "+sse4.2"),
    "sse2": Target(X86, "x86-64", "+sse2"),
    "neon": Target(ARM, "generic", "+neon"),
}
ELF_MACHINES = {X86: 62, ARM: 183}


def runs_here(target):
    family = target.triple.split("-")[0]
    features = [feature[1:] for feature in target.features.split(",")]
    return host().triple.startswith(family) and (
        family == "aarch64" or all(map(host().has, features))
    )


def cell(xp, x, w, u, h):
    """A loop with a product, a row reduction and a weight's gradient."""

    def step(t, carried, rows):
        mixed = rows[0] @ w + carried[0] @ u.T
        centred = mixed - xp.sum(mixed, 1, True) / mixed.shape[1]
        state = xp.tanh(centred) * xp.sigmoid(mixed) + xp.log(1 + xp.exp(-xp.abs(mixed)))
        return Step([state], [xp.max(state, 1)], [state.T @ carried[0]])

    return [array for part in xp.scan(step, x.shape[0], [h], [x]) for array in part]


def inputs(steps, batch, width, dtype=np.float32):
    x, h = normal(steps, batch, width + 2, dtype=dtype), normal(batch, width, dtype=dtype)
    w, u = (normal(rows, width, dtype=dtype) / rows**0.5 / 2 for rows in (width + 2, width))
    return x, w, u, h


@pytest.mark.parametrize("name", TARGETS)
def test_every_instruction_set_compiles(name):
    target = TARGETS[name]._replace(threads=4)
    program = generate(traced(cell, *inputs(5, 8, 70)).program, target)
    for code in (program.object_file, object_code(emit_pool(target), target)):
        assert int.from_bytes(code[18:20], "little") == ELF_MACHINES[target.triple]


@pytest.mark.parametrize("name", [name for name, target in TARGETS.items() if runs_here(target)])
@pytest.mark.parametrize(
    ("sizes", "symbolic"),
    [
        ((9, 1, 33), False),
        ((31, 7, 70, np.float64), False),
        ((6, 20, 270), False),
        ((7, 11, 37), True),
    ],
)
def test_instruction_sets_of_this_host_give_right_results(name, sizes, symbolic):
    target = TARGETS[name]._replace(triple=host().triple)
    assert_compiles_right(cell, *inputs(*sizes), target=target, symbolic=symbolic)


@pytest.mark.parametrize("threads", [2, 3, 16])
@pytest.mark.parametrize("symbolic", [False, True])
def test_loops_that_are_split_by_rows_give_right_results(threads, symbolic):
    target, arrays = host()._replace(threads=threads), inputs(5, 14, 24)
    program = generate(traced(cell, *arrays, symbolic=symbolic).program, target)
    assert any("parts" in kernel for kernel in program.kernels)
    assert_compiles_right(cell, *arrays, target=target, symbolic=symbolic)


@pytest.mark.parametrize(
    "mix",
    [
        lambda xp, h: h[::-1],
        lambda xp, h: h.T,
        lambda xp, h: xp.concatenate([h[1:], h[:1]]),
        lambda xp, h: h - xp.sum(h, 0),
        lambda xp, h: h @ h,
        lambda xp, h: xp.take(h, xp.arange(16, np.int64) * 3 % 16),
    ],
)
def test_rows_that_meet_are_not_split(mix):
    def function(xp, x, h):
        def step(t, carried, rows):
            return Step([xp.tanh(mix(xp, carried[0]) / 4 + rows[0])])

        return xp.scan(step, x.shape[0], [h], [x]).carried

    target, arrays = host()._replace(threads=2), (normal(6, 16, 16), normal(16, 16))
    program = generate(traced(function, *arrays).program, target)
    assert not any("parts" in kernel for kernel in program.kernels)
    assert_compiles_right(function, *arrays, target=target)

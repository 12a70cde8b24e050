"""Each kind of kernel and each way to run a loop, at sizes that leave tiles partly empty."""

import numpy as np
import pytest

from netrt.compiler.cuda import emit_matmul, emit_program, launch
from netrt.compiler.cuda.target import Target
from netrt.compiler.cuda.tiling import Tiling
from netrt.devices.arrays import Step
from tests.compiler.harness import assert_same, interpreted, normal
from tests.compiler.test_targets import cell, inputs
from tests.gpu.compiled import assert_compiles_right, compile_function, emulate, plan_of
from tests.gpu.emulation.kernels import SETTINGS, KernelFault
from tests.gpu.nvrtc import check_if_possible

SMALL = Target(6, 48 << 10)


def check(monkeypatch, function, arrays, *planned, symbolic=False, target=SMALL):
    """It is planned so, NVRTC takes it, it is right, and the threads' order changes no bit."""
    emulate(monkeypatch, target)
    plan = plan_of(function, *arrays, symbolic=symbolic, target=target)
    assert all(words in plan for words in planned), plan
    run = assert_compiles_right(function, *arrays, symbolic=symbolic)
    first = run(*arrays)
    with monkeypatch.context() as patch:
        patch.setitem(SETTINGS, "backwards", True)
        assert [x.tobytes() for x in run(*arrays)] == [x.tobytes() for x in first]
    check_if_possible("sm_90", run.code.source)
    return run


@pytest.mark.parametrize(
    "tiles", [Tiling(1, 1), Tiling(1, 32), Tiling(2, 8), Tiling(8, 4)], ids=str
)
def test_products_in_any_tiling(cupy, monkeypatch, tiles):
    def function(xp, a, b, c, d):
        return [a @ b + a[:, :1], xp.tanh(a) @ xp.tanh(b)[:, ::-2], c @ d.transpose((0, 2, 1))]

    for module in (launch, emit_matmul):
        monkeypatch.setattr(module, "tiling", lambda *_: tiles)
    arrays = (
        normal(11, 37),
        normal(37, 1030),
        normal(3, 5, 7, dtype=float),
        normal(3, 9, 7, dtype=float),
    )
    check(monkeypatch, function, arrays, "pack", "gemm [3, 5, 7]")


def test_large_products_outside_loops_go_to_cublas(cupy, monkeypatch):
    def function(xp, a, b):
        return [a.T @ a, xp.tanh(a[::-1, 1:] @ b[1:])]

    check(monkeypatch, function, (normal(300, 200), normal(200, 170) / 16), "cuBLAS")


@pytest.mark.parametrize("symbolic", [False, True])
def test_reductions_along_any_axes(cupy, monkeypatch, symbolic):
    def function(xp, x):
        axes = [0, 1, 2, (0, 1), (0, 2), (1, 2), None]
        return [xp.sum(x, each) for each in axes] + [xp.max(x.T, each) for each in axes]

    check(monkeypatch, function, [normal(67, 3, 41)], symbolic=symbolic)


@pytest.mark.parametrize("shape", [(100_003, 1), (20_011, 9)])
def test_long_reductions_are_cut_into_parts(cupy, monkeypatch, shape):
    def function(xp, x):
        return [xp.sum(x * x, 0), xp.min(x * x, 0), x * x]

    check(monkeypatch, function, [normal(*shape)], "parts")


def test_a_symbolic_extent_may_be_far_from_the_typical_one(cupy, monkeypatch):
    def function(xp, x):
        return [xp.sum(x[100:], 1), x[100:] @ x[:2].T]

    check(monkeypatch, function, [normal(103, 5)], symbolic=True)


def test_repeated_rows_are_added_in_their_order(cupy, monkeypatch):
    def function(xp, table, indices, updates):
        return [xp.scatter_add(table, indices, updates)]

    indices = np.random.default_rng(0).integers(0, 70, 333) ** 2 % 70
    arrays = normal(70, 45), indices, normal(333, 45)
    (actual,) = check(monkeypatch, function, arrays, "scatter_rows")(*arrays)
    np.testing.assert_array_equal(actual, interpreted(function, *arrays)[0])


@pytest.mark.parametrize(
    ("sizes", "symbolic", "planned"),
    [
        ((4, 1, 33), False, "one block\n    for"),
        ((3, 5, 70, np.float64), False, "each of 5 rows\n    for"),
        ((3, 2, 230), False, " in shared memory"),
        ((3, 5, 37), True, "rows\n    for"),
        ((3, 19, 410), False, "replay"),
    ],
)
def test_a_cell_with_a_product_and_reductions(cupy, monkeypatch, sizes, symbolic, planned):
    target = Target(32 if symbolic else 6, 100 << 10)
    check(monkeypatch, cell, inputs(*sizes), planned, symbolic=symbolic, target=target)


def test_blocks_take_one_row_after_another(cupy, monkeypatch):
    run = check(monkeypatch, cell, inputs(3, 11, 90), "11 rows\n    for", "in registers")
    assert (SMALL.multiprocessors, 1) in [function.grid for function in run.code.functions]


@pytest.mark.parametrize(
    "mix",
    [
        lambda xp, h: h[::-1],
        lambda xp, h: h - xp.sum(h, 0),
        lambda xp, h: h @ h / 4,
        lambda xp, h: xp.take(h, xp.arange(80, np.int64) * 3 % 80),
    ],
)
def test_rows_that_meet_are_not_given_to_different_blocks(cupy, monkeypatch, mix):
    def function(xp, x, h):
        def step(t, carried, rows):
            return Step([xp.tanh(mix(xp, carried[0]) / 4 + rows[0])])

        return xp.scan(step, x.shape[0], [h], [x], reverse=True).carried

    arrays = normal(3, 80, 80), normal(80, 80)
    assert "rows\n    for" not in plan_of(function, *arrays, target=SMALL)
    check(monkeypatch, function, arrays)


def test_loops_within_loops(cupy, monkeypatch):
    def function(xp, x, h, w):
        def outer(t, carried, rows):
            def inner(u, now, parts):
                return Step([xp.tanh(now[0][::-1] @ (w * t.astype(np.float32) / 64) + parts[0])])

            (history,) = xp.scan(inner, rows[0].shape[0], carried, rows, reverse=True).carried
            return Step([history[0] + carried[0]])

        return [xp.scan(outer, x.shape[0], [h], [x]).carried[0][-1]]

    arrays = normal(3, 5, 4, 9), normal(4, 9), normal(9, 9)
    check(monkeypatch, function, arrays, "replay for t0", "    replay for t1", symbolic=True)
    check(monkeypatch, function, arrays, "replay for t0", "one block\n        for t1")


def test_leaving_out_the_barriers_between_stages_is_noticed(fake_cupy, monkeypatch):
    monkeypatch.setenv("NETRT_CACHE_DIR", "")
    monkeypatch.setattr(emit_program, "depends", lambda *_: False)
    with pytest.raises(KernelFault, match=r"race|nobody wrote"):
        assert_compiles_right(cell, *inputs(3, 2, 40))


def test_a_failed_check_in_a_step_is_reported_and_forgotten(cupy):
    def function(xp, table, words):
        def step(t, carried, rows):
            return Step([carried[0] + xp.take(table, rows[0])])

        return xp.scan(step, words.shape[0], [table[:3]], [words]).carried

    table, words = normal(5, 4), np.zeros((6, 3), np.int64)
    run = compile_function(function, table, words)
    assert run(table, words + 5 * np.eye(6, 3, -2, np.int64)) is None
    assert_same(run(table, words)[0], interpreted(function, table, words)[0])

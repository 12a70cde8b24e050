"""No pass recurses along a step's chains, or follows each path through its shared values."""

import sys

import pytest

import netrt
from netrt.compiler.cpu.target import host
from netrt.compiler.cpu.tiling import tile_matmuls
from netrt.compiler.passes import PASSES
from netrt.compiler.passes.epilogues import fuse_epilogues
from netrt.compiler.passes.slices import slice_first
from netrt.compiler.schedule.fusion import schedule
from netrt.devices.arrays import Step
from netrt.ir.verifier import verify
from tests.compiler.harness import normal, traced

LENGTH = sys.getrecursionlimit() // 2


def gradient_of_a_shared_weight(xp, x, h, w):
    gradient = h.T @ x
    for _ in range(LENGTH):
        h = xp.tanh(h + x)
        gradient = gradient + h.T @ x
    return Step([h], [], [gradient])


def sums_that_share_their_terms(xp, x, h, w):
    a, b = x, h
    for _ in range(LENGTH):
        a, b = a + b, a
    return Step([h + x], [], [a])


def much_rearranged_weight(xp, x, h, w):
    for _ in range(LENGTH):
        w = xp.concatenate([w[1:], w[:1]]).T
    return Step([h @ w + x])


@pytest.mark.parametrize(
    "step", [gradient_of_a_shared_weight, sums_that_share_their_terms, much_rearranged_weight]
)
def test_a_long_step_is_scheduled(step):
    def function(xp, x, h, w):
        results = xp.scan(lambda t, now, rows: step(xp, rows[0], now[0], w), x.shape[0], [h], [x])
        return [array for part in results for array in part]

    graph = traced(function, normal(5, 3, 4), normal(3, 4), normal(4, 4)).program.graph
    for each in PASSES:
        graph = each(graph)
    graph = slice_first(fuse_epilogues(tile_matmuls(graph, host())))
    verify(graph)
    assert len(schedule(graph).outputs) == len(graph)


def test_a_state_that_looks_very_far_back_is_left_to_the_interpreter():
    net = netrt.core.Net("deep")
    every, _ = netrt.scan(net, lambda x, h: x + h, "x", "h0", forward_only=True)
    workspace = netrt.Workspace(jit="always")
    workspace.feed("x", normal(2, 2, 3))
    workspace.feed("h0", normal(3000, 2, 3))
    with pytest.raises(netrt.Error, match=r"not compiled: .*it carries 3000 values"):
        workspace.run(net)
    assert every not in workspace

"""The thread pool. Cases that need a process of their own run this file as a script."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from netrt import core
from netrt.compiler.cpu import native
from netrt.operators import operator
from netrt.runtime import Workspace
from netrt.runtime.function import NetFunction
from tests.compiler.harness import assert_same
from tests.runtime.looping import feed, loop_of, lstm

# Threads take batch rows in the first, and columns of the weights in the second.
SIZES = [(30, 12, 32), (30, 1, 256)]


def gradient(steps, batch, width, runs=1):
    workspace, net, result = lstm("always", width, train=True)
    feed(workspace, steps, batch, width)
    return [(net.run(), workspace.fetch(result))[1] for _ in range(runs)]


def in_own_process(scenario, *arguments, **environment):
    command = [sys.executable, "-m", "tests.runtime.test_threads", scenario.__name__, *arguments]
    root = Path(__file__).parents[2]
    done = subprocess.run(
        command, cwd=root, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.slow_if_emulated
def test_runs_repeat_exactly_even_from_several_python_threads(size):
    with ThreadPoolExecutor(4) as pool:
        results = [
            x for each in pool.map(lambda _: gradient(*size, runs=25), range(4)) for x in each
        ]
    assert len({result.tobytes() for result in results}) == 1


def test_large_blobs_are_copied_whole_by_the_pool():
    gradient(*SIZES[0])
    workspace, fed = Workspace(), np.arange(1_000_003, dtype=np.int16)
    workspace.feed("x", fed)
    assert np.array_equal(fetched := workspace.fetch("x"), fed)
    assert not np.shares_memory(fetched, workspace.fetch("x"))


def save_gradients(path):
    np.savez(path, *(gradient(*size)[0] for size in SIZES))


def test_the_thread_count_changes_no_more_than_rounding(tmp_path):
    in_own_process(save_gradients, tmp_path / "one.npz", NETRT_NUM_THREADS="1")
    with np.load(tmp_path / "one.npz") as alone:
        for size, expected in zip(SIZES, alone.values(), strict=True):
            assert_same(gradient(*size)[0], expected)


def run_after_fork():
    workspace, net, result = lstm("always", 256)
    feed(workspace, 30, 1, 256), net.run()
    expected = workspace.fetch(result)
    if (child := os.fork()) == 0:
        workspace.remove_blob(result), net.run()
        same = np.array_equal(workspace.fetch(result), expected)
        os._exit(0 if same and np.isfinite(gradient(*SIZES[0])).all() else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.posix("fork")
def test_it_works_after_a_fork():
    in_own_process(run_after_fork)


def fork_while_compiling():
    native._LLVM_LOCK.acquire()  # as a thread that compiles does
    threading.Timer(0.2, native._LLVM_LOCK.release).start()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if np.isfinite(gradient(2, 1, 2)).all() else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.posix("fork")
def test_a_fork_waits_for_a_thread_that_compiles():
    in_own_process(fork_while_compiling)


def fork_while_tracing():
    entered, forked = threading.Event(), threading.Event()

    @operator("Waits")
    def waits(xp, x):
        if threading.current_thread() is not threading.main_thread():
            entered.set(), forked.wait()
        return x + 1

    net = core.Net("waiting")
    net.Waits("x", "y")
    function = NetFunction(net.Proto(), ["y"], "all")
    threading.Thread(target=function, args=[{"x": np.ones(2)}]).start()
    entered.wait()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if function({"x": np.ones(2)})[0].tolist() == [2, 2] else 1)
    forked.set()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.posix("fork")
def test_a_child_does_not_wait_for_a_thread_that_was_tracing():
    in_own_process(fork_while_tracing)


def idle():
    gradient(*SIZES[1], runs=3)
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.05


def test_idle_workers_sleep():
    in_own_process(idle, OPENBLAS_NUM_THREADS="1")


def interrupt(batch):
    """The long run would take hours. Another thread can only send the signal if it gets the GIL."""
    workspace = Workspace(jit="always")
    net = workspace.create_net(
        loop_of(lambda step, x, h: step.ReduceSum(step.Tanh(step.Mul([h, "wide"])), axes=[2]))
    )
    workspace.feed("h0", np.ones(1, np.float32))
    workspace.feed("wide", np.ones(1 << 22, np.float32))
    workspace.feed("x", np.zeros((2, int(batch), 1), np.float32)), net.run()
    expected = workspace.fetch("all")
    workspace.feed("x", np.zeros((2_000_000, int(batch), 1), np.float32))
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        net.run()
    workspace.feed("x", np.zeros((2, int(batch), 1), np.float32)), net.run()
    np.testing.assert_array_equal(workspace.fetch("all"), expected)


@pytest.mark.parametrize("batch", ["1", "4"])
def test_ctrl_c_ends_a_long_run_which_holds_no_gil(batch):
    in_own_process(interrupt, batch)


def test_the_callers_floating_point_mode_is_restored():
    gradient(*SIZES[0])
    assert np.float32(1e-38) / np.float32(4) > 0


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

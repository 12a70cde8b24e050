"""netrt against itself: odd sizes, longer sequences, changing shapes, busy cores and many runs."""

import argparse
import os
import statistics
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import on_netrt
from compare import median_seconds
from footprint import megabytes
from workloads import Workload

import netrt.compat


def runner(work: Workload):
    """A call that has its own workspace, so that several can take turns."""
    own = netrt.Workspace(jit="always")
    with netrt.workspace.WorkspaceGuard(own):
        ((_, run),) = on_netrt.variants(work, 1)

    def guarded():
        with netrt.workspace.WorkspaceGuard(own):
            return run()

    return guarded


def time_ratio(work: Workload, base: Workload) -> float:
    runs = runner(work), runner(base)
    rounds = [[median_seconds(run, 0.1) for run in runs] for _ in range(5)]
    return statistics.median(a / b for a, b in rounds)


def odd_sizes() -> None:
    """Time over that of the next round size up."""
    pairs = [((8, 100), (8, 128)), ((8, 200), (8, 256)), ((8, 650), (8, 768))]
    pairs += [((3, 128), (4, 128)), ((20, 128), (24, 128))]
    for cell, mode in ("layernorm", "infer"), ("layernorm", "train"), ("gru", "infer"):
        for odd, rounded in pairs:
            work, base = (Workload(cell, mode, 50, *size) for size in (odd, rounded))
            print(f"  {work!s:26} over {base!s:26} {time_ratio(work, base):.2f}x")


def peak_bytes(work: Workload) -> int:
    run = runner(work)
    tracemalloc.start()
    run(), run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def long_sequences() -> None:
    """Ten times the steps."""
    for text in (
        "layernorm:infer:300:8:128",
        "layernorm:train:300:8:128",
        "attention:train:100:8:128",
    ):
        base = Workload.parse(text)
        work = base._replace(steps=10 * base.steps)
        runner(base)()  # so that compiling is in neither peak
        memory = peak_bytes(work) / peak_bytes(base)
        print(f"  {base!s:26} {time_ratio(work, base):.1f}x the time, {memory:.1f}x the memory")


def changing_shapes() -> None:
    """200 batches of attention, each with its own length, batch size and encoder length."""
    import on_nets

    for mode in ("infer", "train"):
        seconds = {}
        for jit in ("never", "auto"):
            work, rng = Workload("attention", mode, 0, 0, 128), np.random.default_rng(0)
            model, result = on_nets.build(work)
            if mode == "train":
                model.net.AddGradientOperators([model.net.SumElements(result)])
            workspace = netrt.Workspace(jit=jit)
            workspace.run(model.param_init_net)
            net, start = workspace.create_net(model.net), time.perf_counter()
            for steps, batch, encoded in rng.integers([5, 1, 5], [41, 17, 41], (200, 3)):
                shapes = dict.fromkeys(work.states(), 1) | {"x": steps, "encoded": encoded}
                for name, rows in shapes.items():
                    workspace.feed(name, rng.random((rows, batch, work.width), np.float32))
                workspace.feed("lengths", np.full(batch, steps, np.int32))
                net.run()
            seconds[jit] = time.perf_counter() - start
        print(f"  {mode}: never {seconds['never']:.2f} s, auto {seconds['auto']:.2f} s")


def busy_cores() -> None:
    """With another busy process on every core: the time on all threads over that on one."""
    cores = sorted(os.sched_getaffinity(0))
    texts = ["lstm:infer:100:1:256", "lstm:infer:50:32:512", "gru:infer:100:8:256"]
    texts += ["attention:infer:30:4:128", "layernorm:train:100:16:128"]
    works = [Workload.parse(text) for text in texts]
    code = "import os, sys; os.sched_setaffinity(0, [int(sys.argv[1])])\nwhile True: pass"
    hogs = [subprocess.Popen([sys.executable, "-c", code, str(core)]) for core in cores]
    try:
        rounds = [[mean_seconds(works, threads) for threads in (len(cores), 1)] for _ in range(3)]
    finally:
        for hog in hogs:
            hog.kill()
    for i, work in enumerate(works):
        print(f"  {work!s:26} {statistics.median(many[i] / one[i] for many, one in rounds):.2f}x")


def mean_seconds(works: list[Workload], threads: int) -> list[float]:
    """A median would hide the runs that wait for the scheduler."""
    command = [sys.executable, __file__, "--mean", *map(str, works)]
    environment = os.environ | {"NETRT_NUM_THREADS": str(threads)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return [float(line) for line in done.stdout.split()]


def print_mean_seconds(work: Workload) -> None:
    run = runner(work)
    run()
    count, start = 0, time.perf_counter()
    while time.perf_counter() < start + 1:
        run()
        count += 1
    print((time.perf_counter() - start) / count)


def many_runs() -> None:
    """The growth of the resident set in 10,000 training steps."""
    run = runner(Workload("layernorm", "train", 10, 4, 64))
    for _ in range(100):
        run()
    before = megabytes("VmRSS")
    for _ in range(10_000):
        run()
    print(f"  {megabytes('VmRSS') - before:.2f} MB")


PARTS = {f.__name__: f for f in (odd_sizes, long_sequences, changing_shapes, busy_cores, many_runs)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--mean", nargs="+", type=Workload.parse, help=argparse.SUPPRESS)
    args = parser.parse_args()
    netrt.compat.install()
    for each in args.mean or ():
        print_mean_seconds(each)
    for name in () if args.mean else args.only:
        print(PARTS[name].__doc__)
        # With the disk cache off, every compilation counts in full.
        os.environ["NETRT_CACHE_DIR"] = ""
        PARTS[name]()

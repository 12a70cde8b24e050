"""Time netrt beside its peers on the same weights, NumPy in and NumPy out, in float32.

Each runtime runs in a process of its own, on one core and on all; its best median counts.
Results are compared first: a runtime whose numbers differ from the first one's stops the run.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peak import fma_peak
from workloads import CUSTOM, FURTHER, STOCK, Workload, sweep


def median_seconds(run, budget: float) -> float:
    for _ in range(4):
        run()
    samples, end = [], time.perf_counter() + budget
    while len(samples) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def measure(runtime: str, threads: int, folder: Path, works: list[Workload]) -> None:
    module = importlib.import_module(f"on_{runtime}")
    for work in works:
        for label, run in module.variants(work, threads):
            seconds = median_seconds(run, budget=0.3)
            result = folder / f"{runtime}-{label}-{threads}-{work}.npy"
            np.save(result, np.ravel(run()))
            print(json.dumps([str(work), seconds, str(result)]))


def spawn(python: str, runtime: str, cores: list[int], folder: str, works: list[Workload]):
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NETRT_NUM_THREADS")
    done = subprocess.run(
        [python, __file__, "--child", runtime, str(len(cores)), folder, *map(str, works)],
        env={**os.environ, **dict.fromkeys(names, str(len(cores)))},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{done.stderr[-2000:]}\n{runtime} did not run")
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith('["')]


def check_equal(runtime: str, work: str, result: np.ndarray, expected: dict) -> None:
    """The first result for a workload is the one that the others must match."""
    reference = expected.setdefault(work, result)
    error = np.linalg.norm(result - reference) / np.linalg.norm(reference)
    if not error < 1e-3:
        sys.exit(f"{runtime} differs on {work}: relative error {error:.1e}")


def report(works: list[Workload], runtimes: list[str], best: dict) -> dict[Workload, float]:
    peak = fma_peak() if "netrt" in runtimes else None
    headings = [*runtimes, "speed-up", "of FMA peak"]
    print(f"{'milliseconds':28}" + "".join(f"{name:>13}" for name in headings))
    speedups = {}
    for work in works:
        times = {name: best[str(work), name] for name in runtimes if (str(work), name) in best}
        row = [f"{times[name] * 1e3:.3f}" if name in times else "-" for name in runtimes]
        own = times.pop("netrt", None)
        if own and times:
            speedups[work] = min(times.values()) / own
        if own:
            row += [f"{speedups[work]:.2f}x" if times else "-", f"{work.flops() / own / peak:.0%}"]
        print(f"{work!s:28}" + "".join(f"{cell:>13}" for cell in row))
    if peak:
        print(f"FMA peak of all cores: {peak / 1e9:.0f} GFLOP/s in float32")
    return speedups


def summarize(name: str, speedups: list[float]) -> tuple[float, float]:
    geomean, worst = statistics.geometric_mean(speedups), min(speedups)
    print(f"netrt over the fastest peer, {name}: geomean {geomean:.2f}x, worst {worst:.2f}x")
    return geomean, worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", type=Workload.parse, help="cell:mode:T:N:D")
    parser.add_argument("--only", choices=["stock", "custom"])
    parser.add_argument("--sweep", type=int, metavar="COUNT", help="so many random sizes instead")
    parser.add_argument("--runtimes", default="torch,onnxruntime,jax,netrt")
    parser.add_argument("--python", action="append", default=[], metavar="RUNTIME=INTERPRETER")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--at-least", type=float, nargs=2, metavar=("GEOMEAN", "WORST"))
    args = parser.parse_args()
    groups = {"stock": STOCK, "custom": CUSTOM, None: STOCK + CUSTOM + FURTHER}
    works = args.workloads or (sweep(args.sweep) if args.sweep else groups[args.only])
    runtimes = args.runtimes.split(",")
    pythons = dict(pair.split("=") for pair in args.python)
    cores = sorted(os.sched_getaffinity(0))
    best, expected = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for runtime in runtimes * args.rounds:
            for count in sorted({1, len(cores)}):
                python = pythons.get(runtime, sys.executable)
                for work, seconds, path in spawn(python, runtime, cores[:count], folder, works):
                    check_equal(runtime, work, np.load(path), expected)
                    best[work, runtime] = min(seconds, best.get((work, runtime), seconds))
    speedups = report(works, runtimes, best)
    if not speedups:
        return
    for name in ("stock", "custom"):
        if set(groups[name]) < set(speedups):
            summarize(name, [speedups[work] for work in groups[name]])
    geomean, worst = summarize("all", list(speedups.values()))
    if args.at_least and (geomean < args.at_least[0] or worst < args.at_least[1]):
        sys.exit(1)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        runtime, threads, folder, *works = sys.argv[2:]
        measure(runtime, int(threads), Path(folder), [Workload.parse(work) for work in works])
    else:
        main()

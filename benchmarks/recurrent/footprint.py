"""The time of the first call and the peak memory, each workload in a fresh process. Linux only.

Memory is the growth of the resident set over the process that has imported its runtime, so it
includes a compiler's own. netrt is measured with an empty disk cache, and again with a full one.
"""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import CUSTOM, FURTHER, STOCK, Workload


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(runtime: str, work: Workload) -> list[float] | None:
    module = importlib.import_module(f"on_{runtime}")
    if runtime == "netrt":  # the peers' compilers are loaded by their imports too
        importlib.import_module("netrt.runtime.specialization")
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    for _, run in module.variants(work, len(os.sched_getaffinity(0))):
        start = time.perf_counter()
        run()
        first = time.perf_counter() - start
        run(), run()
        return [first, megabytes("VmHWM") - before]
    return None


def in_fresh_process(runtime: str, work: Workload, cache: str) -> list[float] | None:
    command = [sys.executable, __file__, "--child", runtime, str(work)]
    environment = os.environ | {"NETRT_CACHE_DIR": cache}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", type=Workload.parse, help="cell:mode:T:N:D")
    parser.add_argument("--runtimes", default="torch,onnxruntime,jax")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(measure(args.child, *args.workloads)))
        return
    peers = [name for name in args.runtimes.split(",") if name]
    print(
        f"{'first call, peak memory':28}" + "".join(f"{x:>18}" for x in [*peers, "netrt", "cached"])
    )
    for work in args.workloads or STOCK + CUSTOM + FURTHER:
        with tempfile.TemporaryDirectory() as cache:
            results = [in_fresh_process(name, work, cache) for name in [*peers, "netrt", "netrt"]]
        cells = [f"{x[0]:.3f} s {x[1]:4.0f} MB" if x else "-" for x in results]
        print(f"{work!s:28}" + "".join(f"{cell:>18}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()

"""What netrt.torch.compile costs on the models of compare.py, on one thread.

    python benchmarks/torch_models/costs.py [MODEL ...]

- A new length: the call that records it, over an eager forward call, and the programs it adds.
- Ten times the steps: that call's time, over that at the usual length.
- Memory: the most that a training step adds to the resident set, eager and compiled, in MB, at the
  usual length and at ten times that. The step follows others, so that compiling is not counted, but
  the scratch memory that netrt keeps is. Linux only.
"""

import argparse
import ctypes
import gc
import json
import os
import re
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import torch
from compare import step
from models import STEPS

import netrt.torch
from netrt.torch.replay import kernels


def seconds(run, inputs) -> float:
    start = time.perf_counter()
    run(*inputs)
    return time.perf_counter() - start


def recording(build, steps: int) -> dict:
    model, inputs = build()
    compiled = netrt.torch.compile(model.eval())
    programs = compiled.netrt_dispatcher._kernels

    def new_length(length: int) -> float:
        given = inputs(length)
        first = seconds(compiled, given)
        compiled(*given)
        return first

    new_length(steps)
    before = programs.count
    lengths = range(steps - 1, steps - 6, -1)
    usual = statistics.median(new_length(n) for n in lengths)
    added = programs.count - before
    eager = statistics.median(seconds(model, inputs(n)) for n in lengths)
    long = min(new_length(10 * n) for n in lengths[1:3])
    return {"new": usual / eager, "programs": added, "ten": long / usual}


def status(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak(build, steps: int, compiles: bool) -> float:
    model, inputs = build()
    run, given = netrt.torch.compile(model) if compiles else model, inputs(steps)
    for seed in range(3):
        step(run, model, given if compiles else inputs(8), seed)
    for native in [x for x in gc.get_objects() if type(x) is kernels.Native]:
        native._idle.clear()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    step(run, model, given, 0)
    return status("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--child", type=int, nargs=2, help=argparse.SUPPRESS)
    args, models = parser.parse_args(), {build.__name__: build for build in STEPS}
    if args.child:
        warnings.simplefilter("ignore")
        torch.set_num_threads(1)
        build, (times, compiles) = models[args.names[0]], args.child
        steps = STEPS[build]
        print(
            json.dumps(peak(build, times * steps, compiles) if times else recording(build, steps))
        )
        return

    def child(name: str, *numbers: int):
        command = [sys.executable, __file__, name, "--child", *map(str, numbers)]
        env = {**os.environ, "NETRT_NUM_THREADS": "1"}
        return json.loads(subprocess.check_output(command, env=env).splitlines()[-1])

    line = "new length {new:4.1f}x, {programs} programs; ten times the steps {ten:4.1f}x"
    for name in args.names or models:
        peaks = (f"{child(name, n, 0):5.0f} /{child(name, n, 1):5.0f}" for n in (1, 10))
        print(f"{name:11}", line.format_map(child(name, 0, 0)), "; MB", *peaks, flush=True)


if __name__ == "__main__":
    main()

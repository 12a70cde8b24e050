"""How much faster two single-thread ranks train than one, on the same batches.

    python benchmarks/data_parallel.py

It needs the extra `mpi` and two idle cores.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import netrt
from netrt import ModelHelper, brew, optimizer, rnn_cell

TARGET = 1.7
CLASSES = 10


def lstm(model, batch):
    """40 steps, width 256."""
    _, last, _, _ = rnn_cell.LSTM(model, "x", None, None, 256, 256, scope="lstm")
    return model.net.Squeeze(last, dims=[0]), 256, (40, batch, 256)


def mlp(model, batch):
    """Three layers of width 512."""
    x = "x"
    for layer in range(3):
        x = brew.affine(model, x, f"layer_{layer}", 512, 512, activation="relu")
    return x, 512, (batch, 512)


# Each with the size of its whole batch, which the ranks divide.
WORKLOADS = {"lstm": (lstm, 128), "mlp": (mlp, 4096)}


def seconds_per_step(layers, batch, steps):
    model, workspace = ModelHelper(), netrt.Workspace(jit="always")
    features, width, shape = layers(model, batch)
    logits = brew.fc(model, features, "logits", width, CLASSES)
    model.AddGradientOperators([model.net.SoftmaxWithLoss([logits, "labels"], 2)[1]])
    world = netrt.data_parallel(model)
    optimizer.build_sgd(model, 0.01, momentum=0.9)

    random, part = np.random.default_rng(0), world.part(batch)
    workspace.feed("x", random.standard_normal(shape, np.float32)[..., part, :])
    workspace.feed("labels", random.integers(0, CLASSES, batch)[part])
    workspace.run(model.param_init_net)
    step = workspace.create_net(model.net)

    def timed(count):
        start = time.perf_counter()
        for _ in range(count):
            step.run()
        return (time.perf_counter() - start) / count

    timed(2)  # compiles
    return world, min(timed(steps) for _ in range(3))


def launch(ranks, steps):
    """Each workload's seconds per step on this many ranks."""
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    mpiexec = shutil.which("mpiexec", path=search) or sys.exit("install netrt[mpi] first")
    limits = dict.fromkeys(["NETRT_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1")
    command = [mpiexec, "-n", str(ranks), sys.executable, __file__, "--rank", f"--steps={steps}"]
    return json.loads(subprocess.check_output(command, env=os.environ | limits))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=4, help="in each timing")
    parser.add_argument("--rounds", type=int, default=2, help="of which the best counts")
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank:
        seconds = {}
        for name, workload in WORKLOADS.items():
            world, seconds[name] = seconds_per_step(*workload, options.steps)
        if world.rank == 0:
            print(json.dumps(seconds))
        return

    rounds = [[launch(ranks, options.steps) for ranks in (1, 2)] for _ in range(options.rounds)]
    print(f"{'':6}{'batch':>6}{'1 rank':>12}{'2 ranks':>12}{'speed-up':>10}")
    for name, (_, batch) in WORKLOADS.items():
        one, two = (min(each[index][name] for each in rounds) for index in (0, 1))
        verdict = "" if one / two >= TARGET else f"  below {TARGET}"
        print(f"{name:6}{batch:6}{one * 1e3:9.1f} ms{two * 1e3:9.1f} ms{one / two:9.2f}x{verdict}")


if __name__ == "__main__":
    main()

"""Time ResNet-50 inference and a LeNet training step on netrt and on the original Caffe2.

    python benchmarks/convolutional.py --caffe2 /path/to/python/with/caffe2

Both run the same serialized nets on the same weights, each in a process of its own, and their
results are compared. The exit status is 1 if results differ or netrt takes over 1.5 times as long.
"""

# This file also runs under Caffe2's Python 3.9, so netrt is imported only where it is used.
from __future__ import annotations

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from netrt.models.model_helper import ModelHelper

LIMIT = 1.5
TOLERANCE = 1e-3  # of each result's largest element
STEPS_COMPARED = 3
STEPS_BEFORE_TIMING = 100  # by then the net is hot, and compiled

Workload = tuple["ModelHelper", dict[str, Any], list[str]]  # with its inputs and results


def resnet50(batch: int) -> Workload:
    from netrt import ModelHelper, brew

    model = ModelHelper("resnet50")

    def layer(x: Any, name: str, dim_in: int, dim_out: int, kernel: int, stride: int = 1) -> Any:
        options = {"stride": stride, "pad": kernel // 2, "weight_init": ("MSRAFill", {})}
        y = brew.conv(model, x, name, dim_in, dim_out, kernel, no_bias=True, **options)
        return brew.spatial_bn(model, y, f"{name}_bn", dim_out, is_test=True, init_scale=0.6)

    def relu(x: Any) -> Any:
        return brew.relu(model, x, x)

    x, channels = relu(layer("data", "stem", 3, 64, kernel=7, stride=2)), 64
    x = brew.max_pool(model, x, "pool", kernel=3, stride=2, pad=1)
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            name, width = f"block{stage}_{block}", 64 << stage
            stride = 2 if stage and not block else 1
            y = relu(layer(x, f"{name}_a", channels, width, 1))
            y = relu(layer(y, f"{name}_b", width, width, 3, stride))
            y = layer(y, f"{name}_c", width, 4 * width, 1)
            shortcut = x if block else layer(x, f"{name}_shortcut", channels, 4 * width, 1, stride)
            x, channels = relu(model.net.Sum([y, shortcut], y)), 4 * width
    x = brew.average_pool(model, x, "features", kernel=7)
    brew.softmax(model, brew.fc(model, x, "scores", channels, 1000), "softmax")
    data = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
    return model, {"data": data}, ["features", "scores", "softmax"]


def lenet(batch: int) -> Workload:
    from netrt import ModelHelper, brew, optimizer

    model = ModelHelper("lenet")
    x: Any = "data"
    for index, (dim_in, dim_out) in enumerate([(1, 20), (20, 50)]):
        x = brew.conv(model, x, f"conv{index}", dim_in, dim_out, 5)
        x = brew.max_pool(model, x, f"pool{index}", kernel=2, stride=2)
    x = brew.relu(model, brew.fc(model, x, "hidden", 50 * 4 * 4, 500), "hidden")
    scores = brew.fc(model, x, "scores", 500, 10)
    _, loss = model.net.SoftmaxWithLoss([scores, "label"], ["softmax", "loss"])
    model.AddGradientOperators([loss])
    optimizer.build_sgd(model, base_learning_rate=0.01, momentum=0.9)
    random = np.random.default_rng(0)
    data = random.random((batch, 1, 28, 28), np.float32)
    inputs = {"data": data, "label": random.integers(0, 10, batch, np.int32)}
    return model, inputs, ["loss", *map(str, model.params)]


def save(workload: Workload, folder: Path) -> None:
    """The nets, and the blobs to feed over what each runtime's own random numbers give."""
    from netrt.runtime import Workspace

    model, inputs, results = workload
    workspace = Workspace()
    workspace.run(model.param_init_net)
    weights = {str(name): workspace.fetch(name) for name in model.params}
    np.savez(folder / "blobs.npz", **weights, **inputs)
    (folder / "init.pb").write_bytes(model.param_init_net.Proto().SerializeToString())
    (folder / "net.pb").write_bytes(model.net.Proto().SerializeToString())
    (folder / "results.txt").write_text("\n".join(results))


def work(runtime: str, folder: Path, seconds: float) -> None:
    """Save the results of the first runs, and print the best time of the later ones."""
    if runtime == "netrt":
        import netrt.compat

        netrt.compat.install()
    from caffe2.proto import caffe2_pb2
    from caffe2.python import workspace

    net = caffe2_pb2.NetDef.FromString((folder / "net.pb").read_bytes())
    workspace.RunNetOnce((folder / "init.pb").read_bytes())
    for name, value in np.load(folder / "blobs.npz").items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(net)
    workspace.RunNet(net.name, STEPS_COMPARED)
    names = (folder / "results.txt").read_text().splitlines()
    np.savez(folder / f"{runtime}.npz", **{name: workspace.FetchBlob(name) for name in names})
    workspace.RunNet(net.name, STEPS_BEFORE_TIMING * (runtime == "netrt"))
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        workspace.RunNet(net.name)
        times.append(time.perf_counter() - start)
    print(min(times))


def best_time(runtime: str, python: str, folder: Path, threads: int, seconds: float) -> float:
    pools = ("OMP", "MKL", "OPENBLAS", "NETRT")
    environment = os.environ | {f"{pool}_NUM_THREADS": str(threads) for pool in pools}
    command = [python, __file__, "--work", runtime, str(folder), "--seconds", str(seconds)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{runtime} failed:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def difference(folder: Path) -> float:
    ours, theirs = (np.load(folder / f"{runtime}.npz") for runtime in ("netrt", "caffe2"))
    errors = [np.abs(ours[name] - x).max() / np.abs(x).max() for name, x in theirs.items()]
    return float(np.max(errors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--caffe2", metavar="PYTHON", help="a Python with the original Caffe2")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, os.cpu_count() or 1}))
    parser.add_argument("--seconds", type=float, default=2.0, help="for each timing")
    parser.add_argument("--rounds", type=int, default=2, help="how often the two take turns")
    parser.add_argument("--resnet-batch", type=int, default=1)
    parser.add_argument("--lenet-batch", type=int, default=64)
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(options.work[0], Path(options.work[1]), options.seconds)
        return 0
    if not options.caffe2:
        parser.error("--caffe2 is required")

    workloads = {
        f"ResNet-50 inference, batch {options.resnet_batch}": resnet50(options.resnet_batch),
        f"LeNet training step, batch {options.lenet_batch}": lenet(options.lenet_batch),
    }
    pythons, good = {"netrt": sys.executable, "caffe2": options.caffe2}, True
    print(f"{'':32}  threads  netrt ms  Caffe2 ms  ratio  difference")
    for (title, workload), threads in itertools.product(workloads.items(), options.threads):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            save(workload, folder)
            rounds = [
                [best_time(*pair, folder, threads, options.seconds) for pair in pythons.items()]
                for _ in range(options.rounds)
            ]
            (ours, theirs), error = np.min(rounds, axis=0) * 1000, difference(folder)
        print(f"{title:32}{threads:9}{ours:10.1f}{theirs:11.1f}{ours / theirs:7.2f}{error:12.1e}")
        good = good and ours <= LIMIT * theirs and error <= TOLERANCE
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())

"""What a mask, resets and `scan` cost, as ratios to a plain compiled LSTM layer.

Exits with 1 if a ratio is above the limit.
"""

import argparse
import math
import sys
import time

import numpy as np

import netrt
from netrt import ModelHelper, rnn_cell
from netrt.functions import sigmoid, split, tanh
from netrt.runtime import Workspace

LIMIT = 1.15
SIZES = ["100x1x256", "50x16x128", "50x32x512"]


def layer(model, width, **options):
    return rnn_cell.LSTM(model, "x", None, ["h0", "c0"], width, width, "lstm", **options)[0]


def scanned(model, width, **options):
    """The same cell with the same parameters, its input projection inside the step."""
    layer(ModelHelper(param_model=model), width)

    def step(x, h, c, w, b, u, b_u):
        i, f, o, g = split(x @ w.T + b + h @ u.T + b_u, 4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        return sigmoid(o) * tanh(c), c

    return netrt.scan(model, step, "x", ["h0", "c0"], model.params, **options)[0]


VARIANTS = {
    "plain": (layer, {}),
    "mask": (layer, {"mask": "mask"}),
    "resets": (layer, {"resets": "resets"}),
    "scan": (scanned, {}),
}


def prepared(variant, training, steps, rows, width):
    """A function that runs the compiled net, and the net's output."""
    build, options = VARIANTS[variant]
    model, workspace = ModelHelper(variant), Workspace(jit="always")
    output = build(model, width, forward_only=not training, **options)
    if training:
        model.AddGradientOperators({output: "output_grad"})
    workspace.run(model.param_init_net)
    random = np.random.default_rng(0)
    shapes = dict.fromkeys(["x", "output_grad"], (steps, rows, width))
    for name, shape in (shapes | dict.fromkeys(["h0", "c0"], (rows, width))).items():
        workspace.feed(name, random.standard_normal(shape, np.float32))
    workspace.feed("mask", random.random((steps, rows)) < 0.8)
    workspace.feed("resets", random.random((steps, rows)) < 0.1)
    net = workspace.create_net(model.net)
    net.run()
    return net.run, workspace.fetch(output)


def best_times(runs, seconds):
    """The variants take turns, so that all meet the same noise."""
    best = dict.fromkeys(runs, math.inf)
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < 3 or time.perf_counter() < deadline:
        rounds += 1
        for name, run in runs.items():
            run()  # brings its weights back into the cache
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES, help="steps x batch x width")
    parser.add_argument("--seconds", type=float, default=4.0, help="of timing for each row")
    arguments = parser.parse_args()

    _, *compared = VARIANTS
    print(f"{'':22}{'plain, ms':>10}" + "".join(f"{name:>8}" for name in compared))
    worst = 0.0
    for size in arguments.sizes:
        for mode in ("inference", "training"):
            runs, outputs = {}, {}
            for name in VARIANTS:
                extents = map(int, size.split("x"))
                runs[name], outputs[name] = prepared(name, mode == "training", *extents)
            np.testing.assert_allclose(outputs["scan"], outputs["plain"], atol=1e-4)
            best = best_times(runs, arguments.seconds)
            ratios = [best[name] / best["plain"] for name in compared]
            worst = max(worst, *ratios)
            cells = "".join(f"{ratio:8.2f}" for ratio in ratios)
            print(f"{size:12}{mode:10}{1000 * best['plain']:10.2f}{cells}", flush=True)
    print(f"the worst ratio is {worst:.2f}; the limit is {LIMIT}")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())

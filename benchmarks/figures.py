"""Measure every figure of docs/performance.md, one benchmark after another, and draw its picture.

Each one's output goes to a file of its own, under the processor's name. Linux only.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
# A title, a benchmark, and the pattern of its lines that has a name and a speed-up.
PANELS = [
    ("Training published PyTorch models,\nover eager", "torch", r"^(\w+) +train +([\d.]+)x"),
    ("Published ONNX files,\nover the fastest runtime", "onnx", r"^(\w+) .* ([\d.]+)x .* cached"),
    ("Recurrent cells,\nover the fastest peer", "cells", r"^(\w+:[\w:]+) .* ([\d.]+)x"),
]


def benchmarks(files: list[str], caffe2: list[str], dtln: list[str]) -> dict[str, list[str]]:
    return {
        "torch": ["torch_models/compare.py"],
        "onnx": ["onnx_models/compare.py", *files],
        "cells": ["recurrent/compare.py", "--rounds", "1"],
        "narrow": ["narrow_weights.py", *dtln],
        "c": ["onnx_models/c_library.py", *files],
        "convolutional": ["convolutional.py", "--rounds", "1", *caffe2],
        "sweep": ["recurrent/compare.py", "--sweep", "30", "--rounds", "1"],
        "real_time": ["onnx_models/real_time.py", *files],
        "serving": ["serving.py"],
        "layer": ["torch_layer.py", "--against", "eager"],
        "beam_search": ["beam_search.py"],
        "data_parallel": ["data_parallel.py"],
        "torch_costs": ["torch_models/costs.py"],
    }


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{name[1] if name else os.uname().machine}, {len(os.sched_getaffinity(0))} cores"


def draw(folder: Path, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 4.2), layout="constrained")
    for axes, (title, name, pattern) in zip(figure.subplots(1, len(PANELS)), PANELS, strict=True):
        found = re.findall(pattern, (folder / f"{name}.txt").read_text("utf-8"), re.MULTILINE)
        speedups, labels = zip(*sorted((float(x), label) for label, x in found), strict=True)
        colours = ["#1f6fb2" if x >= 1 else "#c4841d" for x in speedups]
        axes.bar_label(axes.barh(labels, speedups, color=colours), fmt="%.1fx", padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xticks=[], xmargin=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "netrt"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these benchmarks")
    parser.add_argument("--files", help="as for onnx_models/compare.py")
    parser.add_argument("--caffe2", metavar="PYTHON", help="a Python with the original Caffe2")
    parser.add_argument("--output", type=Path, default=HERE.parent / "build" / "figures")
    args = parser.parse_args()
    commands = benchmarks(
        ["--files", args.files] if args.files else [],
        ["--caffe2", args.caffe2] if args.caffe2 else [],
        [f"{args.files}/files/dtln_1.onnx"] if args.files else [],
    )
    if unknown := set(args.names) - commands.keys():
        parser.error(f"expected some of {', '.join(commands)}, got {', '.join(unknown)}")
    args.output.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in args.names or commands:
        script, *options = commands[name]
        with (args.output / f"{name}.txt").open("w", encoding="utf-8") as file:
            print(processor(), file=file, flush=True)
            status = subprocess.call([sys.executable, "-u", HERE / script, *options], stdout=file)
        failed += [name] * bool(status)
        print(f"\n## {name}: {Path(file.name).read_text('utf-8')}", flush=True)
    if all((args.output / f"{name}.txt").exists() and name not in failed for _, name, _ in PANELS):
        draw(args.output, HERE.parent / "docs" / "speed.svg")
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()

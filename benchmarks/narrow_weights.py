"""Time int8, bfloat16 and float16 weights beside float32 and ONNX Runtime's quantize_dynamic.

    python benchmarks/narrow_weights.py [MODEL.onnx ...]

It takes an LSTM of width 512 for 50 steps at batch 1, and any further files with fixed shapes.
All run on one thread, in turns. The error is the norm's, relative to float32, over all outputs.
"""

import logging
import os
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import quantize_dynamic

import netrt
from netrt.deploy.files import read_model, write_model


def lstm(path: Path, steps: int = 50, width: int = 512) -> Path:
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 18]> lstm (float[{steps}, 1, {width}] x) => '
        f"(float[{steps}, 1, 1, {width}] y) {{ y = LSTM<hidden_size = {width}>(x, w, r) }}"
    )
    weights = np.random.default_rng(0).standard_normal((2, 1, 4 * width, width), "f") / width**0.5
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights, "wr"))
    onnx.save(model, path)
    return path


def compare(path: Path, folder: Path) -> None:
    model, random = read_model(path), np.random.default_rng(1)
    feeds = {
        name: 0.3 * random.standard_normal(x.shape, "f") for name, x in model.input_types.items()
    }
    files = {"float32": path}
    for kind in "int8", "bfloat16", "float16":
        write_model(model, files.setdefault(kind, folder / f"{kind}.safetensors"), weights=kind)
    runs = {
        kind: lambda run=netrt.Predictor.load(file).run: [*run(feeds).values()]  # noqa: B008
        for kind, file in files.items()
    }
    quantize_dynamic(path, files.setdefault("quantize_dynamic", folder / "dynamic.onnx"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(files["quantize_dynamic"], options)
    runs["quantize_dynamic"] = lambda: session.run(None, feeds)
    results = {kind: np.concatenate(run(), axis=None) for kind, run in runs.items()}
    times = {kind: [] for kind in runs}
    for kind in [*runs] * 7:
        times[kind].append(timeit.timeit(runs[kind], number=30) / 30)
    exact = results["float32"]
    for kind, file in files.items():
        error = np.linalg.norm(results[kind] - exact) / np.linalg.norm(exact)
        size = file.stat().st_size / path.stat().st_size
        print(f"  {kind:16} {1e6 * min(times[kind]):7.1f} us  error {error:.1e}  size {size:.2f}")


if __name__ == "__main__":
    os.environ["NETRT_NUM_THREADS"] = "1"
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        for each in lstm(Path(name, "lstm.onnx")), *map(Path, sys.argv[1:]):
            print(each.name)
            compare(each, Path(name))

"""Stream published ONNX files for 10,000 frames, and print what a call takes in CPU time.

    python benchmarks/onnx_models/real_time.py [--files FOLDER]

The limit is the longer of two times, both measured here on one core: a file's arithmetic at the
rate of a large matmul, and reading a matrix of its weights' size once. compare.py tells
what to install.
"""

import argparse
import json
import os
import time
import timeit
from pathlib import Path

os.environ.update(NETRT_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
from compare import HERE, inputs_of, model_file

import netrt

FRAMES, CALLERS = 10_000, 64


def limit(model: dict) -> float:
    square = np.ones((1024, 1024), np.float32)
    weights = np.ones((int(model["weight_mb"] * 1e6) // 1024, 256), np.float32)
    matmul = min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    reading = min(timeit.repeat(lambda: weights @ square[0, :256], number=1, repeat=200))
    return max(model["mflop"] * 1e6 * matmul / (2 * 1024**3), reading)


def call_times(stream: netrt.Stream, chunk: dict, count: int) -> np.ndarray:
    stream.run(chunk)
    times = np.empty(count)
    for frame in range(count):
        start = time.thread_time()
        stream.run(chunk)
        times[frame] = time.thread_time() - start
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=Path, default=HERE)
    folder = parser.parse_args().files
    for name, model in json.loads((HERE / "models.json").read_text()).items():
        if model["group"] != "streaming":
            continue
        predictor, states = (
            netrt.Predictor.load(model_file(model["source"], folder)),
            model["states"],
        )
        chunk = {key: x for key, x in inputs_of(model, 0).items() if key not in states.values()}
        times = call_times(stream := predictor.stream(states=states), chunk, FRAMES)
        median = np.median(times)
        new = timeit.repeat(lambda: predictor.stream(states=states).run(chunk), number=1)  # noqa: B023
        print(
            f"{name:16} median {median * 1e6:4.0f} µs, "
            f"{median / limit(model):.1f} times the limit; "
            f"slowest {times.max() / median:.1f} times the median, "
            f"{(times > 10 * median).sum()} over 10; "
            f"a new stream's first call {min(new) * 1e6:.0f} µs"
        )
        batch = {key: x.repeat(CALLERS, 0) if x.ndim else x for key, x in chunk.items()}
        if model.get("batches"):
            stream.reset()
            each = np.median(call_times(stream, batch, 200)) / CALLERS
            print(f"{'':16} {each * 1e6:.1f} µs each for {CALLERS} callers in one call")


if __name__ == "__main__":
    main()

"""Timing a model beside ONNX Runtime."""

import importlib.util
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from netrt.cli.conversion import convert, differences
from netrt.cli.text import first_line, table
from netrt.cli.timing import complete_inputs, run_times
from netrt.deploy.model import Model
from netrt.deploy.onnx.model import OnnxModel
from netrt.deploy.predictor import Predictor
from netrt.errors import Error

_ROUNDS = 3
_SETTLING_SECONDS = 0.1  # for which idle threads may spin

Run = Callable[[], dict[str, Any]]


def benchmark(model: Model | OnnxModel, path: str, given: Mapping[str, Any]) -> list[str]:
    """The runtimes take turns, and the best median of each counts."""
    start = time.perf_counter()
    predictor = Predictor(model, "cpu")
    feeds, lines = complete_inputs(predictor, model, given)
    lines.append(f"netrt's first result took {time.perf_counter() - start:.2f} s.")
    # In the model's own types, so that neither runtime converts anything.
    feeds = {name: _typed(model, name, x) for name, x in feeds.items()}
    runs: dict[str, Run] = {"netrt": lambda: predictor.run(feeds)}
    try:
        runs |= _in_onnx_runtime(model, path, feeds, predictor.outputs)
    except Error as error:
        lines.append(f"There is nothing to compare with: {first_line(error)}.")
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for name in [*runs] * _ROUNDS:
        time.sleep(_SETTLING_SECONDS)
        seconds[name].append(statistics.median(run_times(runs[name])))
    best = {name: min(times) for name, times in seconds.items()}
    lines += ["", "A run takes", *table((name, f"{1e3 * x:.3f} ms") for name, x in best.items())]
    own = best.pop("netrt")
    if not best:
        return lines
    peer = min(best, key=best.__getitem__)
    verdict = f"netrt has {best[peer] / own:.2f} times the speed of ONNX Runtime."
    return [*lines, "", verdict, "", *differences(runs[peer](), runs["netrt"]())]


def _typed(model: Model | OnnxModel, name: str, x: Any) -> Any:
    kind = model.input_types.get(name)
    return x if kind is None else x.astype(kind.dtype)


def _in_onnx_runtime(
    model: Model | OnnxModel, path: str, feeds: Mapping[str, Any], outputs: Sequence[str]
) -> dict[str, Run]:
    if not importlib.util.find_spec("onnxruntime"):
        raise Error("the package onnxruntime is not installed")
    import onnxruntime

    def loaded(file: str, threads: int) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        try:
            session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
            session.run(outputs, feeds)
        except Exception as error:  # its errors have no common class
            raise Error(f"ONNX Runtime fails on it ({first_line(error)})") from error
        return lambda: dict(zip(outputs, session.run(outputs, feeds), strict=True))

    with tempfile.TemporaryDirectory() as folder:
        if isinstance(model, Model):
            convert(model, path := str(Path(folder, "model.onnx")), feeds, None, False)
        return {"ONNX Runtime": loaded(path, 0), "ONNX Runtime, one thread": loaded(path, 1)}

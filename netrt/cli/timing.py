"""Measuring a model in its steady state."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.cli.text import counted, table, type_of
from netrt.deploy.model import Model, TensorType
from netrt.deploy.onnx.model import OnnxModel
from netrt.deploy.predictor import Predictor
from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.runtime.profiling import Profile, profile

# Each phase has so many runs, and ends after the least of them once it has taken so long.
_LEAST_RUNS, _MOST_RUNS, _SECONDS = 3, 200, 0.5


def measure(
    model: Model | OnnxModel, given: Mapping[str, Any], device: str | None, allow_effects: bool
) -> tuple[list[str], Profile]:
    """Lines on the inputs and the time of a run, and the profile of a typical run."""
    predictor = Predictor(model, device, allow_effects=allow_effects)
    feeds, described = complete_inputs(predictor, model, given)

    def profiled() -> Profile:
        with profile() as recording:
            predictor.run(feeds)
        return recording

    run_times(lambda: predictor.run(feeds))  # to warm up
    times = run_times(lambda: predictor.run(feeds))
    recordings = [recording for _, recording in _repeat(profiled)]
    lines = [
        *described,
        f"A run takes {1e3 * statistics.median(times):.3f} ms (the median of "
        f"{counted(len(times), 'run')}; the best took {1e3 * times[0]:.3f} ms).",
        "In a typical run with the profiler on:",
    ]
    return lines, recordings[len(recordings) // 2]


def complete_inputs(
    predictor: Predictor, model: Model | OnnxModel, given: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Inputs on which the predictor has run, and lines that describe them."""
    missing = [name for name in model.inputs if name not in given]
    if unknown := [repr(name) for name in missing if name not in model.input_types]:
        raise Error(f"the file tells no type or shape of {', '.join(unknown)}: pass --input")
    feeds, origins = _feeds_that_run(predictor, model, given)
    rows = ((name, type_of(feeds[name]), origins.get(name, "")) for name in model.inputs)
    return feeds, ["Inputs", *table(rows), ""]


def run_times(run: Callable[[], dict[str, Any]]) -> list[float]:
    """In seconds, the quickest first. The results are dropped, as they may be large."""
    return [seconds for seconds, _ in _repeat(lambda: run().clear())]


def _repeat(action: Callable[[], Any]) -> list[tuple[float, Any]]:
    """The seconds and the result of each run, the quickest first."""
    runs: list[tuple[float, Any]] = []
    end = time.perf_counter() + _SECONDS
    while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
        start = time.perf_counter()
        result = action()
        runs.append((time.perf_counter() - start, result))
    return sorted(runs, key=lambda run: run[0])


def _feeds_that_run(
    predictor: Predictor, model: Model | OnnxModel, given: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """All inputs, and how each of those that were not given was made."""
    types = {name: model.input_types[name] for name in model.inputs if name not in given}
    shapes = [x.shape for x in (*given.values(), *types.values())]
    failures = []
    for integers in _integer_guesses(types, shapes):
        feeds = {**given, **{name: _made_up(x, integers.get(name)) for name, x in types.items()}}
        try:
            predictor.run(feeds)
        except Error as error:
            failures.append(error)
            continue
        return feeds, {
            name: f"made up: all {integers[name]}" if name in integers else "made up"
            for name in types
        }
    if types:
        raise Error(f"with made-up inputs (--input gives real ones): {failures[0]}")
    raise failures[0]


def _integer_guesses(
    types: Mapping[str, TensorType], shapes: list[tuple[int, ...]]
) -> Iterator[dict[str, int]]:
    """An integer for each row of a batch is likely its length; others are likely indices."""
    names = [name for name, x in types.items() if x.dtype.kind in "iu"]
    steps = {shape[1:2]: shape[0] for shape in reversed(shapes) if len(shape) > 1}
    lengths = {name: steps.get(types[name].shape, 1) for name in names}
    yield {name: min(count, np.iinfo(types[name].dtype).max) for name, count in lengths.items()}
    if names:
        yield from (dict.fromkeys(names, value) for value in (1, 0))


def _made_up(kind: TensorType, integer: int | None) -> NDArray[Any]:
    check_allocation(kind.shape, kind.dtype)
    if kind.dtype.kind == "f":
        return np.asarray(np.random.default_rng(0).random(kind.shape, np.float32), kind.dtype)
    fill = b"" if kind.dtype.hasobject else True if integer is None else integer
    return np.full(kind.shape, fill, kind.dtype)

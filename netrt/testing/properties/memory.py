"""Laws 3 and 5: a run neither depends on old memory nor changes it."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.errors import Error
from netrt.testing.properties.cases import Blobs
from netrt.testing.properties.engines import Engine
from netrt.testing.properties.experiment import Experiment, check_equal
from netrt.testing.trial import arrays


def garbage_changes_nothing(experiment: Experiment) -> None:
    training, feeds = experiment.training, experiment.seeded(experiment.inputs(np.float32))
    for engine in experiment.engines:
        clean = engine.run(training.net, feeds).left
        written = arrays(clean, [name for name in clean.blobs if name not in feeds])
        _poison(experiment, engine, feeds)
        stale = {name: _garbage(value) for name, value in written.items()}
        dirty = engine.run(training.net, feeds, stale).left
        expected, actual = (experiment.read(x, training, feeds).labelled() for x in (clean, dirty))
        check_equal(f"{engine} over garbage against a clean run", actual, expected)


def inputs_are_unchanged(experiment: Experiment) -> None:
    training, feeds = experiment.training, experiment.seeded(experiment.inputs(np.float32))
    for engine in experiment.engines:
        handed = {name: value.copy() for name, value in feeds.items()}
        fed, left = engine.run(training.net, handed)
        check_equal(f"as fed to a run {engine}", _quoted(handed), _quoted(feeds))
        check_equal(f"after a run {engine}", _quoted(arrays(fed, list(feeds))), _quoted(feeds))
        if experiment.effectful:
            continue

        fetched = experiment.read(left, training, feeds).labelled()
        copies = {name: value.copy() for name, value in fetched.items()}
        _poison(experiment, engine, feeds)
        check_equal(f"as fetched before a later run {engine}", fetched, copies)
        kept = experiment.read(left, training, feeds).labelled()
        check_equal(f"after a later run {engine} in another workspace", kept, copies)


def _poison(experiment: Experiment, engine: Engine, feeds: Blobs) -> None:
    """Fill the buffers that the net keeps, and those that it frees, with NaN."""
    poison = {name: _garbage(x) if x.dtype.kind == "f" else x for name, x in feeds.items()}
    if any(record.control_flow and not record.traceable for record in experiment.records):
        poison |= {name: feeds[name] for name in experiment.subject.inputs}  # or it may never end
    with contextlib.suppress(Error):  # an operator may refuse NaN
        engine.run(experiment.training.net, poison)


def _garbage(like: NDArray[Any]) -> NDArray[Any]:
    match like.dtype.kind:
        case "f":
            return np.full_like(like, np.nan)
        case "b" | "i" | "u":
            return np.asarray(~like)
        case _:
            return np.full(like.shape, b"garbage", object)


def _quoted(blobs: Blobs) -> Blobs:
    return {f"the input {name!r}": value for name, value in blobs.items()}

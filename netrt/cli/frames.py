"""Running a model with fed-back states over the chunks in some files."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netrt.deploy.feeds import chunks_among
from netrt.deploy.model import TensorType
from netrt.deploy.predictor import Predictor


def run_frames(
    predictor: Predictor,
    types: Mapping[str, TensorType],
    given: Mapping[str, Any],
    states: Mapping[str, str],
    outputs: Sequence[str] | None,
) -> dict[str, Any]:
    """The outputs have a row for each chunk, if the inputs have."""
    chunks = chunks_among(given, types)
    fixed = {name: x for name, x in given.items() if name not in chunks[0]}
    stream = predictor.stream(fixed, outputs, states=states)
    results = [*map(stream.run, chunks)]
    if not chunks[0]:
        return results[0]
    return {name: np.stack([each[name] for each in results]) for name in results[0]}

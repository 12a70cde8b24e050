"""Running a model with fed-back states over the chunks in some files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netrt.deploy.model import TensorType
from netrt.deploy.predictor import Predictor
from netrt.errors import Error


def parse_states(options: Iterable[str], inputs: Sequence[str]) -> dict[str, str]:
    """From options `OUTPUT=INPUT`. Either name may have a "=" in it."""
    states = {}
    for option in options:
        name = max((x for x in inputs if option.endswith(f"={x}")), key=len, default=None)
        if name is None:
            listed = ", ".join(map(repr, inputs))
            raise Error(f"expected --state OUTPUT=INPUT with one of {listed}, got {option!r}")
        states[option.removesuffix(f"={name}")] = name
    return states


def run_frames(
    predictor: Predictor,
    types: Mapping[str, TensorType],
    given: Mapping[str, Any],
    states: Mapping[str, str],
    outputs: Sequence[str] | None,
) -> dict[str, Any]:
    """An input with an axis more than its type has a chunk in each row, and so do the outputs."""
    chunks = {
        name: x
        for name, x in given.items()
        if name in types and x.ndim == len(types[name].shape) + 1
    }
    fixed = {name: x for name, x in given.items() if name not in chunks}
    stream = predictor.stream(fixed, outputs, states=states)
    if not chunks:
        return stream.run({})
    count, *others = {len(x) for x in chunks.values()}
    if others or not count:
        raise Error(f"expected equally many chunks, not 0, in {', '.join(map(repr, chunks))}")
    results = [stream.run({name: x[i, ...] for name, x in chunks.items()}) for i in range(count)]
    return {name: np.stack([each[name] for each in results]) for name in results[0]}

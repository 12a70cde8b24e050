"""Tracing a net's failure back to an input with the wrong number of axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netrt.deploy.model import Model
from netrt.devices.device import HOST
from netrt.errors import Error
from netrt.ir.pytree import is_array
from netrt.runtime.function import placed


class InputShapes:
    """Asked only after a failure, since many nets take inputs of any number of axes."""

    def __init__(self, model: Model) -> None:
        self._net, self._inputs, self._types = model.net, model.inputs, model.input_types
        self._weights = {name: _without_floats(x) for name, x in model.weights.items()}

    def blame(self, error: Error, blobs: Mapping[str, Any]) -> None:
        """Make a run's `error` begin with the input that explains it, if one does."""
        fed = {name: blobs[name] for name in self._inputs if is_array(blobs.get(name))}
        if fault := self._unlike_export(fed) or self._lacks_an_axis(fed):
            error.args = (f"{fault}. As it is: {error}",)

    def _unlike_export(self, fed: Mapping[str, Any]) -> str | None:
        for name, x in fed.items():
            if name in self._types and x.ndim != len(shape := self._types[name].shape):
                hint = ", perhaps without its batch axis" if x.ndim == len(shape) - 1 else ""
                return (
                    f"expected the input {name!r} with {len(shape)} axes, like {list(shape)} "
                    f"at export, got {list(x.shape)}{hint}"
                )
        return None

    def _lacks_an_axis(self, fed: Mapping[str, Any]) -> str | None:
        """Where the file tells no shapes: a batch axis comes first, or after the steps."""
        unknown = tuple(name for name in fed if name not in self._types)
        if not unknown or self._fits(fed):
            return None
        for names in dict.fromkeys([*((name,) for name in unknown), unknown]):
            tries = [
                {name: fed[name][(slice(None),) * axis + (None,)] for name in names}
                for axis in range(min(2, *(fed[name].ndim + 1 for name in names)))
            ]
            if fitting := [each for each in tries if self._fits({**fed, **each})]:
                return "; ".join(
                    f"expected the input {name!r} with a batch axis, as "
                    + " or ".join(dict.fromkeys(str(list(each[name].shape)) for each in fitting))
                    + f", got {list(fed[name].shape)}"
                    for name in names
                )
        return None

    def _fits(self, fed: Mapping[str, Any]) -> bool:
        from netrt.runtime.inference import infer  # loads the tracer

        try:
            infer([placed(self._net, HOST)], {**self._weights, **fed})
        except Error:
            return False
        return True


def _without_floats(weight: Any) -> Any:
    """Shapes follow from integers only, and a model on a GPU should not keep its host copy."""
    if is_array(weight) and weight.dtype.kind == "f" and weight.size > 1:
        return np.broadcast_to(np.zeros((), weight.dtype), weight.shape)
    return weight

"""Initial states for a caller who gives none: parameters that start from zero."""

from collections.abc import Sequence
from typing import Protocol

from netrt.graph.blobs import Blob, BlobReference
from netrt.models.brew.parameters import constant_parameter
from netrt.models.model_helper import ModelHelper


class StateInitializer(Protocol):
    def create_states(self, model: ModelHelper) -> Sequence[Blob]:
        """One blob for each of the cell's states."""


def learned_state(model: ModelHelper, name: str, size: int) -> BlobReference:
    return constant_parameter(model, name, size, 0.0)


class HiddenStateInitializer:
    """The parameter `initial_hidden_state`, for a cell with one state."""

    def __init__(self, hidden_size: int) -> None:
        self.hidden_size = hidden_size

    def create_states(self, model: ModelHelper) -> list[BlobReference]:
        return [learned_state(model, "initial_hidden_state", self.hidden_size)]


class LSTMInitializer(HiddenStateInitializer):
    """The parameters `initial_hidden_state` and `initial_cell_state`."""

    def create_states(self, model: ModelHelper) -> list[BlobReference]:
        hidden = super().create_states(model)
        return [*hidden, learned_state(model, "initial_cell_state", self.hidden_size)]

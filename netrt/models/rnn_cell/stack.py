"""Cells stacked in layers, all within one loop."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, scoped_blob, scoped_blobs
from netrt.graph.scope import NameScope
from netrt.models import brew
from netrt.models.model_helper import ModelHelper
from netrt.models.rnn_cell.cell import ExtraInputs, RNNCell, States


class MultiRNNCellInitializer:
    """The initial states of each cell in turn, under the scope of its layer."""

    def __init__(self, cells: Sequence[RNNCell]) -> None:
        self.cells = cells

    def create_states(self, model: ModelHelper) -> list[BlobReference]:
        states = []
        for layer, cell in enumerate(self.cells):
            with NameScope(f"layer_{layer}"):
                states += cell._create_initial_states(model)
        return states


class MultiRNNCell(RNNCell):
    """Each cell reads the output of the one before. The states are those of all cells, in order.

    A layer listed in `residual_output_layers` adds the output of the layer below to its own.
    Layer 0 has none below it. Extra inputs go to layer 0.
    """

    def __init__(
        self,
        cells: Sequence[RNNCell],
        residual_output_layers: Iterable[int] | None = None,
        **kwargs: Any,
    ) -> None:
        self.cells = list(cells)
        self.residual_output_layers = list(residual_output_layers or ())
        super().__init__(**kwargs)
        self.initializer = self.initializer or MultiRNNCellInitializer(self.cells)
        if not self.cells:
            raise Error(f"{self._title()}: expected at least one cell")
        if not set(self.residual_output_layers) <= set(range(len(self.cells))):
            raise Error(
                f"{self._title()}: expected residual layers from 0 to {len(self.cells) - 1}, "
                f"got {self.residual_output_layers}"
            )
        counts = (len(cell.get_state_names()) for cell in self.cells)
        self._first_states = list(accumulate(counts, initial=0))

    @property
    def output_indices(self) -> list[int]:
        """The states whose sum is the output."""
        return [
            self._first_states[layer] + cell.get_output_state_index()
            for layer, cell in self._summed_layers()
        ]

    def get_state_names(self) -> list[str]:
        return [
            self.scope(f"layer_{layer}/{name}")
            for layer, cell in enumerate(self.cells)
            for name in cell.get_state_names()
        ]

    def get_output_state_index(self) -> int:
        return self.output_indices[-1]

    def get_output_dim(self) -> int:
        return self.cells[-1].get_output_dim()

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> BlobReference:
        inputs = scoped_blob(input_blob)
        with NameScope(self.name or ""):
            return scoped_blob(self.cells[0].prepare_input(model, inputs))

    def _apply(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        new_states: list[BlobReference] = []
        self.recompute_blobs = []
        below = input_t
        for layer, cell in enumerate(self.cells):
            with self._layer_scope(layer):
                prepared = scoped_blob(cell.prepare_input(model, below)) if layer else input_t
                own, extra = self._share(layer, states), None if layer else extra_inputs
                own = cell._advance(model, prepared, seq_lengths, own, timestep, extra)
                new_states += own
                self.recompute_blobs += scoped_blobs(cell.recompute_blobs)
                if layer + 1 == len(self.cells):
                    break
                output = cell._prepare_output(model, own)
                if self._is_residual(layer):
                    name = self.scope(f"residual_output_{layer}")
                    output = brew.sum(model, [output, below], name)
                below = output
        return new_states

    def _prepare_output(self, model: ModelHelper, states: States) -> BlobReference:
        outputs = []
        for layer, cell in self._summed_layers():
            with self._layer_scope(layer):
                outputs.append(cell._prepare_output(model, self._share(layer, states)))
        return self._total(model, outputs, "residual_output")

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> BlobReference:
        outputs = []
        for layer, cell in self._summed_layers():
            with self._layer_scope(layer):
                own = self._share(layer, state_outputs, blobs_per_state=2)
                outputs.append(cell._prepare_output_sequence(model, own))
        return self._total(model, outputs, "residual_output_sequence")

    def _total(self, model: ModelHelper, outputs: States, name: str) -> BlobReference:
        if len(outputs) == 1:
            return outputs[0]
        return brew.sum(model, outputs, self._unused_blob(model, name))

    def _layer_scope(self, layer: int) -> AbstractContextManager[None]:
        return NameScope(f"{self.name}/layer_{layer}" if self.name else f"layer_{layer}")

    def _share(self, layer: int, blobs: States, blobs_per_state: int = 1) -> States:
        """A layer's part of a list that runs over all states."""
        start, stop = self._first_states[layer : layer + 2]
        return blobs[blobs_per_state * start : blobs_per_state * stop]

    def _is_residual(self, layer: int) -> bool:
        return layer > 0 and layer in self.residual_output_layers

    def _summed_layers(self) -> Iterator[tuple[int, RNNCell]]:
        """The last layer, after those that reach it through residual connections."""
        first = len(self.cells) - 1
        while self._is_residual(first):
            first -= 1
        return enumerate(self.cells[first:], first)

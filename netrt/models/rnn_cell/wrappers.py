"""Cells that change one thing about another cell."""

from collections.abc import Sequence
from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference
from netrt.models import brew
from netrt.models.model_helper import ModelHelper
from netrt.models.rnn_cell.cell import ExtraInputs, RNNCell, States
from netrt.models.rnn_cell.step import CellStep


class WrapperCell(RNNCell):
    """Does all that `internal_cell` does."""

    def __init__(self, internal_cell: RNNCell, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.internal_cell = internal_cell

    def get_state_names(self) -> Sequence[str]:
        return self.internal_cell.get_state_names()

    def get_output_state_index(self) -> int:
        return self.internal_cell.get_output_state_index()

    def get_output_dim(self) -> int:
        return self.internal_cell.get_output_dim()

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Blob:
        return self.internal_cell.prepare_input(model, input_blob)

    def _apply(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        cell = self.internal_cell
        states = cell._advance(model, input_t, seq_lengths, states, timestep, extra_inputs)
        self.recompute_blobs = cell.recompute_blobs
        return states

    def _prepare_output(self, model: ModelHelper, states: States) -> BlobReference:
        return self.internal_cell._prepare_output(model, states)

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> BlobReference:
        return self.internal_cell._prepare_output_sequence(model, state_outputs)

    def _create_initial_states(self, model: ModelHelper) -> list[BlobReference]:
        if self.initializer is not None:
            return super()._create_initial_states(model)
        return self.internal_cell._create_initial_states(model)


class DropoutCell(WrapperCell):
    """Dropout on a cell's output, not on its states. None under `is_test` or `forward_only`."""

    def __init__(
        self,
        internal_cell: RNNCell,
        dropout_ratio: float | None = None,
        use_cudnn: bool = False,
        *,
        is_test: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(internal_cell, **kwargs)
        if not 0 <= (dropout_ratio or 0) < 1:
            raise Error(f"{self._title()}: expected a ratio in [0, 1), got {dropout_ratio}")
        self.dropout_ratio = dropout_ratio
        self.is_test = is_test
        self._masks = 0

    def _prepare_output(self, model: ModelHelper, states: States) -> BlobReference:
        return self._drop(model, super()._prepare_output(model, states))

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> BlobReference:
        return self._drop(model, super()._prepare_output_sequence(model, state_outputs))

    def _drop(self, model: ModelHelper, output: BlobReference) -> BlobReference:
        if not self.dropout_ratio or self.forward_only:
            return output
        name = self.scope(f"{output}_with_dropout_mask{self._masks}")
        self._masks += 1
        return brew.dropout(model, output, name, ratio=self.dropout_ratio, is_test=self.is_test)


class UnrolledCell(WrapperCell):
    """Runs a cell over exactly `T` steps as plain operators, with no RecurrentNetwork."""

    def __init__(self, cell: RNNCell, T: int) -> None:
        super().__init__(cell, name=cell.name, forward_only=cell.forward_only)
        if T < 1:
            raise Error(f"{self._title()}: expected at least one step, got {T}")
        self.T = T

    def _repeat(
        self,
        model: ModelHelper,
        step: CellStep,
        initial_states: States,
        outputs_with_grads: Sequence[int],
    ) -> tuple[BlobReference, ...]:
        return step.unroll(model, initial_states, self.T)

"""Decoder cells that attend to an encoder's outputs."""

from collections.abc import Sequence
from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, scoped_blob, scoped_blobs
from netrt.models import attention, brew
from netrt.models.attention import AttentionType
from netrt.models.model_helper import ModelHelper
from netrt.models.rnn_cell.cell import ExtraInputs, RNNCell, States, optional_blob
from netrt.models.rnn_cell.lstm import LSTMCell, MILSTMCell
from netrt.models.rnn_cell.states import learned_state
from netrt.models.rnn_cell.wrappers import UnrolledCell

_CONTEXT = "attention_weighted_encoder_context"


class AttentionCell(RNNCell):
    """Each step runs `decoder_cell` with the last context as an extra input, then attends.

    The states are the decoder's, the context and, for SoftCoverage, the coverage. The output is
    the decoder's joined with the context.

    Args:
        encoder_outputs: `[S, N, encoder_output_dim]`.
        encoder_lengths: `[N]`, or None.
        decoder_state_dim: the width of the decoder's output.
        weighted_encoder_outputs: the encoder's share of the match, or None to learn a layer for it.
        attention_memory_optimization: compute the match again in the backward pass.
    """

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Blob,
        encoder_lengths: Blob | None,
        decoder_cell: RNNCell,
        decoder_state_dim: int,
        attention_type: int,
        weighted_encoder_outputs: Blob | None,
        attention_memory_optimization: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if attention_type not in list(AttentionType):
            known = ", ".join(kind.name for kind in AttentionType)
            raise Error(
                f"{self._title()}: expected an AttentionType ({known}), got {attention_type!r}"
            )
        self.encoder_output_dim = encoder_output_dim
        self.encoder_outputs = scoped_blob(encoder_outputs)
        self.encoder_lengths = optional_blob(encoder_lengths)
        self.decoder_cell = decoder_cell
        self.decoder_state_dim = decoder_state_dim
        self.attention_type = AttentionType(attention_type)
        self.weighted_encoder_outputs = optional_blob(weighted_encoder_outputs)
        self.attention_memory_optimization = attention_memory_optimization
        self._decoder_states = len(decoder_cell.get_state_names())
        self._covers = self.attention_type is AttentionType.SoftCoverage
        self._encoder: dict[str, BlobReference] = {}  # what prepare_input made of its outputs
        self._weights: BlobReference | None = None

    def get_state_names(self) -> list[str]:
        names = list(self.decoder_cell.get_state_names())
        names[self.get_output_state_index()] = self.scope("hidden_t_external")
        names.append(self.scope(f"{_CONTEXT}_t"))
        return [*names, self.scope("coverage_t")] if self._covers else names

    def get_output_state_index(self) -> int:
        return self.decoder_cell.get_output_state_index()

    def get_output_dim(self) -> int:
        return self.decoder_state_dim + self.encoder_output_dim

    def get_attention_weights(self) -> BlobReference:
        """The weights `[N, S, 1]` of the step that was added last."""
        if self._weights is None:
            raise Error(f"{self._title()} has no attention weights before it is applied")
        return self._weights

    def build_initial_coverage(self, model: ModelHelper) -> BlobReference:
        """Zeros, one for each of the encoder's steps."""
        # Filling a blob's shape, rather than a list of sizes, keeps the encoder's float type.
        per_step = model.net.ReduceBackSum(
            self.encoder_outputs, self._unused_blob(model, "encoder_steps"), num_reduce_dim=2
        )
        zeros: BlobReference = model.net.ConstantFill(
            per_step, self._unused_blob(model, "initial_coverage"), value=0.0
        )
        return zeros

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Blob:
        def project(name: str) -> BlobReference:
            width = self.encoder_output_dim
            return self._project(model, self.encoder_outputs, name, width, width)

        if self._covers:
            self._encoder["coverage_weights"] = project("coverage_weights")
        name = "encoder_outputs_transposed"
        self._encoder[name] = brew.transpose(
            model, self.encoder_outputs, self._unused_blob(model, name), axes=[1, 2, 0]
        )
        if self.attention_type is not AttentionType.Dot:
            name = "weighted_encoder_outputs"
            self._encoder[name] = self.weighted_encoder_outputs or project(name)
        return self.decoder_cell.prepare_input(model, input_blob)

    def _apply(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        decoder = self.decoder_cell
        decoded, (context, *coverage) = self._split(states)
        extra_inputs = [(context, self.encoder_output_dim), *(extra_inputs or ())]
        decoded = decoder._advance(model, input_t, seq_lengths, decoded, timestep, extra_inputs)
        query = decoder._prepare_output(model, decoded)
        context, self._weights, large, *coverage = self._attend(model, query, context, coverage)

        self.recompute_blobs = scoped_blobs(decoder.recompute_blobs)
        if self.attention_memory_optimization:
            self.recompute_blobs += large
        output = self.get_output_state_index()
        decoded[output] = model.net.Copy(decoded[output], self.scope("hidden_t_external"))
        return [*decoded, context, *coverage]

    def _attend(
        self, model: ModelHelper, query: BlobReference, context: BlobReference, coverage: States
    ) -> tuple[Any, ...]:
        if not self._encoder:
            raise Error(f"{self._title()}: prepare_input must come before the first step")
        shared: dict[str, Any] = {
            "model": model,
            "encoder_output_dim": self.encoder_output_dim,
            "decoder_hidden_state_t": query,
            "decoder_hidden_state_dim": self.decoder_state_dim,
            "scope": self.name,
            "encoder_lengths": self.encoder_lengths,
            **self._encoder,
        }
        match self.attention_type:
            case AttentionType.Regular:
                return attention.apply_regular_attention(**shared)
            case AttentionType.Recurrent:
                return attention.apply_recurrent_attention(
                    attention_weighted_encoder_context_t_prev=context, **shared
                )
            case AttentionType.Dot:
                return attention.apply_dot_attention(**shared)
            case AttentionType.SoftCoverage:
                return attention.apply_soft_coverage_attention(
                    coverage_t_prev=coverage[0], **shared
                )

    def _prepare_output(self, model: ModelHelper, states: States) -> BlobReference:
        decoded, (context, *_) = self._split(states)
        return self._join(model, self.decoder_cell._prepare_output(model, decoded), context)

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> BlobReference:
        decoded, (context, *_) = self._split(state_outputs, blobs_per_state=2)
        output = self.decoder_cell._prepare_output_sequence(model, decoded)
        return self._join(model, output, context)

    def _join(
        self, model: ModelHelper, output: BlobReference, context: BlobReference
    ) -> BlobReference:
        name = self._unused_blob(model, "states_and_context_combination")
        return brew.concat(model, [output, context], name, axis=2)

    def _split(self, blobs: States, blobs_per_state: int = 1) -> tuple[States, States]:
        """The decoder's part of a list that runs over all states, and the rest."""
        count = blobs_per_state * self._decoder_states
        return blobs[:count], blobs[count:]

    def _create_initial_states(self, model: ModelHelper) -> list[BlobReference]:
        if self.initializer is not None:
            return super()._create_initial_states(model)
        states = [*self.decoder_cell._create_initial_states(model), self._initial_context(model)]
        return [*states, self.build_initial_coverage(model)] if self._covers else states

    def _initial_context(self, model: ModelHelper) -> BlobReference:
        return learned_state(model, self.scope(f"initial_{_CONTEXT}"), self.encoder_output_dim)


class LSTMWithAttentionCell(AttentionCell):
    """An `AttentionCell` whose decoder is one `LSTMCell`, in the scope `<name>/decoder`."""

    _decoder_class: type[LSTMCell] = LSTMCell

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Blob,
        encoder_lengths: Blob | None,
        decoder_input_dim: int,
        decoder_state_dim: int,
        name: str | None,
        attention_type: int,
        weighted_encoder_outputs: Blob | None,
        forget_bias: float,
        lstm_memory_optimization: bool,
        attention_memory_optimization: bool,
        forward_only: bool = False,
        *,
        drop_states: bool = False,
    ) -> None:
        decoder = self._decoder_class(
            decoder_input_dim,
            decoder_state_dim,
            forget_bias,
            lstm_memory_optimization,
            drop_states,
            name=f"{name}/decoder",
            forward_only=forward_only,
        )
        super().__init__(
            encoder_output_dim,
            encoder_outputs,
            encoder_lengths,
            decoder,
            decoder_state_dim,
            attention_type,
            weighted_encoder_outputs,
            attention_memory_optimization,
            name=name,
            forward_only=forward_only,
        )


class MILSTMWithAttentionCell(LSTMWithAttentionCell):
    """An `AttentionCell` whose decoder is one `MILSTMCell`. `encoder_lengths` is a keyword here."""

    _decoder_class = MILSTMCell

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Blob,
        decoder_input_dim: int,
        decoder_state_dim: int,
        name: str | None,
        attention_type: int,
        weighted_encoder_outputs: Blob | None,
        forget_bias: float,
        lstm_memory_optimization: bool,
        attention_memory_optimization: bool,
        forward_only: bool = False,
        *,
        encoder_lengths: Blob | None = None,
        drop_states: bool = False,
    ) -> None:
        super().__init__(
            encoder_output_dim,
            encoder_outputs,
            encoder_lengths,
            decoder_input_dim,
            decoder_state_dim,
            name,
            attention_type,
            weighted_encoder_outputs,
            forget_bias,
            lstm_memory_optimization,
            attention_memory_optimization,
            forward_only,
            drop_states=drop_states,
        )


def LSTMWithAttention(
    model: ModelHelper,
    decoder_inputs: Blob,
    decoder_input_lengths: Blob | None,
    initial_decoder_hidden_state: Blob | None,
    initial_decoder_cell_state: Blob | None,
    initial_attention_weighted_encoder_context: Blob | None,
    encoder_output_dim: int,
    encoder_outputs: Blob,
    encoder_lengths: Blob | None,
    decoder_input_dim: int,
    decoder_state_dim: int,
    scope: str | None,
    attention_type: int = AttentionType.Regular,
    outputs_with_grads: Sequence[int] = (0, 4),
    weighted_encoder_outputs: Blob | None = None,
    lstm_memory_optimization: bool = False,
    attention_memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
    *,
    drop_states: bool = False,
    static_rnn_unroll_size: int | None = None,
    **options: Any,
) -> tuple[BlobReference, ...]:
    """An `LSTMWithAttentionCell` over a sequence. An initial state that is None is learned.

    Returns all steps and the last step of the hidden state, the cell state, the context and, for
    SoftCoverage, the coverage. `options` are those of `RNNCell.apply_over_sequence`.
    """
    cell = LSTMWithAttentionCell(
        encoder_output_dim,
        encoder_outputs,
        encoder_lengths,
        decoder_input_dim,
        decoder_state_dim,
        scope,
        attention_type,
        weighted_encoder_outputs,
        forget_bias,
        lstm_memory_optimization,
        attention_memory_optimization,
        forward_only,
        drop_states=drop_states,
    )

    def learned(name: str) -> BlobReference:
        return learned_state(model, cell.decoder_cell.scope(name), decoder_state_dim)

    states = [
        initial_decoder_hidden_state or learned("initial_hidden_state"),
        initial_decoder_cell_state or learned("initial_cell_state"),
        initial_attention_weighted_encoder_context or cell._initial_context(model),
    ]
    if attention_type == AttentionType.SoftCoverage:
        states.append(cell.build_initial_coverage(model))
    steps = static_rnn_unroll_size
    whole = cell if steps is None else UnrolledCell(cell, steps)
    _, results = whole.apply_over_sequence(
        model, decoder_inputs, decoder_input_lengths, states, outputs_with_grads, **options
    )
    return results

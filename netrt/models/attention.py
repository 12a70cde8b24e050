"""Attention: one decoder step's weighted mean of an encoder's outputs.

With S encoder steps, N rows and E encoder features, the functions share these arguments:

    encoder_outputs_transposed  [N, E, S]
    weighted_encoder_outputs    [S, N, E], the encoder's share of the match, made once
    decoder_hidden_state_t      [1, N, decoder_hidden_state_dim]
    encoder_lengths             [N] or None; a row of length 0 gets a zero context

Each returns the context `[1, N, E]`, the weights `[N, S, 1]`, and the large blobs that are cheaper
to compute again in the backward pass than to keep for every step.
"""

from enum import IntEnum

from netrt.graph.blobs import Blob, BlobReference
from netrt.models import brew
from netrt.models.model_helper import ModelHelper

__all__ = [
    "AttentionType",
    "apply_dot_attention",
    "apply_recurrent_attention",
    "apply_regular_attention",
    "apply_soft_coverage_attention",
]

Attended = tuple[BlobReference, BlobReference, list[BlobReference]]

_MATCH = "decoder_hidden_encoder_outputs_sum"
_QUERY = "weighted_decoder_hidden_state"


class AttentionType(IntEnum):
    """How an encoder output `e` is scored against the decoder's output `h`."""

    Regular = 0  # v·tanh(We + Uh)
    Recurrent = 1  # v·tanh(We + Uh + V·previous context)
    Dot = 2  # e·h, with h projected if the widths differ
    SoftCoverage = 3  # v·tanh(We + Uh + Ce·the weight that e has had so far)


def apply_regular_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Blob,
    weighted_encoder_outputs: Blob,
    decoder_hidden_state_t: Blob,
    decoder_hidden_state_dim: int,
    scope: str | None,
    encoder_lengths: Blob | None = None,
) -> Attended:
    """Additive attention."""
    step = _Step(model, scope, encoder_output_dim, encoder_outputs_transposed, encoder_lengths)
    query = step.project(decoder_hidden_state_t, decoder_hidden_state_dim, _QUERY)
    match = model.net.Add([weighted_encoder_outputs, query], step.name(_MATCH), broadcast=1)
    return step.attend_to_match(match)


def apply_recurrent_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Blob,
    weighted_encoder_outputs: Blob,
    decoder_hidden_state_t: Blob,
    decoder_hidden_state_dim: int,
    attention_weighted_encoder_context_t_prev: Blob,
    scope: str | None,
    encoder_lengths: Blob | None = None,
) -> Attended:
    """Additive attention whose query also holds the previous context."""
    step = _Step(model, scope, encoder_output_dim, encoder_outputs_transposed, encoder_lengths)
    previous = step.project(
        attention_weighted_encoder_context_t_prev,
        encoder_output_dim,
        "weighted_prev_attention_context",
    )
    current = step.project(decoder_hidden_state_t, decoder_hidden_state_dim, _QUERY)
    query = model.net.Add([previous, current], step.name(f"{_MATCH}_tmp"))
    match = model.net.Add([weighted_encoder_outputs, query], step.name(_MATCH), broadcast=1)
    return step.attend_to_match(match)


def apply_dot_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Blob,
    decoder_hidden_state_t: Blob,
    decoder_hidden_state_dim: int,
    scope: str | None,
    encoder_lengths: Blob | None = None,
) -> Attended:
    """Attention by inner products."""
    step = _Step(model, scope, encoder_output_dim, encoder_outputs_transposed, encoder_lengths)
    query = decoder_hidden_state_t
    if decoder_hidden_state_dim != encoder_output_dim:
        query = brew.fc(
            model, query, step.name(_QUERY), decoder_hidden_state_dim, encoder_output_dim, axis=2
        )
    rows = model.net.Squeeze(query, step.name(f"squeezed_{_QUERY}"), dims=[0])
    columns = model.net.ExpandDims(rows, rows, dims=[2])
    logits = model.net.BatchMatMul(
        [encoder_outputs_transposed, columns], step.name("attention_logits"), trans_a=1
    )
    return *step.attend(logits), []


def apply_soft_coverage_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Blob,
    weighted_encoder_outputs: Blob,
    decoder_hidden_state_t: Blob,
    decoder_hidden_state_dim: int,
    scope: str | None,
    encoder_lengths: Blob | None,
    coverage_t_prev: Blob,
    coverage_weights: Blob,
) -> tuple[BlobReference, BlobReference, list[BlobReference], BlobReference]:
    """Additive attention that knows how much weight each encoder step has had.

    That coverage is `[1, N, S]`, and its new value is a fourth result. `coverage_weights` is
    `[S, N, E]`.
    """
    net = model.net
    step = _Step(model, scope, encoder_output_dim, encoder_outputs_transposed, encoder_lengths)
    query = step.project(decoder_hidden_state_t, decoder_hidden_state_dim, _QUERY)
    plain = net.Add([weighted_encoder_outputs, query], step.name(f"{_MATCH}_tmp"), broadcast=1)
    covered = net.Squeeze(coverage_t_prev, step.name("coverage_t_prev_2d"), dims=[0])
    covered = net.Transpose(covered, step.name("coverage_t_prev_transposed"))
    penalty = net.Mul(
        [coverage_weights, covered], step.name("scaled_coverage_weights"), broadcast=1, axis=0
    )
    context, weights, large = step.attend_to_match(net.Add([plain, penalty], step.name(_MATCH)))
    added = net.Squeeze(weights, step.name("attention_weights_2d"), dims=[2])
    coverage = net.Add([coverage_t_prev, added], step.name("coverage_t"), broadcast=1)
    return context, weights, large, coverage


class _Step:
    """What all kinds of attention share."""

    def __init__(
        self, model: ModelHelper, scope: str | None, width: int, values: Blob, lengths: Blob | None
    ) -> None:
        self.model, self.scope = model, scope
        self.width, self.values, self.lengths = width, values, lengths

    def name(self, name: str) -> str:
        # No scope gives "None/", and checkpoints hold their parameters under that name.
        return f"{self.scope}/{name}"

    def project(self, state: Blob, dim: int, name: str) -> BlobReference:
        """`[1, N, dim]` to `[N, E]`."""
        projected = brew.fc(self.model, state, self.name(name), dim, self.width, axis=2)
        rows: BlobReference = self.model.net.Squeeze(projected, projected, dims=[0])
        return rows

    def attend_to_match(self, match: BlobReference) -> Attended:
        """Attend with the scores `v·tanh(match)`, for a match of shape `[S, N, E]`."""
        model = self.model
        match = model.net.Tanh(match, match)
        # Softmax does not see a constant shift, so the bias has nothing to learn.
        logits = brew.fc(
            model, match, self.name("attention_logits"), self.width, 1, axis=2, freeze_bias=True
        )
        by_row = model.net.Transpose(
            logits, self.name("attention_logits_transposed"), axes=[1, 0, 2]
        )
        return *self.attend(by_row), [match]

    def attend(self, logits: BlobReference) -> tuple[BlobReference, BlobReference]:
        """The context and the weights for scores of shape `[N, S, 1]`."""
        net = self.model.net
        if self.lengths is not None:
            logits = net.SequenceMask(
                [logits, self.lengths], "masked_attention_logits", mode="sequence"
            )
        weights = net.Softmax(logits, self.name("attention_weights_3d"), axis=1)
        context = net.BatchMatMul(
            [self.values, weights], self.name("attention_weighted_encoder_context")
        )
        net.Reshape(context, [context, context + "_old_shape"], shape=[1, -1, self.width])
        return context, weights

"""Beam search over any decoder cell, as one recurrent loop.

With N sources and a beam of K, the loop has N·K rows: source n has the rows n·K to n·K + K - 1.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, scoped_blob, scoped_blobs
from netrt.graph.net import Net
from netrt.graph.operator_def import DataType
from netrt.models.model_helper import ModelHelper
from netrt.models.recurrent import recurrent_net
from netrt.models.rnn_cell import AttentionCell, RNNCell
from netrt.runtime import Workspace
from netrt.runtime.current import current_workspace

__all__ = ["Beams", "Hypothesis", "beam_search"]

Layer = Callable[[ModelHelper, BlobReference], Blob]

_NO_TOKEN = -1


class Hypothesis(NamedTuple):
    """One decoded sequence."""

    tokens: list[int]  # the last is the end token, unless `max_length` came first
    score: float  # the sum of their log-probabilities
    attention: NDArray[Any] | None  # `[len(tokens), S]`, if the cell attends


@dataclass(frozen=True)
class Beams:
    """The blobs that a search leaves. Each is `[max_length, N·K]`, and `attention` has S more.

    At each step a row holds a token, the score so far, and the row of the step before that it
    continues. Its attention is in that parent's row.
    """

    tokens: BlobReference
    scores: BlobReference
    parents: BlobReference
    attention: BlobReference | None
    beam_size: int
    end_token: int | None

    def hypotheses(
        self, workspace: Workspace | None = None, length_penalty: float = 0.0
    ) -> list[list[Hypothesis]]:
        """For each source its hypotheses, from the last run in a workspace or the current one.

        They are ranked by `score / len(tokens) ** length_penalty`, the best first. There are fewer
        than `beam_size` only if fewer sequences are possible.
        """
        fetch = (workspace or current_workspace()).fetch
        tokens, scores, parents = map(fetch, (self.tokens, self.scores, self.parents))
        attention = None if self.attention is None else fetch(self.attention)

        def ending_in(row: int) -> Hypothesis:
            rows = [row]
            for of_step in parents[::-1]:
                rows.append(of_step[rows[-1]])
            rows.reverse()
            words = tokens[np.arange(len(tokens)), rows[1:]].tolist()
            count = words.index(self.end_token) + 1 if self.end_token in words else len(words)
            weights = None if attention is None else attention[np.arange(count), rows[:count]]
            return Hypothesis(words[:count], float(scores[-1, row]), weights)

        if len(tokens) == 0:
            raise Error("beam_search: expected a max_length of at least 1, got 0")
        return [
            sorted(
                (ending_in(row) for row in rows if scores[-1, row] != -math.inf),
                key=lambda found: -found.score / len(found.tokens) ** length_penalty,
            )
            for rows in np.arange(tokens.shape[1]).reshape(-1, self.beam_size)
        ]


def beam_search(
    model: ModelHelper,
    cell: RNNCell,
    embed: Layer,
    predict: Layer,
    start_tokens: Blob,
    initial_states: Sequence[Blob] | None = None,
    *,
    beam_size: int,
    max_length: int | Blob,
    end_token: int | None = None,
    name: str = "beam_search",
) -> Beams:
    """Add to `model` a search for the likeliest sequences that `cell` decodes from N sources.

    Args:
        cell: the decoder, built as for training. Attention cells, also within others, get their
            encoder's outputs repeated for each hypothesis.
        embed: `embed(model, tokens)` adds the layer from int64 `[1, rows]` to the cell's input.
        predict: `predict(model, output)` adds the layer from the cell's output to logits
            `[1, rows, vocabulary]`. A logit of -inf rules a token out.
        start_tokens: `[N]`, what the cell is fed first.
        initial_states: as for `RNNCell.apply_over_sequence`.
        max_length: how many steps the loop takes: a number, or a blob that holds one.
        end_token: a hypothesis that emits it stays in the beam as it is, until better ones fill it.
    """
    for argument, value in (("beam_size", beam_size), ("max_length", max_length)):
        if not isinstance(value, str | BlobReference) and value < 1:
            raise Error(f"beam_search: expected a {argument} of at least 1, got {value}")
    net = model.net
    start = net.Cast(net.FlattenToVec(scoped_blob(start_tokens)), to=DataType.INT64)
    attending: list[AttentionCell] = []
    cell = _for_every_hypothesis(net, cell, beam_size, attending)
    if initial_states is None:
        initial_states = cell._create_initial_states(model)
    sources = net.Shape(start)
    initial = [_state_rows(net, x, sources, beam_size) for x in scoped_blobs(initial_states)]

    step = ModelHelper(name, model.init_params, param_model=model, arg_scope=model.arg_scope)
    inner = step.net
    roles = ["input_t", "timestep", *_Beam._fields, *(f"state_{i}" for i in range(len(initial)))]
    unused, timestep, *previous = inner.AddExternalInputs(
        *scoped_blobs([f"{inner.Name()}/{role}" for role in roles])
    )
    beam, states = _Beam(*previous[:3]), previous[3:]
    embedded = embed(step, inner.Squeeze(beam.tokens, dims=[2]))
    output, after = cell.apply(step, embedded, None, states, timestep)
    logits = inner.Squeeze(scoped_blob(predict(step, output)), dims=[0])
    extended, parents = _extend(inner, beam, _log_softmax(inner, logits), beam_size, end_token)
    following = [*extended, *(inner.Gather([state, parents], axis=1) for state in after)]
    reported = [inner.ExpandDims(parents, dims=[0])]
    if attending:
        reported.append(inner.Transpose(attending[0].get_attention_weights(), axes=[2, 0, 1]))

    first = _first_beam(net, start, initial[cell.get_output_state_index()], beam_size)
    if isinstance(max_length, str | BlobReference):
        clock = net.Tile([first.ended, scoped_blob(max_length)], axis=0)
    else:
        clock = net.Tile(first.ended, tiles=max_length, axis=0)
    results = recurrent_net(
        net,
        inner,
        [(unused, clock)],
        list(zip(previous, [*first, *initial], strict=True)),
        dict(zip(previous, following, strict=True)),
        timestep,
        name,
        forward_only=True,
        step_outputs=reported,
    )
    histories = _Beam(*results[:6:2])
    all_parents, *weights = results[2 * len(previous) :]

    def named(role: str) -> BlobReference:
        return net.NextScopedBlob(f"{name}/{role}")

    return Beams(
        net.Squeeze(histories.tokens, named("tokens"), dims=[2]),
        net.Squeeze(histories.scores, named("scores"), dims=[2]),
        net.Alias(all_parents, named("parents")),
        net.Alias(weights[0], named("attention")) if weights else None,
        beam_size,
        end_token,
    )


class _Beam(NamedTuple):
    """The search's own states, each `[1, N·K, 1]`. An empty place has the score -inf."""

    tokens: BlobReference
    scores: BlobReference
    ended: BlobReference


def _first_beam(net: Net, start: BlobReference, state: BlobReference, size: int) -> _Beam:
    """One hypothesis for each source. `state` lends the scores its float type."""
    tokens = _column(net, _repeated(net, start, size))
    zeros = _reshaped(net, net.ZerosLike(net.ReduceBackSum(state)), -1, size)
    held = net.Or([_is_first(net, size), net.Cast(zeros, to=DataType.BOOL)])
    scores = net.Where([held, zeros, net.ConstantFill(zeros, value=-math.inf)])
    ended = net.ConstantFill(tokens, dtype=DataType.BOOL, value=False)
    return _Beam(tokens, _column(net, scores), ended)


def _extend(
    net: Net, beam: _Beam, log_probabilities: BlobReference, size: int, end_token: int | None
) -> tuple[_Beam, BlobReference]:
    """The next beam, and for each of its rows the row that it continues."""
    end = _NO_TOKEN if end_token is None else end_token
    # No more than K successors of one hypothesis can stay. One that has ended has only itself.
    gains, words = net.TopK(log_probabilities, 2, k=size)
    zero, ended = net.ZerosLike(words), _reshaped(net, beam.ended, -1, 1)
    goes_on = net.And([net.Not(ended), net.GE([words, zero])])  # TopK pads a small vocabulary
    possible = net.Or([_is_first(net, size), goes_on])
    gains = net.Where([goes_on, gains, net.ZerosLike(gains)])
    totals = net.Add([gains, _reshaped(net, beam.scores, -1, 1)])
    totals = net.Where([possible, totals, net.ConstantFill(totals, value=-math.inf)])
    filler = net.ConstantFill(words, dtype=DataType.INT64, value=max(end, 0))
    words = net.Where([goes_on, words, filler])

    scores, _, chosen = net.TopK(_reshaped(net, totals, -1, size * size), 3, k=size)
    tokens = _column(net, net.Gather([net.FlattenToVec(words), chosen]))
    ended = net.EQ([tokens, net.Const(end, dtype=np.int64)])
    parents = net.Div([chosen, net.Const(size, dtype=np.int64)])
    return _Beam(tokens, _column(net, scores), ended), parents


def _log_softmax(net: Net, logits: BlobReference) -> Any:
    shifted = net.Sub([logits, net.ReduceMax(logits, axes=[1])])
    return net.Sub([shifted, net.Log(net.ReduceSum(net.Exp(shifted), axes=[1]))])


def _for_every_hypothesis(net: Net, part: Any, size: int, attending: list[AttentionCell]) -> Any:
    """A copy of a cell, or of an attribute of one, whose attention has a row per hypothesis."""
    if type(part) in (list, tuple):
        return type(part)(_for_every_hypothesis(net, item, size, attending) for item in part)
    if not isinstance(part, RNNCell):
        return copy.copy(part) if isinstance(part, dict) else part
    cell = copy.copy(part)
    if isinstance(cell, AttentionCell):
        attending.append(cell)
        width = cell.encoder_output_dim

        def widened(sequence: BlobReference) -> BlobReference:
            return _reshaped(net, net.Tile(sequence, tiles=size, axis=2), 0, -1, width)

        cell.encoder_outputs = widened(cell.encoder_outputs)
        if cell.weighted_encoder_outputs is not None:
            cell.weighted_encoder_outputs = widened(cell.weighted_encoder_outputs)
        if cell.encoder_lengths is not None:
            cell.encoder_lengths = _repeated(net, cell.encoder_lengths, size)
    for attribute, value in vars(cell).items():
        vars(cell)[attribute] = _for_every_hypothesis(net, value, size, attending)
    return cell


def _state_rows(net: Net, state: BlobReference, sources: BlobReference, size: int) -> Any:
    """`[D]`, `[N, D]` or `[1, N, D]` to `[1, N·K, D]`."""
    zero = _reshaped(net, net.ZerosLike(net.ReduceSum(state)), 1, 1, 1)
    whole = net.Add([state, net.Tile([zero, sources], axis=1)])
    copies = net.Tile(net.ExpandDims(whole, dims=[2]), tiles=size, axis=2)
    return net.ExpandDims(net.Flatten(copies, axis=3), dims=[0])


def _repeated(net: Net, vector: BlobReference, size: int) -> Any:
    return net.FlattenToVec(net.Tile(_reshaped(net, vector, -1, 1), tiles=size, axis=1))


def _is_first(net: Net, size: int) -> BlobReference:
    return net.Const(np.arange(size) == 0, dtype=bool)


def _column(net: Net, x: BlobReference) -> BlobReference:
    return _reshaped(net, x, 1, -1, 1)


def _reshaped(net: Net, x: BlobReference, *shape: int) -> BlobReference:
    reshaped: BlobReference = net.Reshape(x, 2, shape=shape)[0]
    return reshaped

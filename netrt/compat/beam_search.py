"""Caffe2's beam search, for one source and a step net that the caller builds.

New code has `netrt.models.beam_search`, which takes a cell and a batch.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netrt.graph.blobs import Blob, BlobReference, scoped_blob, scoped_blobs
from netrt.graph.operator_def import DataType
from netrt.graph.rewrite import free_blobs
from netrt.models.model_helper import ModelHelper

__all__ = ["BeamSearchForwardOnly"]

_RECORDS = ("tokens", "hypo", "scores", "attention")


class BeamSearchForwardOnly:
    """Build the decoder's step in `get_step_model()`, then call `apply`.

    A hypothesis goes on after `eos_token_id`; `post_eos_penalty` is added to the step after it.
    """

    class LinkConfig(NamedTuple):
        blob: Blob
        offset: int
        window: int

    class StateConfig(NamedTuple):
        initial_value: Blob
        state_prev_link: "BeamSearchForwardOnly.LinkConfig"
        state_link: "BeamSearchForwardOnly.LinkConfig"

    def __init__(
        self,
        beam_size: int,
        model: ModelHelper,
        eos_token_id: int,
        go_token_id: int = 1,
        post_eos_penalty: float | None = None,
    ) -> None:
        self.beam_size, self.model = beam_size, model
        self.eos_token_id, self.go_token_id = eos_token_id, go_token_id
        self.post_eos_penalty = post_eos_penalty
        self.step_model = ModelHelper("step_model", param_model=model)
        step = self.step_model.net
        names = ["timestep", *(f"{record}_t_prev" for record in _RECORDS)]
        self.timestep: BlobReference
        self.timestep, *previous = step.AddExternalInputs(*names)
        self._previous = dict(zip(_RECORDS, previous, strict=True))
        self._tokens: BlobReference = step.Squeeze(self._previous["tokens"], dims=[2])

    def get_step_model(self) -> ModelHelper:
        return self.step_model

    def get_previous_tokens(self) -> BlobReference:
        """int32 `[1, beam_size]`."""
        return self._tokens

    def get_timestep(self) -> BlobReference:
        return self.timestep

    def apply(
        self,
        inputs: Blob,
        length: Blob,
        log_probs: Blob,
        attentions: Blob,
        state_configs: Sequence[StateConfig],
        data_dependencies: Sequence[Blob],
        word_rewards: Blob | None = None,
        possible_translation_tokens: Blob | None = None,
        go_token_id: Blob | None = None,
    ) -> tuple[BlobReference, ...]:
        """Add the loop. Returns the tokens, parents, scores and attention, for `length` + 1 steps.

        The step's `log_probs` are `[beam_size, V]`. Its `attentions` have, for each hypothesis, as
        many elements as `inputs`.
        """
        net, step = self.model.net, self.step_model.net
        tokens, parents, scores = self._choose(log_probs, word_rewards, possible_translation_tokens)

        def continued(blob: Blob) -> Any:
            return step.Gather([step.Reshape(blob, 2, shape=[self.beam_size, -1])[0], parents])

        go = net.Const([self.go_token_id]) if go_token_id is None else go_token_id
        records = {
            "tokens": (net.Cast(go, to=DataType.INT32), step.Cast(tokens, to=DataType.INT32)),
            "hypo": (net.Const([0], dtype=np.int32), step.Cast(parents, to=DataType.INT32)),
            "scores": (net.Const([0], dtype=np.float32), scores),
            "attention": (net.ConstantFill(net.FlattenToVec(inputs)), continued(attentions)),
        }
        link = self.LinkConfig
        states = [
            (first, link(self._previous[record], 0, 1), link(following, 1, 1))
            for record, (first, following) in records.items()
        ]
        states += [
            (first, before, after._replace(blob=continued(after.blob)))
            for first, before, after in state_configs
        ]
        buffers = [f"{before.blob}_states" for _, before, _ in states]
        links = [each for _, *pair in states for each in pair]
        linked = {str(self.timestep), *(str(each.blob) for each in links)}
        outer = [BlobReference(name) for name in free_blobs(step.Proto().op) if name not in linked]
        clock = net.ConstantFill(length, input_as_shape=True, extra_shape=[self.beam_size, 1])
        kinds = ("token", "prev_index", "score", "attention_weights")
        outputs = scoped_blobs([f"output_{kind}_beam_list" for kind in kinds])
        net.RecurrentNetwork(
            [clock, *(first for first, _, _ in states), *outer, *data_dependencies],
            [*outputs, scoped_blob("step_workspaces")],
            recurrent_states=buffers,
            initial_recurrent_state_ids=range(1, 1 + len(states)),
            link_internal=[str(each.blob) for each in links],
            link_external=[buffer for buffer in buffers for _ in range(2)],
            link_offset=[each.offset for each in links],
            link_window=[each.window for each in links],
            alias_src=buffers[: len(outputs)],
            alias_dst=outputs,
            alias_offset=[0] * len(outputs),
            step_net=step,
            timestep=self.timestep,
        )
        return tuple(BlobReference(blob, net) for blob in outputs)

    def _choose(
        self, log_probs: Blob, rewards: Blob | None, vocabulary: Blob | None
    ) -> tuple[Any, Any, Any]:
        """The next beam's tokens, parents and scores."""
        step, size = self.step_model.net, self.beam_size
        gains, words = step.TopK(log_probs, 2, k=size)
        if vocabulary is not None:
            words = step.Gather([vocabulary, words])
        if rewards is not None:
            gains = step.Add([gains, step.Gather([rewards, words])])
        so_far = step.Reshape(self._previous["scores"], 2, shape=[1, size])[0]
        if self.post_eos_penalty is not None:
            ended = step.EQ([self._tokens, step.Const(self.eos_token_id, dtype=np.int32)])
            penalized = step.Add([so_far, step.Const(self.post_eos_penalty, dtype=np.float32)])
            so_far = step.Where([ended, penalized, so_far])
        # At first all rows are equal, and only one counts.
        only_one = step.Const([[0, *[-math.inf] * (size - 1)]], dtype=np.float32)
        at_start = step.EQ([self.timestep, step.Const([0], dtype=np.int32)])
        so_far = step.Conditional([at_start, only_one, so_far])
        totals = step.Add([gains, step.Transpose(so_far)])
        scores, chosen = step.TopK(step.FlattenToVec(totals), 2, k=size)
        parents = step.Div([chosen, step.Const(size, dtype=np.int64)])
        return step.Gather([step.FlattenToVec(words), chosen]), parents, scores

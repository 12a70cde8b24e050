"""RNNCell: one step of a recurrence, and how to run it over a sequence."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from netrt.errors import Error, did_you_mean
from netrt.graph.blobs import Blob, BlobReference, scoped_blob, scoped_blobs
from netrt.graph.scope import NameScope
from netrt.models import brew
from netrt.models.initializers import Fill
from netrt.models.model_helper import ModelHelper
from netrt.models.options import Options, Traversal
from netrt.models.rnn_cell.states import StateInitializer
from netrt.models.rnn_cell.step import CellStep

States: TypeAlias = Sequence[BlobReference]
ExtraInputs: TypeAlias = Sequence[tuple[BlobReference, int]] | None  # each with its width


class RNNCell:
    """The base of all cells. A subclass names its states and adds one step's operators.

    It overrides either `get_state_names_override` and `apply_override`, whose names get the cell's
    scope, or `get_state_names` and `_apply`, which call `self.scope` themselves.

    Args:
        name: the scope of the cell's blobs and parameters.
        forward_only: build no backward step net.
        initializer: makes the initial states when `apply_over_sequence` is given none.
    """

    def __init__(
        self,
        name: str | None = None,
        forward_only: bool = False,
        initializer: StateInitializer | None = None,
        **unknown: object,
    ) -> None:
        for keyword in unknown:  # subclasses and layer functions hand on what they do not know
            hint = did_you_mean(keyword, [name for name in Options.names() if name != keyword])
            raise Error(f"{type(self).__name__} has no argument {keyword!r}{hint}")
        self.name = name
        self.forward_only = forward_only
        self.initializer = initializer
        # Blobs of the step that the backward pass computes again, so that they need not be kept.
        self.recompute_blobs: Sequence[Blob] = []

    def scope(self, name: str) -> str:
        """A name within the cell's scope."""
        return name if self.name is None else f"{self.name}/{name}"

    # Running a cell

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Blob,
        seq_lengths: Blob | None = None,
        initial_states: Sequence[Blob] | None = None,
        outputs_with_grads: Sequence[int] | None = None,
        **options: Any,
    ) -> tuple[BlobReference, tuple[BlobReference, ...]]:
        """Run the cell over `inputs`, `[T, N, D]`.

        Returns its output for all steps, and two blobs for each state: all steps and the last.
        An initial state is `[D]`, `[N, D]` or `[1, N, D]`. `outputs_with_grads` is stored in the
        net for Caffe2; in netrt every result that has a gradient contributes.

        Keyword Args:
            mask: `[T, N]`. Where it is zero, the step is skipped and every state is kept.
            masked_output: "zero" makes the output state zero there, for the next step too.
            resets: `[T, N]`. Where it is set, the row starts that step from its initial states.
            go_backwards: run from each row's last valid step to its first. The results stay
                aligned with the inputs.
            truncate_gradient: only this many last steps have gradients.
            carry_state: each run of the net starts from the last states of the run before.
            last_step_only: return only the last step, of the output and of each state.
        """
        chosen = Options.of(options)
        if initial_states is None:
            initial_states = self._create_initial_states(model)
        initial = self._one_per_state(initial_states, "initial states")
        lengths, sequence = optional_blob(seq_lengths), scoped_blob(inputs)
        traversal = Traversal(model.net, sequence, lengths, chosen, self.name)
        prepared = scoped_blob(
            self.prepare_input(model, traversal.arrange(sequence, self.forward_only))
        )
        if outputs_with_grads is None:
            outputs_with_grads = [2 * self.get_output_state_index()]
        start = traversal.start(initial, model.param_init_net)
        step = self._build_step(model, prepared, lengths, traversal)
        results = self._repeat(model, step, start, outputs_with_grads)
        traversal.annotate(results[0])
        results = traversal.finish(results)
        if chosen.last_step_only:
            as_sequences = [last for last in results for _ in range(2)]
            return self._prepare_output_sequence(model, as_sequences), results
        output = self._prepare_output_sequence(model, results)
        return output if output in results else traversal.zero_masked(output), results

    def apply(
        self,
        model: ModelHelper,
        input_t: Blob,
        seq_lengths: Blob | None,
        states: Sequence[Blob],
        timestep: Blob | None,
    ) -> tuple[BlobReference, States]:
        """Add a single step on `input_t`, `[1, N, D]`. Returns its output and the new states."""
        before = self._one_per_state(states, "states")
        prepared = scoped_blob(self.prepare_input(model, scoped_blob(input_t)))
        lengths, time = optional_blob(seq_lengths), optional_blob(timestep)
        if time is None:
            time = CellStep.constant_timestep(model, scoped_blob("timestep_0/timestep"), 0)
        after = self._advance(model, prepared, lengths, before, time)
        return self._prepare_output(model, after), after

    # What a subclass provides

    def get_state_names_override(self) -> Sequence[str]:
        """The states' names, without the cell's scope."""
        raise NotImplementedError(f"{type(self).__name__} must define get_state_names")

    def get_state_names(self) -> Sequence[str]:
        """The states' names, in the order in which `_apply` takes and returns them."""
        names = self.get_state_names_override()
        return [self.scope(name) for name in ([names] if isinstance(names, str) else names)]

    def apply_override(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        """`_apply`, within the cell's name scope."""
        raise NotImplementedError(f"{type(self).__name__} must define _apply or apply_override")

    def _apply(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        """Add one step's operators to `model` and return the new states, each `[1, N, D]`.

        `input_t` is one step of what `prepare_input` returned. `extra_inputs` are further blobs
        for the recurrent product, such as an attention context.
        """
        arguments = (
            scoped_blob(input_t),
            optional_blob(seq_lengths),
            scoped_blobs(states),
            scoped_blob(timestep),
        )
        extra = extra_inputs and [(scoped_blob(blob), width) for blob, width in extra_inputs]
        with NameScope(self.name or ""):
            return self._call_step(self.apply_override, model, *arguments, extra_inputs=extra)

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Blob:
        """The work that needs no state, done for all steps at once. By default, none."""
        return input_blob

    def get_output_state_index(self) -> int:
        """Which state is the cell's output."""
        return 0

    def get_output_dim(self) -> int:
        """The output's width."""
        raise NotImplementedError(f"{type(self).__name__} must define get_output_dim")

    def _prepare_output(self, model: ModelHelper, states: States) -> BlobReference:
        """One step's output, from its states."""
        return states[self.get_output_state_index()]

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> BlobReference:
        """All steps' output, from each state's pair of all steps and last step."""
        return state_outputs[2 * self.get_output_state_index()]

    # Machinery

    def _create_initial_states(self, model: ModelHelper) -> list[BlobReference]:
        if self.initializer is None:
            raise Error(f"{self._title()} has no initializer: give it one, or give initial states")
        with NameScope(self.name or ""):
            return scoped_blobs(self.initializer.create_states(model))

    def _advance(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> list[BlobReference]:
        """`_apply`, with its result checked."""
        arguments = (model, input_t, seq_lengths, states, timestep)
        after = self._call_step(self._apply, *arguments, extra_inputs=extra_inputs)
        return self._one_per_state(after, "results of a step")

    def _call_step(
        self, method: Callable[..., States | None], *arguments: object, extra_inputs: ExtraInputs
    ) -> States:
        """Call `_apply` or `apply_override`, which a subclass may define without `extra_inputs`."""
        signature, title = inspect.signature(method), f"{self._title()}: {method.__name__}"
        try:
            signature.bind(*arguments, extra_inputs)
        except TypeError:
            if extra_inputs:
                raise Error(f"{title} must take extra_inputs, the attention context") from None
        else:
            arguments = (*arguments, extra_inputs)
        after = method(*arguments)
        if after is None:
            raise Error(f"{title} must return the new states")
        return after

    def _build_step(
        self,
        model: ModelHelper,
        inputs: BlobReference,
        seq_lengths: BlobReference | None,
        traversal: Traversal,
    ) -> CellStep:
        inner = ModelHelper(
            self.name, model.init_params, param_model=model, arg_scope=model.arg_scope
        )
        names = [name + "_prev" for name in self.get_state_names()]
        input_t, timestep, *before = inner.net.AddExternalInputs(
            *scoped_blobs(["input_t", "timestep", *names])
        )
        entered = traversal.enter(inner.net, before)
        after: States = self._advance(inner, input_t, seq_lengths, entered, timestep)
        after = traversal.leave(inner.net, after, self.get_output_state_index())
        declared = inner.net.external_outputs
        inner.net.AddExternalOutputs(*(state for state in after if state not in declared))
        recomputed = scoped_blobs(self.recompute_blobs)
        return CellStep(
            inner.net, {input_t: inputs} | traversal.controls, timestep, before, after, recomputed
        )

    def _repeat(
        self,
        model: ModelHelper,
        step: CellStep,
        initial_states: States,
        outputs_with_grads: Sequence[int],
    ) -> tuple[BlobReference, ...]:
        return step.loop(model, initial_states, self.name, outputs_with_grads, self.forward_only)

    def _unused_blob(self, model: ModelHelper, name: str) -> BlobReference:
        """A blob in the cell's scope that an earlier use of the cell in this net does not hold."""
        return model.net.NextScopedBlob(self.scope(name))

    def _project(
        self,
        model: ModelHelper,
        sequence: Blob,
        name: str,
        dim_in: int,
        dim_out: int,
        fills: tuple[Fill | None, Fill | None] = (None, None),
    ) -> BlobReference:
        """A linear layer over a sequence, whose parameters every use of the cell shares."""
        result = self._unused_blob(model, name)
        return brew.fc(
            model, sequence, result, dim_in, dim_out, *fills, axis=2, param_prefix=self.scope(name)
        )

    def _one_per_state(self, blobs: Sequence[Blob], role: str) -> list[BlobReference]:
        states, names = scoped_blobs(blobs), self.get_state_names()
        if len(states) != len(names):
            raise Error(
                f"{self._title()}: expected {len(names)} {role}, "
                f"for {', '.join(map(str, names))}; got {len(states)}"
            )
        return states

    def _title(self) -> str:
        return type(self).__name__ + (f" {self.name!r}" if self.name else "")


def optional_blob(blob: Blob | None) -> BlobReference | None:
    return None if blob is None else scoped_blob(blob)

"""An LSTM that a Python function takes part in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import BlobReference, ScopedName
from netrt.graph.values import Value, next_state, returned_values, row_value, value_row
from netrt.models.model_helper import ModelHelper
from netrt.models.rnn_cell.cell import ExtraInputs, States
from netrt.models.rnn_cell.lstm import LSTMCell
from netrt.models.rnn_cell.states import learned_state


class CustomLSTMCell(LSTMCell):
    """An LSTM whose gates are `Wx + Uh + gate_function(h)`.

    Args:
        gate_function: written as a step of `netrt.scan` is. It gets the previous hidden state
            `[N, D]` and then its own states. It returns what to add, `[N, 4D]`, and then its next
            states. Its parameters are the blobs that it uses; a string is a name in the cell's
            scope.
        own_states: the name and width of each of those. They follow the hidden and cell state.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float = 0.0,
        memory_optimization: bool = False,
        drop_states: bool = False,
        *,
        gate_function: Callable[..., Value | Sequence[Value]],
        own_states: Mapping[str, int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            input_size, hidden_size, forget_bias, memory_optimization, drop_states, **kwargs
        )
        self.gate_function = gate_function
        self.own_states = dict(own_states or {})
        self._learns_own_states = kwargs.get("initializer") is None
        if taken := {"hidden", "cell"}.intersection(self.own_states):
            raise Error(f"{self._title()}: it already has a state {min(taken)!r}")

    def get_state_names_override(self) -> list[str]:
        return [*super().get_state_names_override(), *(f"{name}_t" for name in self.own_states)]

    def apply_override(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        net, (hidden, cell, *own) = model.net, states
        prefix = ScopedName("gate_function/")
        named = zip([hidden, *own], ["hidden", *self.own_states], strict=True)
        arguments = [row_value(net, state, name, prefix) for state, name in named]
        results = returned_values(self.gate_function(*arguments), net, self.gate_function)
        if len(results) != 1 + len(own):
            raise Error(
                f"{self._title()}: expected its function to return a term of the gates and "
                f"{len(own)} states, got {len(results)} values"
            )
        input_t = net.Add([input_t, value_row(results[0], "term")], "input_t_with_term")
        after = [next_state(*each) for each in zip(results[1:], own, self.own_states, strict=True)]
        if own and seq_lengths is not None:
            running = net.GT([seq_lengths, timestep], "running", broadcast=1)
            running = net.ExpandDims(running, "running_t", dims=[0])
            after = [
                net.SelectRows([running, new, *([] if self.drop_states else [old])], new + "_valid")
                for new, old in zip(after, own, strict=True)
            ]
        lstm = super().apply_override(
            model, input_t, seq_lengths, [hidden, cell], timestep, extra_inputs
        )
        return [*lstm, *after]

    def _create_initial_states(self, model: ModelHelper) -> list[BlobReference]:
        states = super()._create_initial_states(model)
        if self._learns_own_states:
            for name, width in self.own_states.items():
                states.append(learned_state(model, self.scope(f"initial_{name}_state"), width))
        return states

"""The gated recurrent unit."""

from typing import Any

from netrt.graph.blobs import BlobReference
from netrt.models import brew
from netrt.models.model_helper import ModelHelper
from netrt.models.rnn_cell.cell import ExtraInputs, States
from netrt.models.rnn_cell.projected import ProjectedCell

_GATES = ("reset", "update", "output")


class GRUCell(ProjectedCell):
    """One state, `z * h + (1 - z) * tanh(Wx + U(r * h))`, with reset gate r and update gate z.

    With `linear_before_reset` the candidate is `tanh(Wx + r * Uh)`, as in cuDNN and PyTorch.
    """

    _gate_count = len(_GATES)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float = 0.0,
        memory_optimization: bool = False,
        drop_states: bool = False,
        linear_before_reset: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            input_size, hidden_size, forget_bias, memory_optimization, drop_states, **kwargs
        )
        self.linear_before_reset = linear_before_reset

    def get_state_names_override(self) -> list[str]:
        return ["hidden_t"]

    def get_recurrent_params(self) -> dict[str, Any]:
        """The "weights" and "biases" as lists: of the reset gate, update gate and candidate."""
        layers = [self._params_of(f"{gate}_gate_t") for gate in _GATES]
        return {kind: [layer[kind] for layer in layers] for kind in ("weights", "biases")}

    def apply_override(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        net, (hidden,) = model.net, states
        source, width = self._with_extra_inputs(model, hidden, extra_inputs)

        def project(blob: BlobReference, gate: str) -> BlobReference:
            return self._recurrent_product(model, blob, f"{gate}_gate_t", width, self.hidden_size)

        x_reset, x_update, x_output = net.Split(
            input_t, [f"input_t_{gate}" for gate in _GATES], axis=2
        )
        reset, update = project(source, "reset"), project(source, "update")
        reset = net.Sum([reset, x_reset], reset)
        kept = net.Sigmoid(reset, "reset_gate_t_sigmoid")
        if self.linear_before_reset:
            candidate = net.Mul([kept, project(source, "output")], "output_gate_t_mul")
        else:
            damped = net.Mul([kept, hidden], "modified_hidden_t_prev")
            damped, _ = self._with_extra_inputs(model, damped, extra_inputs, "output_gate_input_t")
            candidate = project(damped, "output")
        update = net.Sum([update, x_update], update)
        candidate = net.Sum([candidate, x_output], "output_gate_t_summed")
        gates = brew.concat(model, [reset, update, candidate], "gates_t", axis=2)
        hidden = net.GRUUnit(
            [hidden, gates, *self._clock(seq_lengths, timestep)],
            "hidden_t",
            drop_states=self.drop_states,
            sequence_lengths=seq_lengths is not None,
        )
        return [hidden]

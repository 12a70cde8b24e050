"""The LSTM, with multiplicative integration, with layer normalization, or with both."""

from typing import ClassVar

from netrt.graph.blobs import BlobReference
from netrt.models import brew
from netrt.models.brew.parameters import constant_parameter
from netrt.models.model_helper import ModelHelper
from netrt.models.rnn_cell.cell import ExtraInputs, States
from netrt.models.rnn_cell.projected import ProjectedCell
from netrt.models.rnn_cell.states import LSTMInitializer


class LSTMCell(ProjectedCell):
    """The states are hidden and cell. The gates are `Wx + Uh`: input, forget, output, candidate."""

    _gate_count = 4
    _default_initializer = LSTMInitializer
    _normalizes_gates: ClassVar[bool] = False
    _results: ClassVar[tuple[str, str]] = ("hidden_state", "cell_state")

    def get_state_names_override(self) -> list[str]:
        return ["hidden_t", "cell_t"]

    def apply_override(
        self,
        model: ModelHelper,
        input_t: BlobReference,
        seq_lengths: BlobReference | None,
        states: States,
        timestep: BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        hidden, cell = states
        source, width = self._with_extra_inputs(model, hidden, extra_inputs)
        recurrent = self._recurrent_product(
            model, source, self._recurrent_layer, width, self.gates_size
        )
        gates = self._integrate(model, input_t, recurrent)
        if self.memory_optimization:
            self.recompute_blobs = [gates]
        if self._normalizes_gates:
            gates, _, _ = brew.layer_norm(model, gates, "gates_t_norm", self.gates_size, axis=-1)
        hidden, cell = model.net.LSTMUnit(
            [hidden, cell, gates, *self._clock(seq_lengths, timestep)],
            self._results,
            forget_bias=self.forget_bias,
            drop_states=self.drop_states,
            sequence_lengths=seq_lengths is not None,
        )
        return hidden, cell

    def _integrate(
        self, model: ModelHelper, input_t: BlobReference, recurrent: BlobReference
    ) -> BlobReference:
        """The gates, from the projections of the input and of the hidden state."""
        return brew.sum(model, [recurrent, input_t], "gates_t")


class MILSTMCell(LSTMCell):
    """An LSTM whose gates are `(alpha * Wx + beta1) * Uh + beta2 * Wx + b`."""

    _recurrent_layer = "prev_t"
    _results = ("hidden_t_intermediate", "cell_t")

    def _integrate(
        self, model: ModelHelper, input_t: BlobReference, recurrent: BlobReference
    ) -> BlobReference:
        net = model.net
        alpha, beta1, beta2, bias = (
            constant_parameter(model, name, self.gates_size, value)
            for name, value in {"alpha": 1.0, "beta1": 1.0, "beta2": 1.0, "b": 0.0}.items()
        )
        gain = net.ElementwiseLinear(
            [input_t, alpha, beta1], "alpha_by_input_t_plus_beta_h", axis=2
        )
        product = net.Mul([gain, recurrent], gain + "_by_prev_t")
        shift = net.ElementwiseLinear([input_t, beta2, bias], "beta_i_by_input_t_plus_b", axis=2)
        return brew.sum(model, [product, shift], "gates_t")


class LayerNormLSTMCell(LSTMCell):
    """An LSTM whose four gates are layer-normalized together."""

    _normalizes_gates = True
    _results = ("hidden_t", "cell_t")


class LayerNormMILSTMCell(MILSTMCell):
    """A multiplicative LSTM whose four gates are layer-normalized together."""

    _normalizes_gates = True

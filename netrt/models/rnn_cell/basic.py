"""The plain recurrent cell."""

from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import BlobReference
from netrt.graph.net import Net
from netrt.graph.operator_def import DataType
from netrt.models import brew
from netrt.models.brew.blocks import Layer, activation_layer
from netrt.models.model_helper import ModelHelper
from netrt.models.rnn_cell.cell import ExtraInputs, States
from netrt.models.rnn_cell.projected import ProjectedCell
from netrt.models.rnn_cell.states import StateInitializer

_KEEPING_ZERO = {"tanh": brew.tanh, "relu": brew.relu}


class BasicRNNCell(ProjectedCell):
    """One state, `activation(Wx + Uh)`. That is "tanh", another operator's name, or a layer."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float = 0.0,
        memory_optimization: bool = False,
        drop_states: bool = False,
        initializer: StateInitializer | None = None,
        activation: str | Layer | None = None,
        **kwargs: Any,
    ) -> None:
        options = (forget_bias, memory_optimization, drop_states, initializer)
        super().__init__(input_size, hidden_size, *options, **kwargs)
        self.activation = activation or "tanh"
        try:
            self._activate = activation_layer(self.activation, axis=2)
        except Error as error:
            raise Error(f"{self._title()}: {error}") from None

    def get_state_names_override(self) -> list[str]:
        return ["hidden_t"]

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
        activate: Any = _KEEPING_ZERO.get(str(self.activation), self._activate)
        source, width = self._with_extra_inputs(model, hidden, extra_inputs)
        gates = self._recurrent_product(model, source, "gates_t", width, self.hidden_size)
        gates = net.Sum([gates, input_t], gates)
        if seq_lengths is None:
            return [activate(model, gates, "hidden_t")]

        # Where has no gradient in Caffe2. SequenceMask has, and selects a row of features whole
        # when its "length" is the full width or zero.
        running, ended = self._widths(net, seq_lengths, timestep)
        fresh = activate(model, _masked(net, gates, running, "gates_valid"), "hidden_valid")
        if str(self.activation) not in _KEEPING_ZERO:
            fresh = _masked(net, fresh, running, "hidden_masked")
        if self.drop_states:
            return [fresh]
        return [net.Add([fresh, _masked(net, hidden, ended, "hidden_invalid")], "hidden_t")]

    def _widths(
        self, net: Net, seq_lengths: BlobReference, timestep: BlobReference
    ) -> tuple[BlobReference, BlobReference]:
        """`hidden_size` for the rows that still run and 0 for the others; and the opposite."""
        lengths = net.Cast(seq_lengths, "lengths", to=DataType.INT32)
        now = net.CopyFromCPUInput(timestep, "timestep_gpu")
        valid = net.GT([lengths, now], "valid_b", broadcast=1)
        # A negative length passes through the minimum, for the mask to refuse. Min takes floats.
        floats = [net.Cast(blob, blob + "_float", to=DataType.FLOAT) for blob in (valid, lengths)]
        valid = net.Cast(net.Min(floats, "valid_float"), "valid", to=DataType.INT32)
        full = net.ConstantFill(lengths, "width", value=self.hidden_size, dtype=DataType.INT32)
        running = net.Mul([valid, full], "valid_width")
        return running, net.Sub([full, running], "invalid_width")


def _masked(net: Net, values: BlobReference, widths: BlobReference, name: str) -> BlobReference:
    masked: BlobReference = net.SequenceMask(
        [values, widths], name, mode="sequence", axis=2, fill_val=0.0
    )
    return masked

"""What the stock cells share: their options, and an input projection outside the loop."""

from typing import Any, ClassVar

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference
from netrt.models import brew
from netrt.models.initializers import Fill
from netrt.models.model_helper import ModelHelper
from netrt.models.rnn_cell.cell import ExtraInputs, RNNCell
from netrt.models.rnn_cell.states import HiddenStateInitializer, StateInitializer


class ProjectedCell(RNNCell):
    """A cell whose input goes through the layer `i2h`, to `hidden_size` features for each gate.

    Args:
        forget_bias: added to an LSTM's forget gate.
        memory_optimization: an LSTM computes its gates again in the backward pass.
        drop_states: from its length on, a row's states are zero rather than kept.
        weight_init, recurrent_init, bias_init: the fills of the input's weights, of the hidden
            state's, and of the input's biases, as for `brew.fc`.
    """

    _gate_count: ClassVar[int] = 1
    _default_initializer: ClassVar[type[HiddenStateInitializer]] = HiddenStateInitializer
    _recurrent_layer: ClassVar[str] = "gates_t"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float = 0.0,
        memory_optimization: bool = False,
        drop_states: bool = False,
        initializer: StateInitializer | None = None,
        *,
        weight_init: Fill | None = None,
        recurrent_init: Fill | None = None,
        bias_init: Fill | None = None,
        **kwargs: Any,
    ) -> None:
        initializer = initializer or self._default_initializer(hidden_size)
        super().__init__(initializer=initializer, **kwargs)
        if min(input_size, hidden_size) < 1:
            raise Error(
                f"{self._title()}: expected positive sizes, got {input_size} and {hidden_size}"
            )
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.gates_size = self._gate_count * hidden_size
        self.forget_bias = float(forget_bias)
        self.memory_optimization = memory_optimization
        self.drop_states = drop_states
        self._input_fills, self._recurrent_fill = (weight_init, bias_init), recurrent_init

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> BlobReference:
        sizes = self.input_size, self.gates_size
        return self._project(model, input_blob, "i2h", *sizes, self._input_fills)

    def get_output_dim(self) -> int:
        return self.hidden_size

    def get_input_params(self) -> dict[str, Any]:
        """The names of the input projection's "weights" and "biases"."""
        return self._params_of("i2h")

    def get_recurrent_params(self) -> dict[str, Any]:
        """The names of the recurrent product's "weights" and "biases"."""
        return self._params_of(self._recurrent_layer)

    def _recurrent_product(
        self, model: ModelHelper, blob: BlobReference, layer: str, dim_in: int, dim_out: int
    ) -> BlobReference:
        return brew.fc(model, blob, layer, dim_in, dim_out, self._recurrent_fill, axis=2)

    def _params_of(self, layer: str) -> dict[str, Any]:
        return {"weights": self.scope(f"{layer}_w"), "biases": self.scope(f"{layer}_b")}

    def _with_extra_inputs(
        self,
        model: ModelHelper,
        hidden: BlobReference,
        extra_inputs: ExtraInputs,
        name: str = "gates_concatenated_input_t",
    ) -> tuple[BlobReference, int]:
        """What a recurrent product reads, and its width."""
        if not extra_inputs:
            return hidden, self.hidden_size
        blobs, widths = zip(*extra_inputs, strict=True)
        return brew.concat(model, [hidden, *blobs], name, axis=2), self.hidden_size + sum(widths)

    def _clock(
        self, seq_lengths: BlobReference | None, timestep: BlobReference
    ) -> list[BlobReference]:
        """The last inputs of LSTMUnit and GRUUnit."""
        return [timestep] if seq_lengths is None else [seq_lengths, timestep]

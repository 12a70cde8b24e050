"""The stock cells as layers: one call builds the cells, stacks them and runs them."""

from collections.abc import Sequence
from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import Blob
from netrt.models.model_helper import ModelHelper
from netrt.models.options import Options
from netrt.models.rnn_cell.basic import BasicRNNCell
from netrt.models.rnn_cell.cell import RNNCell
from netrt.models.rnn_cell.gru import GRUCell
from netrt.models.rnn_cell.lstm import (
    LayerNormLSTMCell,
    LayerNormMILSTMCell,
    LSTMCell,
    MILSTMCell,
)
from netrt.models.rnn_cell.projected import ProjectedCell
from netrt.models.rnn_cell.stack import MultiRNNCell
from netrt.models.rnn_cell.wrappers import UnrolledCell


class Layer:
    """A function that runs cells of one class over a sequence."""

    def __init__(self, cell_class: type[ProjectedCell]) -> None:
        self.cell_class = cell_class
        self.__name__ = cell_class.__name__.removesuffix("Cell")

    def __repr__(self) -> str:
        return f"rnn_cell.{self.__name__}"

    def __call__(
        self,
        model: ModelHelper,
        input_blob: Blob,
        seq_lengths: Blob | None,
        initial_states: Sequence[Blob] | None,
        dim_in: int,
        dim_out: int | Sequence[int],
        scope: str | None = None,
        outputs_with_grads: Sequence[int] = (0,),
        return_params: bool = False,
        memory_optimization: bool = False,
        forget_bias: float = 0.0,
        forward_only: bool = False,
        drop_states: bool = False,
        return_last_layer_only: bool = True,
        static_rnn_unroll_size: int | None = None,
        **cell_kwargs: Any,
    ) -> tuple[Any, ...]:
        """Returns two blobs for each state: all steps `[T, N, D]` and the last step `[1, N, D]`.

        Args:
            input_blob: `[T, N, dim_in]`.
            seq_lengths: `[N]`, or None if every row has T steps.
            initial_states: those of all layers, or None to learn them.
            dim_out: the width, or a list of widths for as many layers.
            outputs_with_grads: counts from the last layer's first result.
            return_params: append a dict with the names of the "input" and "recurrent" parameters;
                for several layers, a list of such dicts.
            return_last_layer_only: if false, the results of all layers.
            static_rnn_unroll_size: build this many steps as plain operators, with no loop.
            cell_kwargs: the sequence options of `RNNCell.apply_over_sequence`. All else is for the
                cell class, as are the remaining arguments.
        """
        options = {name: cell_kwargs.pop(name) for name in Options.names() if name in cell_kwargs}
        widths = list(dim_out) if isinstance(dim_out, Sequence) else [dim_out]
        if not widths:
            raise Error(f"{self.__name__}: expected the width of at least one layer in dim_out")
        stacked = len(widths) > 1
        cells = [
            self.cell_class(
                input_size,
                hidden_size,
                forget_bias,
                memory_optimization,
                drop_states,
                name=None if stacked else scope,
                forward_only=forward_only,
                **cell_kwargs,
            )
            for input_size, hidden_size in zip([dim_in, *widths], widths, strict=False)
        ]
        whole: RNNCell = cells[0]
        if stacked:
            whole = MultiRNNCell(cells, name=scope, forward_only=forward_only)
        if static_rnn_unroll_size is not None:
            whole = UnrolledCell(whole, static_rnn_unroll_size)

        last_layer = 2 * sum(len(cell.get_state_names()) for cell in cells[:-1])
        with_grads = [last_layer + index for index in outputs_with_grads]
        _, results = whole.apply_over_sequence(
            model, input_blob, seq_lengths, initial_states, with_grads, **options
        )
        if return_last_layer_only:
            results = results[last_layer // 2 if options.get("last_step_only") else last_layer :]
        if not return_params:
            return results
        return *results, _stack_params(cells, scope) if stacked else _params(cells[0])


def _params(
    cell: ProjectedCell, input_scope: str = "", recurrent_scope: str = ""
) -> dict[str, dict[str, Any]]:
    def within(scope: str, params: dict[str, Any]) -> dict[str, Any]:
        return {
            kind: scope + names if isinstance(names, str) else [scope + name for name in names]
            for kind, names in params.items()
        }

    return {
        "input": within(input_scope, cell.get_input_params()),
        "recurrent": within(recurrent_scope, cell.get_recurrent_params()),
    }


def _stack_params(cells: Sequence[ProjectedCell], scope: str | None) -> list[dict[str, Any]]:
    outer = f"{scope}/" if scope else ""
    # The first layer's input is projected before the loop, outside the scope of that layer.
    return [
        _params(cell, f"{outer}layer_{layer}/" if layer else outer, f"{outer}layer_{layer}/")
        for layer, cell in enumerate(cells)
    ]


LSTM = Layer(LSTMCell)
MILSTM = Layer(MILSTMCell)
LayerNormLSTM = Layer(LayerNormLSTMCell)
LayerNormMILSTM = Layer(LayerNormMILSTMCell)
GRU = Layer(GRUCell)
BasicRNN = Layer(BasicRNNCell)

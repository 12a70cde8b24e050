"""Two cells that read one sequence from both ends."""

from collections.abc import Sequence
from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, scoped_blob
from netrt.models import brew
from netrt.models.model_helper import ModelHelper
from netrt.models.options import Options, valid_steps
from netrt.models.rnn_cell.cell import RNNCell


class Bidirectional:
    """Runs one cell forwards and another backwards, and joins their outputs' features.

    The cells need different names, since names decide which parameters they have. To share the
    parameters, give the same cell twice.
    """

    def __init__(self, forward_cell: RNNCell, backward_cell: RNNCell) -> None:
        names = [list(cell.get_state_names()) for cell in (forward_cell, backward_cell)]
        if forward_cell is not backward_cell and names[0] == names[1]:
            raise Error(f"Bidirectional: expected cells of different names, got {names[0]} twice")
        self.forward_cell, self.backward_cell = forward_cell, backward_cell

    def get_output_dim(self) -> int:
        return self.forward_cell.get_output_dim() + self.backward_cell.get_output_dim()

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Blob,
        seq_lengths: Blob | None = None,
        initial_states: Sequence[Blob] | None = None,
        **options: Any,
    ) -> tuple[BlobReference, tuple[BlobReference, ...]]:
        """As `RNNCell.apply_over_sequence`, with the forward cell's states first.

        `resets` marks where segments start, and no state leaves its segment in either direction.
        """
        chosen, net = Options.of(options), model.net
        if chosen.go_backwards or chosen.carry_state:
            raise Error("Bidirectional takes neither go_backwards nor carry_state")
        initial: list[Sequence[Blob] | None] = [None, None]
        if initial_states is not None:
            count = len(self.forward_cell.get_state_names())
            initial = [initial_states[:count], initial_states[count:]]
        prefix = self.forward_cell.scope("bidirectional/")
        backwards: dict[str, Any] = options | {"go_backwards": True}
        if chosen.resets is not None:
            valid, _ = valid_steps(net, scoped_blob(inputs), seq_lengths, chosen.mask, prefix)
            ends = net.NextScopedBlob(f"{prefix}segment_ends")
            backwards["resets"] = net.SegmentEnds([chosen.resets, valid], ends)
        first, first_states = self.forward_cell.apply_over_sequence(
            model, inputs, seq_lengths, initial[0], **options
        )
        second, second_states = self.backward_cell.apply_over_sequence(
            model, inputs, seq_lengths, initial[1], **backwards
        )
        joined = net.NextScopedBlob(f"{prefix}output")
        return brew.concat(model, [first, second], joined, axis=2), (*first_states, *second_states)

"""A backward pass whose blobs have no names yet, and the choice of those names.

Gradient rules call every gradient of `x` `x_grad`, though several may be needed at once. So their
operators are recorded against slots, and each slot gets a name of its own at the end.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netrt.formats.arguments import make_argument
from netrt.graph.rewrite import numbered_name
from netrt.proto import OperatorDef


@dataclass(eq=False)
class Slot:
    """A blob of the backward pass. Until the tape is finished, `name` is the one it prefers."""

    name: str
    # It exists before the backward pass, which only reads it.
    given: bool = False
    # How many gradients it is, or is a term of.
    holders: int = 0

    @property
    def reusable(self) -> bool:
        """Whether its holder may overwrite it."""
        return self.holders == 1 and not self.given


class _Entry(NamedTuple):
    op: OperatorDef
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]


class OperatorList:
    """Operators in the order in which they are to run."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        # Caffe2's RecurrentNetworkGradient writes to `<sequence>_grad`, whatever its output 0 is
        # called. For each such name, this is the slot of the last operator to do so.
        self._sequence_gradients: dict[str, Slot] = {}

    def record(self, op: OperatorDef, inputs: Sequence[Slot], outputs: Sequence[Slot]) -> None:
        """Append an operator. The slots take the place of its own inputs and outputs."""
        if op.type == "RecurrentNetworkGradient":
            self._sequence_gradients[op.output[0]] = outputs[0]
        self._entries.append(_Entry(op, inputs, outputs))

    def emit(
        self,
        op_type: str,
        inputs: Sequence[Slot],
        outputs: Sequence[Slot | str],
        beside: OperatorDef | None,
        **arguments: object,
    ) -> Slot:
        """Append an operator on the device of `beside`, and return its first output."""
        slots = [Slot(output) if isinstance(output, str) else output for output in outputs]
        self._entries.append(_Entry(_operator(op_type, beside, **arguments), inputs, slots))
        return slots[0]

    def keeps_its_name(self, slot: Slot) -> bool:
        return self._sequence_gradients.get(slot.name) is slot

    def finish(self, first: Iterable[Slot], taken: Iterable[str], prefix: str) -> list[OperatorDef]:
        """Name the slots, and return the operators.

        A slot gets the name that it prefers unless that is taken; those in `first` choose first.
        Otherwise it gets `<prefix>_<name>_autosplit_<number>`.
        """
        used = set(taken)
        entries = [part for entry in self._entries for part in self._via_required_name(entry)]
        written = [slot for entry in entries for slot in entry.outputs]
        for slot in dict.fromkeys([*self._sequence_gradients.values(), *first, *written]):
            if not slot.given and slot.name in used:
                slot.name = numbered_name(f"{prefix}_{slot.name}_autosplit_", used, first=0)
            used.add(slot.name)
        for op, inputs, outputs in entries:
            op.input[:] = [slot.name for slot in inputs]
            op.output[:] = [slot.name for slot in outputs]
        return [entry.op for entry in entries]

    def _via_required_name(self, entry: _Entry) -> list[_Entry]:
        """Loops over one sequence take turns at its gradient's blob: all but the last copy it."""
        op, inputs, outputs = entry
        if op.type == "RecurrentNetworkGradient":
            shared = self._sequence_gradients[op.output[0]]
            if shared is not outputs[0]:
                copy = _Entry(_operator("Copy", op), [shared], outputs[:1])
                return [_Entry(op, inputs, [shared, *outputs[1:]]), copy]
        return [entry]


def _operator(op_type: str, beside: OperatorDef | None, **arguments: object) -> OperatorDef:
    op = OperatorDef(type=op_type, is_gradient_op=True)
    op.arg.extend(make_argument(name, value) for name, value in arguments.items())
    if beside is not None and beside.HasField("device_option"):
        op.device_option.CopyFrom(beside.device_option)
    return op

"""Rewriting a net so that its loops' states come from blobs, and go to blobs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from netrt.deploy.streaming import scans
from netrt.formats.arguments import find_argument, make_argument
from netrt.formats.tensors import data_type_of
from netrt.graph import rewrite
from netrt.ir.graph import Node
from netrt.ir.program import Program
from netrt.ir.storage import to_bytes
from netrt.operators.control.programs import PROGRAM
from netrt.operators.recurrent.loop import Recurrence
from netrt.proto import Argument, NetDef, OperatorDef
from netrt.runtime.calls import Call

LOOPS = ("RecurrentNetwork", "MaskedLSTM")


class State(NamedTuple):
    """The blobs of one state, which is `[depth, N, ...]` for a loop that looks so far back."""

    before: str  # what the loop starts from
    after: str
    initial: str  # what it was built to start from: `[D]`, `[N, D]` or `[depth, N, ...]`
    sequence: str  # the loop's input, which tells N
    depth: int


def sequences_of(call: Call) -> list[str]:
    """The blobs that a loop reads row by row."""
    if call.op.type == "MaskedLSTM":
        return [call.inputs[0], call.inputs[3]]
    loop: Recurrence = call.keywords["loop"]
    linked = [link.buffer for link in loop.links if link.buffer not in loop.initial_ids]
    return list(dict.fromkeys([call.inputs[0], *linked]))


def depth_of(loop: Recurrence, initial: Node, sequence: Node) -> int:
    is_matrix = loop.single_rows and initial.shape[:1] == sequence.shape[1:2]
    depth = initial.shape[0] if len(initial.shape) > 2 and not is_matrix else 1
    assert isinstance(depth, int), "a loop counts the rows that it carries"
    return depth


class Threaded:
    """Two copies of a net: `start` also makes each state's `initial` and `sequence`, and `advance`
    reads its `before` and makes its `after`. `loops` has what each of them reads, traced.
    """

    def __init__(self, net: NetDef, loops: Mapping[Call, Mapping[str, Node]]) -> None:
        self.states: list[State] = []
        self._taken = rewrite.all_names(net.op)
        self._starting: list[list[OperatorDef]] = [[op] for op in net.op]
        advancing = [[op] for op in rewrite.clone(net).op]
        for call, read in loops.items():
            threads = {"MaskedLSTM": self._masked_lstm, PROGRAM: self._program}
            thread = threads.get(call.op.type, self._recurrent)
            advancing[call.position] = thread(advancing[call.position][0], call, read)
        self.start, self.advance = (
            rewrite.clone(net, (op for group in groups for op in group))
            for groups in (self._starting, advancing)
        )

    def _state(self, call: Call, name: str, initial: str, depth: int, **fill: Any) -> State:
        """It starts as the blob `initial`, or with `fill` as zeros like it."""
        roles = ("state", "after", "initial", "sequence")
        before, after, start, sequence = (self._fresh(f"{name}/{role}") for role in roles)
        self._starting[call.position][:0] = [
            _beside(call.op, "ConstantFill" if fill else "Copy", [initial], [start], **fill),
            _beside(call.op, "Copy", [call.inputs[0]], [sequence]),
        ]
        self.states.append(State(before, after, start, sequence, depth))
        return self.states[-1]

    def _fresh(self, name: str) -> str:
        self._taken.add(name := rewrite.unused_name(name, self._taken))
        return name

    def _recurrent(
        self, op: OperatorDef, call: Call, read: Mapping[str, Node]
    ) -> list[OperatorDef]:
        ids = []
        for buffer, index in call.keywords["loop"].initial_ids.items():
            initial = call.inputs[index]
            state = self._state(
                call,
                buffer,
                initial,
                depth_of(call.keywords["loop"], read[initial], read[call.inputs[0]]),
            )
            op.input[index] = op.input[0]  # so that only the first chunk needs the initial value
            ids.append(len(op.input))
            op.input.append(state.before)
            op.output.insert(len(op.output) - 1, state.after)
            _argument(op, "alias_src").strings.append(buffer.encode())
            _argument(op, "alias_dst").strings.append(state.after.encode())
            _argument(op, "alias_offset").ints.append(-state.depth)
        _argument(op, "initial_recurrent_state_ids").ints[:] = ids
        return [op]

    def _program(self, op: OperatorDef, call: Call, read: Mapping[str, Node]) -> list[OperatorDef]:
        program = call.program
        assert program is not None
        carries = scans.carries_of(scans.scans_over_time(program.nodes))
        states = []
        for number in range(len(carries)):
            roles = ("state", "after", "initial")
            before, after, start = (self._fresh(f"carry_{number}/{role}") for role in roles)
            states.append(State(before, after, start, start, 1))
        self.states += states

        def like_op(changed: Program) -> OperatorDef:
            inputs = [*op.input, *list(changed.inputs)[len(op.input) :]]
            own = dict(zip(program.outputs, op.output, strict=False))
            outputs = [
                own.get(name) or self._fresh(name) if name in program.outputs else name
                for name in changed.outputs
            ]
            return _beside(op, PROGRAM, inputs, outputs, program=to_bytes(changed))

        if states:
            first = scans.starting(program, carries, [state.initial for state in states])
            self._starting[call.position].insert(0, like_op(first))
        return [like_op(scans.advancing(program, carries, [state[:2] for state in states]))]

    def _masked_lstm(
        self, op: OperatorDef, call: Call, read: Mapping[str, Node]
    ) -> list[OperatorDef]:
        (z, w, c0, index, *y0), (ys, _, last_cell) = call.inputs, call.outputs
        zeros = {} if y0 else {"dtype": data_type_of(read[c0].dtype)}
        y = self._state(call, ys, y0[0] if y0 else c0, 1, **zeros)
        c = self._state(call, last_cell, c0, 1)
        op.input[:] = z, w, c.after, index, y.after
        return [
            *(_beside(op, "Squeeze", [x.before], [x.after], dims=[0]) for x in (y, c)),
            op,
            _beside(op, "Concat", [y.before, ys], [y.after, c.after], axis=0),  # ys may be empty
            _beside(op, "Slice", [y.after], [y.after], starts=[-2, 0, 0], ends=[-1, -1, -1]),
            _beside(op, "ExpandDims", [last_cell], [c.after], dims=[0]),
        ]


def _argument(op: OperatorDef, name: str) -> Argument:
    return find_argument(op, name) or op.arg.add(name=name)


def _beside(
    op: OperatorDef, kind: str, inputs: Sequence[str], outputs: Sequence[str], **arguments: Any
) -> OperatorDef:
    """A new operator on the same device as `op`."""
    made = [make_argument(name, value) for name, value in arguments.items()]
    new = OperatorDef(type=kind, input=inputs, output=outputs, arg=made)
    if op.HasField("device_option"):
        new.device_option.CopyFrom(op.device_option)
    return new

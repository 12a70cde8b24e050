"""The arguments that describe a recurrent loop, checked and gathered into records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from netrt.errors import Error, did_you_mean
from netrt.operators.definition import free_blobs
from netrt.proto import NetDef

# Caffe2 schedules steps in several ways, all with one result.
EXECUTOR_ARGUMENTS = (
    "enable_rnn_executor",
    "rnn_executor.num_threads",
    "rnn_executor.max_cuda_streams",
)

Row = tuple[str, int]  # a buffer's name, and a row of it counted from the current step


class Link(NamedTuple):
    """At step t, the blob `internal` is `window` rows of `buffer`, from row t + `offset`."""

    internal: str
    buffer: str
    offset: int
    window: int

    @property
    def rows(self) -> list[Row]:
        return [(self.buffer, self.offset + row) for row in range(self.window)]


class Alias(NamedTuple):
    """An output: a state's buffer from row `offset` on, counted from the end if negative.

    In place of a state, netrt takes a blob of the step, whose buffer has a row from each step.
    """

    state: str
    offset: int


@dataclass
class Recurrence:
    step_net: NetDef
    backward_step_net: NetDef = field(default_factory=NetDef)
    timestep: str = "timestep"
    recurrent_states: tuple[str, ...] = ()
    initial_recurrent_state_ids: tuple[int, ...] = ()
    link_internal: tuple[str, ...] = ()
    link_external: tuple[str, ...] = ()
    link_offset: tuple[int, ...] = ()
    link_window: tuple[int, ...] = ()
    alias_src: tuple[str, ...] = ()
    alias_dst: tuple[str, ...] = ()
    alias_offset: tuple[int, ...] = ()
    backward_link_internal: tuple[str, ...] = ()
    backward_link_external: tuple[str, ...] = ()
    backward_link_offset: tuple[int, ...] = ()
    backward_link_window: tuple[int, ...] = ()
    param: tuple[int, ...] = ()
    param_grads: tuple[str, ...] = ()
    outputs_with_grads: tuple[int, ...] = (0,)
    # Caffe2 lacks these two. An initial state `[N, A, B]` is a matrix for each row, even if A is
    # N too; and no gradient passes through any but so many last steps.
    single_rows: bool = False
    gradient_steps: int | None = None
    # The backward step net holds the operators that recompute them, so nothing reads this.
    recompute_blobs_on_backward: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.initial_ids: dict[str, int] = dict(
            self._columns("recurrent_states", "initial_recurrent_state_ids")
        )
        self.links = self._links("link")
        self.backward_links = self._links("backward_link")
        # A state that is itself an output is its whole buffer.
        self.aliases = {state: Alias(state, 0) for state in self.initial_ids} | {
            output: Alias(state, offset)
            for output, state, offset in self._columns("alias_dst", "alias_src", "alias_offset")
        }
        self.stacked = [
            name for name in dict.fromkeys(self.alias_src) if name not in self.initial_ids
        ]
        for state in self.stacked:
            if not any(state in op.output for op in self.step_net.op):
                hint = did_you_mean(state, self.initial_ids)
                raise Error(f"expected a recurrent state in alias_src, got {state!r}{hint}")

    @cached_property
    def identity(self) -> str:
        """Equal for two loops that compute the same."""
        return repr(self)

    @cached_property
    def outer_blobs(self) -> list[str]:
        """What the forward step may read from outside the loop."""
        inner = {self.timestep, *self.link_internal}
        return [name for name in free_blobs(self.step_net.op) if name not in inner]

    @cached_property
    def saved_blobs(self) -> list[str]:
        """What the backward step reads of the forward step, apart from the states."""
        written = {name for op in self.step_net.op for name in op.output}
        written -= {link.internal for link in self.links if link.buffer in self.initial_ids}
        return [name for name in free_blobs(self.backward_step_net.op) if name in written]

    def _links(self, prefix: str) -> list[Link]:
        names = [f"{prefix}_{column}" for column in ("internal", "external", "offset", "window")]
        if getattr(self, names[-1]):
            return [Link(*row) for row in self._columns(*names)]
        return [Link(name, buffer, at, 1) for name, buffer, at in self._columns(*names[:-1])]

    def _columns(self, *names: str) -> list[Any]:
        columns = [getattr(self, name) for name in names]
        if len({len(column) for column in columns}) > 1:
            lengths = ", ".join(str(len(column)) for column in columns)
            raise Error(f"expected {', '.join(names)} to be equally long, got {lengths}")
        return list(zip(*columns, strict=True))


def picked(argument: str, indices: Sequence[int], values: Sequence[Any]) -> list[Any]:
    """The values that an argument's indices point at."""
    for index in indices:
        if not 0 <= index < len(values):
            raise Error(f"expected indices below {len(values)} in {argument}, got {index}")
    return [values[index] for index in indices]

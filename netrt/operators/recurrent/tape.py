"""The value of `step_workspaces`: what one forward run leaves for its gradient."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from netrt.devices import Array
from netrt.operators.bundle import Bundle, flatten, layout_of, unflatten
from netrt.operators.random import RandomKey
from netrt.operators.recurrent.loop import Loop

__all__: list[str] = []


class Recording(NamedTuple):
    buffers: dict[str, Array]  # each state's `[T + k, ...]` rows
    saved: dict[str, Any]  # blobs of the step, stacked over time


@dataclass
class Tape(Bundle):
    """All that a forward run read, from which it can be repeated, and perhaps its recording.

    The recording is only a cache. It is lost when a tape passes into or out of compiled code, which
    so keeps a step's inner blobs only for a gradient that is compiled with it.
    """

    loop: Loop
    inputs: tuple[str, ...]
    blobs: dict[str, Any]
    key: RandomKey | None
    recording: Recording | None = None

    def __str__(self) -> str:
        steps = self.blobs[self.inputs[0]].shape[0]
        return f"the record of {steps} steps of the net {self.loop.step_net.name!r}"

    @property
    def layout(self) -> Hashable:
        blobs = tuple((name, layout_of(value)) for name, value in self.blobs.items())
        return self.loop.identity, self.inputs, blobs, self.key is None

    def arrays(self) -> list[Array]:
        return flatten([*self.blobs.values(), *(self.key or ())])

    def with_arrays(self, arrays: Iterator[Array]) -> "Tape":
        blobs = dict(zip(self.blobs, unflatten(list(self.blobs.values()), arrays), strict=True))
        key = self.key and RandomKey(next(arrays), next(arrays))
        return Tape(self.loop, self.inputs, blobs, key)

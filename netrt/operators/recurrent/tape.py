"""The value of `step_workspaces`: what one forward run leaves for its gradient."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from netrt.devices import Array
from netrt.operators.bundle import Bundle, emptied, flatten, layout_of, unflatten
from netrt.operators.random import RandomKey
from netrt.operators.recurrent.loop import Loop

__all__: list[str] = []


class Recording(NamedTuple):
    buffers: dict[str, Array]  # each state's `[T + k, ...]` rows
    saved: dict[str, Any]  # blobs of the step, stacked over time


class Tape(Bundle):
    """All that a forward run read, from which it can be repeated, and perhaps its recording.

    The recording is only a cache. It is lost when a tape passes into or out of compiled code, which
    so keeps a step's inner blobs only for a gradient that is compiled with it.
    """

    recording: Recording | None = None

    def __init__(self, source: "_Source", arrays: list[Array]) -> None:
        self._source, self._arrays = source, arrays

    @classmethod
    def of(
        cls, loop: Loop, inputs: tuple[str, ...], blobs: dict[str, Any], key: RandomKey | None
    ) -> "Tape":
        arrays = flatten([*blobs.values(), *(key or ())])
        shells = dict(zip(blobs, emptied(list(blobs.values())), strict=True))
        return cls(_Source(loop, inputs, shells, key is not None), arrays)

    def __str__(self) -> str:
        steps = self.blobs[self.inputs[0]].shape[0]
        return f"the record of {steps} steps of the net {self.loop.step_net.name!r}"

    @property
    def loop(self) -> Loop:
        return self._source.loop

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._source.inputs

    @cached_property
    def blobs(self) -> dict[str, Any]:
        shells = self._source.shells
        return dict(zip(shells, unflatten(list(shells.values()), iter(self._arrays)), strict=True))

    @property
    def key(self) -> RandomKey | None:
        return RandomKey(*self._arrays[-2:]) if self._source.random else None

    @property
    def layout(self) -> Hashable:
        loop, inputs, shells, random = self._source
        blobs = tuple((name, layout_of(value)) for name, value in shells.items())
        return loop.identity, inputs, blobs, random

    def arrays(self) -> list[Array]:
        return self._arrays

    def with_arrays(self, arrays: Iterator[Array]) -> "Tape":
        return Tape(self._source, list(islice(arrays, len(self._arrays))))


class _Source(NamedTuple):
    """A tape without its arrays. Compiled code makes a tape in every run, so that must be quick."""

    loop: Loop
    inputs: tuple[str, ...]
    shells: dict[str, Any]
    random: bool

"""The value of `step_workspaces`: what one forward run leaves for its gradient."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from netrt.devices import Array
from netrt.ir.pytree import PyTree, emptied, flatten, layout_of, unflatten
from netrt.operators.random import RandomKey
from netrt.operators.recurrent.loop import Recurrence


class Recording(NamedTuple):
    buffers: dict[str, Array]  # each state's `[T + k, ...]` rows
    saved: dict[str, Any]  # blobs of the step, stacked over time


class Tape(PyTree):
    """All that a forward run read, from which it can be repeated, and perhaps its recording.

    The recording is only a cache. It is lost when a tape passes into or out of compiled code, which
    so keeps a step's inner blobs only for a gradient that is compiled with it, unless
    `with_cache` has made the recording a part of the tape.
    """

    def __init__(self, source: "_Source", arrays: list[Array]) -> None:
        self._source, self._arrays = source, arrays

    @classmethod
    def of(
        cls, loop: Recurrence, inputs: tuple[str, ...], blobs: dict[str, Any], key: RandomKey | None
    ) -> "Tape":
        arrays = flatten([*blobs.values(), *(key or ())])
        return cls(_Source(loop, inputs, _shells(blobs), key is not None), arrays)

    def __str__(self) -> str:
        steps = self.blobs[self.inputs[0]].shape[0]
        return f"the record of {steps} steps of the net {self.loop.step_net.name!r}"

    @property
    def loop(self) -> Recurrence:
        return self._source.loop

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._source.inputs

    @cached_property
    def blobs(self) -> dict[str, Any]:
        return _refilled(self._source.shells, iter(self._arrays))

    @cached_property
    def recording(self) -> Recording | None:
        if self._source.recording is None:
            return None
        arrays = islice(self._arrays, len(flatten(list(self._source.shells.values()))), None)
        return Recording(*(_refilled(shells, arrays) for shells in self._source.recording))

    @property
    def key(self) -> RandomKey | None:
        return RandomKey(*self._arrays[-2:]) if self._source.random else None

    @property
    def layout(self) -> Hashable:
        loop, inputs, shells, random, recording = self._source
        blobs = tuple(
            (name, layout_of(value))
            for part in (shells, *(recording or ()))
            for name, value in part.items()
        )
        return loop.identity, inputs, blobs, random

    def arrays(self) -> list[Array]:
        return self._arrays

    def with_arrays(self, arrays: Iterator[Array]) -> "Tape":
        return Tape(self._source, list(islice(arrays, len(self._arrays))))

    def with_cache(self) -> "Tape":
        if self.recording is None or self._source.recording is not None:
            return self
        source = self._source._replace(recording=Recording(*map(_shells, self.recording)))
        values = [value for part in (self.blobs, *self.recording) for value in part.values()]
        return Tape(source, flatten([*values, *(self.key or ())]))


class _Source(NamedTuple):
    """A tape without its arrays. Compiled code makes a tape in every run, so that must be quick."""

    loop: Recurrence
    inputs: tuple[str, ...]
    shells: dict[str, Any]
    random: bool
    recording: Recording | None = None


def _shells(values: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(values, emptied(list(values.values())), strict=True))


def _refilled(shells: dict[str, Any], arrays: Iterator[Array]) -> dict[str, Any]:
    return dict(zip(shells, unflatten(list(shells.values()), arrays), strict=True))

"""Calls of frozen code whose outputs are the next call's inputs, where they lie."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrt.compiler.cpu.calling import Caller
from netrt.compiler.cpu.executable import Executable, views_in
from netrt.compiler.cpu.packings import aligned
from netrt.compiler.schedule.layout import Binding

_Array = NDArray[Any]


class _Side(NamedTuple):
    caller: Caller
    outputs: list[_Array]
    inputs: list[_Array]
    blocks: object


class Feedback:
    """Two sets of outputs take turns: a call reads its states from one, and writes the other.

    Args:
        states: for an input's place, that of the output which feeds it.
        changing: the places of the inputs that `run` takes.
        wanted: those of the outputs that it gives.
    """

    def __init__(
        self,
        executable: Executable,
        binding: Binding,
        inputs: Sequence[_Array],
        states: Mapping[int, int],
        changing: Sequence[int],
        wanted: Sequence[int],
    ) -> None:
        packing = executable.packings.share(inputs)
        assert packing is not None
        slots = [np.empty(x.shape, x.dtype) for x in inputs]
        shared = binding.symbols, aligned(binding.scratch_bytes, always=True), *packing.blocks
        results = [[aligned(size, always=True) for size in binding.output_bytes] for _ in range(2)]
        outputs = [
            executable.pick_outputs([*slots, *views_in(binding, (*slots, *shared, *own))])
            for own in results
        ]
        sides = []
        for own, written, read in zip(results, outputs, outputs[::-1], strict=True):
            given = [read[states[i]] if i in states else x for i, x in enumerate(slots)]
            caller = executable.caller()
            caller.point_at(blocks := (*given, *shared, *own))
            sides.append(_Side(caller, [written[i] for i in wanted], given, blocks))
        self._now, self._next = sides
        self._slots = [slots[i] for i in changing]

    @property
    def inputs(self) -> list[_Array]:
        """Those of the next call, to read or to write."""
        return self._now.inputs

    def run(self, values: Iterable[_Array]) -> list[_Array] | None:
        """New outputs, or None if a check failed. The states are then as they were."""
        for slot, value in zip(self._slots, values):  # noqa: B905 (a keyword slows zip down)
            slot[...] = value
        side = self._now
        if side.caller.call():
            return None
        self._now, self._next = self._next, side
        return [*map(np.ndarray.copy, side.outputs)]

"""The traces and programs that a layer has made, and when each may be used again."""

import warnings
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from torch import nn

from netrt.devices.device import Device
from netrt.errors import Error
from netrt.torch import internals
from netrt.torch.attributes import settings_of, tensors_of
from netrt.torch.initial import Start, StateSize, find_start
from netrt.torch.loop import Layout
from netrt.torch.program import Program
from netrt.torch.tensors import check_plain
from netrt.torch.trace import Row, States, Trace
from netrt.torch.tracing import CellFailure, trace

Cache = dict[tuple[Any, Hashable], list[Any]]  # by a version's key, and by what is asked of it

_Made = TypeVar("_Made", Start, Program, Trace)
_MOST_ENTRIES = 64
_MANY_VALUES = 8  # of one setting


class CellVersion:
    """A cell as it is now: its modules, their modes and settings, its tensors' types and shapes."""

    def __init__(self, cell: nn.Module, cache: Cache) -> None:
        self.cell, self.tensors, self._cache = cell, tensors_of(cell), cache
        for name, tensor in self.tensors.items():
            if isinstance(tensor, nn.UninitializedParameter | nn.UninitializedBuffer):
                raise Error(f"Recurrent: {name!r} has no shape yet: call the lazy cell once first")
            if tensor.is_nested:  # which has no shape to trace with
                check_plain(name, tensor)
        self._settings = tuple(settings_of(cell).items())
        self._key = (
            self._settings,
            *internals.forward_hooks(None),
            *((m, type(m), m.training, *internals.forward_hooks(m)) for m in cell.modules()),
            *((name, tensor.dtype, tensor.shape) for name, tensor in self.tensors.items()),
        )

    def start(self, x: Row, rows: int, size: StateSize | None) -> Start:
        def make(batch: int) -> Start:
            start = find_start(self.cell, x, batch, size, self.tensors)
            self._keep(("trace", x, start.states), start.step)
            return start

        return self._find(("start", x, repr(size)), rows, make)

    def trace(self, x: Row, states: States, rows: int) -> Trace:
        return self._find(("trace", x, states), rows, lambda n: trace(self.cell, x, states, n))

    def program(
        self, x: Row, states: States, rows: int, layout: Layout, jit: str | None, device: Device
    ) -> Program:
        def make(batch: int) -> Program:
            return Program(self.trace(x, states, batch), layout, jit, device)

        return self._find(("program", x, states, layout, jit, device), rows, make)

    def _find(self, key: Hashable, rows: int, make: Callable[[int], _Made]) -> _Made:
        known: list[_Made] = self._cache.get((self._key, key), [])
        for made in known:
            if made.holds_for(rows):
                return made
        # PyTorch takes a batch size of 0 or 1 for a constant, so a larger one stands in if it can.
        try:
            made = make(max(rows, 2))
            is_right = rows > 1 or made.holds_for(rows)
        except CellFailure:
            if rows > 1:
                raise
            is_right = False
        made = made if is_right else make(rows)
        self._keep(key, made)
        return made

    def _warn_of_restless_settings(self) -> None:
        earlier = {version[0] for version, _ in self._cache}
        if self._settings not in earlier and len(earlier) == _MANY_VALUES:
            settled = set(self._settings).intersection(*earlier)
            names = [name for name, value in self._settings if (name, value) not in settled]
            warnings.warn(
                f"{type(self.cell).__name__} is traced and compiled again for each value of "
                f"{', '.join(names)}: keep a number that changes often in a tensor",
                stacklevel=1,
            )

    def _keep(self, key: Hashable, made: object) -> None:
        self._warn_of_restless_settings()
        if len(self._cache) >= _MOST_ENTRIES:
            self._cache.clear()
        others = self._cache.get((self._key, key), [])
        self._cache[self._key, key] = [made, *others[:_MOST_ENTRIES]]

"""The traces and programs that a layer has made, and when each may be used again."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from torch import Tensor, nn

from netrt.devices.device import Device
from netrt.errors import Error
from netrt.torch import internals
from netrt.torch.attributes import settings_of, tensors_of
from netrt.torch.callables import FunctionCell
from netrt.torch.function import LoopFunction
from netrt.torch.initial import Start, StateSize, find_start
from netrt.torch.loop import Passage
from netrt.torch.replay.listener import unobserved
from netrt.torch.tensors import check_plain
from netrt.torch.trace import CellCall, Nested, Shapes, StepTrace
from netrt.torch.tracing import CellFailure, trace

_Made = TypeVar("_Made", Start, LoopFunction, StepTrace)
_MOST_ENTRIES = 64
_MANY_VALUES = 8  # of one setting, or of one shape


class Cache:
    """A layer's. An axis is symbolic in the traces that are made once it has had two sizes."""

    def __init__(self) -> None:
        self.made: dict[tuple[Any, Hashable], list[Any]] = {}  # by a version, and what was asked
        self.found: dict[Hashable, Any] = {}  # by those and the shapes
        self.varying: set[tuple[str, int]] = set()
        self.latest: tuple[Nested, Any] | None = None  # the last call's inputs and states
        self.adapter: FunctionCell | None = None  # if the cell is a function
        self.has_warned = False
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._changed: list[str] = []

    def note(self, shapes: Shapes) -> list[str]:
        """Returns the names of those that changed last."""
        changed = [name for name, shape in shapes.items() if self._shapes.get(name, shape) != shape]
        for name in changed:
            pairs = enumerate(zip(self._shapes[name], shapes[name], strict=False))
            self.varying.update((name, axis) for axis, (old, new) in pairs if old != new)
        self._shapes.update(shapes)
        self._changed = changed or self._changed
        return self._changed


class CellVersion:
    """A cell as it is now: its modules, their modes and settings, and its tensors' types."""

    def __init__(self, cell: nn.Module, cache: Cache, examples: Mapping[str, Tensor] = {}) -> None:
        """The `examples` stand in for some of its tensors."""
        self.cell, self.tensors, self._cache = cell, tensors_of(cell) | dict(examples), cache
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
            *((name, tensor.dtype, tensor.ndim) for name, tensor in self.tensors.items()),
        )

    def call(self, x: Nested, states: Nested | None, rows: int) -> CellCall:
        return CellCall(self.cell, self.tensors, x, states, rows, self._cache.varying)

    def start(self, call: CellCall, size: StateSize | None) -> Start:
        def make(call: CellCall) -> Start:
            start = find_start(call, size)
            self._keep(("trace", call.x.types, start.states.types), start.step, [])
            return start

        return self._find(("start", call.x.types, repr(size)), call, make)

    def trace(self, call: CellCall) -> StepTrace:
        assert call.states is not None
        return self._find(("trace", call.x.types, call.states.types), call, trace)

    def function(
        self, call: CellCall, layout: Passage, jit: str | None, device: Device
    ) -> LoopFunction:
        def make(call: CellCall) -> LoopFunction:
            step = self.trace(call)
            return LoopFunction(step, layout, step.sizes_for(call.shapes) or {}, jit, device)

        assert call.states is not None
        return self._find(
            ("loop", call.x.types, call.states.types, layout, jit, device), call, make
        )

    def remembered(self, key: Hashable, make: Callable[[], Any]) -> Any:
        found = self._cache.found
        if (made := found.get(key := (self._key, key))) is None:
            if len(found) >= _MOST_ENTRIES**2:
                found.clear()
            with unobserved():
                made = found[key] = make()
        return made

    def _find(self, key: Hashable, call: CellCall, make: Callable[[CellCall], _Made]) -> _Made:
        made: _Made = self.remembered(
            (key, *call.shapes.values()), lambda: self._find_or_make(key, call, make)
        )
        return made

    def _find_or_make(
        self, key: Hashable, call: CellCall, make: Callable[[CellCall], _Made]
    ) -> _Made:
        changed = self._cache.note(call.shapes)
        known: list[_Made] = self._cache.made.get((self._key, key), [])
        for made in known:
            if made.holds_for(call.shapes):
                return made
        # PyTorch takes a batch size of 0 or 1 for a constant, so a larger one stands in if it can.
        try:
            made = make(call.with_rows(max(call.rows, 2)))
            is_right = call.rows > 1 or made.holds_for(call.shapes)
        except CellFailure:
            if call.rows > 1:
                raise
            is_right = False
        made = made if is_right else make(call)
        self._keep(key, made, changed)
        return made

    def _keep(self, key: Hashable, made: object, changed: list[str]) -> None:
        cache = self._cache
        others = cache.made.get((self._key, key), [])
        earlier = {version[0] for version, _ in cache.made}
        if self._settings not in earlier and len(earlier) == _MANY_VALUES:
            settled = set(self._settings).intersection(*earlier)
            names = [name for name, value in self._settings if (name, value) not in settled]
            self._warn(f"value of {', '.join(names)}: keep a number that changes often in a tensor")
        elif len(others) == _MANY_VALUES and changed and not cache.has_warned:
            cache.has_warned = True
            self._warn(
                f"shape of {', '.join(changed)}, since it uses a size as a Python number or "
                "branches on it: pad to a few sizes"
            )
        if len(cache.made) >= _MOST_ENTRIES:
            cache.made.clear()
            cache.found.clear()
        cache.made[self._key, key] = [made, *others[:_MOST_ENTRIES]]

    def _warn(self, cause: str) -> None:
        name = type(self.cell).__name__
        warnings.warn(f"{name} is traced and compiled again for each {cause}", stacklevel=1)

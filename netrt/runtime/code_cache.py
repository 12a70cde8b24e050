"""The specializations of one segment, and finding the one that fits some values."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

from netrt.devices.memory import OverLimit
from netrt.ir.pytree import flatten, layout_of
from netrt.ir.tracing.trace import Axis
from netrt.runtime.blobs import KIND_OF_ARRAY
from netrt.runtime.specialization import Runner, Specialization

_MOST_SPECIALIZATIONS = 16
_MOST_RUNNERS = 512
_VALUES_BEFORE_SYMBOLIC = 3  # the code is specialized on a dim until it has had so many

Values = Mapping[str | int, Any]


class CodeCache:
    def __init__(self) -> None:
        self.specializations: list[Specialization] = []
        self._runners: dict[Hashable, Runner] = {}  # by the shapes that each is set up for
        self._dims: dict[Axis, set[int]] = {}
        self._latest: dict[str | int, Hashable] = {}  # the shapes that were last compiled for
        self._added = 0
        self._dynamic: set[Axis] = set()  # whatever their sizes so far

    def ready(self, values: list[Any]) -> Runner | None:
        return self._runners.get(_shapes(values))

    def new_runner(self, values: Values) -> Runner | None:
        runner = next(filter(None, (each.runner(values) for each in self.specializations)), None)
        if runner:
            if len(self._runners) >= _MOST_RUNNERS:
                self.forget_runners()
            self._runners[_shapes([*values.values()])] = runner
        return runner

    def find(self, values: Values) -> Specialization | None:
        try:
            return next((each for each in self.specializations if each.runner(values)), None)
        except OverLimit:
            return None

    def add(self, specialization: Specialization, values: Values) -> str | None:
        """Once, when the cache first overflows, it says what the new code was needed for."""
        before, self._latest = self._latest, {name: _shapes([x]) for name, x in values.items()}
        self._added += 1
        self.specializations = [*self.specializations[1 - _MOST_SPECIALIZATIONS :], specialization]
        self.forget_runners()  # some may hold the one that was just dropped
        if self._added != _MOST_SPECIALIZATIONS + 1:
            return None
        changed = [repr(name) for name, x in self._latest.items() if before.get(name) != x]
        if not changed:
            return "value of an input that is used as a shape"
        return f"shape of {', '.join(changed)}, whose size an operator uses as a number"

    def forget_runners(self) -> None:
        self._runners = {}

    def forget_code(self) -> None:
        self.specializations, self._runners = [], {}

    def note_dims(self, values: Values) -> None:
        for name, value in values.items():
            for place, array in enumerate(flatten([value])):
                for axis, dim in enumerate(array.shape):
                    seen = self._dims.setdefault(((name, place), axis), set())
                    if len(seen) < _VALUES_BEFORE_SYMBOLIC:
                        seen.add(dim)

    def expect_sizes(self, examples: Sequence[Mapping[str, Any]]) -> None:
        for values in examples:
            self.note_dims(cast(Values, values))
        self._dynamic |= {axis for axis, seen in self._dims.items() if len(seen) > 1}

    @property
    def varying(self) -> set[Axis]:
        often = {axis for axis, seen in self._dims.items() if len(seen) >= _VALUES_BEFORE_SYMBOLIC}
        return often | self._dynamic


def _shapes(values: list[Any]) -> Hashable:
    try:
        return tuple(map(KIND_OF_ARRAY, values))
    except AttributeError:  # an opaque blob
        return tuple(map(layout_of, values)), tuple(map(KIND_OF_ARRAY, flatten(values)))

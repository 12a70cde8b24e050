"""A stream that feeds some of a model's outputs back as its inputs."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netrt.deploy.feeds import Feeder, kind_of, unshared
from netrt.deploy.model import TensorType
from netrt.deploy.streaming.stream import Stream, arrays_of, check_count, chosen_rows
from netrt.devices.device import HOST
from netrt.errors import Error
from netrt.runtime import profiling
from netrt.runtime.blobs import as_array, to_blob
from netrt.runtime.engine import Engine

if TYPE_CHECKING:
    from netrt.compiler.cpu.feedback import Feedback

_MOST_IDLE = 64

_Axis = tuple[str, int]


class FedBack(NamedTuple):
    """An input that is a state."""

    output: str
    type: TensorType | None  # with 1 for a free dim
    batch_axis: int | None


class Wiring:
    """What all streams with the same states and outputs share."""

    def __init__(
        self, engine: Engine, feeder: Feeder, states: Mapping[str, FedBack], outputs: Sequence[str]
    ) -> None:
        self.engine, self.feeder, self.states, self.outputs = engine, feeder, states, outputs
        self.batch_from: _Axis | None = None  # an input's axis that the states go by
        self._idle: dict[Hashable, list[Feedback]] = {}

    def take(
        self, key: Hashable, values: Mapping[str, Any], changing: Sequence[str]
    ) -> "Feedback | None":
        """Memory for calls like this, in which the states stay."""
        try:
            return self._idle[key].pop()
        except (KeyError, IndexError):
            frozen = (
                self.engine.frozen_for(values) if {*changing} <= {*self.engine.inputs} else None
            )
        pairs = {state.output: name for name, state in self.states.items()}
        inputs = {name: values[name] for name in self.engine.inputs}
        return frozen.feedback(inputs, pairs, changing, self.outputs) if frozen else None

    def give_back(self, key: Hashable, memory: "Feedback") -> None:
        if sum(map(len, [*self._idle.values()])) >= _MOST_IDLE:
            self._idle = {}
        self._idle.setdefault(key, []).append(memory)


class FeedbackStream(Stream):
    def __init__(self, wiring: Wiring, fixed: Mapping[str, Any]) -> None:
        self._wiring, self._outputs = wiring, wiring.outputs
        self._initial = {name: x for name, x in fixed.items() if name in wiring.states}
        self._fixed = {name: x for name, x in fixed.items() if name not in wiring.states}
        self._states: dict[str, Any] = {}  # unless they are in the memory
        self._memory: Feedback | None = None
        self._kind: Hashable = None  # of the chunks that the memory is for
        self._key: Hashable = None

    def __del__(self) -> None:
        if self._memory:
            self._wiring.give_back(self._key, self._memory)

    def run(self, inputs: Mapping[Any, object]) -> dict[str, Any]:
        blobs: Mapping[str, Any] = inputs
        if (kind := kind_of(inputs)) != self._kind or not self._memory:
            blobs = self._wiring.feeder.blobs(inputs)
            kind = kind_of(blobs)
        if kind == self._kind and self._memory and not profiling.ACTIVE.get():
            results = self._memory.run(blobs.values())
            if results is not None:
                return dict(zip(self._outputs, results))  # noqa: B905 (a keyword slows zip down)
        feeder = self._wiring.feeder
        return feeder.outputs(self._outputs, self._run_anew(feeder.blobs(blobs), kind), inputs)

    def reset(self, rows: ArrayLike | None = None) -> None:
        if rows is None:
            self._release()
            self._states = {}
        elif states := self.snapshot():
            chosen = chosen_rows(rows, count := self._rows(states))
            for name, x in states.items():
                index: Any = (*[slice(None)] * self._axis(name), chosen)
                x[index] = self._fresh(name, x, count)[index]
            self.restore(states)

    def join(self, count: int = 1) -> None:
        check_count(count)
        states = self.snapshot()
        self.restore(
            {
                name: np.concatenate([x, self._fresh(name, x, count)], self._axis(name))
                for name, x in states.items()
            }
        )

    def leave(self, rows: ArrayLike) -> None:
        if states := self.snapshot():
            staying = ~chosen_rows(rows, self._rows(states))
            kept = {name: x.compress(staying, self._axis(name)) for name, x in states.items()}
            self.restore(kept if staying.any() else {})

    def snapshot(self) -> dict[str, NDArray[Any]]:
        return {name: to_blob(name, x, HOST) for name, x in self._current().items()}

    def restore(self, snapshot: Mapping[str, ArrayLike]) -> None:
        states, wiring = arrays_of(snapshot), self._wiring
        if states and states.keys() != wiring.states.keys():
            raise Error(
                f"the snapshot is of another model: expected the states {list(wiring.states)}, "
                f"got {list(states)}"
            )
        states = wiring.feeder.blobs(states)
        self._release()
        self._states = states

    def _current(self) -> Mapping[str, Any]:
        if not self._memory:
            return self._states
        inputs = dict(zip(self._wiring.engine.inputs, self._memory.inputs, strict=True))
        return {name: inputs[name] for name in self._wiring.states}

    def _release(self) -> None:
        memory, self._memory = self._memory, None
        if memory:
            self._wiring.give_back(self._key, memory)

    def _run_anew(self, blobs: dict[str, Any], kind: Hashable) -> Sequence[Any]:
        """A chunk that is the first, or unlike the last."""
        wiring, given = self._wiring, {**self._fixed, **blobs}
        if states := self._current():
            return self._advance({**states, **given}, blobs, kind)
        has_rows = any(x.batch_axis is not None for x in wiring.states.values())
        errors = []
        for rows, axis in _batch_sizes(given if has_rows else {}, wiring.batch_from).items():
            first = {name: self._first(name, rows) for name in wiring.states if name not in given}
            try:
                results = self._advance({**first, **given}, blobs, kind)
            except Error as error:
                errors.append(error)
                continue
            wiring.batch_from = axis
            return results
        raise errors[0]

    def _advance(
        self, values: dict[str, Any], blobs: dict[str, Any], kind: Hashable
    ) -> Sequence[Any]:
        wiring = self._wiring
        wiring.feeder.check(values, wiring.engine.inputs)
        key = kind, kind_of(values)
        is_plain = blobs.keys().isdisjoint(wiring.states) and not profiling.ACTIVE.get()
        if is_plain and (memory := wiring.take(key, values, [*blobs])):
            for name, slot in zip(wiring.engine.inputs, memory.inputs, strict=True):
                slot[...] = values[name]
            if (results := memory.run(())) is not None:
                self._release()
                # The next call reads other memory, but the same inputs that are not states.
                self._memory, self._kind, self._key, self._states = memory, kind, key, {}
                return results
        made = dict(zip(wiring.engine.code.outputs, wiring.engine.run(values), strict=True))
        names = [*self._outputs, *(state.output for state in wiring.states.values())]
        results = unshared(names, [made[name] for name in names])
        self._release()
        self._states = dict(zip(wiring.states, results[len(self._outputs) :], strict=True))
        return results[: len(self._outputs)]

    def _first(self, name: str, rows: int) -> Any:
        if name in self._initial:
            return self._initial[name]
        _, kind, axis = self._wiring.states[name]
        if kind is None:
            raise Error(f"the model tells no shape of the state {name!r}: pass its first value")
        shape = [rows if i == axis else dim for i, dim in enumerate(kind.shape)]
        return self._wiring.feeder.blobs({name: np.zeros(shape, kind.dtype)})[name]

    def _axis(self, name: str) -> int:
        if (axis := self._wiring.states[name].batch_axis) is None:
            raise Error(f"the state {name!r} has no batch axis, and so no rows of its own")
        return axis

    def _rows(self, states: Mapping[str, Any]) -> int:
        count, *others = sorted({x.shape[self._axis(name)] for name, x in states.items()})
        if others:
            raise Error(f"the states have {count} and {others[0]} rows: only all can be reset")
        return int(count)

    def _fresh(self, name: str, like: NDArray[Any], count: int) -> NDArray[Any]:
        """So many rows of a state's first value."""
        axis = self._axis(name)
        shape = (*like.shape[:axis], count, *like.shape[axis + 1 :])
        first = as_array(name, self._initial.get(name, np.zeros((), like.dtype)), HOST)
        try:
            return np.broadcast_to(first, shape)
        except ValueError:
            raise Error(
                f"expected the first {name!r} with one row or {count}, got {list(first.shape)}"
            ) from None


def _batch_sizes(blobs: Mapping[str, Any], known: _Axis | None) -> dict[int, _Axis | None]:
    """Guesses at the size of the states' free dim. The batch is an input's first or second axis."""
    axes = [(name, i) for i in (0, 1) for name, x in blobs.items() if getattr(x, "ndim", 0) > 1]
    guesses: dict[int, _Axis | None] = {}
    for name, axis in sorted(axes, key=lambda each: each != known):
        guesses.setdefault(blobs[name].shape[axis], (name, axis))
    guesses.setdefault(1, None)
    return guesses

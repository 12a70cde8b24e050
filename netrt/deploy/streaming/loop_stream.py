"""A stream that carries the states of a net's own loops."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netrt.deploy.feeds import Feeder
from netrt.deploy.input_shapes import InputShapes
from netrt.deploy.streaming.chunks import Stepper
from netrt.deploy.streaming.stream import Stream, arrays_of, check_count, chosen_rows
from netrt.devices.device import HOST
from netrt.errors import Error
from netrt.runtime.blobs import as_array, to_blob

_FRESH = "rows_to_reset"  # in a snapshot, where the names of the states all have a slash


class LoopStream(Stream):
    """Sequence lengths count from the start of each chunk."""

    def __init__(
        self,
        feeder: Feeder,
        shapes: InputShapes,
        fixed: Mapping[str, Any],
        outputs: tuple[str, ...],
        find_stepper: Callable[[Mapping[str, Any]], Stepper],
    ) -> None:
        self._feeder, self._fixed, self._outputs = feeder, fixed, outputs
        self._shapes, self._find_stepper = shapes, find_stepper
        self._stepper: Stepper | None = None  # while the states can go in as they are
        self._states: dict[str, Any] = {}
        self._fresh: NDArray[np.bool_] | None = None

    def run(self, inputs: Mapping[Any, object]) -> dict[str, Any]:
        blobs = self._feeder.blobs(inputs)
        if self._fixed:
            blobs = {**self._fixed, **blobs}
        try:
            stepper = self._stepper or self._find_stepper(blobs)
            blobs.update(self._states if self._stepper else self._states_for(stepper, blobs))
            try:
                results = stepper.advance.run(blobs, stepper.admit)
            except Error:
                self._check_rows(stepper, blobs)
                raise
        except Error as error:
            self._shapes.blame(error, blobs)
            raise
        states = dict(zip(stepper.states, results[len(self._outputs) :]))  # noqa: B905
        outputs = self._feeder.outputs(self._outputs, results, inputs)
        self._stepper, self._states, self._fresh = stepper, states, None
        return outputs

    def reset(self, rows: ArrayLike | None = None) -> None:
        if rows is None:
            self._states, self._fresh = {}, None
        elif self._states:
            self._fresh = (fresh := self._fresh_rows()) | chosen_rows(rows, len(fresh))
        self._stepper = None

    def join(self, count: int = 1) -> None:
        check_count(count)
        if self._states:
            old = len(fresh := self._fresh_rows())
            self._keep(np.arange(old + count) % old, np.append(fresh, np.ones(count, bool)))

    def leave(self, rows: ArrayLike) -> None:
        if self._states:
            staying = ~chosen_rows(rows, len(fresh := self._fresh_rows()))
            self._keep(staying, fresh[staying])

    def _keep(self, rows: NDArray[Any], fresh: NDArray[np.bool_]) -> None:
        states = {name: to_blob(name, x, HOST)[:, rows] for name, x in self._states.items()}
        self._stepper, self._states = None, states if len(fresh) else {}
        self._fresh = fresh if fresh.any() else None

    def snapshot(self) -> dict[str, NDArray[Any]]:
        saved = {name: to_blob(name, state, HOST) for name, state in self._states.items()}
        return saved if self._fresh is None else saved | {_FRESH: self._fresh.copy()}

    def restore(self, snapshot: Mapping[str, ArrayLike]) -> None:
        states = arrays_of(snapshot)
        fresh = states.pop(_FRESH, None)
        rows = {np.shape(state)[1:2] for state in states.values()}
        if () in rows or (fresh is not None and {np.shape(fresh)} != rows):
            raise Error(f"expected a snapshot with states of [k, N, ...], and any {_FRESH} of [N]")
        if self._stepper:
            _check_snapshot(self._stepper, states)
        self._stepper, self._states = None, states
        self._fresh = None if fresh is None else fresh != 0

    def _check_rows(self, stepper: Stepper, blobs: Mapping[str, Any]) -> None:
        """Say so if a chunk failed for its batch size, which the loop puts in its own terms."""
        try:
            initial = stepper.initial_states(blobs)
        except Error:
            return
        for name, state in self._states.items():
            _check_fit(name, initial[name], state)

    def _fresh_rows(self) -> NDArray[np.bool_]:
        count, *others = sorted({state.shape[1] for state in self._states.values()})
        if others:
            raise Error(f"the states have {count} and {others[0]} rows: only all can be reset")
        return np.zeros(count, bool) if self._fresh is None else self._fresh

    def _states_for(self, stepper: Stepper, blobs: Mapping[str, Any]) -> dict[str, Any]:
        """The states after a reset or a restore."""
        if not self._states:
            return stepper.initial_states(blobs)
        _check_snapshot(stepper, self._states)
        states = self._states
        if self._fresh is not None:
            initial = stepper.initial_states(blobs)
            states = {
                name: _merged(name, self._fresh, initial[name], states[name]) for name in states
            }
        return {name: as_array(name, x, stepper.devices[name]) for name, x in states.items()}


def _check_snapshot(stepper: Stepper, states: Mapping[str, Any]) -> None:
    depths = {name: len(state) for name, state in states.items()}
    if states and depths != stepper.depths:
        raise Error(
            f"the snapshot is of another model: expected the states {list(stepper.states)}, "
            f"got {list(states)}"
        )


def _check_fit(name: str, initial: Any, state: Any) -> None:
    if initial.shape != state.shape:
        raise Error(
            f"expected a chunk for the state {name!r} of {list(state.shape)}, got one for "
            f"{list(initial.shape)}; only a reset of all rows lets the batch size change"
        )


def _merged(name: str, fresh: NDArray[np.bool_], initial: Any, state: Any) -> NDArray[Any]:
    _check_fit(name, initial, state)
    merged: NDArray[Any] = to_blob(name, state, HOST)
    merged[:, fresh] = as_array(name, initial, HOST)[:, fresh]
    return merged

"""A stream made of a model for whole sequences."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netrt.deploy.feeds import Feeder
from netrt.deploy.model import TensorType
from netrt.deploy.streaming.feedback import FedBack, FeedbackStream, Wiring
from netrt.deploy.streaming.flows import TIME
from netrt.deploy.streaming.pulsed import END, ENDLESS, Pulsed, following
from netrt.deploy.streaming.stream import Stream, arrays_of
from netrt.devices.device import HOST, Device
from netrt.errors import Error
from netrt.ir import dims
from netrt.ir.tracing.array_code import ArrayCode
from netrt.locks import ForkSafeLock
from netrt.runtime.blobs import as_array
from netrt.runtime.engine import Engine

_MOST_PLANS = 16
_STEPS, _HELD = "/steps", "/held/"  # in a snapshot


class _Plan(NamedTuple):
    pulsed: Pulsed
    wiring: Wiring


def constants_among(values: Mapping[str, Any], axes: Mapping[str, int]) -> dict[str, NDArray[Any]]:
    """An input that is one integer, such as a sample rate, is taken for a constant."""
    return {
        name: np.array(as_array(name, x, HOST))
        for name, x in values.items()
        if name not in axes and x.size == 1 and x.dtype.kind != "f"
    }


class TimePlans:
    """What all streams with the same time axes and outputs share: a plan for each kind of chunk."""

    def __init__(self, code: ArrayCode, axes: Mapping[str, int], device: Device, jit: str) -> None:
        self.code, self.axes, self._device, self._jit = code, axes, device, jit
        self._plans: dict[Hashable, _Plan] = {}
        self._planning = ForkSafeLock()

    def plan(self, values: Mapping[str, Any]) -> _Plan:
        read = {name: values[name] for name in self.code.inputs if name in values}
        fixed = constants_among(read, self.axes)
        key = tuple(
            (
                x.dtype,
                *(n for i, n in enumerate(x.shape) if i != self.axes.get(name)),
                fixed[name].item() if name in fixed else None,
            )
            for name, x in read.items()
        )
        with self._planning:
            if key not in self._plans:
                if len(self._plans) >= _MOST_PLANS:
                    self._plans.clear()
                self._plans[key] = self._new(Pulsed(self.code, read, self.axes, fixed))
            return self._plans[key]

    def _new(self, pulsed: Pulsed) -> _Plan:
        states = {
            name: FedBack(following(name), kind, None) for name, kind in pulsed.states.items()
        }
        feeder = Feeder(dict.fromkeys(pulsed.inputs, self._device))
        engine = Engine(pulsed, self._device, self._jit)
        return _Plan(pulsed, Wiring(engine, feeder, states, self.code.outputs))


class TimeStream(Stream):
    """It holds back the steps that do not fill a pulse."""

    def __init__(
        self,
        plans: TimePlans,
        feeder: Feeder,
        fixed: Mapping[str, Any],
        examples: Mapping[str, TensorType],
    ) -> None:
        self._plans, self._feeder, self._fixed, self._examples = plans, feeder, fixed, examples
        self._plan: _Plan | None = None
        self._inner: FeedbackStream | None = None
        self._held: dict[str, Any] = {}  # the last chunk's inputs, with only the steps held back
        self._steps = 0  # that the states have seen
        self._restored: dict[str, Any] = {}

    @property
    def delay(self) -> int:
        plan = self._plan
        if plan is None:
            values = {**{name: x.zeros() for name, x in self._examples.items()}, **self._fixed}
            self._feeder.check(values, self._plans.code.inputs, shapes=False)
            plan = self._plans.plan(values)
        return max((x.delay for x in plan.pulsed.timings.values()), default=0)

    def run(self, inputs: Mapping[Any, object]) -> dict[str, Any]:
        blobs = {**self._fixed, **self._feeder.blobs(inputs)}
        blobs = {name: as_array(name, x, HOST) for name, x in blobs.items()}
        axes = self._plans.axes
        self._feeder.check(blobs, self._plans.code.inputs, shapes=False)
        for name, axis in axes.items():
            if name in blobs and blobs[name].ndim <= axis:
                raise Error(f"expected {name!r} with an axis {axis}, got {list(blobs[name].shape)}")
        plan = self._plans.plan(blobs)
        if (
            self._held
            and plan.pulsed.program.inputs != self._plans.plan(self._held).pulsed.program.inputs
        ):
            raise Error(
                "expected a chunk like the last, but for its steps; only a reset lets it change"
            )
        pulsed = plan.pulsed
        for name, axis in pulsed.axes.items():
            if name in self._held and self._held[name].shape[axis]:
                blobs[name] = np.concatenate([self._held[name], blobs[name]], axis)
        steps, *others = {blobs[name].shape[axis] for name, axis in pulsed.axes.items()}
        if others:
            raise Error(f"expected equally many steps in {' and '.join(map(repr, pulsed.axes))}")
        count = steps // pulsed.pulse
        outputs = self._advance(plan, blobs, count, ENDLESS)
        self._held = {
            name: np.array(_part(x, pulsed.axes.get(name), count * pulsed.pulse, None))
            for name, x in blobs.items()
        }
        return outputs

    def flush(self) -> dict[str, Any]:
        if not self._held:
            return {}
        plan = self._plans.plan(self._held)
        pulsed, blobs = plan.pulsed, dict(self._held)
        held = next(blobs[name].shape[axis] for name, axis in pulsed.axes.items())
        end, done = self._steps + held, self._steps // pulsed.pulse
        if end % pulsed.unit:
            raise Error(f"the model takes only multiples of {pulsed.unit} steps, and has had {end}")
        sizes = {TIME: end // pulsed.unit}
        lengths = [dims.evaluate(x.length, sizes) for x in pulsed.timings.values()]
        if (
            end
            and any(n > 0 for n in lengths)
            and not all(x.nonzero or x.holds(sizes) for x in pulsed.program.guards)
        ):
            raise Error(f"a sequence of {end} steps is too short for the model")
        needs = [
            -(-(n + x.delay) // x.rate)
            for n, x in zip(lengths, pulsed.timings.values(), strict=True)
        ]
        count = max(pulsed.settling + -(-end // pulsed.pulse), *needs, done + 1) - done
        for name, axis in pulsed.axes.items():
            margins = [
                (0, count * pulsed.pulse - held if i == axis else 0)
                for i in range(blobs[name].ndim)
            ]
            blobs[name] = np.pad(blobs[name], margins)
        outputs = self._advance(plan, blobs, count, end)
        self.reset()
        return outputs

    def _advance(
        self, plan: _Plan, blobs: Mapping[str, Any], count: int, end: int
    ) -> dict[str, Any]:
        pulsed, done = plan.pulsed, self._steps // plan.pulsed.pulse
        inner = (
            self._inner if self._inner and plan is self._plan else FeedbackStream(plan.wiring, {})
        )
        if inner is not self._inner and (
            states := self._inner.snapshot() if self._inner else self._restored
        ):
            inner.restore(states)
        if count == 0:
            return _no_steps(pulsed)
        given = {name: blobs[name] for name in pulsed.program.inputs} | {
            END: np.array(end, np.int64)
        }
        for name, axis in pulsed.axes.items():
            x = _part(blobs[name], axis, 0, count * pulsed.pulse)
            given[name] = x.reshape((*x.shape[:axis], count, pulsed.pulse, *x.shape[axis + 1 :]))
        outputs = inner.run(given)
        self._plan, self._inner, self._restored = plan, inner, {}
        self._steps += count * pulsed.pulse
        for name, (axis, rate, delay, length) in pulsed.timings.items():
            first = done * rate - delay
            stop = dims.evaluate(length, {TIME: end // pulsed.unit}) - first if end else 0
            outputs[name] = _part(outputs[name], axis, max(-first, 0), max(stop, 0))
        return outputs

    def reset(self, rows: ArrayLike | None = None) -> None:
        if rows is not None:
            raise _no_rows()
        self._inner, self._held, self._steps, self._restored = None, {}, 0, {}

    def join(self, count: int = 1) -> None:
        raise _no_rows()

    def leave(self, rows: ArrayLike) -> None:
        raise _no_rows()

    def snapshot(self) -> dict[str, NDArray[Any]]:
        if not self._held:
            return {}
        states = self._inner.snapshot() if self._inner else arrays_of(self._restored)
        held = {_HELD + name: x.copy() for name, x in self._held.items()}
        return {**states, **held, _STEPS: np.array(self._steps, np.int64)}

    def restore(self, snapshot: Mapping[str, ArrayLike]) -> None:
        states = arrays_of(snapshot)
        steps = int(states.pop(_STEPS, np.array(0)).item())
        held = {
            name.removeprefix(_HELD): states.pop(name)
            for name in [*states]
            if name.startswith(_HELD)
        }
        if snapshot:
            is_whole = held.keys() >= {*self._plans.code.inputs}
            types = {name: TensorType(x.dtype, x.shape) for name, x in states.items()}
            if not is_whole or types != (self._plans.plan(held).pulsed.states if steps else {}):
                raise Error("the snapshot is of another model, or of another kind of stream")
        self._inner, self._held, self._steps, self._restored = None, held, steps, states


def _no_steps(pulsed: Pulsed) -> dict[str, Any]:
    """Of each sequence. What sums up the steps comes with the next pulse."""
    nodes = {name: pulsed.program.outputs[name] for name in pulsed.timings}
    return {
        name: np.empty([dim if isinstance(dim, int) else 0 for dim in node.shape], node.dtype)
        for name, node in nodes.items()
    }


def _part(x: Any, axis: int | None, start: int, stop: int | None) -> Any:
    return x if axis is None else x[(*[slice(None)] * axis, slice(start, stop))]


def _no_rows() -> Error:
    return Error(
        "the rows of a stream with time_axes share one clock, so all start and end together"
    )

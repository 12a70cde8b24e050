"""What a Predictor does alike for a net and for an ONNX graph."""

import abc
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from netrt.deploy.feeds import Feeder
from netrt.deploy.model import Model, TensorType
from netrt.deploy.onnx.model import OnnxModel
from netrt.deploy.streaming.feedback import FedBack, Wiring
from netrt.deploy.streaming.stream import Stream
from netrt.devices.device import Device
from netrt.errors import Error, did_you_mean
from netrt.ir.tracing.array_code import ArrayCode
from netrt.runtime.engine import Engine

MOST_ROUTES = 32

Feeds = Mapping[Any, object]
Outputs = tuple[str, ...]

_Shared = TypeVar("_Shared")


class Served(abc.ABC):
    """Where a method's `outputs` are None, they are the model's own."""

    def __init__(
        self,
        inputs: tuple[str, ...],
        outputs: Outputs,
        input_types: Mapping[str, TensorType],
        feeder: Feeder,
        device: Device,
        jit: str,
    ) -> None:
        self.inputs, self.outputs, self.input_types = inputs, outputs, input_types
        self.feeder, self.device, self.jit = feeder, device, jit
        self._shared: dict[Hashable, Any] = {}

    @property
    @abc.abstractmethod
    def model(self) -> Model | OnnxModel: ...

    @abc.abstractmethod
    def run(self, inputs: Feeds, outputs: Outputs | None) -> dict[str, Any]: ...

    @abc.abstractmethod
    def prepare(self, examples: Sequence[Feeds]) -> None: ...

    @abc.abstractmethod
    def code(self, outputs: Outputs) -> ArrayCode: ...

    @abc.abstractmethod
    def loop_stream(self, fixed: Mapping[str, Any], outputs: Outputs | None) -> Stream:
        """One that finds the states by itself."""

    @abc.abstractmethod
    def batch_axis(self, state: str) -> int | None: ...

    def shared(self, key: Hashable, make: Callable[[], _Shared]) -> _Shared:
        """Of threads that make it at once, all get the first one's."""
        shared = self._shared
        if key not in shared:
            if len(shared) >= MOST_ROUTES:
                shared = self._shared = {}
            shared.setdefault(key, make())
        found: _Shared = shared[key]
        return found

    def engine(self, outputs: Outputs) -> Engine:
        return self.shared(outputs, lambda: Engine(self.code(outputs), self.device, self.jit))

    def wiring(self, states: Mapping[str, str], outputs: Outputs | None) -> Wiring:
        def make() -> Wiring:
            for output, name in states.items():
                if name in self.outputs and output in self.inputs:
                    raise Error(
                        f"expected the states as {{output: input}}: {{{name!r}: {output!r}}}"
                    )
                self.expect_input(name)
            if len({*states.values()}) < len(states):
                raise Error("expected one output for each state")
            wanted = outputs or tuple(name for name in self.outputs if name not in states)
            needed = dict.fromkeys([*wanted, *states])
            engine = self.engine(self.outputs if needed.keys() == {*self.outputs} else (*needed,))
            fed = {
                name: FedBack(output, self.input_types.get(name), self.batch_axis(name))
                for output, name in states.items()
                if name in engine.inputs
            }
            return Wiring(engine, self.feeder, fed, wanted)

        return self.shared(("states", *states.items(), outputs), make)

    def time_stream(
        self, axes: Mapping[str, int], fixed: Mapping[str, Any], outputs: Outputs | None
    ) -> Stream:
        from netrt.deploy.streaming.time_stream import TimePlans, TimeStream

        axes, wanted = self.time_axes(axes), outputs or self.outputs
        plans = self.shared(
            ("time", *axes.items(), wanted),
            lambda: TimePlans(self.code(wanted), axes, self.device, self.jit),
        )
        return TimeStream(plans, self.feeder, fixed, self.input_types)

    def time_axes(self, given: Mapping[str, int]) -> dict[str, int]:
        """Checked, and counted from the first."""
        axes = {}
        for name, axis in given.items():
            self.expect_input(name)
            ndim = len(self.input_types[name].shape) if name in self.input_types else 0
            if not isinstance(axis, int) or axis < -ndim or (ndim and axis >= ndim):
                raise Error(f"expected an axis of {name!r} as its time axis, got {axis!r}")
            axes[name] = axis + ndim if axis < 0 else axis
        return axes

    def expect_input(self, name: str) -> None:
        if name not in self.inputs:
            raise Error(f"the model has no input {name!r}{did_you_mean(name, self.inputs)}")

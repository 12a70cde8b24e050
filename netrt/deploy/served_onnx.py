"""Serving an ONNX graph."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from netrt.deploy.feeds import Feeder, kind_of, unshared
from netrt.deploy.onnx.model import Declared, OnnxModel
from netrt.deploy.served import Feeds, Outputs, Served
from netrt.deploy.streaming.stream import Stream
from netrt.devices.device import Device
from netrt.errors import Error
from netrt.ir.tracing.array_code import ArrayCode
from netrt.picking import picker
from netrt.runtime import profiling

_MOST_SHORTCUTS = 64


class ServedOnnx(Served):
    def __init__(self, model: OnnxModel, device: Device, jit: str) -> None:
        model.check()
        _ = device.arrays  # which raises for a GPU that is not there
        feeder = Feeder(
            dict.fromkeys(model.inputs, device),
            {name: kind.dtype for name, kind in model.input_types.items()},
            check_shape=functools.partial(_check_shape, model.declared),
        )
        super().__init__(model.inputs, model.outputs, model.input_types, feeder, device, jit)
        self._model = model
        self._shortcuts: dict[Hashable, Callable[[Any], Sequence[Any] | None] | None] = {}

    @property
    def model(self) -> OnnxModel:
        return self._model

    def run(self, inputs: Feeds, outputs: Outputs | None) -> dict[str, Any]:
        blobs: Feeds = inputs
        if outputs is None and not profiling.ACTIVE.get():
            if (shortcut := self._shortcuts.get(kind_of(inputs))) is None:
                shortcut = self._shortcut(blobs := self.feeder.blobs(inputs))
            if shortcut and (results := shortcut(blobs)) is not None:
                return dict(zip(self.outputs, results))  # noqa: B905 (a keyword slows zip down)
        names, blobs = self.outputs if outputs is None else outputs, self.feeder.blobs(blobs)
        if not names:
            return {}
        engine = self.engine(names)
        self.feeder.check(blobs, engine.inputs)
        results = engine.run(blobs)
        for name, y in zip(names, results, strict=True):
            if isinstance(y, tuple):
                raise Error(f"{name!r} is a sequence, and netrt gives only tensors")
        return self.feeder.outputs(names, unshared(names, results), inputs)

    def _shortcut(self, blobs: Mapping[str, Any]) -> Callable[[Any], Sequence[Any] | None] | None:
        if (kind := kind_of(blobs)) in self._shortcuts:
            return self._shortcuts[kind]
        engine = self.engine(self.outputs)
        self.feeder.check(blobs, engine.inputs)
        frozen = engine.frozen_for(blobs)
        run = frozen.shortcut({name: blobs[name] for name in engine.inputs}) if frozen else None
        if len(self._shortcuts) >= _MOST_SHORTCUTS:
            self._shortcuts = {}
        pick = picker(engine.inputs)  # type: ignore[arg-type]
        self._shortcuts[kind] = found = (lambda feeds: run(pick(feeds))) if run else None
        return found

    def prepare(self, examples: Sequence[Feeds]) -> None:
        """The largest comes last: a dynamic axis needs an example that is longer than 1."""
        for blobs in sorted(map(self.feeder.blobs, examples), key=_elements):
            self.run(blobs, None)

    def code(self, outputs: Outputs) -> ArrayCode:
        return self.model.code(outputs)

    def batch_axis(self, state: str) -> int | None:
        shape = self.model.declared[state].shape or ()
        return next((axis for axis, dim in enumerate(shape) if isinstance(dim, str)), None)

    def loop_stream(self, fixed: Mapping[str, Any], outputs: Outputs | None) -> Stream:
        from netrt.deploy.onnx.states import likely_states, output_types

        pairs = likely_states(self.model, output_types(self.model, fixed))
        raise Error(
            f"an ONNX file does not say how it streams: pass states={pairs or '{output: input}'} "
            "if it takes one chunk, or time_axes={input: axis} if it takes a whole sequence"
        )


def _elements(blobs: Mapping[str, Any]) -> int:
    return sum(getattr(x, "size", 0) for x in blobs.values())


def _check_shape(declared: Mapping[str, Declared], name: str, x: Any) -> None:
    if not declared[name].admits(x.shape):
        raise Error(f"expected the input {name!r} as {declared[name]}, got {list(x.shape)}")

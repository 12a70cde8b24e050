"""A loop as a function of tensors that autograd can differentiate."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from netrt.devices.device import Device
from netrt.errors import Error
from netrt.ir.autodiff import differentiate
from netrt.ir.dims import Dim, Dims, evaluate, symbol
from netrt.ir.program import Program
from netrt.operators.control.programs import net_of
from netrt.runtime.function import NetFunction
from netrt.torch.loop import Passage, build_loop
from netrt.torch.replay.blocks import ProgramCall
from netrt.torch.replay.listener import current_recorder, opaque, unobserved
from netrt.torch.sizes import Sizes, evaluated
from netrt.torch.tensors import (
    as_tensor,
    check_plain,
    device_for,
    on_current_stream,
    to_array,
    to_tensors,
    working_type,
)
from netrt.torch.trace import Shapes, StepTrace

# From this length on, the mode "auto" does not first wait to see whether the layer is called again.
_STEPS_TO_COMPILE = 16


class LoopFunction:
    """The programs of one trace: for inference, and once they are needed, for training."""

    def __init__(
        self, step: StepTrace, layout: Passage, sizes: Sizes, jit: str | None, device: Device
    ) -> None:
        self.step, self._layout, self._sizes = step, layout, sizes
        self._jit, self._device = jit, device
        self._program, self._noises = build_loop(step, layout, sizes)
        self._inference = self._function(self._program)
        self._trainings: dict[tuple[str, ...], _Training] = {}

    def holds_for(self, shapes: Shapes) -> bool:
        sizes = self.step.sizes_for(shapes)
        return sizes is not None and self._symbols(sizes, steps=1) is not None

    def __call__(
        self, arguments: Sequence[Tensor], tensors: Mapping[str, Tensor], shapes: Shapes
    ) -> Sequence[Tensor]:
        """The outputs and the final states, from the sequences, the states and the controls."""
        x = arguments[0]
        steps = x.shape[int(self._layout.batch_first)]
        inputs = [*arguments, *self.step.operand_values(tensors, x.device)]
        inputs += self._drawn(x, shapes, steps) if self._noises else ()
        named = dict(zip(self._program.inputs, inputs, strict=True))
        for name, tensor in named.items():
            check_plain(name, tensor)
            if tensor.device != x.device:
                raise Error(f"expected {name!r} on {x.device}, like x, got {tensor.device}")
        inputs = [tensor.to(working_type(tensor.dtype)) for tensor in inputs]
        if recorder := current_recorder():  # `compile` takes the program in
            call = ProgramCall(
                self._for_training if torch.is_grad_enabled() else self._program, self._run
            )
            run = unobserved()(lambda: self._run(*inputs))
            return opaque(recorder, call, inputs, run, torch.is_grad_enabled())  # type: ignore[no-any-return]
        return self._run(*inputs)

    @functools.cached_property
    def _for_training(self) -> Program:
        if not self._layout.controls:
            return self._program
        with unobserved():
            return build_loop(self.step, self._layout, self._sizes, for_training=True).program

    def _run(self, *inputs: Tensor) -> Sequence[Tensor]:
        named = dict(zip(self._program.inputs, inputs, strict=True))
        steps = inputs[0].shape[int(self._layout.batch_first)]
        wrt = tuple(name for name, tensor in named.items() if tensor.requires_grad)
        if wrt and torch.is_grad_enabled():
            return _Differentiable.apply(self._training(wrt), steps, *inputs)  # type: ignore[no-any-return, no-untyped-call]
        with on_current_stream(self._device):
            blobs = dict(zip(named, map(to_array, inputs), strict=True))
            return to_tensors(_run(self._inference, blobs, steps), blobs.values())

    def _function(self, program: Program) -> NetFunction:
        return NetFunction(
            net_of(program, "recurrent"), [*program.outputs], self._jit, self._device
        )

    def _training(self, wrt: tuple[str, ...]) -> "_Training":
        if wrt not in self._trainings:
            program = self._for_training
            floats = [name for name, y in program.outputs.items() if y.dtype.kind == "f"]
            forward, backward, saved, cotangents = differentiate(program, wrt, floats)
            self._trainings[wrt] = _Training(
                [*program.inputs],
                [*program.outputs],
                saved,
                cotangents,
                self._function(forward),
                self._function(backward) if backward.outputs else None,
            )
        return self._trainings[wrt]

    def _symbols(self, sizes: Sizes, steps: int) -> dict[str, int] | None:
        """The program's own, for these sizes of the step's."""
        program = self._program
        pairs: list[tuple[Dim, int]] = []
        for name, shape in (self.step.declared | self.step.operand_shapes).items():
            if name in program.inputs:
                actual = [evaluated(size, sizes) for size in shape]
                if name in self.step.sequences:
                    actual.insert(int(self._layout.batch_first), steps)
                pairs += zip(program.inputs[name].shape, actual, strict=True)
        found = {name: dict(pairs)[symbol(name)] for name in program.symbols}
        fits = all(evaluate(dim, found) == size for dim, size in pairs)
        holds = 0 in found.values() or all(guard.holds(found) for guard in program.guards)
        return found if fits and holds else None

    def _drawn(self, x: Tensor, shapes: Shapes, steps: int) -> list[Tensor]:
        """Step by step, so that the generator is used as a loop in Python would use it."""
        symbols = self._symbols(self.step.sizes_for(shapes) or {}, steps) or {}

        def sized(shape: Dims) -> list[int]:
            return [evaluate(dim, symbols) for dim in shape]

        noises = self._noises.items()
        drawn = [
            x.new_empty(sized(self._program.inputs[n].shape), dtype=z.dtype) for n, z in noises
        ]
        for at_step in zip(*(sequence.unbind() for sequence in drawn), strict=True):
            for (_, noise), row in zip(noises, at_step, strict=True):
                noise.fill(row)
        return drawn


def _run(function: NetFunction, blobs: Mapping[str, Any], steps: int) -> list[Any]:
    if steps >= _STEPS_TO_COMPILE:
        function.expect_many_calls()
    return function(blobs)


class _Training(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    saved: list[str]  # further outputs of `forward`
    cotangents: dict[str, str]
    forward: NetFunction
    backward: NetFunction | None


class _Differentiable(torch.autograd.Function):
    """All that it keeps is saved as tensors, so that checkpointing and offloading see it."""

    @staticmethod
    def forward(ctx: Any, training: _Training, steps: int, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.training, ctx.steps, ctx.device = training, steps, device_for(inputs[0])
        with on_current_stream(ctx.device):
            blobs = dict(zip(training.inputs, map(to_array, inputs), strict=True))
            values, count = _run(training.forward, blobs, steps), len(training.outputs)
            ctx.save_for_backward(*inputs, *map(as_tensor, values[count:]))
            return tuple(to_tensors(values[:count], [*blobs.values(), *values[count:]]))

    @staticmethod
    def backward(ctx: Any, *arriving: Tensor) -> tuple[Tensor | None, ...]:
        training: _Training = ctx.training
        tensors = dict(zip([*training.inputs, *training.saved], ctx.saved_tensors, strict=True))
        if torch.is_grad_enabled():
            raise Error("Recurrent has no second derivatives, so create_graph=True cannot be used")
        for name, gradient in zip(training.outputs, arriving, strict=True):
            if name in training.cotangents:
                tensors[training.cotangents[name]] = dense = gradient.to_dense()
                check_plain(f"{name}_grad", dense)
        gradients = {}
        if training.backward:
            with on_current_stream(ctx.device):
                blobs = {name: to_array(tensor) for name, tensor in tensors.items()}
                results = to_tensors(_run(training.backward, blobs, ctx.steps), blobs.values())
            gradients = dict(zip(training.backward.outputs, results, strict=True))
        return None, None, *map(gradients.get, training.inputs)

"""A loop as a function of tensors that autograd can differentiate."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from netrt.devices.device import Device
from netrt.errors import Error
from netrt.graph import rewrite
from netrt.graph.blobs import BlobReference
from netrt.graph.net import Net
from netrt.graph.scope import EmptyDeviceScope, EmptyNameScope
from netrt.operators.pytree import flatten
from netrt.proto import NetDef
from netrt.runtime.function import Function
from netrt.torch.builder import evaluated
from netrt.torch.internals import backward_retains_graph
from netrt.torch.loop import Layout, build_loop, state_names
from netrt.torch.tensors import check_plain, to_array, to_tensors, working_type
from netrt.torch.trace import Trace

# From this length on, the mode "auto" does not first wait to see whether the layer is called again.
_STEPS_TO_COMPILE = 16


class Program:
    """The nets of one trace: for inference, and once they are needed, for training."""

    def __init__(self, step: Trace, layout: Layout, jit: str | None, device: Device) -> None:
        self.step, self.layout, self._jit, self._device = step, layout, jit, device
        self.loop = build_loop(step, layout, forward_only=True)
        supplies = self.loop.supplies
        self._names = [
            *("x", *state_names(len(step.states)), *layout.controls),
            *(*step.operands, *supplies.noises),
        ]
        self._constants = {n: device.arrays.from_host(x) for n, x in supplies.constants.items()}
        self._inference = self.function(self.loop.net, self.loop.outputs)

    def __call__(
        self, arguments: Sequence[Tensor], tensors: Mapping[str, Tensor]
    ) -> Sequence[Tensor]:
        """The output and the final states. The arguments are x, the states and the controls."""
        x = arguments[0]
        inputs = [*arguments, *self.step.operand_values(tensors, x.device), *self._noises(x)]
        for name, tensor in zip(self._names, inputs, strict=True):
            check_plain(name, tensor)
            if tensor.device != x.device:
                raise Error(f"expected {name!r} on {x.device}, like x, got {tensor.device}")
        inputs = [tensor.to(working_type(tensor.dtype)) for tensor in inputs]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
            return _Differentiable.apply(self, *inputs)  # type: ignore[no-any-return, no-untyped-call]
        blobs = self.blobs(inputs)
        return to_tensors(self.run(self._inference, blobs), blobs.values())

    def holds_for(self, rows: int) -> bool:
        return self.step.holds_for(rows)

    def function(self, net: NetDef, outputs: Sequence[str]) -> Function:
        return Function(net, outputs, self._jit, self._device)

    def run(self, function: Function, blobs: Mapping[str, Any]) -> list[Any]:
        if blobs["x"].shape[int(self.layout.batch_first)] >= _STEPS_TO_COMPILE:
            function.expect_many_calls()
        return function(blobs)

    def blobs(self, inputs: Sequence[Tensor]) -> dict[str, Any]:
        return self._constants | dict(zip(self._names, map(to_array, inputs), strict=True))

    @cached_property
    def training(self) -> "_Training":
        return _Training(self, self._names)

    def _noises(self, x: Tensor) -> list[Tensor]:
        """Drawn step by step, so that the generator is used as a loop in Python would use it."""
        noises = self.loop.supplies.noises.values()
        steps, rows = (x.shape[axis ^ self.layout.batch_first] for axis in (0, 1))
        drawn = [
            x.new_empty([steps, *(evaluated(n, rows) for n in noise.shape)], dtype=noise.dtype)
            for noise in noises
        ]
        for at_step in zip(*(sequence.unbind() for sequence in drawn), strict=True):
            for noise, row in zip(noises, at_step, strict=True):
                noise.fill(row)
        return drawn


class _Training:
    """The forward net, and a backward net for each set of inputs that want a gradient."""

    def __init__(self, program: Program, inputs: list[str]) -> None:
        self._program, self._inputs = program, inputs
        loop = build_loop(program.step, program.layout, forward_only=False)
        examples = [node.meta["val"] for node in (program.step.results[0], *program.step.states)]
        self.seeds = {
            index: f"{name}_grad"
            for index, (name, example) in enumerate(zip(loop.outputs, examples, strict=True))
            if example.is_floating_point()
        }
        whole = Net(loop.net)
        with EmptyNameScope(), EmptyDeviceScope():
            seeds = {loop.outputs[index]: BlobReference(n) for index, n in self.seeds.items()}
            gradients = whole.AddGradientOperators(seeds) if seeds else {}
        self._gradients = {name: str(gradients[name]) for name in inputs if name in gradients}
        self._backward = rewrite.clone(loop.net, whole.Proto().op[len(loop.net.op) :])
        written = {name for op in loop.net.op for name in op.output}
        self.kept = [name for name in rewrite.free_blobs(self._backward.op) if name in written]
        self.forward = program.function(loop.net, [*loop.outputs, *self.kept])
        self._functions: dict[tuple[str, ...], Function] = {}

    def backward(self, blobs: dict[str, Any], needed: Sequence[bool]) -> list[Tensor | None]:
        pairs = zip(self._inputs, needed, strict=True)
        wanted = tuple(name for name, is_needed in pairs if is_needed and name in self._gradients)
        if wanted not in self._functions:
            outputs = [self._gradients[name] for name in wanted]
            net = rewrite.prune(self._backward, [], outputs)
            self._functions[wanted] = self._program.function(net, outputs)
        arrays = self._program.run(self._functions[wanted], blobs)
        tensors = to_tensors(arrays, flatten(list(blobs.values())))
        gradients = dict(zip(wanted, tensors, strict=True))
        return [gradients.get(name) for name in self._inputs]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: Program, *inputs: Tensor) -> tuple[Tensor, ...]:
        training, count = program.training, len(program.loop.outputs)
        blobs = program.blobs(inputs)
        values = program.run(training.forward, blobs)
        ctx.training = training
        ctx.blobs = blobs | dict(zip(training.kept, values[count:], strict=True))
        ctx.save_for_backward(*inputs)
        return tuple(to_tensors(values[:count], flatten(list(ctx.blobs.values()))))

    @staticmethod
    def backward(ctx: Any, *arriving: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # raises if an input has changed, or if the graph has been freed
        if torch.is_grad_enabled():
            raise Error("Recurrent has no second derivatives, so create_graph=True cannot be used")
        arriving = tuple(gradient.to_dense() for gradient in arriving)
        for index, name in ctx.training.seeds.items():
            check_plain(name, arriving[index])
        seeds = {name: to_array(arriving[index]) for index, name in ctx.training.seeds.items()}
        gradients = ctx.training.backward(ctx.blobs | seeds, ctx.needs_input_grad[1:])
        if not backward_retains_graph():
            del ctx.blobs  # else they would live as long as the loss does
        return None, *gradients

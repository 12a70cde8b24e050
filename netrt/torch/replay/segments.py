"""Some of a call's nodes as one native function, which autograd can differentiate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from netrt.devices.device import Device
from netrt.ir.dims import evaluate
from netrt.torch.replay.blocks import Block, Loop, Operand
from netrt.torch.replay.kernels import Kernel, Sizes
from netrt.torch.replay.lowering import Draws, Noise
from netrt.torch.tensors import (
    as_tensor,
    on_current_stream,
    to_array,
    to_tensors,
    torch_type,
    working_type,
)

# Autograd does not connect their results with their operands.
_DISCONNECTED = (
    "aten.new_",
    "aten.zeros_like",
    "aten.ones_like",
    "aten.empty_like",
    "aten.full_like",
    "aten.rand",
)

States = Mapping[torch.Generator, Tensor]


class Segment:
    """`in_pytorch` computes the same, for second derivatives."""

    def __init__(
        self,
        block: Block,
        kernel: Kernel,
        sizes: Sizes,
        in_pytorch: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    ) -> None:
        self.block, self.kernel, self.sizes, self.in_pytorch = block, kernel, sizes, in_pytorch
        self.reach = _reach(block, [1 << at for at in range(len(block.inputs))])
        self.generators = generators_of(block, kernel.device)
        self._names = [f"x{at}" for at in range(len(block.inputs))]
        self._types = [y.whole[1] for y in block.outputs]
        arrays = kernel.device.arrays
        self._symbols = {name: arrays.full((n, 0), 0, np.uint8) for name, n in sizes}

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        with on_current_stream(self.kernel.device):
            return self._run(inputs)

    def _run(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        wanted = sum(x.requires_grad << at for at, x in enumerate(inputs)) * torch.is_grad_enabled()
        reach = [mask & wanted for mask in self.reach]
        if not any(reach):
            arrays = self.arrays(inputs, self.drawn())
            return self.tensors(self.kernel.inference(arrays, self.sizes), arrays)
        # An input that no gradient reaches may have a graph that has been freed.
        wrt = _places(reach)
        given = [
            x.detach() if wanted >> at & 1 and at not in wrt else x for at, x in enumerate(inputs)
        ]
        return _Differentiable.apply(self, reach, *given)  # type: ignore[no-any-return, no-untyped-call]

    def arrays(self, inputs: Sequence[Tensor], more: Mapping[str, Tensor]) -> dict[str, Any]:
        named = (*zip(self._names, inputs, strict=True), *more.items())
        return {
            name: to_array(x if x.dtype is working_type(x.dtype) else x.float())
            for name, x in named
        } | self._symbols

    def tensors(self, results: Sequence[Any], arrays: Mapping[str, Any]) -> list[Tensor]:
        count = len(self._types)
        tensors = to_tensors(results[:count], [*arrays.values(), *results[count:]])
        return [
            y if y.dtype is dtype else y.to(dtype)
            for y, dtype in zip(tensors, self._types, strict=True)
        ]

    def drawn(self) -> dict[str, Tensor]:
        """The noises, in the order in which the call drew them."""
        if not self.kernel.draws:
            return {}
        sizes, types = dict(self.sizes), self.kernel.program.inputs
        noises = {
            x.name: torch.empty(
                [evaluate(n, sizes) for n in shape], dtype=torch_type(dtype), device="cpu"
            )
            for x in _noises(self.kernel.draws)
            for shape, dtype in [types[x.name]]
        }
        _draw(self.kernel.draws, noises)
        return noises


def _noises(draws: Draws) -> Iterator[Noise]:
    for each in draws:
        yield from [each] if isinstance(each, Noise) else _noises(each)


def _draw(draws: Draws, noises: Mapping[str, Tensor]) -> None:
    for each in draws:
        if isinstance(each, Noise):
            each.fill(noises[each.name].permute(each.order) if each.order else noises[each.name])
        else:
            names = [x.name for x in _noises(each)]
            for rows in zip(*(noises[name].unbind() for name in names), strict=True):
                _draw(each, dict(zip(names, rows, strict=True)))


class _Differentiable(torch.autograd.Function):
    """All that it keeps is saved as tensors, so that checkpointing and offloading see it.

    It expects gradients for the outputs that last had some. Any others cost a second forward pass.
    """

    @staticmethod
    def forward(
        ctx: Any, segment: Segment, reach: list[int], *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        kernel = segment.kernel
        of = tuple(at for at in kernel.last_used or range(len(reach)) if reach[at])
        ctx.segment, ctx.reach, ctx.states = segment, reach, states_of(segment.generators)
        ctx.training = kernel.training(_places([reach[at] for at in of]), of)
        noises = segment.drawn()
        results = ctx.training.forward(arrays := segment.arrays(inputs, noises), segment.sizes)
        outputs, ctx.names = segment.tensors(results, arrays), [*noises, *ctx.training.vjp.saved]
        ctx.save_for_backward(*inputs, *noises.values(), *map(as_tensor, results[len(outputs) :]))
        ctx.mark_non_differentiable(
            *(y for y, mask in zip(outputs, reach, strict=True) if not mask)
        )
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *arriving: Tensor | None) -> tuple[Tensor | None, ...]:
        with on_current_stream(ctx.segment.kernel.device):
            return _Differentiable.gradients(ctx, arriving)

    @staticmethod
    def gradients(ctx: Any, arriving: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
        segment, count, saved = ctx.segment, len(ctx.segment.block.inputs), ctx.saved_tensors
        given = {
            at: g.to_dense() for at, g in enumerate(arriving) if g is not None and ctx.reach[at]
        }
        inputs, wrt = saved[:count], _places([ctx.reach[at] for at in given])
        if not given:
            found: Mapping[int, Tensor | None] = {}
        elif torch.is_grad_enabled():
            found = _with_graph(segment, inputs, wrt, given, ctx.states)
        else:
            training = segment.kernel.training(wrt, of := tuple(given))
            more = dict(zip(ctx.names, saved[count:], strict=True))
            more |= {training.vjp.cotangents[f"y{at}"]: g for at, g in given.items()}
            arrays = segment.arrays(inputs, more)
            if training is not ctx.training:
                segment.kernel.last_used = of
                again = training.forward(arrays, segment.sizes)[len(arriving) :]
                arrays |= zip(training.vjp.saved, again, strict=True)
            names = training.vjp.backward.outputs
            results = (
                to_tensors(training.backward(arrays, segment.sizes), arrays.values())
                if names
                else ()
            )
            named = dict(zip(names, results, strict=True))
            found = {
                at: named[f"x{at}"] if f"x{at}" in named else torch.zeros_like(inputs[at])
                for at in wrt
            }
        return None, None, *map(found.get, range(count))


def _with_graph(
    segment: Segment,
    inputs: Sequence[Tensor],
    wrt: Sequence[int],
    given: Mapping[int, Tensor],
    states: States,
) -> dict[int, Tensor | None]:
    views = [x.view_as(x) for x in inputs]  # since one input may have been made of another
    with restored(states):
        outputs = segment.in_pytorch(views)
    ys, xs = [outputs[at] for at in given], [views[at] for at in wrt]
    found = torch.autograd.grad(ys, xs, [*given.values()], create_graph=True, allow_unused=True)
    return dict(zip(wrt, found, strict=True))


def generators_of(block: Block, device: Device) -> list[torch.Generator]:
    def default() -> torch.Generator:
        gpu = device.gpu
        return torch.default_generator if gpu is None else torch.cuda.default_generators[gpu]

    random = (dict(x.keywords) for x in block.walk() if x.layout is not None)
    return [*dict.fromkeys(each.get("generator") or default() for each in random)]


def states_of(generators: Sequence[torch.Generator]) -> States:
    return {generator: generator.get_state() for generator in generators}


def set_states(states: States) -> None:
    for generator, state in states.items():
        generator.set_state(state)


@contextmanager
def restored(states: States) -> Iterator[None]:
    now = states_of([*states])
    set_states(states)
    try:
        yield
    finally:
        set_states(now)


def _places(masks: Sequence[int]) -> tuple[int, ...]:
    every = _union(masks)
    return tuple(at for at in range(every.bit_length()) if every >> at & 1)


def _union(masks: Sequence[int]) -> int:
    every = 0
    for mask in masks:
        every |= mask
    return every


def _reach(block: Block, inputs: Sequence[int]) -> list[int]:
    """For each output, the bits of the inputs that autograd would connect it with."""
    masks = {node: [mask] for node, mask in zip(block.inputs, inputs, strict=True)}

    def of(x: Operand) -> int:
        is_cut = not x.whole[1].is_floating_point or any(view.kind == "detach" for view in x.views)
        return 0 if is_cut else masks[x.node][x.result]

    for node in block.nodes:
        given = [*map(of, node.operands)]
        if type(node.op) is not Loop:
            masks[node] = [0 if node.name.startswith(_DISCONNECTED) else _union(given)] * len(
                node.types
            )
            continue
        body, _, carries, *_ = node.op
        while True:
            results = _reach(body, given)
            carried = [a | b for a, b in zip(given[:carries], results, strict=False)]
            if carried == given[:carries]:
                break
            given[:carries] = carried
        masks[node] = results[carries:]
    return [*map(of, block.outputs)]

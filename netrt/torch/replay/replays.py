"""Repeating a recorded call on other tensors."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from netrt.devices.device import HOST
from netrt.torch import internals
from netrt.torch.replay.blocks import Unreplayable
from netrt.torch.replay.kernels import CheckFailed, Kernels
from netrt.torch.replay.recording import Script
from netrt.torch.replay.segments import generators_of, set_states, states_of
from netrt.torch.replay.stages import Plan
from netrt.torch.replay.views import applied
from netrt.torch.tensors import device_for


class Replay:
    """`objects` are those of a call's state. It keeps none of them."""

    def __init__(
        self, script: Script, objects: Sequence[Any], kernels: Kernels, whole: bool
    ) -> None:
        self.script, inputs = (
            script,
            [objects[x] if isinstance(x, int) else x for x in script.inputs],
        )
        named = (
            value
            for node in script.block.walk()
            for key, value in node.keywords
            if key == "device" and value
        )
        if {x.type for x in (*(x.device for x in inputs), *named)} - {"cpu"}:
            raise Unreplayable("it has tensors that are not on the CPU")
        may_vary = [not isinstance(x, nn.Parameter) for x in inputs]
        self.plan = Plan(
            script.block, kernels, device_for(inputs[0]) if inputs else HOST, may_vary, whole
        )
        self._generators = generators_of(script.block)

    def __call__(self, objects: Sequence[Any]) -> Any:
        """If it raises, nothing has changed."""
        _, places, writes, detached, results, outcome = self.script
        inputs = [objects[x] if isinstance(x, int) else x for x in places]
        if writes:
            _check_apart(
                [objects[at] for at in writes],
                [objects[at] for at in places if isinstance(at, int)],
            )
            # Autograd may keep an input, and would refuse it once it has been written to.
            inputs = [
                x.clone() if isinstance(at, int) and at in writes else x
                for at, x in zip(places, inputs, strict=True)
            ]
        states, casts = states_of(self._generators), torch.is_autocast_enabled("cpu")
        try:
            with torch.autocast("cpu", enabled=False) if casts else contextlib.nullcontext():
                outputs = self.plan(inputs)
            if (
                any(
                    x.is_output and x.requires_grad and not outputs[x.place].requires_grad
                    for x in results
                )
                and torch.is_grad_enabled()
            ):
                raise CheckFailed(lambda: "a result would lose its gradient")
        except Exception:
            set_states(states)
            raise
        for place in detached:
            objects[place].detach_()
        for place, output in writes.items():
            x, y = objects[place], outputs[output]
            (x if x.requires_grad or y.requires_grad else x.data).copy_(y)
        tensors = []
        for is_output, place, views, requires_grad in results:
            y = functools.reduce(
                lambda x, view: applied(view, x), views, (outputs if is_output else objects)[place]
            )
            tensors.append(y.detach() if y.requires_grad and not requires_grad else y)
        return outcome.repeat(objects, tensors)


def _check_apart(written: Sequence[Tensor], read: Sequence[Tensor]) -> None:
    owners: dict[int, Tensor] = {}
    for x in written:
        if owners.setdefault(internals.address_of(x), x) is not x:
            break
    else:
        if all(owners.get(internals.address_of(x), x) is x for x in read):
            return
    raise CheckFailed(lambda: "it writes to a tensor that shares its memory with another")

"""Repeating a recorded call on other tensors."""

import functools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from netrt.devices.device import HOST, Device
from netrt.errors import Error
from netrt.torch import internals
from netrt.torch.replay.blocks import Block, Unreplayable
from netrt.torch.replay.kernels import CheckFailed, Kernels
from netrt.torch.replay.recording import Script
from netrt.torch.replay.segments import generators_of, set_states, states_of
from netrt.torch.replay.stages import Plan
from netrt.torch.replay.views import applied
from netrt.torch.tensors import device_named


class Replay:
    """`objects` are those of a call's state. It keeps none of them."""

    def __init__(
        self, script: Script, objects: Sequence[Any], kernels: Kernels, whole: bool
    ) -> None:
        self.script = script
        inputs = [objects[x] if isinstance(x, int) else x for x in script.inputs]
        device = _device_of(script.block, inputs)
        may_vary = [not isinstance(x, nn.Parameter) for x in inputs]
        self.plan = Plan(script.block, kernels, device, may_vary, whole)
        self._generators = generators_of(script.block, device)
        self._device_type = "cpu" if device == HOST else "cuda"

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
        states, casts = states_of(self._generators), torch.is_autocast_enabled(self._device_type)
        try:
            with torch.autocast(self._device_type, enabled=False) if casts else nullcontext():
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


def _device_of(block: Block, inputs: Sequence[Tensor]) -> Device:
    """The one on which the call keeps all its tensors."""
    named = (value for x in block.walk() for key, value in x.keywords if key == "device" and value)
    try:
        devices = {*map(device_named, {*named, *(x.device for x in inputs)})}
        if len(devices) > 1:
            raise Error(f"it has tensors on {' and '.join(sorted(map(str, devices)))}")
        device = devices.pop() if devices else HOST
        device.arrays  # noqa: B018 (it raises if CuPy is missing)
    except Error as error:
        raise Unreplayable(str(error)) from None
    return device


def _check_apart(written: Sequence[Tensor], read: Sequence[Tensor]) -> None:
    owners: dict[int, Tensor] = {}
    for x in written:
        if owners.setdefault(internals.address_of(x), x) is not x:
            break
    else:
        if all(owners.get(internals.address_of(x), x) is x for x in read):
            return
    raise CheckFailed(lambda: "it writes to a tensor that shares its memory with another")

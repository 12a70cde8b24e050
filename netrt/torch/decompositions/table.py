"""PyTorch's own decompositions, less those of operations that have a rule."""

from collections.abc import Callable
from typing import Any

import torch

from netrt.torch.aten import RULES
from netrt.torch.internals import core_aten_decompositions, get_decompositions

aten = torch.ops.aten

_FURTHER = ("glu", "lerp", "addcmul", "addcdiv", "addmv", "baddbmm", "roll", "norm")

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    op: rule
    for op, rule in {
        **core_aten_decompositions(),
        **get_decompositions([getattr(aten, name) for name in _FURTHER]),
    }.items()
    if op.overloadpacket.__name__ not in RULES and op.__name__ not in RULES
}


def decomposes(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A name is an operation with all its overloads, or one overload, as in "max.dim"."""

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        for name in names:
            base, _, overload = name.partition(".")
            packet = getattr(aten, base)
            for each in [overload] if overload else packet.overloads():
                DECOMPOSITIONS[getattr(packet, each)] = rule
        return rule

    return register

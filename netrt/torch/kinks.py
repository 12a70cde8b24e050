"""Derivatives at kinks. PyTorch's versions differ there, so netrt asks the installed one.

For example, `clamp` at a bound has the slope 1 before 2.14. From then on it has 0, or 1/2 if the
bound is a tensor.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from netrt.torch.probes import in_default_modes


@cache
def slope(
    function: Callable[..., Tensor], *point: float | None, tensors: bool = False, along: int = 0
) -> float:
    """The derivative by the operand `along`. The first is a tensor, and with `tensors` all are."""

    def measure() -> float:
        operands = [
            torch.tensor([x], dtype=torch.float64, requires_grad=True)
            if x is not None and (tensors or index == 0)
            else x
            for index, x in enumerate(point)
        ]
        return torch.autograd.grad(function(*operands), operands[along])[0].item()  # type: ignore[arg-type]

    return in_default_modes(measure)

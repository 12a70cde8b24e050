"""Functions of single elements that have kinks, with the installed PyTorch's gradient there."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import hardswish

from netrt.torch import kinks
from netrt.torch.decompositions.table import aten, decomposes


def _mixed(x: Tensor, y: Any, share: float = 0.5) -> Any:
    """Of two equal values, x gets this share of the gradient. A NaN in either comes through."""
    return share * x + (1 - share) * y if torch.result_type(x, y).is_floating_point else x


def _bounded(x: Tensor, bound: Any, is_lower: bool, share: float) -> Tensor:
    """At the bound, x gets this share of the gradient."""
    if share == 0:
        return torch.where(x <= bound if is_lower else x >= bound, bound, x)
    within = x if share == 1 else torch.where(x == bound, _mixed(x, bound, share), x)
    return torch.where(x < bound if is_lower else x > bound, bound, within)


def _clamped(x: Tensor, bound: Any, is_lower: bool, share: float) -> Tensor:
    """A NaN in a tensor of bounds, or beside one, comes through without a gradient."""
    y = _bounded(x, bound, is_lower, share)
    if not isinstance(bound, Tensor) or not y.is_floating_point():
        return y
    return torch.where(x.isnan() | bound.isnan(), math.nan, y)


def _one_sided(function: Callable[..., Tensor], is_lower: bool) -> Callable[..., Tensor]:
    return lambda x, bound: _clamped(
        x, bound, is_lower, kinks.slope(function, 0, 0, tensors=isinstance(bound, Tensor))
    )


def _skipping_nan(function: Callable[..., Tensor], is_lower: bool) -> Callable[..., Tensor]:
    return lambda x, y: torch.where(
        x.isnan() & ~y.isnan(),
        y,
        _bounded(x, y, is_lower, kinks.slope(function, 0, 0, tensors=True)),
    )


def _hardswish(x: Tensor) -> Tensor:
    gate = _bounded(x + 3, 0, True, -2 * kinks.slope(hardswish, -3))
    return x * _bounded(gate, 6, False, 2 * (kinks.slope(hardswish, 3) - 1)) / 6


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    # The branch that is not taken must stay finite, or its gradient of zero becomes NaN.
    negative = torch.expm1(torch.where(x > 0, 0, x) * input_scale)
    return torch.where(x > 0, x * scale, negative * (alpha * scale))


def _hardtanh(x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    low, high = (low, high) if x.is_floating_point() else (int(low), int(high))
    return torch.where(x <= low, low, torch.where(x >= high, high, x))


_ELEMENT_WISE: dict[str, Callable[..., Tensor]] = {
    "clamp_min": _one_sided(torch.clamp_min, is_lower=True),
    "clamp_max": _one_sided(torch.clamp_max, is_lower=False),
    "hardtanh": _hardtanh,
    "hardsigmoid": lambda x: _hardtanh(x + 3, 0, 6) / 6,
    "hardswish": _hardswish,
    "leaky_relu": lambda x, slope=0.01: torch.where(x > 0, x, x * slope),
    "elu": _elu,
    "celu": lambda x, alpha=1.0: _elu(x, alpha, 1, 1 / alpha),
    "softshrink": lambda x, k=0.5: torch.where(x.abs() <= k, 0, x - k * x.sign()),
    "hardshrink": lambda x, k=0.5: torch.where(x.abs() <= k, 0, x),
    "threshold": lambda x, threshold, value: torch.where(x <= threshold, value, x),
    "fmax": _skipping_nan(torch.fmax, is_lower=True),
    "fmin": _skipping_nan(torch.fmin, is_lower=False),
    "isnan": lambda x: x != x,
    "isinf": lambda x: x.abs() == math.inf,
}
for _name, _rule in _ELEMENT_WISE.items():
    decomposes(_name)(_rule)


@decomposes("clamp")
def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    y, tensors = x, isinstance(low, Tensor) or isinstance(high, Tensor)
    if low is not None:
        share = kinks.slope(torch.clamp, 0, 0, None if high is None else 1, tensors=tensors)
        y = _clamped(y, low, True, share)
    if high is not None:
        share = kinks.slope(torch.clamp, 0, None if low is None else -1, 0, tensors=tensors)
        y = _clamped(y, high, False, share)
    if not tensors or low is None or high is None:
        return y
    # Equal bounds do not share a gradient.
    below = low if kinks.slope(torch.clamp, -1, 0, 0, tensors=True, along=1) else low.detach()
    return torch.where(low == high, torch.where(x < low, below, torch.where(x > high, high, x)), y)


@decomposes("normal.Tensor_Tensor", "normal.Tensor_float", "normal.float_Tensor")
def _normal(mean: Any, std: Any = 1, *, generator: torch.Generator | None = None) -> Tensor:
    """It has no gradient in PyTorch."""
    return (aten.normal_functional(mean + std, generator=generator) * std + mean).detach()

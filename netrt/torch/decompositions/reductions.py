"""Reductions, normalizations and products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from netrt.torch.decompositions.table import aten, decomposes

_Dims = Sequence[int] | None


def _axes(x: Tensor, dims: _Dims) -> list[int]:
    return sorted(dim % x.ndim for dim in dims) if dims and x.ndim else list(range(x.ndim))


def _deviations(x: Tensor, dims: _Dims, correction: float | None) -> tuple[Tensor, list[int], Any]:
    axes = _axes(x, dims)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return x - x.mean(axes, keepdim=True), axes, count


@decomposes("var.correction")
def _var(x: Tensor, dims: _Dims = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
    centered, axes, count = _deviations(x, dims, correction)
    return (centered * centered).sum(axes, keepdim) / count


@decomposes("std.correction")
def _std(x: Tensor, dims: _Dims = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
    centered, axes, count = _deviations(x, dims, correction)
    return torch.linalg.vector_norm(centered, 2, axes, keepdim) / math.sqrt(count)


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def both(x: Tensor, dims: _Dims = None, **options: Any) -> tuple[Tensor, Tensor]:
        return spread(x, dims, **options), x.mean(_axes(x, dims), options.get("keepdim", False))

    return both


decomposes("var_mean.correction")(_with_mean(_var))
decomposes("std_mean.correction")(_with_mean(_std))


@decomposes("linalg_vector_norm")
def _norm(x: Tensor, p: float = 2, dims: _Dims = None, keepdim: bool = False, **_: Any) -> Any:
    if p == 2:
        return NotImplemented
    if math.isinf(p):
        return (torch.amax if p > 0 else torch.amin)(x.abs(), _axes(x, dims), keepdim)
    if p == 0:
        return (x != 0).to(x.dtype).sum(_axes(x, dims), keepdim)
    return _power(_power(x.abs(), p).sum(_axes(x, dims), keepdim), 1 / p)


def _power(size: Tensor, exponent: float) -> Tensor:
    """Without a gradient at zero, where a norm has a kink."""
    at_zero = 0 if exponent > 0 else math.inf
    return torch.where(size == 0, at_zero, torch.where(size == 0, 1, size) ** exponent)


@decomposes("_trilinear")
def _bilinear(x: Tensor, w: Tensor, y: Tensor, *axes: Any) -> Any:
    if [list(each) for each in axes[:4]] != [[1, 3], [0], [1, 2], [2, 3]]:  # as `bilinear` has them
        return NotImplemented
    halfway = x @ w.transpose(0, 1).flatten(1)
    return (torch.unflatten(halfway, 1, (w.shape[0], w.shape[2])) * y[:, None]).sum(
        2, dtype=x.dtype
    )


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


@decomposes("_native_batch_norm_legit_no_training")
def _trained_batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, _: float, eps: float
) -> tuple[Tensor, ...]:
    shape = [-1] + [1] * (x.ndim - 2)
    y = (x - mean.reshape(shape)) * torch.rsqrt(variance + eps).reshape(shape)
    return _affine(y, weight, bias, shape), x.new_empty(0), x.new_empty(0)


@decomposes("_native_batch_norm_legit.default")
def _batch_norm_with_statistics(*arguments: Any) -> Any:
    *tensors, training, momentum, eps = arguments
    return NotImplemented if training else _trained_batch_norm(*tensors, momentum, eps)


@decomposes("native_batch_norm.default")
def _batch_norm(*arguments: Any) -> Any:
    x, weight, bias, mean, variance, training, momentum, eps = arguments
    if not training:
        return _trained_batch_norm(x, weight, bias, mean, variance, momentum, eps)
    normalize = aten._native_batch_norm_legit.no_stats
    return normalize(x, weight, bias, True, momentum, eps) if mean is None else NotImplemented


@decomposes("_native_batch_norm_legit_functional")
def _batch_norm_and_new_statistics(*arguments: Any) -> tuple[Tensor, ...]:
    x, weight, bias, mean, variance, _, momentum, eps = arguments
    own = torch.var_mean(x, [0, *range(2, x.ndim)])[::-1]
    new = (
        (1 - momentum) * old + momentum * y for old, y in zip((mean, variance), own, strict=True)
    )
    return *aten._native_batch_norm_legit.no_stats(x, weight, bias, True, momentum, eps), *new


decomposes("_is_all_true")(lambda x: x.all())
decomposes("_is_any_true")(lambda x: x.any())


@decomposes("aminmax.default")
def _both_extremes(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    axes = _axes(x, None if dim is None else [dim])
    return x.amin(axes, keepdim), x.amax(axes, keepdim)


@decomposes("bucketize.Tensor")
def _bucketize(x: Tensor, edges: Tensor, *, out_int32: bool = False, right: bool = False) -> Any:
    """By counting, which serves for any number of edges. A large search stays with PyTorch."""
    if x.numel() * edges.numel() > 1 << 20:
        return NotImplemented
    aten._assert_async((edges[1:] >= edges[:-1]).all() & (edges == edges).all())
    is_above = edges > x[..., None] if right else edges >= x[..., None]
    return (~is_above).sum(-1, dtype=torch.int32 if out_int32 else torch.int64)

"""Reductions, normalizations and products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from netrt.torch.decompositions.table import aten, decomposes

prims = torch.ops.prims
_Dims = Sequence[int] | None


def _axes(x: Tensor, dims: _Dims) -> list[int]:
    return sorted(dim % x.ndim for dim in dims) if dims and x.ndim else list(range(x.ndim))


def _peak(x: Tensor, axes: list[int]) -> Tensor:
    """The maximum as a constant, with the axes kept."""
    kept = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    return prims.amax(x.detach(), axes).reshape(kept)


@decomposes("amax", "max.default")
def _amax(x: Tensor, dims: _Dims = None, keepdim: bool = False) -> Tensor:
    """Equal maxima share the gradient."""
    axes = _axes(x, dims)
    is_peak = x == _peak(x, axes)
    mean = torch.where(is_peak, x, 0).sum(axes, keepdim) / is_peak.to(x.dtype).sum(axes, keepdim)
    return mean.to(x.dtype)


@decomposes("max.dim")
def _max_at(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The first of equal maxima gets the gradient."""
    index = x.argmax(dim, keepdim=True)
    positions = torch.arange(x.shape[dim]).reshape([-1] + [1] * (x.ndim - 1 - dim % x.ndim))
    values = torch.where(positions == index, x, 0).sum(dim, keepdim)
    return values, index if keepdim else index.squeeze(dim)


@decomposes("amin", "min.default")
def _amin(x: Tensor, dims: _Dims = None, keepdim: bool = False) -> Tensor:
    return -_amax(-x, dims, keepdim)


@decomposes("min.dim")
def _min_at(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    values, index = _max_at(-x, dim, keepdim)
    return -values, index


@decomposes("any")
def _any(x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
    return (x != 0).to(torch.int64).sum(dims, keepdim) > 0


@decomposes("logsumexp")
def _logsumexp(x: Tensor, dims: _Dims, keepdim: bool = False) -> Tensor:
    axes = _axes(x, dims)
    peak = _peak(x, axes)
    peak = torch.where(peak.isinf(), 0, peak)
    total = (x - peak).exp().sum(axes, keepdim=True).log() + peak
    return total if keepdim else total.squeeze(axes)


@decomposes("_log_softmax")
def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = x - _peak(x, _axes(x, [dim]))
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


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
        return (_amax if p > 0 else _amin)(x.abs(), dims, keepdim)
    if p == 0:
        return (x != 0).to(x.dtype).sum(_axes(x, dims), keepdim)
    return (x.abs() ** p).sum(_axes(x, dims), keepdim) ** (1 / p)


@decomposes("cumsum")
def _cumsum(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    x, positions = x.to(dtype or x.dtype), torch.arange(x.shape[dim])
    return (x.movedim(dim, -1) @ (positions[:, None] <= positions).to(x.dtype)).movedim(-1, dim)


@decomposes("cumprod")
def _cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    """Each pass doubles how far back a product reaches."""
    x, reach = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64)), 1
    while reach < (extent := x.shape[dim]):
        products = x.narrow(dim, reach, extent - reach) * x.narrow(dim, 0, extent - reach)
        x, reach = torch.cat([x.narrow(dim, 0, reach), products], dim), 2 * reach
    return x


@decomposes("prod.dim_int")
def _prod(x: Tensor, dim: int, keepdim: bool = False, **options: Any) -> Tensor:
    last = _cumprod(x, dim, **options).narrow(dim, -1, 1)
    return last if keepdim else last.squeeze(dim)


@decomposes("mv")
def _mv(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector).sum(1)


@decomposes("dot")
def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum()


@decomposes("_trilinear")
def _bilinear(x: Tensor, w: Tensor, y: Tensor, *axes: Any) -> Any:
    if [list(each) for each in axes[:4]] != [[1, 3], [0], [1, 2], [2, 3]]:  # as `bilinear` has them
        return NotImplemented
    halfway = x @ w.transpose(0, 1).flatten(1)
    return (torch.unflatten(halfway, 1, (w.shape[0], w.shape[2])) * y[:, None]).sum(2)


# Normalizations. Their further results serve only PyTorch's own gradients.


def _standardized(x: Tensor, axes: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    mean = x.mean(axes, keepdim=True)
    centered = x - mean
    scale = torch.rsqrt((centered * centered).mean(axes, keepdim=True) + eps)
    return centered * scale, mean, scale


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


@decomposes("native_layer_norm")
def _layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    if x.dtype == torch.float32:  # as the argument `epsilon` of netrt's operator is
        return NotImplemented
    y, mean, scale = _standardized(x, list(range(x.ndim - len(shape), x.ndim)), eps)
    return _affine(y, weight, bias, shape), mean, scale


@decomposes("native_group_norm")
def _group_norm(
    x: Tensor, weight: Any, bias: Any, rows: int, channels: int, area: int, groups: int, eps: float
) -> tuple[Tensor, ...]:
    width = channels // groups * area
    y, mean, scale = aten.native_layer_norm(
        x.reshape(rows, groups, width), [width], None, None, eps
    )
    y = _affine(y.reshape(x.shape), weight, bias, [channels] + [1] * (x.ndim - 2))
    return y, mean.squeeze(2), scale.squeeze(2)


@decomposes("_native_batch_norm_legit.no_stats")
def _batch_norm(x: Tensor, weight: Any, bias: Any, training: bool, _: float, eps: float) -> Any:
    y, mean, scale = _standardized(x, [0, *range(2, x.ndim)], eps)
    return _affine(y, weight, bias, [-1] + [1] * (x.ndim - 2)), mean.flatten(), scale.flatten()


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

"""Sliding windows, and pooling over them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from netrt.torch.decompositions.table import aten, decomposes

_Pair = Sequence[int]  # or one number for both axes


@decomposes("unfold")
def _unfold(x: Tensor, dim: int, size: int, step: int, dilation: int = 1) -> Tensor:
    dim %= x.ndim
    starts = range(0, x.shape[dim] - (size - 1) * dilation, step)
    index = torch.tensor([start + k * dilation for start in starts for k in range(size)])
    picked = x.index_select(dim, index)
    return torch.unflatten(picked, dim, (len(starts), size)).movedim(dim + 1, -1)


def _patches(
    x: Tensor, outside: float, kernel: _Pair, stride: _Pair, padding: _Pair, dilation: _Pair = (1,)
) -> Tensor:
    """The images with each window's pixels on a new last axis."""
    stride = stride or kernel
    x = aten.constant_pad_nd(x, [padding[-1]] * 2 + [padding[0]] * 2, outside)
    for axis in (0, -1):
        x = _unfold(x, -2, kernel[axis], stride[axis], dilation[axis])
    return x.flatten(-2)


@decomposes("max_pool2d_with_indices.default")
def _max_pool(
    x: Tensor,
    kernel: _Pair,
    stride: _Pair = (),
    padding: _Pair = (0,),
    dilation: _Pair = (1,),
    ceil_mode: bool = False,
) -> Any:
    """Not netrt's MaxPool, which gives the whole gradient to each of equal maxima."""
    if ceil_mode:
        return NotImplemented
    window = kernel, stride, padding, dilation
    values, chosen = _patches(x, -math.inf, *window).max(-1)
    pixels = _patches(torch.arange(x.shape[-2] * x.shape[-1]).view(x.shape[-2:]), 0, *window)
    return values, (pixels * (chosen[..., None] == torch.arange(pixels.shape[-1]))).sum(-1)


@decomposes("avg_pool2d.default")
def _average_pool(
    x: Tensor,
    kernel: _Pair,
    stride: _Pair = (),
    padding: _Pair = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Any:
    if ceil_mode:
        return NotImplemented
    window = kernel, stride, padding
    counts = _patches(x.new_ones(x.shape[-2:]), count_include_pad, *window).sum(-1)
    return _patches(x, 0, *window).sum(-1) / (divisor or counts)


@decomposes("_adaptive_avg_pool2d.default")
def _adaptive_average_pool(x: Tensor, sizes: _Pair) -> Tensor:
    for size in sizes:
        extent = x.shape[-2]
        ends = [(i * extent // size, -(-(i + 1) * extent // size)) for i in range(size)]
        x = torch.stack([x[..., start:end, :].mean(-2) for start, end in ends], -1)
    return x

"""Picking, placing and rearranging elements."""

from typing import Any

import torch
from torch import Tensor

from netrt.torch.decompositions.table import decomposes


@decomposes("unbind")
def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [piece.squeeze(dim) for piece in torch.split(x, 1, dim)]


@decomposes("repeat")
def _repeat(x: Tensor, counts: list[int]) -> Tensor:
    pairs = list(zip(counts, [1] * (len(counts) - x.ndim) + list(x.shape), strict=True))
    spaced = x.reshape([n for _, extent in pairs for n in (1, extent)])
    return spaced.expand([n for pair in pairs for n in pair]).reshape([k * n for k, n in pairs])


@decomposes("diagonal")
def _diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    x = x.movedim((first, second), (-2, -1))
    height, width = x.shape[-2:]
    cells = [row * width + row + offset for row in range(height) if 0 <= row + offset < width]
    return x.flatten(-2).index_select(-1, torch.tensor(cells, dtype=torch.int64))


@decomposes("index_put")
def _masked_assignment(
    x: Tensor, indices: list[Tensor | None], value: Tensor, add: bool = False
) -> Any:
    """For `x[mask] = number`."""
    *skipped, mask = indices
    if (
        mask is None
        or mask.dtype != torch.bool
        or value.ndim
        or any(i is not None for i in skipped)
    ):
        return NotImplemented
    mask = mask.reshape(*mask.shape, *[1] * (x.ndim - len(skipped) - mask.ndim))
    return torch.where(mask, x + value if add else value, x)

"""Picking, placing and rearranging elements."""

from typing import Any

import torch
from torch import Tensor

from netrt.torch.decompositions.table import aten, decomposes
from netrt.torch.internals import statically_known_true


@decomposes("unbind")
def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [piece.squeeze(dim) for piece in torch.split(x, 1, dim)]


@decomposes("select.int")
def _select(x: Tensor, dim: int, index: int) -> Tensor:
    return aten.slice(x, dim, index, index + 1 or None).squeeze(dim)


@decomposes("slice.Tensor")
def _slice(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    if step == 1:
        return NotImplemented
    return x.index_select(dim, torch.tensor(range(x.shape[dim])[start:end:step], dtype=torch.int64))


@decomposes("slice_scatter")
def _slice_scatter(
    x: Tensor, part: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    if not start and statically_known_true(part.shape[dim] == x.shape[dim]):
        return part.to(x.dtype).clone()
    extent = int(x.shape[dim])
    replaced = range(extent)[start:end:step]
    if step == 1:
        before, after = (
            aten.slice(x, dim, 0, replaced.start),
            aten.slice(x, dim, replaced.start + len(replaced)),
        )
        return torch.cat([before, part.to(x.dtype), after], dim)
    order = [extent + replaced.index(i) if i in replaced else i for i in range(extent)]
    return torch.cat([x, part.to(x.dtype)], dim).index_select(dim, torch.tensor(order))


@decomposes("select_scatter")
def _select_scatter(x: Tensor, part: Tensor, dim: int, index: int) -> Tensor:
    return _slice_scatter(x, part.unsqueeze(dim), dim, index, index + 1 or None)


@decomposes("constant_pad_nd")
def _pad(x: Tensor, widths: list[int], value: float = 0) -> Tensor:
    for dim, before, after in zip(
        range(x.ndim - 1, -1, -1), widths[::2], widths[1::2], strict=False
    ):
        x = aten.slice(x, dim, max(-before, 0), after if after < 0 else None)
        shapes = ([*x.shape[:dim], max(n, 0), *x.shape[dim + 1 :]] for n in (before, after))
        first, last = (x.new_full(shape, value) for shape in shapes)
        x = torch.cat([first, x, last], dim)
    return x


@decomposes("flip")
def _flip(x: Tensor, dims: list[int]) -> Tensor:
    for dim in dims:
        x = x.index_select(dim, torch.arange(x.shape[dim] - 1, -1, -1))
    return x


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


@decomposes("index.Tensor")
def _index(x: Tensor, indices: list[Tensor | None]) -> Any:
    """For tensors of positions on neighbouring axes."""
    used = {axis: index for axis, index in enumerate(indices) if index is not None}
    first, last = min(used), max(used)
    if last - first >= len(used) or any(index.dtype == torch.bool for index in used.values()):
        return NotImplemented
    flat, inside = torch.tensor(0), torch.tensor(True)
    for axis, index in used.items():
        index = torch.where(index < 0, index + x.shape[axis], index)
        flat, inside = flat * x.shape[axis] + index, inside & (index >= 0) & (index < x.shape[axis])
    picked = x.flatten(first, last).index_select(first, torch.where(inside, flat, -1).flatten())
    return picked.reshape(*x.shape[:first], *flat.shape, *x.shape[last + 1 :])


@decomposes("embedding")
def _embedding(
    table: Tensor, ids: Tensor, padding: int = -1, by_frequency: bool = False, *_: Any
) -> Any:
    if padding < 0 or by_frequency:
        return NotImplemented
    rows = aten.embedding(table, ids)
    return torch.where((ids == padding).unsqueeze(-1), rows.detach(), rows)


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


@decomposes("scatter.src", "scatter.value")
def _scatter(x: Tensor, dim: int, index: Tensor, source: Any) -> Any:
    """One selection for each entry of the index along `dim`, of which there are usually few."""
    dim %= x.ndim
    if any(index.shape[axis] != x.shape[axis] for axis in range(x.ndim) if axis != dim):
        return NotImplemented
    positions = torch.arange(x.shape[dim]).reshape([-1] + [1] * (x.ndim - 1 - dim))
    for k in range(index.shape[dim]):
        value = source.narrow(dim, k, 1) if isinstance(source, Tensor) else source
        x = torch.where(positions == index.narrow(dim, k, 1), value, x)
    return x

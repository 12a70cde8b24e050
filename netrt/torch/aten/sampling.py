"""Random numbers. PyTorch draws them before the loop, by the calls that its own kernels make."""

from typing import Any

import numpy as np
import torch

from netrt.devices import Array
from netrt.ir import primitives as p
from netrt.torch.aten.indexing import ranked
from netrt.torch.aten.reductions import first_extreme
from netrt.torch.aten.table import RULES, Fill, Operand, Operation, lowers
from netrt.torch.tensors import torch_type


def _drawn(op: Operation, fill: Fill) -> Array:
    return op.draw(fill, torch_type(op.dtype), op.shape)


def _filling(method: str) -> Any:
    def rule(op: Operation, like: Any, *arguments: float, generator: Any = None, **_: Any) -> Array:
        numbers = [x if isinstance(x, float) else int(x) for x in arguments]
        return _drawn(op, Fill(method, numbers, generator))

    return rule


RULES |= dict.fromkeys(["uniform", "rand", "rand_like"], _filling("uniform_"))
RULES |= dict.fromkeys(["normal_functional", "randn", "randn_like"], _filling("normal_"))
RULES |= {"exponential": _filling("exponential_"), "randint_like": _filling("random_")}
RULES["randint"] = lambda op, *given, **options: RULES["randint_like"](
    op, None, *given[:-1], **options
)


@lowers("native_dropout")
def _dropout(op: Operation, x: Operand, rate: float, train: bool | None) -> list[Array]:
    if train is False:
        return [op.cast(x)]
    kept = _drawn(op, Fill("bernoulli_", [1 - rate]))
    return [op.cast(x) * (kept * (0 if rate == 1 else 1 / (1 - rate)))]


@lowers("bernoulli")
def _bernoulli(op: Operation, x: Operand, chance: Operand = None, generator: Any = None) -> Array:
    if isinstance(chance, int | float):
        return _drawn(op, Fill("bernoulli_", [chance], generator))
    chances = op.array(x if chance is None else chance)
    dtype = torch.float64 if chances.dtype == np.float64 else torch.float32
    return op.draw(Fill("uniform_", (), generator), dtype, op.shape) < chances


@lowers("multinomial")
def _multinomial(
    op: Operation, x: Operand, count: int, replacement: bool = False, generator: Any = None
) -> Array:
    xp, weights, last = op.xp, op.array(x), x.ndim - 1
    total = xp.sum(weights, last, keepdims=True)
    is_valid = (weights >= 0) & (weights < np.inf) & (total > 0)
    op.require(is_valid, "the probabilities are negative, infinite, NaN or all zero")
    if replacement and count > 1:
        drawn = op.draw(Fill("uniform_", (), generator), torch.float64, op.shape)
        reached = p.Cumulative(p.Reduction.SUM, last)(xp, weights)
        is_below = (reached / reached[..., -1:])[..., None, :] < drawn[..., None]
        return xp.sum(is_below.astype(np.int64), -1)
    # The winners of a race with exponential times.
    times = op.draw(Fill("exponential_", (), generator), torch_type(x.dtype), x.shape)
    if count == 1:
        return first_extreme(xp, p.Reduction.MAX, weights / times, last)[1]
    return ranked(op, weights / times, last, count, descending=True)[1]

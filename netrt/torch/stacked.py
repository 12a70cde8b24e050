"""An nn.LSTM, nn.GRU or nn.RNN inside a cell, traced one layer at a time.

PyTorch traces these by decompositions that leave out the dropout between layers. In 2.6, that of
the LSTM also gives the final states an axis too many.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

_STACKS = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


def unstacked(function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
    """What to trace for this call. The overload for packed sequences has its flags further back."""
    if function in _STACKS and len(arguments) > 3 and isinstance(arguments[3], bool):
        return partial(_by_layers, function)
    return function


def _by_layers(
    function: Callable[..., Sequence[Tensor]],
    x: Tensor,
    hx: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    states = [hx] if isinstance(hx, Tensor) else hx
    count, finals = len(params) // num_layers, []
    x = x.transpose(0, 1) if batch_first else x
    for layer, first in enumerate(zip(*(each.chunk(num_layers) for each in states), strict=True)):
        x = torch.dropout(x, dropout, train) if layer else x
        given = first[0] if isinstance(hx, Tensor) else first
        weights = params[layer * count : (layer + 1) * count]
        x, *last = function(x, given, weights, has_biases, 1, 0.0, train, bidirectional, False)
        finals.append([after.reshape_as(before) for after, before in zip(last, first, strict=True)])
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))

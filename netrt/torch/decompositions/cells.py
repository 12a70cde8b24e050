"""The fused kernels that `nn.LSTMCell` and `nn.GRUCell` call on a GPU.

The last result of each is what only PyTorch's own backward kernel reads.
"""

import torch
from torch import Tensor

from netrt.torch.decompositions.table import decomposes


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@decomposes("_thnn_fused_lstm_cell.default")
def _lstm_cell(
    of_x: Tensor,
    of_h: Tensor,
    c: Tensor,
    x_bias: Tensor | None = None,
    h_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    i, f, g, o = (_biased(of_x, x_bias) + _biased(of_h, h_bias)).chunk(4, 1)
    i, f, g, o = gates = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    c = f * c + i * g
    return o * c.tanh(), c, torch.cat(gates, 1)


@decomposes("_thnn_fused_gru_cell.default")
def _gru_cell(
    of_x: Tensor,
    of_h: Tensor,
    h: Tensor,
    x_bias: Tensor | None = None,
    h_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    x_reset, x_update, x_new = _biased(of_x, x_bias).chunk(3, 1)
    h_reset, h_update, h_new = _biased(of_h, h_bias).chunk(3, 1)
    reset, update = (x_reset + h_reset).sigmoid(), (x_update + h_update).sigmoid()
    new = (x_new + reset * h_new).tanh()
    return new + update * (h - new), torch.cat([reset, update, new, h, h_new], 1)

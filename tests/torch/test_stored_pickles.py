"""Pickles that release 0.1.0 wrote of a Recurrent around a GRUCell, before and after a call."""

import numpy as np
import pytest
import torch

from tests.deploy.test_stored_pickles import expected, stored


@pytest.mark.parametrize("name", ["recurrent_fresh", "recurrent_called"])
def test_a_recurrent_runs_and_trains(name):
    layer, x = stored(name), torch.from_numpy(expected("x"))
    outputs, _ = layer(x)
    np.testing.assert_allclose(outputs.detach(), expected("gru"), atol=1e-6)
    state = None
    for row in x:
        state = layer.cell(row, state)
    weights = list(layer.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), weights) for y in (outputs[-1], state))
    )

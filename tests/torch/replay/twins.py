"""A model and its compiled copy, which take the same calls."""

import copy
import logging

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

import netrt.torch
from netrt.torch.replay.blocks import Loop
from netrt.torch.replay.replays import Replay


class Model(nn.Module):
    """`forward(self, ...)` as a function, with two weights of width 4."""

    def __init__(self, forward, **attributes):
        super().__init__()
        torch.manual_seed(0)
        self.w, self.linear = nn.Parameter(0.5 * torch.randn(4, 4)), nn.Linear(4, 4)
        self.function = forward
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)

    def step(self, x, h):
        return torch.tanh(self.linear(x) + h @ self.w)


def plain(self, x):
    h, steps = torch.zeros(x.shape[1], 4), []
    for row in x:
        steps.append(h := self.step(row, h))
    return torch.stack(steps)


def sequence(steps=9, batch=2, grad=True):
    return torch.randn(steps, batch, 4, requires_grad=grad)


def observed(model, inputs, seed):
    """All that a call gives or changes, and the gradients."""
    inputs = tree_map_only(
        torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), inputs
    )
    torch.manual_seed(seed)
    result = model(*inputs)
    ys = [y for y in tree_leaves(result) if isinstance(y, torch.Tensor)]
    xs = [x for x in (*model.parameters(), *tree_leaves(inputs)) if getattr(x, "requires_grad", 0)]
    losses = [
        (y * torch.linspace(-1, 2, y.numel()).view(y.shape)).sum() for y in ys if y.requires_grad
    ]
    gradients = torch.autograd.grad(sum(losses), xs, allow_unused=True) if losses else ()
    flags = [y.requires_grad for y in ys]
    return result, flags, gradients, inputs, [*model.buffers()], torch.get_rng_state()


class Twins:
    """`replays` has the replay of each call that had one."""

    def __init__(self, model, **options):
        self.eager, self.original = copy.deepcopy(model), model
        self.compiled, self.replays, self._calls = netrt.torch.compile(model, **options), [], 0

    def __call__(self, *inputs, **tolerances):
        """Whether the call was replayed."""
        self._calls, count, call = self._calls + 1, len(self.replays), Replay.__call__

        def counted(replay, objects):
            result = call(replay, objects)
            self.replays.append(replay)
            return result

        expected = observed(self.eager, inputs, self._calls)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Replay, "__call__", counted)
            patch.setattr(logging.getLogger("netrt.torch"), "info", _raise)
            actual = observed(self.compiled, inputs, self._calls)
        torch.testing.assert_close(
            actual, expected, **{"rtol": 1e-4, "atol": 2e-5} | tolerances, equal_nan=True
        )
        return len(self.replays) > count

    def set(self, **attributes):
        for model in self.eager, self.compiled:
            for name, value in attributes.items():
                setattr(model, name, copy.deepcopy(value))

    @property
    def loops(self):
        """The steps of each in the last replay."""
        return [x.op.steps for x in self.replays[-1].script.block.walk() if type(x.op) is Loop]

    @property
    def programs(self):
        return self.compiled.netrt_dispatcher._kernels.count


def _raise(*_, exc_info):
    raise exc_info

import pytest
import torch
from torch.autograd import Function

import netrt
from netrt.torch import Recurrent
from tests.torch.trial import Step, assert_like_eager, normal


class Spike(Function):
    @staticmethod
    def forward(ctx, x, threshold, sharpness):
        ctx.save_for_backward(x - threshold)
        ctx.sharpness = sharpness
        y = torch.zeros_like(x)
        y[x > threshold] = 1
        return y

    @staticmethod
    def backward(ctx, dy):
        (excess,) = ctx.saved_tensors
        dx = dy / (ctx.sharpness * excess.abs() + 1) ** 2
        return dx, -dx, None


class Sign(Function):
    @staticmethod
    def forward(x):
        return x.sign()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, dy):
        dx = dy.clone()
        dx[ctx.saved_tensors[0].abs() > 0.7] = 0
        return dx


def function(backward, forward=lambda x: x):
    methods = {"forward": lambda ctx, x: forward(x), "backward": lambda ctx, dy: backward(dy)}
    return type("Own", (Function,), {k: staticmethod(f) for k, f in methods.items()}).apply


spike, reverse = Spike.apply, function(torch.neg)


@pytest.mark.parametrize("jit", ["never", "always"])
def test_surrogate_gradients(jit):
    def step(cell, x, state):
        z, v = state
        v = 0.9 * reverse(v) + x + z @ Sign.apply(cell.w)
        with torch.no_grad():
            reset = spike(v, cell.threshold, 1)
        return spike(v, cell.threshold, 3), v - reset

    layer = Recurrent(Step(step, w=(4, 4), threshold=(4,)).double(), jit=jit)
    assert_like_eager(layer, normal(5, 3, 4), (normal(3, 4), normal(3, 4)))


def test_a_function_of_probabilities():
    sample = function(lambda dy: dy, torch.bernoulli)
    x = (100 * torch.tensor([[[1.0, -1.0]] * 2])).requires_grad_()
    y, _ = Recurrent(Step(lambda cell, x, h: sample(x.sigmoid())))(x, x[0])
    assert torch.equal(y, (x > 0).float())


@pytest.mark.parametrize(
    ("own", "reason"),
    [
        (function(lambda dy: dy.clamp(-5, 5)), "does more than to scale"),
        (function(torch.relu), "does more than to scale"),
        (function(lambda dy: dy.flip(1), lambda x: x.flip(1)), "does more than to scale"),
        (function(lambda dy: dy.repeat(1, 3), lambda x: x[:, :1]), "another shape"),
        (function(None, lambda x: (x, x)), "one new tensor"),
    ],
)
def test_other_functions_are_refused(own, reason):
    with pytest.raises(netrt.Error, match=f"Function Own at {__file__}, line .*{reason}"):
        Recurrent(Step(lambda cell, x, h: x + own(h)))(normal(3, 2, 3), normal(2, 3))


def test_a_function_that_the_step_defines_with_vjp():
    def step(cell, x, h):
        class Halved(Function):
            forward = staticmethod(lambda ctx, x: x.round())
            vjp = staticmethod(lambda ctx, dy: dy / 2)

        return Halved.apply(x @ cell.w) + h

    assert_like_eager(Recurrent(Step(step, w=(3, 3)).double()), normal(3, 2, 3), normal(2, 3))

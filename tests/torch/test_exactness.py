"""PyTorch's values and gradients at infinities, NaN, ties, tails and the limits of integers."""

import pytest
import torch
from torch import linalg, tensor
from torch.nn import functional as F

import netrt
from netrt.torch import Recurrent
from tests.torch.trial import Step, assert_like_eager, normal

INF, NAN = float("inf"), float("nan")
EDGES = tensor([-INF, -3e38, -1e8, -20, -1, -1e-20, 0, 0.1, 1, 1, 6, 1e6, 1e20, INF, NAN])
SMOOTH = tensor([-80, -17, -1, -1e-9, 0, 0.5, 0.5, 4, 9, 3e7])
INTEGERS = tensor([-(2**63), -7, -1, 0, 2, 5, 16777217, 2**63 - 1])
ORDER = tensor([2, 0, 2, 9, 1])


def put(x, **options):
    return x.index_put((torch.arange(len(x))[:, None], ORDER[:2]), x[:, 3:5], **options)


def assert_exact(functions, row, jit, gradients=False):
    x = row.repeat(1, 2, len(functions), 1).requires_grad_(gradients)

    def step(x_t, h):
        return [function(own) for function, own in zip(functions, x_t.unbind(1), strict=True)], h

    def results(ys):
        floats = [y for y in ys if y.requires_grad]
        weights = [torch.linspace(1, 2, y.numel()).view(y.shape) for y in floats]
        return [*ys, *(torch.autograd.grad(floats, x, weights)[0].unbind(2) if gradients else ())]

    got = [y[0] for y in Recurrent(step, jit=jit)(x, torch.zeros(2, 1))[0]]
    expected = results(step(x[0], None)[0])
    torch.testing.assert_close(results(got), expected, rtol=2e-5, atol=2e-38, equal_nan=True)


both_engines = pytest.mark.parametrize("jit", ["never", "always"])


@both_engines
def test_floats_at_their_edges(jit):
    unary = "sin cos erf erfc expm1 log1p sinh cosh asinh acosh atan asin acos round trunc relu"
    functions = [getattr(torch, name) for name in unary.split()]
    functions += [
        lambda x, function=function: function(x, x.roll(2, 1))
        for function in (torch.atan2, torch.hypot, torch.logaddexp, torch.maximum, torch.copysign)
    ]
    functions += [
        lambda x: x[:, 2:].cumsum(1),
        lambda x: x[:, 3:].cumprod(1),
        lambda x: x.cummax(1)[1],
        lambda x: x[:, 1:2].expand(-1, 3).amax(1),
        lambda x: x.max(1)[1],
        lambda x: x.sort(dim=1, stable=True, descending=True)[1],
        lambda x: x[:, 2:12] % 6.283185307,
        lambda x: x[:, 3:12] // 0.1,
        lambda x: x.half().float(),
        lambda x: (x * 1.00390625).bfloat16().float(),
        lambda x: F.adaptive_avg_pool1d(x[:, None], 4),
        lambda x: x.clamp(x.roll(1, 1), x.roll(-1, 1)),
        lambda x: x[:, :1].expand(-1, 2).softmax(1),
    ]
    assert_exact(functions, EDGES, jit)


@both_engines
def test_gradients_in_the_tails_and_at_ties(jit):
    functions = [F.softplus, F.silu, F.logsigmoid, torch.erfc, torch.atan, torch.asinh, put]
    functions += [
        lambda x: x[:, :7].amax(1),
        lambda x: x[:, :7].max(1)[0],
        lambda x: x[:, 1:8].cumprod(1),
        lambda x: x[:, 1:8].prod(1),
        lambda x: x.sort(dim=1, stable=True)[0],
        lambda x: x.topk(3)[0],
        lambda x: linalg.vector_norm(x[:, 4:5].expand(-1, 3), 3, 1),
        lambda x: x.index_add(1, ORDER, x[:, :5], alpha=2),
        lambda x: put(x, accumulate=True),
        lambda x: x.scatter(1, ORDER[2:].expand(len(x), -1), x[:, :3]),
        lambda x: x.scatter_reduce(
            1, ORDER.expand(len(x), -1), x[:, 5:], "amax", include_self=False
        ),
        lambda x: x.view(-1, 2, 5)[torch.arange(len(x)), :, -1],
    ]
    assert_exact(functions, SMOOTH, jit, gradients=True)


@both_engines
def test_integers_at_their_limits(jit):
    functions = [
        lambda x: x.amax(1),
        lambda x: x.byte().amin(1),
        lambda x: (x * 6364136223846793005 + 1) % 1000,
        lambda x: x // -3,
        lambda x: torch.div(x, -3, rounding_mode="trunc"),
        lambda x: x.fmod(4),
        lambda x: x**5,
        lambda x: x.cumsum(1),
        lambda x: (x << 3) >> 1,
    ]
    assert_exact(functions, INTEGERS, jit)


SOLVERS = {
    "solve": lambda a, b: linalg.solve(a, b),
    "vector": lambda a, b: linalg.solve(a, b[..., 0])[..., None] * b,
    "inverse": lambda a, b: linalg.inv(a) @ b,
    "cholesky": lambda a, b: torch.cholesky_solve(b, linalg.cholesky(a @ a.mT + torch.eye(3))),
    "triangular": lambda a, b: linalg.solve_triangular(a + 4 * torch.eye(3), b, upper=True),
    "determinant": lambda a, b: torch.mul(*linalg.slogdet(a))[:, None, None] * b,
}


@pytest.mark.parametrize("name", SOLVERS)
def test_small_linear_systems(name):
    layer = Recurrent(Step(lambda cell, x, h: SOLVERS[name](x, h).tanh()), jit="always")
    assert_like_eager(layer, normal(3, 2, 3, 3), normal(2, 3, 2))


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        (lambda x, h: linalg.inv(0 * x), "singular"),
        (lambda x, h: linalg.cholesky(-x @ x.mT), "not positive definite"),
        (lambda x, h: x.gather(1, h.long() + 9), "index is out of range"),
        (lambda x, h: (h.long() // h.long()).to(h), "divided by zero"),
    ],
)
def test_a_failed_check_names_the_line(step, fault):
    line = f"test_exactness.py, line {step.__code__.co_firstlineno}"
    with pytest.raises(netrt.Error, match=f"{fault}.*{line}"):
        Recurrent(step, jit="always")(torch.randn(2, 2, 3, 3), torch.zeros(2, 3, 3))


@pytest.mark.parametrize(("count", "replacement"), [(1, True), (3, False), (5, True)])
def test_multinomial_draws_what_pytorch_draws(count, replacement):
    def step(cell, x, h):
        return h * x.sin() + torch.multinomial((x + h).softmax(1), count, replacement).sum(1, True)

    assert_like_eager(Recurrent(Step(step)), normal(4, 3, 6), normal(3, 6))

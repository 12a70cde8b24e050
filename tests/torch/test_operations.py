"""What people write in cells: values and gradients equal PyTorch's, at kinks and ties too."""

import math
import os

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from netrt.torch import Recurrent
from tests.torch.trial import Step, assert_close, assert_like_eager, eager, normal, with_gradients

KINKS = [-30, -3, -1, -0.5, 0, 0, 0.25, 0.5, 1, 2.5, 3, 6]
TIES = [-30, 2, -1, 0.5, 0, 1, 0.25, 0.5, 1, -2, 6, 6]
CAPTURED = torch.linspace(0, 1, 12)


def written(x, y, w):
    z = x * y
    z[:, :4] = y[:, 4:8]
    z[:, 5] += 1
    z[x > 2] = 0.1
    z.scatter_(1, y.argmax(1, keepdim=True), x[:, :1])
    z[:, 1::3].mul_(2)
    z.view(-1, 3, 4)[:, 1].neg_()
    return z.add_(x, alpha=0.3).clamp_(-2, 2)


def without_gradient(x, y, w):
    with torch.no_grad():
        scale = x.abs().amax(1, keepdim=True)
        scale[:, 0] += y[:, 1].abs()
    return x / scale + y.data * x + (y.round() - y).detach() + y


def cube(x):
    return x.view(-1, 3, 4)


# Each takes two tensors [N, 12] and a matrix w [12, 12]. A group shares one cell.
GROUPS = {
    "activations": [
        *(lambda x, y, w, f=f: f(x) for f in (F.relu, F.relu6, F.leaky_relu, F.elu, F.selu)),
        *(lambda x, y, w, f=f: f(x) for f in (F.gelu, F.silu, F.mish, F.softplus, F.logsigmoid)),
        *(lambda x, y, w, f=f: f(x) for f in (F.softsign, F.tanhshrink, F.softshrink, F.glu)),
        *(lambda x, y, w, f=f: f(x) for f in (F.hardtanh, F.hardswish, F.hardshrink)),
        lambda x, y, w: F.gelu(x, approximate="tanh"),
        lambda x, y, w: F.celu(x, 0.5),
        lambda x, y, w: F.softplus(x, 0.3, 1),
        lambda x, y, w: F.threshold(x, 0.5, -0.1),
        lambda x, y, w: F.prelu(x, w[0]),
        lambda x, y, w: F.leaky_relu(x * 1, 0.1, inplace=True),
    ],
    "mathematics": [
        *(lambda x, y, w, f=f: f(x) for f in (torch.abs, torch.exp, torch.expm1, torch.exp2)),
        *(lambda x, y, w, f=f: f(x) for f in (torch.sin, torch.cos, torch.tan, torch.erf)),
        *(lambda x, y, w, f=f: f(x) for f in (torch.sinh, torch.cosh, torch.erfc, torch.square)),
        lambda x, y, w: x.atan() + y.asinh() + (x / 31).atanh() + torch.hypot(x, w[0]),
        *(lambda x, y, w, f=f: f(x) * y for f in (torch.sign, torch.round, torch.trunc)),
        *(lambda x, y, w, f=f: f(x * x + 0.1) for f in (torch.log, torch.log1p, torch.log2)),
        *(lambda x, y, w, f=f: f(x * x + 0.1) for f in (torch.sqrt, torch.rsqrt)),
        lambda x, y, w: 0.1 / (y + 0.7) - (0.3 - x) / 7 + 1e-60 * x.double() * 1e60,
        lambda x, y, w: x**2 + x**3 + x**4 + x**0 + (x.abs() + 1) ** 0.3 + 1.1**y,
        lambda x, y, w: x.abs() ** (y.abs() / 4 + 1),
        lambda x, y, w: x % 0.7 + (x // 0.7).detach(),
        lambda x, y, w: torch.lerp(x, y, 0.3) + torch.lerp(x, y, w[0]),
        lambda x, y, w: torch.addcmul(x, x, y, value=0.1) + torch.addcdiv(x, y, w[0], value=0.1),
        lambda x, y, w: torch.logaddexp(x, y),
        lambda x, y, w: x * CAPTURED + torch.tensor(0.1, dtype=x.dtype) + torch.arange(12),
        lambda x, y, w: x / x.size(0) + x / math.sqrt(x.size(1)),
        without_gradient,
    ],
    "choices": [
        lambda x, y, w: x.clamp(-1, 0.5) + x.clamp(min=0) + x.clamp_max(1),
        lambda x, y, w: x.clamp(min=w[0]) + x.clamp(-w[0].abs(), w[1].abs()),
        lambda x, y, w: x.clamp_min(0) + 2 * x.clamp_min(y) + 4 * x.clamp_max(y) + x.clamp(1, 1),
        lambda x, y, w: x.clamp(min=y) + 2 * x.clamp(max=y) + 4 * torch.fmin(x, y),
        lambda x, y, w: x.clamp(y, y + 1) + 2 * x.clamp(y - 1, y) + 4 * x.clamp(y, y - 1),
        lambda x, y, w: x.clamp(y, 2 * y - y.detach()),
        lambda x, y, w: torch.fmax(x.masked_fill(x > 2, math.nan), y.masked_fill(x < 0, math.nan)),
        lambda x, y, w: torch.maximum(x, y) + 2 * torch.min(x, y) + 3 * torch.fmax(x, y),
        lambda x, y, w: torch.max(x, torch.ones_like(x)) + torch.maximum(x, w[0]),
        lambda x, y, w: torch.where((x > y) | (x == 0), x, 0.1) + (x <= 0.5) * y,
        lambda x, y, w: x.masked_fill(~(y != 1) & (x >= 0), 0.3) + (x < y).float(),
        lambda x, y, w: torch.where(y[:, :1] > 0, x, w[0]) + (x > 2).any(1, keepdim=True),
        lambda x, y, w: torch.nan_to_num(x) * x.long() + x.isfinite(),
        lambda x, y, w: x.new_zeros(x.size(0), 12) + torch.full_like(x, 0.1) * y,
    ],
    "reductions": [
        lambda x, y, w: x.sum(1) + x.mean(-1) + x.mean() + y.sum() + y.sum(0)[0],
        lambda x, y, w: y.amax(1) + 2 * y.amin(-1) + y.max(),
        lambda x, y, w: y.max(1).values + 2 * cube(y).min(1)[0].sum(1) + y.argmax(1),
        lambda x, y, w: x.var(1) + x.std(1, unbiased=False) + torch.var_mean(y, 1)[1],
        lambda x, y, w: x.norm(dim=1) + (0 * x).norm(dim=1) + x.norm(1, 1) + y.norm(3, 1),
        lambda x, y, w: x.logsumexp(1) + cube(y).prod(2).sum(1) + x.tanh().cumprod(1)[:, 2],
        lambda x, y, w: x.softmax(1).cumsum(1) + y.log_softmax(-1) + F.softmin(x, 1),
        lambda x, y, w: cube(x).softmax(1) + cube(y).cumsum(1),
        lambda x, y, w: F.layer_norm(x, (12,), w[0], w[1]) + F.layer_norm(y, (12,), eps=0.1),
        lambda x, y, w: F.layer_norm(cube(x), (3, 4)),
        lambda x, y, w: F.group_norm(x, 3, w[0], w[1]) + F.rms_norm(y, (12,), w[2]),
        lambda x, y, w: F.normalize(x) + F.cosine_similarity(x, y)[:, None],
        lambda x, y, w: F.batch_norm(x, CAPTURED.to(x), 1 + CAPTURED.to(x), w[0], w[1]),
        lambda x, y, w: F.instance_norm(cube(x)),
    ],
    "products": [
        lambda x, y, w: F.linear(x, w, w[0]) + F.linear(y, w) + x @ w + (w @ y.T).T,
        lambda x, y, w: torch.addmm(y, x, w, beta=0.1, alpha=0.3),
        lambda x, y, w: F.linear(cube(x), w[:5, :4], w[0, :5]),
        lambda x, y, w: F.bilinear(x[:, :3], y[:, :4], cube(w[:2]), w[0, :2]),
        lambda x, y, w: x @ w[0] + w[0] @ w[1],
        lambda x, y, w: cube(x) @ cube(y).mT + torch.baddbmm(w[:3, :3], cube(y), cube(x).mT),
        lambda x, y, w: torch.einsum("nhd,hde->nhe", cube(x), w[:4].view(3, 4, 4)),
        lambda x, y, w: torch.einsum("ni,nj->nij", x, y).tril().diagonal(0, 1, 2),
        lambda x, y, w: (x @ y.T).softmax(1) @ x,
        lambda x, y, w: F.scaled_dot_product_attention(cube(x), cube(y), cube(y)),
        lambda x, y, w: F.conv1d(cube(x), w[:2, :9].reshape(2, 3, 3), w[0, :2], padding=1),
        lambda x, y, w: F.conv2d(cube(x)[:, None], w[:2, :4].view(2, 1, 2, 2), stride=(1, 2)),
        lambda x, y, w: F.conv_transpose1d(cube(x), w[:3, :4].view(3, 2, 2), stride=2),
        lambda x, y, w: x @ (w * torch.eye(12) + torch.diag(w[0]) + torch.outer(w[1], w[2])),
    ],
    "pieces": [
        lambda x, y, w: torch.cat([*x.chunk(5, 1)[::-1], y.split([2, 10], -1)[1]], 1),
        lambda x, y, w: torch.stack(cube(x).unbind(1)[1:], -1),
        lambda x, y, w: x[:, 2:-3] * y[..., -7:] + x[:, -1, None] + y[:, ::2].narrow(1, 1, 1),
        lambda x, y, w: cube(x).permute(0, 2, 1).contiguous().view(x.size(0), -1),
        lambda x, y, w: cube(x).transpose(0, 1).flatten(1).T.reshape(-1, 12),
        lambda x, y, w: x[:, None].expand(-1, 2, -1) + w[:2].expand(len(x), 2, 12),
        lambda x, y, w: x.repeat(1, 2) + y.repeat_interleave(2, dim=1),
        lambda x, y, w: x.flip(1) + y.roll(5, 1) + F.pad(x, (2, -2), value=0.1),
        lambda x, y, w: x[:, [1, 1, -1]] + y.gather(1, x.argmin(1, keepdim=True)),
        lambda x, y, w: F.embedding(x.abs().long() % 12, w, padding_idx=1),
        lambda x, y, w: w[y.argmax(1)] * F.one_hot(x.argmax(1), 12),
        lambda x, y, w: x[torch.arange(len(x)), y.argmax(1)],
        written,
    ],
    "windows": [
        lambda x, y, w: x.unfold(1, 5, 3) + y.unfold(-1, 5, 3),
        lambda x, y, w: F.max_pool1d(cube(y), 2) + F.avg_pool1d(cube(x), 2),
        lambda x, y, w: F.max_pool2d(cube(y), (2, 3), (1, 2), 1, (2, 1)),
        lambda x, y, w: F.max_pool2d(cube(y), 3, 1, 1, return_indices=True)[1] * cube(x),
        lambda x, y, w: F.avg_pool2d(cube(x), 3, (2, 1), 1, count_include_pad=False),
        lambda x, y, w: (
            F.avg_pool2d(cube(x), 2, 1, 1) + F.avg_pool2d(cube(y), 2, 1, 1, False, True, 3)
        ),
        lambda x, y, w: F.adaptive_avg_pool2d(cube(x), (2, 3)) + F.adaptive_avg_pool2d(cube(y), 1),
        lambda x, y, w: F.interpolate(cube(x)[:, None], scale_factor=2),
    ],
}


# With more effort, every group is compiled, and in float32 too.
THOROUGH = float(os.environ.get("NETRT_TEST_EFFORT", "1")) > 1
COMPILED = list(GROUPS) if THOROUGH else ["choices", "pieces"]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32][: 1 + THOROUGH], ids=str)
@pytest.mark.parametrize("group", GROUPS)
def test_values_and_gradients_are_pytorchs(group, dtype):
    x = torch.tensor([[KINKS, TIES], [TIES, KINKS], [KINKS[::-1], KINKS]], dtype=dtype)
    functions = GROUPS[group]
    # Each has its own copy of the operands, so that a difference shows whose it is.
    x = torch.stack([x, torch.randn_like(x)]).requires_grad_()
    x = x[:, :, None].expand(-1, -1, len(functions), -1, -1)

    def step(cell, x_t, state):
        operands = zip(
            functions, x_t[:, :, 0].unbind(1), x_t[:, :, 1].unbind(1), cell.w.unbind(), strict=True
        )
        return tuple(function(*rest).to(dtype) for function, *rest in operands)

    layer = Recurrent(Step(step, w=(len(functions), 12, 12)).to(dtype))
    state = tuple(y.detach() for y in layer.cell(x[0], None))

    def by_function(results):
        (_, states), (dx, dw) = with_gradients(results, [x, layer.cell.w])
        return list(zip(states, dx.unbind(2), dw, strict=True))

    expected = by_function(eager(layer.cell, x, state))
    for jit in ["never", "always"][: 1 + (group in COMPILED)]:
        layer.jit = jit
        assert_close(by_function(layer(x, state)), expected)


def test_normalizations_in_float32():
    def step(cell, x, h):
        return cell.layer(x + h) + cell.group(x * h) + F.layer_norm(h, (3, 2), eps=0.1)

    cell = Step(step, layer=nn.LayerNorm(2, eps=0.3), group=nn.GroupNorm(3, 3, eps=0.2))
    x, h = normal(3, 2, 3, 2, dtype=torch.float32), normal(2, 3, 2, dtype=torch.float32)
    assert_like_eager(Recurrent(cell), x, h)


def matrix_memory(cell, x, state):
    _, memory, normalizer = state
    q, k, v = cell.qkv(x).view(-1, 3, 2, 2).unbind(1)
    keep = cell.gate(x).sigmoid()[..., None]
    memory = keep[..., None] * memory + v.unsqueeze(-1) @ k.unsqueeze(-2)
    normalizer = keep * normalizer + k
    scale = (normalizer * q).sum(-1, keepdim=True).abs().clamp(min=1)
    return (torch.einsum("nhij,nhj->nhi", memory, q) / scale).flatten(1), memory, normalizer


def conv_lstm(cell, x, state):
    i, f, g, o = cell.conv(torch.cat([x, state[0]], 1)).chunk(4, 1)
    c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


@pytest.mark.parametrize("jit", ["never", "always"])
def test_states_of_any_rank(jit):
    cell = Step(matrix_memory, qkv=nn.Linear(3, 12), gate=nn.Linear(3, 2)).double()
    state = normal(3, 4), normal(3, 2, 2, 2), normal(3, 2, 2)
    assert_like_eager(Recurrent(cell, jit=jit), normal(4, 3, 3), state, lengths=[4, 0, 2])

    cell = Step(conv_lstm, conv=nn.Conv2d(3, 8, 3, padding="same")).double()
    state = normal(2, 2, 4, 5), normal(2, 2, 4, 5)
    assert_like_eager(Recurrent(cell, jit=jit), normal(3, 2, 1, 4, 5), state)


@pytest.mark.parametrize("jit", ["never", "always"])
def test_integer_inputs_and_states(jit):
    def step(cell, ids, state):
        total, h, count = state
        h = cell.inner(cell.table(ids), h)
        return total + h.sum(1) / (count + 1), h, count + (ids > 1)

    cell = Step(step, table=nn.Embedding(5, 3), inner=nn.GRUCell(3, 4)).double()
    state = normal(3), normal(3, 4), torch.zeros(3, dtype=torch.int64)
    ids = torch.randint(5, (4, 3))
    assert_like_eager(Recurrent(cell, jit=jit), ids, state, resets=ids == 0, lengths=[4, 1, 3])


@pytest.mark.parametrize("jit", ["never", "always"])
def test_random_numbers_are_those_of_the_eager_loop(jit):
    def step(cell, x, h):
        new = torch.tanh(cell.drop(x) + h @ F.dropout(cell.w, 0.2, cell.training))
        if not cell.training:
            return new
        kept = torch.empty_like(h).bernoulli_(0.3)
        return kept * h + (1 - kept) * new + 0.1 * torch.randn_like(h) * F.gumbel_softmax(x)

    layer = Recurrent(Step(step, drop=nn.Dropout(0.4), w=(4, 4)).double(), jit=jit)
    x, h = normal(5, 3, 4), normal(3, 4)
    assert_like_eager(layer, x, h)
    assert not torch.equal(layer(x, h)[0], layer(x, h)[0])
    assert_like_eager(layer.eval(), x, h)

"""Loops as people write them. Each is rolled, and a new length needs no new program."""

import pytest
import torch
from torch import nn

from netrt.torch import Recurrent
from tests.torch.replay.twins import Model, Twins, plain, sequence


def zeros(x):
    return x.new_zeros(x.shape[1], 4)


def batch_first(self, x):
    x, h, steps = x.transpose(0, 1), zeros(x), []
    for t in range(x.size(1)):
        steps.append((h := self.step(x[:, t], h)).unsqueeze(1))
    return torch.cat(steps, 1), h


def backward_in_time(self, x):
    h, steps = zeros(x), []
    for t in reversed(range(len(x))):
        steps.insert(0, h := self.step(x[t], h))
    return torch.stack(steps)


def zipped_from_step_one(self, x):
    h = x[0]
    for before, now in zip(x[:-1].unbind(), x[1:], strict=True):
        h = self.step(now - before, h)
    return h


def first_step_differs(self, x):
    h, steps = None, []
    for row in x:
        steps.append(h := self.linear(row) if h is None else self.step(row, h))
    return torch.stack(steps, -1)


def assigned_to_slices(self, x):
    out = torch.zeros(x.shape[1], len(x) + 1, 4)
    for t, row in enumerate(x):
        out[:, t + 1] = self.step(row, out[:, t].clone())
    return out


def while_without_a_sequence(self, x):
    h, steps = x[0], []
    while len(steps) < len(x):
        steps.append(h := self.step(h, h))
    return {"steps": steps, "count": len(steps)}


def two_steps_back(self, x):
    steps = [zeros(x), x[0]]
    for row in x:
        steps.append(self.step(row, steps[-1]) - 0.5 * steps[-2])
    return torch.stack(steps[2:])


def both_directions(self, x):
    return torch.cat([plain(self, x), backward_in_time(self, x)], 2)


def layers_through_lists(self, x):
    rows = [*x]
    for _ in range(2):
        h, inputs, rows = zeros(x), rows, []
        for row in inputs:
            rows.append(h := self.step(row, h))
    return torch.stack(rows).mean(0)


def nested(self, x):
    h = zeros(x)
    for row in x:
        for _ in range(7):
            h = h + 0.1 * self.step(row, h)
    return h


def masked_by_the_step(self, x):
    h, lengths = zeros(x), torch.tensor([[3], [8]])
    for t, row in enumerate(x):
        h = torch.where(t < lengths, self.step(row, h) * 0.9**t, h)
    return h


def in_pairs_and_windows(self, x):
    h, twice = zeros(x), torch.cat([x, -x], 1).flatten(0, 1)
    for t in range(len(x)):
        h = self.step(twice[4 * t : 4 * t + 4][1:3], h) + twice[t : t + 3].sum(0)
    return h


def in_place(self, x):
    h, total = zeros(x), zeros(x)
    for row in x:
        z = self.linear(row) + h @ self.w
        z[:, :2] *= 2
        h = z.relu_().clone()
        total += h
    return total


def growing_memory(self, x):
    memory, h = torch.zeros_like(x), zeros(x)
    for t, row in enumerate(x):
        memory[t] = h
        h = self.step(row, memory.mean(0))
    return h


def random_in_eager_order(self, x):
    h = torch.randn(x.shape[1], 4)
    for row in nn.functional.dropout(x.transpose(0, 2), 0.3).transpose(0, 2):
        torch.rand(3)
        choice = torch.distributions.Categorical(logits=h).sample()
        h = nn.functional.dropout(self.step(row, h), 0.2) + self.w[choice] * torch.randn_like(h)
    return h


def detached_in_parts(self, x):
    h = zeros(x)
    for row in x:
        with torch.no_grad():
            scale = h.abs().max() + 1
        h = self.step(row / scale, h) + h.detach() * h.data
    return h, scale


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bound):
        ctx.save_for_backward(x)
        ctx.bound = bound
        return (x > 0).float(), x

    @staticmethod
    def backward(ctx, first, second):
        return (first * ctx.saved_tensors[0] + second).clamp(-ctx.bound, ctx.bound), None


def own_gradient(self, x):
    h = zeros(x)
    for row in x:
        h = sum(Clipped.apply(self.step(row, h), 0.3))
    return h


def state_space(self, x):
    x = x.transpose(0, 1)
    decay, pushes = (
        (-(x[..., None] * self.w.repeat(1, 3)).abs()).exp(),
        x[..., None] * x.repeat(1, 1, 3)[:, :, None],
    )
    h, steps = 0, []
    for t in range(x.shape[1]):
        steps.append(h := decay[:, t] * h + pushes[:, t])
    return torch.stack(steps, 1) @ x.repeat(1, 1, 3).cos()[..., None]


def wide_both_ways(self, x):
    h, steps, wide = torch.zeros(2, 4, 5), [], (x[..., None] * torch.arange(5)).sin()
    for t in reversed(range(len(x))):
        steps.append(h := 0.5 * h + wide[t])
    wide, later = (x[..., None] + torch.arange(5)).cos(), []
    for row in wide:
        later.append(h := 0.5 * h + row)
    return (torch.stack(steps, 2) * 2).sum(3), (
        torch.stack(later, 1) * x.transpose(0, 1)[..., None]
    ).amax(3)


def lstm_around(self, x):
    return self.lstm(x)


def gru_within(self, x):
    h, steps = None, []
    for row in x:
        y, h = self.gru(row[None], h)
        steps.append(y)
    return torch.cat(steps)


def a_recurrent_within(self, x):
    return plain(self, self.layer(x.tanh(), lengths=torch.tensor([4, 7]))[0])


LOOPS = [
    *(plain, batch_first, backward_in_time, zipped_from_step_one, first_step_differs),
    *(assigned_to_slices, while_without_a_sequence, two_steps_back, both_directions),
    *(layers_through_lists, nested, masked_by_the_step, in_pairs_and_windows, in_place),
    *(growing_memory, random_in_eager_order, detached_in_parts, own_gradient, lstm_around),
    *(state_space, wide_both_ways, gru_within, a_recurrent_within),
]


def model_of(forward):
    layers = {"lstm": nn.LSTM(4, 3, 2), "gru": nn.GRU(4, 3), "layer": Recurrent(nn.GRUCell(4, 4))}
    return Model(
        forward, **{name: x for name, x in layers.items() if name in forward.__code__.co_names}
    )


@pytest.mark.parametrize("forward", LOOPS)
def test_it_is_rolled_for_all_lengths(forward):
    twins = Twins(model_of(forward), fullgraph=True)
    for steps in 9, 16:
        twins(sequence(steps))
        twins(sequence(steps))
        assert twins(sequence(steps))
        assert twins.loops[0] >= steps - 2
    assert twins.programs == 1
    with torch.no_grad():
        twins(sequence())
        assert twins(sequence())


@pytest.mark.parametrize(
    "forward", [assigned_to_slices, random_in_eager_order, own_gradient, nested]
)
def test_natively(forward, native):
    twins = Twins(model_of(forward))
    assert [twins(sequence(steps)) for steps in (20, 20, 27, 27)] == [False, True, False, True]


def test_a_nested_loop_is_one_loop_in_another():
    twins = Twins(Model(nested))
    assert [twins(sequence()) for _ in range(2)] == [False, True]
    assert twins.loops == [9, 7]


def test_batches_and_lengths_soon_share_one_program():
    twins = Twins(Model(lambda self, x: plain(self, self.linear(x))), fullgraph=True)
    for shape in (9, 2), (12, 3), (10, 5), (20, 4):
        twins(sequence(*shape))
    count = twins.programs
    for shape in (30, 7), (8, 11), (8, 11):
        twins(sequence(*shape))
    assert twins.programs == count and twins.loops == [8]

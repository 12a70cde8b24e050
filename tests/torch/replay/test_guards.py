"""Whatever Python does, the results are eager's."""

import dataclasses
import random
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn

import netrt.torch
from netrt import Error
from tests.torch.replay.twins import Model, Twins, plain, sequence

SCALE, settings = 1.0, types.ModuleType("settings")


def settled(twins, *inputs):
    """Whether it is replayed at last."""
    return [twins(*inputs) for _ in range(4)][-1]


def test_something_special_at_step_33():
    def forward(self, x):
        h = x[0]
        for t, row in enumerate(x):
            h = self.step(row, h) * (-1 if t == 33 else 1)
            h = h.flip(1) if t == 40 else h
        return h

    twins = Twins(Model(forward))
    assert all(settled(twins, sequence(steps)) for steps in (20, 36, 50))


def test_a_count_of_calls():
    def forward(self, x):
        self.calls += 1
        return plain(self, x) * (self.calls % 3)

    twins = Twins(Model(forward, calls=0))
    with pytest.warns(UserWarning, match="'calls' differs in every call") as caught:
        assert not any(twins(sequence()) for _ in range(9))
    assert len(caught) == 1 and twins.compiled.calls == twins.original.calls == 9


def test_leaving_a_loop_early():
    def forward(self, x):
        h = x[0]
        for row in x:
            if row[0, 0] > 50:
                break
            h = self.step(row, h) + torch.rand(4)
        return h

    twins = Twins(Model(forward))
    replayed = []
    for end in 20, 20, 15, 15, 20, 15:
        x = sequence(25, grad=False)
        x[end] = 99
        replayed.append(twins(x))
    assert replayed == [False, True, False, True, True, True]


def test_a_branch_that_is_never_the_same_gives_one_warning():
    twins = Twins(Model(lambda self, x: plain(self, x) * x.sum().item()))
    with pytest.warns(
        UserWarning, match=r"differ from their recordings.*test_guards.py, line"
    ) as caught:
        assert not any(twins(sequence()) for _ in range(10))
    assert len(caught) == 1


def test_a_failed_assertion_is_eagers_own_error():
    def forward(self, x):
        y = plain(self, x)
        assert not x.isnan().any(), "a NaN"
        return torch.distributions.Normal(y, x[0, 0, 0], validate_args=True).log_prob(x)

    twins, x = Twins(Model(forward)), sequence(grad=False).abs()
    assert settled(twins, x)
    with pytest.raises(AssertionError, match="a NaN"):
        twins.compiled(x * torch.nan)
    with pytest.raises(ValueError, match="scale"):
        twins.compiled(-x)
    assert twins(x)


@dataclasses.dataclass(slots=True)
class Options:
    scale: float = 1.0


class WithDefaults(Model):
    factor = 1.0


def test_every_way_to_change_a_setting(monkeypatch):
    closed, table = 1.0, np.ones(4, "f")

    def forward(self, x, argument):
        dynamic = getattr(self, "ga" + self.ending)
        scale = self.options.scale * self.rates["a"][0] * self.factor * dynamic * argument
        return plain(self, x) * (scale * SCALE * closed * settings.scale) * torch.from_numpy(table)

    monkeypatch.setattr(settings, "scale", 1.0, raising=False)
    twins = Twins(
        WithDefaults(forward, options=Options(), rates={"a": [1.0]}, gain=1.0, ending="in")
    )
    argument = 1

    def change_locals():
        nonlocal closed, argument
        closed, argument = 2.0, argument

    changes = [
        lambda: [setattr(each.options, "scale", 2.0) for each in (twins.eager, twins.original)],
        lambda: [each.rates["a"].__setitem__(0, 0.5) for each in (twins.eager, twins.original)],
        lambda: twins.set(gain=3.0),
        lambda: monkeypatch.setattr(WithDefaults, "factor", -1.0),
        lambda: monkeypatch.setattr(sys.modules[__name__], "SCALE", 0.5),
        lambda: monkeypatch.setattr(settings, "scale", 1.5),
        change_locals,
        lambda: table.fill(0.7),
        lambda: twins.set(linear=nn.Linear(4, 4, bias=False)),
        lambda: [
            each.linear.register_forward_hook(lambda *x: -x[2])
            for each in (twins.eager, twins.original)
        ],
        lambda: twins.set(step=lambda x, h: (x * h.cos()).sin()),
        lambda: [each.requires_grad_(False) for each in (twins.eager, twins.original)],
    ]
    assert settled(twins, sequence(), argument)
    for change in changes:
        change()
        assert [twins(sequence(30), argument) for _ in range(2)] == [False, True]
    assert not twins(sequence(), 2)


def test_an_attribute_that_no_code_names_does_not_count():
    twins = Twins(Model(plain, epoch=0, log=[]))
    twins(sequence())
    for epoch in range(3):
        twins.set(epoch=epoch, log=[epoch])
        assert twins(sequence())


def test_states_in_the_module():
    def forward(self, x):
        h, c = self.state or (x[0], x[1])
        for row in self.norm(x.transpose(1, 2)).transpose(1, 2):
            h, c = self.step(row, h), c + h
        self.state, self.seen["last"] = (h.detach(), c.detach()), h
        self.total += c.detach()
        return h * c

    model = Model(forward, state=None, seen={}, norm=nn.BatchNorm1d(4))
    model.register_buffer("total", torch.zeros(2, 4))
    twins = Twins(model)
    assert settled(twins, sequence()) and twins(sequence())
    torch.testing.assert_close((model.state, model.seen), (twins.eager.state, twins.eager.seen))
    assert model.norm.num_batches_tracked == 5


def test_writes_to_an_input_and_results_that_are_views():
    def forward(self, x, out):
        out[1:] += (y := plain(self, x)).detach()[1:]
        return out, out[2], y, y[-1]

    twins, x = Twins(Model(forward)), sequence(grad=False)
    assert settled(twins, x, sequence(grad=False))
    out, row, y, last = twins.compiled(x, given := sequence(grad=False))
    assert (
        out is given
        and row.data_ptr() == given[2].data_ptr()
        and last.data_ptr() == y[-1].data_ptr()
    )


def test_inputs_that_share_memory():
    def forward(x, y):
        for _ in range(30):
            x += y
        return x.sum()

    compiled = netrt.torch.compile(forward)
    for _ in range(3):
        assert compiled(torch.ones(2), torch.ones(2)) == 62
    x = torch.ones(2)
    assert compiled(x, x[:]) == 2**31


def test_values_that_python_reads_past_aten():
    def forward(self, x, lengths):
        first, second = lengths.tolist()
        packed = nn.utils.rnn.pack_padded_sequence(plain(self, x), lengths)
        return packed.data * first + torch.tensor([lengths[1], 1.0]).sum() - second

    twins = Twins(Model(forward))
    assert all(settled(twins, sequence(30), torch.tensor(n)) for n in ([9, 4], [8, 5]))


def test_what_netrt_lacks_stays_in_pytorch_and_the_rest_is_compiled():
    def forward(self, x):
        y = torch.special.i0(plain(self, x))
        return plain(self, y)[y > 0].sum()

    twins = Twins(Model(forward))
    assert settled(twins, sequence(30)) and twins.loops == [30, 30]
    assert len(twins.replays[-1].plan.left) == 2
    with pytest.raises(Error, match=r"netrt lacks aten.i0, at .*test_guards.py, line"):
        netrt.torch.compile(twins.original, fullgraph=True)(sequence())


def hooked(self, x):
    (y := plain(self, x)).register_hook(lambda g: -g)
    return y


def seeded(self, x):
    torch.manual_seed(5)
    return plain(self, x) + torch.rand(4)


def clamped(self, x):
    self.w.data.clamp_(-0.1, 0.1)
    return plain(self, x)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: plain(self, x) * float(random.random() < 2), "draws from `random`"),
        (
            lambda self, x: plain(self, x) * x.detach().numpy().max(),
            r"memory, at .*test_guards.py, line",
        ),
        (lambda self, x: plain(self, x) * next(self.numbers), "range_iterator"),
        (
            lambda self, x: torch.autograd.grad(plain(self, x).sum(), x, create_graph=True),
            "gradients itself",
        ),
        (hooked, "hooks into"),
        (seeded, "state of a random generator"),
        (clamped, "behind autograd's back"),
    ],
)
def test_what_cannot_be_replayed_stays_eager_with_one_warning(forward, message):
    twins = Twins(Model(forward, numbers=iter(range(99))))
    with pytest.warns(UserWarning, match=message) as caught:
        assert not settled(twins, sequence())
    assert len(caught) == 1
    for _ in range(2):
        with pytest.raises(Error, match=message):
            netrt.torch.compile(twins.original, fullgraph=True)(sequence())


def test_large_convolutions_stay_eager_without_a_word():
    def forward(self, x):
        for _ in range(8):
            x = self.conv(x).tanh()
        return x

    assert not settled(
        Twins(Model(forward, conv=nn.Conv2d(32, 32, 3, padding=1))), torch.randn(1, 32, 24, 24)
    )


def test_topk_takes_equal_elements_as_pytorch_does():
    twins = Twins(Model(lambda self, x, keys: plain(self, x)[keys.topk(30).indices]))
    assert settled(twins, sequence(30), torch.randn(30)) and not twins.replays[-1].plan.left
    assert settled(twins, sequence(30), torch.randn(30).round())


def test_a_first_state_may_be_made_to_require_a_gradient():
    def forward(self, x, returns_it):
        h = first = torch.zeros(2, 4)
        first.requires_grad = True
        for row in x:
            h = self.step(row, h)
        return (h, first) if returns_it else h

    twins = Twins(Model(forward))
    assert [twins(sequence(), False) for _ in range(2)] == [False, True]
    assert [twins(sequence(), True) for _ in range(2)] == [False, False]


def test_an_interval_is_looked_up_in_each_step():
    def forward(self, x, edges):
        h = torch.zeros(2, 4)
        for row in x:
            h = self.step(row, h) + torch.bucketize(row.detach(), edges, right=True)
        return h

    twins, edges = Twins(Model(forward), fullgraph=True), torch.linspace(-1, 1, 6)
    x = sequence(grad=False)
    x[0, 0] = torch.tensor([-1, 1, torch.inf, -torch.inf])
    assert [twins(each, edges) for each in (sequence(grad=False), x)] == [False, True]


def test_a_state_that_is_cleared_and_detached_in_place():
    def forward(self, x):
        self.h.zero_()
        self.h.detach_()
        for step, row in enumerate(x):
            self.h = self.step(row, self.h)
            if step == 7:
                self.h.detach_()
        return self.h

    twins = Twins(Model(forward, h=torch.zeros(2, 4)))
    assert [twins(sequence(16)) for _ in range(4)] == [False, False, True, True]

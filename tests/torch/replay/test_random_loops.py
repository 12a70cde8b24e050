"""Python loops that hypothesis writes, with the habits of real ones."""

import textwrap

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.compiler.harness import examples
from tests.torch.replay.twins import Model, Twins, sequence

HEADS = [
    "for t in range(len(x)):\n    row = x[t]",
    "for t, row in enumerate(x.unbind()):",
    "for t in reversed(range(len(x))):\n    row = x.transpose(0, 1)[:, t]",
    "for t in range(1, len(x)):\n    row = x[t] - x[t - 1]",
    "for t, (row, _) in enumerate(zip(x.split(1), x)):\n    row = row.squeeze(0)",
    "for t in range(0, len(x), 2):\n    row = x[t : t + 1].view(2, 4)",
    "t = -1\nwhile (t := t + 1) < len(x):\n    row = c",
]
STATEMENTS = [
    "h = self.step(row, h)",
    "h, c = c.tanh(), h * row.sigmoid()",
    "h = h + 0.1 * row if t else h - row",
    "c = c * 0.5 + h.detach()",
    "h = torch.where(torch.tensor([[5], [9]]) > t, h.sin(), c)",
    "c = c.roll(1, 1) if t == 7 else c",
    "c = (c + row) / (t + 2)",
    "h = h.cos() if t % 2 else h.sin()",
    "z = self.linear(h); z[:, :2] = row[:, 2:]; z[0] *= 0.5; h = z.tanh_()",
    "z = torch.cat([h, c], 1); z.t()[1:7:2] += 1; h, c = z.sin().chunk(2, 1)",
    "h = torch.nn.functional.dropout(h, 0.25)",
    "c = c + 0.1 * torch.randn(4, 2).t()",
    "out[:, t] = h",
    "out[0, t, 1:] += c[1, :3]",
    "h = h + 0.1 * out[:, t - 1].clone()",
    "c = c + 0.1 * out.sum(1)",
    "steps.append(h)",
    "steps.append(c.flip(0)); h = h + 0.1 * steps[-2]",
    "self.memory = (self.memory + h.detach()) / 2; c = c * self.memory.sigmoid()",
    "self.total += h.detach()",
    "assert h.isfinite().all()",
    "h = h * 0.5 if row.abs().max() < 50 else h",
    "for _ in range(6):\n    h = h.sin() + 0.1 * c",
    "with torch.no_grad():\n    z = h * c\nh = h + z.tanh()",
]
ENDS = ["torch.stack(steps, 1)", "torch.cat(steps[::-1])", "steps[1::2]", "out", "out[:, -1]", "c"]

loops = st.tuples(
    st.sampled_from(HEADS), st.lists(st.sampled_from(STATEMENTS), min_size=1, max_size=5)
)


@settings(
    max_examples=examples(40), deadline=None, derandomize=True, suppress_health_check=[*HealthCheck]
)
@given(st.lists(loops, min_size=1, max_size=2), st.sampled_from(ENDS), st.integers(8, 20))
def test_it_equals_eager(written, end, steps):
    lines = ["h, c, out = x[0], torch.ones(2, 4), torch.zeros(2, len(x), 4)", "steps = [h]"]
    for head, body in written:
        lines += head, *(textwrap.indent(each, "    ") for each in body)
    scope = {"torch": torch}
    exec(
        "def forward(self, x):\n"
        + textwrap.indent("\n".join([*lines, f"return h, {end}"]), "    "),
        scope,
    )
    model = Model(scope["forward"])
    for name in "memory", "total":
        model.register_buffer(name, torch.zeros(2, 4))
    twins = Twins(model, fullgraph=True)
    for length in steps, steps + 5:
        assert [twins(sequence(length), rtol=1e-3, atol=1e-4) for _ in range(3)][-1]

"""The cells' part of the table of laws: each cell with one step of it in NumPy."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from hypothesis import strategies as st

from netrt import functions, rnn_cell, scan
from netrt.models.attention import AttentionType
from netrt.testing import laws
from tests.models import cell_reference as reference
from tests.models.cell_reference import held, linear, sigmoid, within


@dataclass
class Sizes:
    random: np.random.Generator
    steps: int
    rows: int
    input: int
    width: int

    def normal(self, *shape):
        return 0.7 * self.random.standard_normal(shape)

    def lengths(self, steps):
        return self.random.integers(0, steps + 2, self.rows, np.int32)

    def flags(self, share):
        return self.random.random((self.steps, self.rows)) < share


@dataclass
class Cell:
    """`step(p, x, states, running)` gives the next states; `output(states)` works on sequences."""

    cell: object
    widths: list
    step: Callable
    output: Callable = lambda states: states[0]
    output_state: int = 0
    blobs: dict = field(default_factory=dict)


def run(cell, x, initial, p, lengths, options):
    """The output and the results. Rows that go backwards are reversed around the loop."""
    steps, rows = x.shape[:2]
    time = np.arange(steps)[:, None]
    running = time < (np.full(rows, steps) if lengths is None else lengths)
    mask = options.get("mask", np.ones((steps, rows))) != 0
    valid, zeroes = running & mask, options.get("masked_output") == "zero"
    resets = valid & options.get("resets", False)
    ends = (valid * (time + 1)).max(0, initial=0) * options.get("go_backwards", False)
    order = np.where(time < ends, ends - 1 - time, time), np.arange(rows)

    states = initial = [reference.as_rows(state, rows) for state in initial]
    history = []
    for at in zip(order[0], [order[1]] * steps, strict=True):
        states = held(initial, states, resets[at])
        states = held(cell.step(p, x[at], states, running[at]), states, mask[at])
        if zeroes:
            states[cell.output_state] = states[cell.output_state] * valid[at][:, None]
        history.append(states)
    every = [np.stack(values)[order] for values in zip(*history, strict=True)]
    last = [state[None] for state in states]
    if options.get("last_step_only"):
        return cell.output(last), *last
    output = cell.output(every) * (valid[..., None] if zeroes else 1)
    return output, *(result for pair in zip(every, last, strict=True) for result in pair)


def stock(kind, sizes, name="rnn", width_in=None, drop_states=False, **options):
    own = {key: value for key, value in options.items() if key != "forget_bias"}
    arguments = width_in or sizes.input, sizes.width, options.get("forget_bias", 0.0)
    recomputes = bool(sizes.random.integers(2))
    cell = getattr(rnn_cell, f"{kind}Cell")(*arguments, recomputes, drop_states, name=name, **own)

    def step(p, x, states, running, extra=()):
        p = within(p, f"{name}/")
        new = reference.step(kind, p, linear(p, "i2h", x), states, extra, **options)
        return held(new, states, running, drop_states)

    return Cell(cell, [sizes.width] * reference.STATE_COUNTS[kind], step)


def stack(sizes):
    """The upper two layers are residual."""
    layers = [
        stock("LSTM", sizes, "a"),
        *(stock(k, sizes, k, sizes.width) for k in ("GRU", "LSTM")),
    ]
    cell = rnn_cell.MultiRNNCell([layer.cell for layer in layers], [1, 2], name="stack")

    def step(p, x, states, running):
        shares, new = (states[:2], states[2:3], states[3:]), []
        for index, (layer, own) in enumerate(zip(layers, shares, strict=True)):
            own = layer.step(
                within(p, "stack/") | within(p, f"stack/layer_{index}/"), x, own, running
            )
            x, new = own[0] + (x if index else 0), new + own
        return new

    return Cell(cell, [sizes.width] * 5, step, lambda s: s[0] + s[2] + s[3], output_state=3)


def attending(attention, sizes, kind="GRU", make=None):
    """`make(arguments)` builds a ready-made cell, in place of an AttentionCell."""
    encoder_steps, width = sizes.random.integers(2, 6), 2
    blobs = {
        "encoded": sizes.normal(encoder_steps, sizes.rows, width),
        "encoder_lengths": sizes.lengths(encoder_steps - 1),
    }
    decoder = stock(kind, sizes, "rnn/decoder")
    shared = {"encoder_output_dim": width, "encoder_outputs": "encoded", "name": "rnn"}
    shared |= {"encoder_lengths": "encoder_lengths", "decoder_state_dim": sizes.width}
    shared |= {"attention_type": attention, "weighted_encoder_outputs": None}
    shared["attention_memory_optimization"] = bool(sizes.random.integers(2))
    if make:
        lstm = {"forget_bias": 0.0, "lstm_memory_optimization": False}
        cell = make(decoder_input_dim=sizes.input, **lstm, **shared)
    else:
        cell = rnn_cell.AttentionCell(decoder_cell=decoder.cell, **shared)
    count, covers = len(decoder.widths), attention is AttentionType.SoftCoverage

    def step(p, x, states, running):
        context, coverage = states[count], states[-1].T
        new = decoder.step(p, x, states[:count], running, [context])
        own, encoded = within(p, "rnn/"), p["encoded"]
        scores = np.exp(reference._scores(attention.name, own, encoded, new[0], context, coverage))
        scores *= np.arange(encoder_steps)[:, None] < p["encoder_lengths"]
        weights = scores / np.where(scores.any(0), scores.sum(0), 1)
        new.append(np.einsum("sn,sne->ne", weights, encoded))
        return [*new, (coverage + weights).T] if covers else new

    widths = [*decoder.widths, width] + [encoder_steps] * covers
    return Cell(cell, widths, step, lambda s: np.concatenate([s[0], s[count]], 2), blobs=blobs)


def wrapped(wrap, sizes):
    inner = stock("LSTM", sizes)
    return replace(inner, cell=wrap(inner.cell, sizes))


def custom_lstm(sizes):
    """The gates also see a running mean of the hidden state."""

    def gate_function(h, mean):
        return mean @ "v", (mean + h) / 2

    def step(p, x, states, running):
        (h, c, mean), p = states, within(p, "rnn/")
        new = reference.step("LSTM", p, linear(p, "i2h", x) + mean @ p["v"], [h, c])
        return held([*new, (mean + h) / 2], states, running)

    own = {"gate_function": gate_function, "own_states": {"mean": sizes.width}}
    cell = rnn_cell.CustomLSTMCell(sizes.input, sizes.width, 0.0, False, name="rnn", **own)
    blobs = {"rnn/v": sizes.normal(sizes.width, 4 * sizes.width)}
    return Cell(cell, [sizes.width] * 3, step, blobs=blobs)


def scanned_peephole(sizes):
    def peephole(x, h, c):
        f, o, g = functions.split(x @ "w" + h @ "u", 3)
        f = functions.sigmoid(f + c * "peep")
        c = f * c + (1 - f) * functions.tanh(g)
        return functions.sigmoid(o) * functions.tanh(c), c

    def over_sequence(model, x, lengths, states, **options):
        results = scan(model, peephole, x, states, seq_lengths=lengths, **options)
        return results[0], results

    def step(p, x, states, running):
        f, o, g = np.hsplit(x @ p["w"] + states[0] @ p["u"], 3)
        f = sigmoid(f + states[1] * p["peep"])
        c = f * states[1] + (1 - f) * np.tanh(g)
        return held([sigmoid(o) * np.tanh(c), c], states, running)

    width = sizes.width
    blobs = {"w": sizes.normal(sizes.input, 3 * width), "u": sizes.normal(width, 3 * width)}
    return Cell(over_sequence, [width] * 2, step, blobs=blobs | {"peep": sizes.normal(width)})


def case_of(make, sizes, options):
    cell = make(sizes)
    lengths = sizes.lengths(sizes.steps) if sizes.random.random() < 0.7 else None
    return laws.CellCase(
        cell.cell,
        sizes.normal(sizes.steps, sizes.rows, sizes.input),
        initial_states(sizes, cell.widths),
        lambda x, states, p: run(cell, x, states, p, lengths, options),
        lengths,
        options,
        cell.blobs,
        seed=sizes.random.integers(2**16),
    )


def initial_states(sizes, widths):
    leading = [(), (sizes.rows,), (1, sizes.rows), (1, sizes.rows)][sizes.random.integers(4)]
    return [sizes.normal(*leading, width) for width in widths]


def bidirectional(sizes, options):
    first, second = stock("BasicRNN", sizes, "forward"), stock("GRU", sizes, "backward")
    options = {key: options[key] for key in options if key not in ("go_backwards", "resets")}
    lengths, resets = sizes.lengths(sizes.steps), sizes.flags(0.3)

    # Backwards, a row starts anew at the last valid step before each of its resets.
    valid = (np.arange(sizes.steps)[:, None] < lengths) & (options.get("mask", 1) != 0)
    ends = np.zeros_like(resets)
    for row in range(sizes.rows):
        times = np.flatnonzero(valid[:, row])
        ends[times[:-1], row] = resets[times[1:], row]

    def both(x, states, p):
        y, *results = run(first, x, states[:1], p, lengths, options | {"resets": resets})
        backwards = options | {"resets": ends, "go_backwards": True}
        z, *others = run(second, x, states[1:], p, lengths, backwards)
        return np.concatenate([y, z], 2), *results, *others

    return laws.CellCase(
        rnn_cell.Bidirectional(first.cell, second.cell),
        sizes.normal(sizes.steps, sizes.rows, sizes.input),
        initial_states(sizes, [sizes.width] * 2),
        both,
        lengths,
        options | {"resets": resets},
    )


def dropout(sizes, options):
    """Each output is zero or twice its state, and the states are not thinned."""
    inner, x = stock("BasicRNN", sizes), sizes.normal(sizes.steps, 200, sizes.input)

    def expected(x, states, p):
        return 0.5, 0.0, run(inner, x, states, p, None, {})[1]

    def statistics(y, hidden, _):
        return (y == 0).mean(), abs(np.where(y == 0, 0, y - 2 * hidden)).max(), hidden

    cell = rnn_cell.DropoutCell(inner.cell, 0.5)
    return laws.CellCase(cell, x, [sizes.normal(sizes.width)], expected, statistics=statistics)


def some_options(sizes):
    mask_type = sizes.random.choice(["int8", "bool", "float32"])
    options = {
        "mask": (0.5, sizes.flags(0.7).astype(mask_type)),
        "masked_output": (0.3, "zero"),
        "resets": (0.4, sizes.flags(0.3)),
        "go_backwards": (0.3, True),
        "last_step_only": (0.1, True),
    }
    return {
        name: value for name, (share, value) in options.items() if sizes.random.random() < share
    }


def truncated(make, sizes, options):
    return case_of(make, sizes, options | {"truncate_gradient": int(sizes.random.integers(1, 4))})


def carrying(sizes, options):
    return case_of(CELLS["GRU"], sizes, options | {"carry_state": True})


def unrolled(sizes, options):
    return case_of(partial(wrapped, lambda c, s: rnn_cell.UnrolledCell(c, s.steps)), sizes, options)


CELLS = {
    **{kind: partial(stock, kind) for kind in reference.STATE_COUNTS},
    "LSTM-drop_states": partial(stock, "LSTM", drop_states=True, forget_bias=1.5),
    "GRU-linear_before_reset": partial(stock, "GRU", linear_before_reset=True),
    "BasicRNN-relu": partial(stock, "BasicRNN", activation="relu"),
    "stack": stack,
    "Regular": partial(attending, AttentionType.Regular),
    "SoftCoverage": partial(attending, AttentionType.SoftCoverage, kind="BasicRNN"),
    "Recurrent": partial(
        attending, AttentionType.Recurrent, kind="LSTM", make=rnn_cell.LSTMWithAttentionCell
    ),
    "Dot": partial(
        attending, AttentionType.Dot, kind="MILSTM", make=rnn_cell.MILSTMWithAttentionCell
    ),
    "CustomLSTM": custom_lstm,
    "Dropout-is_test": partial(wrapped, lambda c, _: rnn_cell.DropoutCell(c, 0.5, is_test=True)),
    "scan": scanned_peephole,
}
CASES = {
    **{name: partial(case_of, make) for name, make in CELLS.items()},
    **{f"{name}-truncated": partial(truncated, CELLS[name]) for name in ("LSTM", "scan")},
    "GRU-carry_state": carrying,
    "Unrolled": unrolled,
    "Bidirectional": bidirectional,
    "Dropout": dropout,
}


def drawn(name, draw):
    """The name is part of the seed, so that even the first draws differ in sizes and options."""
    random = np.random.default_rng([zlib.crc32(name.encode()), draw])
    steps, rows, width_in, width = map(int, random.integers([4, 2, 1, 2], [7, 6, 5, 6]))
    sizes = Sizes(random, steps, rows, width_in, width)
    return CASES[name](sizes, some_options(sizes))


CELL_TABLE = [(name, st.integers(0, 2**16).map(partial(drawn, name))) for name in CASES]

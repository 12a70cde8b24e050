"""The cells in NumPy, from their formulas. States are `[N, D]`; `p` maps names to parameters."""

import numpy as np

STATE_COUNTS = {
    "LSTM": 2,
    "MILSTM": 2,
    "LayerNormLSTM": 2,
    "LayerNormMILSTM": 2,
    "GRU": 1,
    "BasicRNN": 1,
}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def linear(p, name, x):
    return x @ p[f"{name}_w"].T + p[f"{name}_b"]


def within(p, scope):
    return {name.removeprefix(scope): value for name, value in p.items() if name.startswith(scope)}


def step(kind, p, x, states, extra=(), forget_bias=0.0, linear_before_reset=False, activation=None):
    """The next states, for an input that is already projected."""
    h = states[0]

    def recur(name, hidden=h):
        return linear(p, name, np.hstack([hidden, *extra]))

    if kind == "BasicRNN":
        total = x + recur("gates_t")
        return [np.maximum(total, 0) if activation == "relu" else np.tanh(total)]
    if kind == "GRU":
        x_r, x_z, x_n = np.hsplit(x, 3)
        r, z = sigmoid(x_r + recur("reset_gate_t")), sigmoid(x_z + recur("update_gate_t"))
        past = r * recur("output_gate_t") if linear_before_reset else recur("output_gate_t", r * h)
        return [z * h + (1 - z) * np.tanh(x_n + past)]
    if "MI" in kind:
        u = recur("prev_t")
        gates = p["alpha"] * x * u + p["beta1"] * u + p["beta2"] * x + p["b"]
    else:
        gates = x + recur("gates_t")
    if "LayerNorm" in kind:
        spread = np.sqrt(gates.var(1, keepdims=True) + np.float32(1e-4))  # as a net stores it
        gates = (gates - gates.mean(1, keepdims=True)) / spread
        gates = gates * p["gates_t_norm_scale"] + p["gates_t_norm_bias"]
    i, f, o, g = np.hsplit(gates, 4)
    c = sigmoid(f + forget_bias) * states[1] + sigmoid(i) * np.tanh(g)
    return [sigmoid(o) * np.tanh(c), c]


def held(new, old, running, drop_states=False):
    """The new states of the rows that still run."""
    pairs = zip(new, old, strict=True)
    return [np.where(running[:, None], a, 0 if drop_states else b) for a, b in pairs]


def as_rows(state, rows):
    return np.broadcast_to(state, (1, rows, state.shape[-1]))[0]


def all_and_last(history):
    """From a list over time of lists over states, to what a layer returns."""
    sequences = [np.stack(values) for values in zip(*history, strict=True)]
    return [part for sequence in sequences for part in (sequence, sequence[-1:])]


def layer(kind, p, x, lengths, states, drop_states=False, **options):
    """All steps and the last of each state."""
    states, history = [as_rows(state, x.shape[1]) for state in states], []
    for t, x_t in enumerate(linear(p, "i2h", x)):
        new = step(kind, p, x_t, states, **options)
        states = new if lengths is None else held(new, states, t < lengths, drop_states)
        history.append(states)
    return all_and_last(history)


def stack(kind, p, x, lengths, states, residual=(), **options):
    """The output and the results of every layer, one whole layer after the other."""
    count, results = STATE_COUNTS[kind], []
    for index in range(len(states) // count):
        own = {**p, **within(p, f"layer_{index}/")}
        outputs = layer(kind, own, x, lengths, states[index * count :][:count], **options)
        x = outputs[0] + x if index in residual and index else outputs[0]
        results += outputs
    return x, results


def attending(kind, attention, p, x, lengths, states, encoded, encoder_lengths):
    """All steps and the last of the decoder's states, the context and, if any, the coverage."""
    rows, decoder = x.shape[1], within(p, "decoder/")
    *states, context = (as_rows(state, rows) for state in states)
    coverage, history = np.zeros(encoded.shape[:2]), []
    for t, x_t in enumerate(linear(decoder, "i2h", x)):
        new = step(kind, decoder, x_t, states, [context])
        states = new if lengths is None else held(new, states, t < lengths)
        scores = np.exp(_scores(attention, p, encoded, states[0], context, coverage))
        if encoder_lengths is not None:
            scores *= np.arange(len(encoded))[:, None] < encoder_lengths
        weights = scores / np.where(scores.any(0), scores.sum(0), 1)
        context, coverage = np.einsum("sn,sne->ne", weights, encoded), coverage + weights
        history.append([*states, context] + [coverage.T] * (attention == "SoftCoverage"))
    return all_and_last(history)


def _scores(attention, p, encoded, query, context, coverage):
    if attention != "Dot" or query.shape[1] != encoded.shape[2]:
        query = linear(p, "weighted_decoder_hidden_state", query)
    if attention == "Dot":
        return (encoded * query).sum(2)
    match = linear(p, "weighted_encoder_outputs", encoded) + query
    if attention == "Recurrent":
        match += linear(p, "weighted_prev_attention_context", context)
    if attention == "SoftCoverage":
        match += linear(p, "coverage_weights", encoded) * coverage[..., None]
    return linear(p, "attention_logits", np.tanh(match))[..., 0]

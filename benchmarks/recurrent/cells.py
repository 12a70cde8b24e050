"""Each cell's arithmetic, written once for PyTorch, JAX and ONNX through a small `ops` object."""

import numpy as np
from workloads import Workload

GRU_GATES = ("reset_gate_t", "update_gate_t", "output_gate_t")


def parameters(work: Workload) -> dict[str, np.ndarray]:
    """The parameters under the names that the net builders give them, less their scope."""
    d, gates = work.width, 4 * work.width
    layers = {
        "gru": {"i2h": (3 * d, d), **dict.fromkeys(GRU_GATES, (d, d))},
        "milstm": {"i2h": (gates, d), "prev_t": (gates, d)},
        "attention": {
            "i2h": (gates, d),
            "gates_t": (gates, 2 * d),
            "weighted_encoder_outputs": (d, d),
            "weighted_decoder_hidden_state": (d, d),
        },
    }.get(work.cell, {"i2h": (gates, d), "gates_t": (gates, d)})
    shapes = {
        "layernorm": dict.fromkeys(["gates_t_norm_scale", "gates_t_norm_bias"], (gates,)),
        "milstm": dict.fromkeys(["alpha", "beta1", "beta2", "b"], (gates,)),
        "peephole": dict.fromkeys(["peep_i", "peep_f", "peep_o"], (d,)),
        "attention": {"attention_logits_w": (1, d)},
    }.get(work.cell, {})
    for name, shape in layers.items():
        shapes[name + "_w"], shapes[name + "_b"] = shape, shape[:1]
    shapes = {prefix + name: shape for prefix in prefixes(work) for name, shape in shapes.items()}
    return {name: work.tensor(name, *shape) for name, shape in shapes.items()}


def prefixes(work: Workload) -> list[str]:
    return ["", *(f"layer_{k}/" for k in range(1, work.layers))]


def by_layer(work: Workload, p: dict) -> list[dict]:
    return [{k.removeprefix(x): v for k, v in p.items() if k.startswith(x)} for x in prefixes(work)]


def fc(ops, p, name, x):
    return ops.linear(x, p[name + "_w"], p[name + "_b"])


def prepare(ops, p, inputs):
    """The work outside the loop: the input projection, and what the steps read besides `p`."""
    if "encoded" in inputs:
        keys = fc(ops, p, "weighted_encoder_outputs", inputs["encoded"])
        p = {**p, "keys": keys, "encoded": inputs["encoded"]}
    return fc(ops, p, "i2h", inputs["x"]), p


def lstm_unit(ops, gates, c):
    i, f, o, g = ops.split(gates, 4)
    c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
    return ops.sigmoid(o) * ops.tanh(c), c


def lstm(ops, p, x, h, c):
    return lstm_unit(ops, fc(ops, p, "gates_t", h) + x, c)


def gru(ops, p, x, h):
    xr, xz, xn = ops.split(x, 3)
    hr, hz, hn = (fc(ops, p, gate, h) for gate in GRU_GATES)
    candidate = ops.tanh(xn + ops.sigmoid(xr + hr) * hn)
    return (candidate + ops.sigmoid(xz + hz) * (h - candidate),)


def layernorm(ops, p, x, h, c):
    gates = fc(ops, p, "gates_t", h) + x
    return lstm_unit(ops, ops.layer_norm(gates, p["gates_t_norm_scale"], p["gates_t_norm_bias"]), c)


def milstm(ops, p, x, h, c):
    mixed = (p["alpha"] * x + p["beta1"]) * fc(ops, p, "prev_t", h)
    return lstm_unit(ops, mixed + p["beta2"] * x + p["b"], c)


def peephole(ops, p, x, h, c):
    i, f, o, g = ops.split(fc(ops, p, "gates_t", h) + x, 4)
    c = ops.sigmoid(f + c * p["peep_f"]) * c + ops.sigmoid(i + c * p["peep_i"]) * ops.tanh(g)
    return ops.sigmoid(o + c * p["peep_o"]) * ops.tanh(c), c


def attention(ops, p, x, h, c, context):
    h, c = lstm_unit(ops, fc(ops, p, "gates_t", ops.concat(h, context)) + x, c)
    hidden = ops.tanh(p["keys"] + fc(ops, p, "weighted_decoder_hidden_state", h))
    weights = ops.softmax(ops.sum(hidden * p["attention_logits_w"], 2, True), 0)
    return h, c, ops.sum(weights * p["encoded"], 0, False)


STEPS = {step.__name__: step for step in (lstm, gru, layernorm, milstm, peephole, attention)}


def stock_weights(cell: str, p: dict[str, np.ndarray], order: list[int]) -> list[np.ndarray]:
    """Input weights, recurrent weights and their biases, with the gate blocks put in `order`."""
    recurrent = GRU_GATES if cell == "gru" else ["gates_t"]
    stacked = {kind: np.concatenate([p[f"{name}_{kind}"] for name in recurrent]) for kind in "wb"}
    arrays = [p["i2h_w"], stacked["w"], p["i2h_b"], stacked["b"]]
    return [np.concatenate([np.split(a, len(order))[k] for k in order]) for a in arrays]

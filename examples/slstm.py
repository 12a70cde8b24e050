"""A cell that no library ships, in a few lines: the sLSTM of xLSTM (Beck et al., 2024).

It learns the parity of a string of bits from strings of up to 12, and is tested on strings of 100.
"""

import argparse

import numpy as np

import netrt
from netrt import ModelHelper, brew, optimizer, workspace
from netrt.functions import exp, maximum, sigmoid, split, tanh
from netrt.models.initializers import Initializer

WIDTH = 16


def slstm(model, x, dim_in, width, **options):
    """An LSTM with an exponential input gate. `n` normalizes the cell, and `m` keeps exp small."""
    w = model.create_param("w", [dim_in, 4 * width], Initializer("GaussianFill", std=1.0))
    r = model.create_param("r", [width, 4 * width], Initializer("GaussianFill", std=width**-0.5))
    b = model.create_param("b", [4 * width], Initializer("ConstantFill"))

    def step(x, h, c, n, m):
        z, i, f, o = split(x @ w + h @ r + b, 4)
        m_next = maximum(f + m, i)
        i, f = exp(i - m_next), exp(f + m - m_next)
        c, n = f * c + i * tanh(z), f * n + i
        return sigmoid(o) * c / n, c, n, m_next

    return netrt.scan(model, step, x, states=[width] * 4, **options)


def feed_strings(random, count, shortest, longest):
    bits = random.integers(2, size=(longest, count))
    lengths = random.integers(shortest, longest + 1, count)
    parity = (bits * (np.arange(longest)[:, None] < lengths)).sum(0) % 2
    workspace.FeedBlob("bits", np.eye(2, dtype=np.float32)[bits])
    workspace.FeedBlob("lengths", lengths)
    workspace.FeedBlob("parity", parity)
    return parity


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600, help="training steps")
    steps = parser.parse_args().steps

    model = ModelHelper("parity")
    hidden, *_ = slstm(model, "bits", 2, WIDTH, seq_lengths="lengths", last_step_only=True)
    logits = brew.fc(model, hidden, "logits", WIDTH, 2, axis=2)
    _, loss = model.SoftmaxWithLoss([logits, "parity"], ["probabilities", "loss"], axis=2)
    predict = model.net.Clone("predict")
    model.AddGradientOperators([loss])
    optimizer.build_adam(model, 0.02, max_gradient_norm=1.0)

    random = np.random.default_rng(0)
    workspace.RunNetOnce(model.param_init_net)
    feed_strings(random, 32, 1, 12)
    workspace.CreateNet(model.net)
    for step in range(1, steps + 1):
        feed_strings(random, 32, 1, 12)
        workspace.RunNet(model.net)
        if step % 100 == 0:
            print(f"step {step}: loss {workspace.FetchBlob(loss):.4f}")

    parity = feed_strings(random, 200, 100, 100)
    workspace.RunNetOnce(predict)
    correct = workspace.FetchBlob(logits)[0].argmax(1) == parity
    print(f"strings of 100 bits: {correct.mean():.0%} correct")


if __name__ == "__main__":
    main()

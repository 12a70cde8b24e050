"""Time a beam search, compiled and interpreted: python benchmarks/beam_search.py"""

import argparse
import statistics
import timeit

import numpy as np

from netrt import ModelHelper, Workspace, beam_search, brew, rnn_cell


def search(args):
    def embed(model, tokens):
        return model.net.Gather(["embedding", tokens], "embedded")

    def predict(model, output):
        return brew.fc(model, output, "logits", args.width, args.vocabulary, axis=2)

    model = ModelHelper("decoding")
    model.param_init_net.GaussianFill([], "embedding", shape=[args.vocabulary, args.width])
    cell = rnn_cell.LSTMCell(args.width, args.width, name="decoder")
    beam_search(
        model,
        cell,
        embed,
        predict,
        "start",
        beam_size=args.beams,
        max_length=args.steps,
        end_token=0,
    )
    return model


def milliseconds(model, jit, sources):
    workspace = Workspace(jit=jit)
    workspace.feed("start", np.ones(sources, np.int64))
    workspace.run(model.param_init_net)
    net = workspace.create_net(model.net)
    return 1e3 * statistics.median(timeit.repeat(net.run, number=1, repeat=15)[2:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"width": 128, "vocabulary": 1000, "beams": 4, "steps": 30, "sources": 1}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    model = search(args)
    compiled, interpreted = (milliseconds(model, jit, args.sources) for jit in ("always", "never"))
    print(f"compiled {compiled:.2f} ms, interpreted {interpreted:.2f} ms")


if __name__ == "__main__":
    main()

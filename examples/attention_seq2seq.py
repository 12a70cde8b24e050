"""Train an attention model to rewrite dates, decode with a beam, and plot where it looks.

    python examples/attention_seq2seq.py [DATE ...] [--plot FILE]

It turns "Friday, 3 May 1996" or "may 3rd, 1996" into "1996-05-03". The encoder is two LSTMs, one
for each direction, and the decoder an LSTM with attention. The plot needs `netrt[plot]`.
"""

import argparse
import calendar
import datetime
import importlib.util
import string
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from netrt import ModelHelper, Workspace, beam_search, brew, core, optimizer, rnn_cell
from netrt.models.attention import AttentionType
from netrt.models.beam_search import Hypothesis
from netrt.models.initializers import Initializer

ALPHABET = "$" + string.digits + string.ascii_lowercase + " ,-./"
END = 0  # "$", which also starts a target and pads a source
TARGET_ALPHABET = "$" + string.digits + "-"
TARGET_LENGTH = len("1996-05-03$")
EMBEDDING_WIDTH = 16
FORMATS = [
    "{day} {month} {year}",
    "{month} {day}{th}, {year}",
    "{weekday}, {day} {month} {year}",
    "{weekday:.3} {month:.3} {day} {year}",
    "the {day}{th} of {month} {year}",
    "{day}.{number}.{year}",
    "{number}/{day}/{year}",
]

# The data


def random_dates(random: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
    """Dates as people write them, and the same in ISO 8601."""
    sources, targets = [], []
    for days in random.integers(0, 200 * 365, count).tolist():
        date = datetime.date(1900, 1, 1) + datetime.timedelta(days)
        last_digit = 0 if 10 < date.day < 14 else date.day % 10
        written = FORMATS[random.integers(len(FORMATS))].format(
            day=date.day,
            th={1: "st", 2: "nd", 3: "rd"}.get(last_digit, "th"),
            weekday=calendar.day_name[date.weekday()],
            month=calendar.month_name[date.month],
            number=date.month,
            year=date.year,
        )
        sources.append(written)
        targets.append(date.isoformat())
    return sources, targets


def encoded(texts: Sequence[str], alphabet: str) -> np.ndarray:
    """`[longest, len(texts)]` tokens, padded with END."""
    longest = max(map(len, texts))
    return np.array([[alphabet.index(c) for c in t.lower().ljust(longest, "$")] for t in texts]).T


def spelled(hypothesis: Hypothesis) -> str:
    return "".join(TARGET_ALPHABET[token] for token in hypothesis.tokens if token != END)


def feed_sources(workspace: Workspace, sources: Sequence[str]) -> None:
    workspace.feed("source", encoded(sources, ALPHABET))
    workspace.feed("source_lengths", [len(source) for source in sources])


# The model. Training and decoding build it from the same pieces, and so share its parameters.


def embedding(model: ModelHelper, tokens: core.BlobReference | str, name: str, size: int):
    table = model.create_param(name, [size, EMBEDDING_WIDTH], Initializer("GaussianFill"))
    return model.net.Gather([table, tokens], f"{name}_rows", dense_gradient=True)


def embed(model: ModelHelper, tokens: core.BlobReference | str):
    return embedding(model, tokens, "target_embedding", len(TARGET_ALPHABET))


def predict(model: ModelHelper, output: core.BlobReference, width: int):
    return brew.fc(model, output, "logits", 2 * width, len(TARGET_ALPHABET), axis=2)


def attending_decoder(model: ModelHelper, width: int) -> rnn_cell.RNNCell:
    """Add the encoder to the model, and return the decoder that attends to it."""
    source = embedding(model, "source", "source_embedding", len(ALPHABET))
    directions = [
        rnn_cell.LSTM(
            model, source, "source_lengths", None, EMBEDDING_WIDTH, width // 2, name, **options
        )[0]
        for name, options in [("forwards", {}), ("backwards", {"go_backwards": True})]
    ]
    return rnn_cell.LSTMWithAttentionCell(
        encoder_output_dim=width,
        encoder_outputs=brew.concat(model, directions, "encoded", axis=2),
        encoder_lengths="source_lengths",
        decoder_input_dim=EMBEDDING_WIDTH,
        decoder_state_dim=width,
        name="decoder",
        attention_type=AttentionType.Regular,
        weighted_encoder_outputs=None,
        forget_bias=1.0,
        lstm_memory_optimization=False,
        attention_memory_optimization=False,
    )


def train(workspace: Workspace, width: int, steps: int, batch: int) -> None:
    model = ModelHelper("training")
    outputs, _ = attending_decoder(model, width).apply_over_sequence(model, embed(model, "fed"))
    logits = predict(model, outputs, width)
    _, loss = model.net.SoftmaxWithLoss([logits, "wanted"], ["probabilities", "loss"], axis=2)
    model.AddGradientOperators([loss])
    optimizer.build_adam(
        model, 0.02, max_gradient_norm=1.0, policy="poly", power=1.0, max_iter=steps + 1
    )
    workspace.run(model.param_init_net)
    net = workspace.create_net(model.net)
    random = np.random.default_rng(0)
    for _ in (progress := tqdm(range(steps), "training", disable=None)):
        sources, targets = random_dates(random, batch)
        tokens = encoded([f"${target}$" for target in targets], TARGET_ALPHABET)
        feed_sources(workspace, sources)
        workspace.feed("fed", tokens[:-1])
        workspace.feed("wanted", tokens[1:].ravel())
        net.run()
        progress.set_postfix_str(f"loss {workspace.fetch(loss):.3f}", refresh=False)


def decode(
    workspace: Workspace, sources: Sequence[str], width: int, beam_size: int
) -> list[list[Hypothesis]]:
    model = ModelHelper("decoding", init_params=False)
    beams = beam_search(
        model,
        attending_decoder(model, width),
        embed,
        lambda model, output: predict(model, output, width),
        "start",
        beam_size=beam_size,
        max_length=TARGET_LENGTH,
        end_token=END,
    )
    feed_sources(workspace, sources)
    workspace.feed("start", [END] * len(sources))
    workspace.run(model.net)
    return beams.hypotheses(workspace)


# The results


def plot(sources: Sequence[str], best: Sequence[Hypothesis], path: Path) -> None:
    from matplotlib.figure import Figure

    widths = [len(source) for source in sources]
    figure = Figure(figsize=(1.5 + 0.2 * sum(widths) + 0.4 * len(widths), 3), layout="constrained")
    [panels] = figure.subplots(1, len(sources), squeeze=False, width_ratios=widths)
    for panel, source, hypothesis in zip(panels, sources, best, strict=True):
        target = spelled(hypothesis)
        weights = hypothesis.attention[: max(len(target), 1), : len(source)]
        image = panel.imshow(weights, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        panel.set_xticks(range(len(source)), source)
        panel.set_yticks(range(len(target)), target)
        panel.tick_params(length=0)
        panel.set_xlabel("read")
    panels[0].set_ylabel("written")
    figure.colorbar(image, ax=panels, label="attention", pad=0.01)
    figure.savefig(path, dpi=120)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    examples = ["Friday, 3 May 1996", "the 21st of October 2015", "12/25/2031"]
    parser.add_argument("dates", nargs="*", default=examples, help="what to rewrite")
    parser.add_argument("--plot", type=Path, default=Path("attention.png"), help="the picture")
    parser.add_argument("--steps", type=positive, default=1000, help="batches to train on")
    parser.add_argument("--batch", type=positive, default=32)
    parser.add_argument("--width", type=positive, default=32, help="of each encoder direction")
    parser.add_argument("--beam", type=positive, default=3)
    arguments = parser.parse_args()
    for date in arguments.dates:
        if not date or not set(date.lower()) <= set(ALPHABET):
            parser.error(f"expected a date in English letters, digits and ' ,-./', got {date!r}")
    if not importlib.util.find_spec("matplotlib"):
        parser.error("the plot needs matplotlib: install netrt with its extra 'plot'")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    workspace, width = Workspace(), 2 * arguments.width
    train(workspace, width, arguments.steps, arguments.batch)

    sources, targets = random_dates(np.random.default_rng(1), 200)
    found = decode(workspace, sources, width, arguments.beam)
    right = sum(spelled(beam[0]) == target for beam, target in zip(found, targets, strict=True))
    print(f"{right} of {len(targets)} new dates are rewritten exactly")

    found = decode(workspace, arguments.dates, width, arguments.beam)
    for date, beam in zip(arguments.dates, found, strict=True):
        print(f"{date}:", ", ".join(f"{spelled(h)} ({np.exp(h.score):.1%})" for h in beam))
    try:
        plot(arguments.dates, [beam[0] for beam in found], arguments.plot)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot write {arguments.plot}: {error}")
    print(f"the attention is plotted in {arguments.plot}")


if __name__ == "__main__":
    main()

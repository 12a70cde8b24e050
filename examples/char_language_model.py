"""Train a character-level language model, export it, and let the exported model write.

    python examples/char_language_model.py [TEXT_FILE] [--output FOLDER]

The model is an embedding, a LayerNorm LSTM and a linear layer. Without a file it learns the
English help text that comes with Python.
"""

import argparse
import math
import statistics
import sys
import time
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import tqdm

from netrt import ModelHelper, Predictor, Workspace, brew, export, optimizer, rnn_cell
from netrt.models.initializers import Initializer

EMBEDDING_WIDTH = 32
HELD_OUT_SHARE = 20  # one part in this many

# The text


def help_text() -> str:
    """Python's help without its tables. Topics quote each other, so each paragraph comes once."""
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    return "\n\n".join(paragraph for paragraph in paragraphs if "+--" not in paragraph)


def read_text(path: Path | None, shortest: int) -> str:
    try:
        text = path.read_text("utf-8-sig") if path else help_text()
    except OSError as error:
        sys.exit(f"error: cannot read {path}: {error.strerror}")
    except UnicodeDecodeError as error:
        sys.exit(f"error: {path} is not UTF-8 text: {error.reason} at byte {error.start}")
    text = unicodedata.normalize("NFC", text)  # an accented letter is one character, however saved
    if len(text) < shortest:
        sys.exit(
            f"error: {path or 'the help text'} is too short: it has {len(text):,} characters, "
            f"and this --batch and --length need {shortest:,}"
        )
    return text


def unigram_entropy(characters: np.ndarray) -> float:
    """The bits per character of a model that knows only how common each character is."""
    shares = np.bincount(characters) / len(characters)
    return float(shares @ np.log2(1 / shares))


def batches(characters: np.ndarray, rows: int, length: int) -> Iterator[np.ndarray]:
    """Endless `[length + 1, rows]` windows. Each row goes on where it ended in the last one."""
    window = np.arange(length + 1)[:, None] + np.arange(rows) * (len(characters) // rows)
    while True:
        yield characters[window]
        window = (window + length) % len(characters)


# Training


def build_model(alphabet: str, width: int, steps: int) -> ModelHelper:
    model = ModelHelper("char_language_model")
    model.net.Const([ord(character) for character in alphabet], "alphabet")  # to be exported
    table = model.create_param(
        "embedding", [len(alphabet), EMBEDDING_WIDTH], Initializer("GaussianFill")
    )
    embedded = model.net.Gather([table, "characters"], "embedded", dense_gradient=True)
    cell = rnn_cell.LayerNormLSTMCell(EMBEDDING_WIDTH, width, forget_bias=1.0, name="lstm")
    # Each run starts where the last one ended. No gradient crosses from one run to the other.
    hidden, _ = cell.apply_over_sequence(model, embedded, carry_state=True)
    logits = brew.fc(model, hidden, "logits", width, len(alphabet), axis=2)
    _, loss = model.net.SoftmaxWithLoss([logits, "targets"], ["probabilities", "loss"], axis=2)
    model.AddGradientOperators([loss])
    optimizer.build_adam(
        model,
        0.01,
        max_gradient_norm=5.0,
        policy="poly",  # with power 1, a straight line down to zero
        power=1.0,
        max_iter=steps + 1,
    )
    return model


def training_steps(
    model: ModelHelper, workspace: Workspace, windows: Iterator[np.ndarray]
) -> Iterator[float]:
    """Train on one window after the other, and yield each one's bits per character."""
    workspace.run(model.param_init_net)
    net = workspace.create_net(model.net)
    for window in windows:
        workspace.feed("characters", window[:-1])
        workspace.feed("targets", window[1:].ravel())
        net.run()
        yield float(workspace.fetch("loss")) / math.log(2)


def seconds_per_step(steps: Iterator[float], warm_up: int = 2, timed: int = 9) -> float:
    seconds = []
    for _ in range(warm_up + timed):
        start = time.perf_counter()
        next(steps)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[warm_up:])


# Serving


class LanguageModel:
    """An exported model. It knows nothing but the files."""

    def __init__(self, folder: Path) -> None:
        predictor = Predictor.load(folder)
        self.alphabet = "".join(map(chr, predictor.run({"characters": [[0]]})["alphabet"]))
        self.stream = predictor.stream(outputs=["logits"])

    def read(self, characters: np.ndarray) -> np.ndarray:
        """Read on, and return the log-probabilities of what follows each of these characters."""
        logits = self.stream.run({"characters": characters[:, None]})["logits"][:, 0]
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    def bits_per_character(self, characters: np.ndarray, chunk: int = 1000) -> float:
        self.stream.reset()
        nats = 0.0
        for start in range(0, len(characters) - 1, chunk):
            window = characters[start : start + chunk + 1]
            nats -= self.read(window[:-1])[np.arange(len(window) - 1), window[1:]].sum()
        return nats / (len(characters) - 1) / math.log(2)

    def write(self, prompt: np.ndarray, count: int, temperature: float = 0.7) -> str:
        self.stream.reset()
        random, written = np.random.default_rng(0), []
        for _ in range(count):
            scores = self.read(prompt)[-1] / temperature
            # The largest score after Gumbel noise is a sample from the softmax.
            prompt = np.argmax(scores + random.gumbel(size=len(scores)), keepdims=True)
            written.append(self.alphabet[prompt[0]])
        return "".join(written)


# The program


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("text", nargs="?", type=Path, help="a UTF-8 text file (default: Python's help text)")
    add("--output", type=Path, default="build/demo", help="for the nets (default: %(default)s)")
    add("--steps", type=positive, default=4000, help="training steps (default: %(default)s)")
    add("--width", type=positive, default=128, help="of the LSTM (default: %(default)s)")
    add("--batch", type=positive, default=16, help="rows of a step (default: %(default)s)")
    add("--length", type=positive, default=64, help="characters of a row (default: %(default)s)")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    sys.stdout.reconfigure(errors="replace")  # the terminal may lack some of the text's characters
    text = read_text(options.text, shortest=2 * max(options.batch * options.length, HELD_OUT_SHARE))
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: cannot make the folder {options.output}: {error.strerror}")
    code_points, characters = np.unique([ord(c) for c in text], return_inverse=True)
    alphabet = "".join(map(chr, code_points))
    training, held_out = np.split(characters, [-(len(text) // HELD_OUT_SHARE)])
    print(f"{len(text):,} characters of {len(alphabet)} kinds; the last {len(held_out):,} held out")

    model = build_model(alphabet, options.width, options.steps)

    def train_in(workspace: Workspace) -> Iterator[float]:
        windows = batches(training, options.batch, options.length)
        return training_steps(model, workspace, windows)

    trained = Workspace(jit="always")
    losses = train_in(trained)
    with tqdm(range(options.steps), "training", unit="step", disable=None) as progress:
        for _ in progress:
            progress.set_postfix_str(f"{next(losses):.2f} bits per character", refresh=False)
    export(model, options.output, ["characters"], ["logits", "alphabet"], workspace=trained)
    print(f"Wrote init_net.pb and predict_net.pb to {options.output}")

    loaded = LanguageModel(options.output)
    print(f"\nA sample from the exported model:\n\n{loaded.write(training[:100], 400)}\n")
    print(f"Held out:        {loaded.bits_per_character(held_out):.2f} bits per character")
    print(f"Unigram entropy: {unigram_entropy(characters):.2f} bits per character")

    compiled = seconds_per_step(train_in(Workspace(jit="always")))
    interpreted = seconds_per_step(train_in(Workspace(jit="never")))
    print(
        f"A training step: {1e3 * compiled:.1f} ms compiled, {1e3 * interpreted:.1f} ms interpreted"
    )


if __name__ == "__main__":
    main()

"""Check that the recurrent nets that netrt builds give the same results in the original Caffe2.

    python tools/check_in_caffe2.py PYTHON_WITH_CAFFE2 [-k WORD]

Each case is built here, with gradients. The same serialized net then runs in both, on the same
parameters and inputs, and every output and gradient is compared.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from netrt import ModelHelper, core, functions, rnn_cell, scan
from netrt.functions import sigmoid, split, tanh
from netrt.models.attention import AttentionType
from netrt.models.initializers import Initializer
from netrt.runtime import Workspace

STEPS, ROWS, INPUT, WIDTH, ENCODER_STEPS, ENCODER_WIDTH = 5, 3, 4, 6, 7, 5
KINDS = ["LSTM", "MILSTM", "LayerNormLSTM", "LayerNormMILSTM", "GRU", "BasicRNN"]
TOLERANCE = 1e-4  # of a blob's largest magnitude, or of 1 if that is smaller

# Runs under the other Python, which has no netrt and another NumPy.
IN_CAFFE2 = """
import json, pathlib, sys
import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import workspace

folder = pathlib.Path(sys.argv[1])
for case in sys.argv[2:]:
    case = folder / case
    workspace.ResetWorkspace()
    for name, value in np.load(case / "inputs.npz").items():
        workspace.FeedBlob(name, value)
    try:
        workspace.RunNetOnce(caffe2_pb2.NetDef.FromString((case / "net.pb").read_bytes()))
        names = json.loads((case / "wanted.json").read_text())
        np.savez(case / "results.npz", **{name: workspace.FetchBlob(name) for name in names})
    except RuntimeError as error:
        (case / "error.txt").write_text(str(error))
"""

Build = Callable[[ModelHelper], Sequence[core.BlobReference]]  # returns the blobs under the loss


def layer(model, kind, lengths, widths, part, **options):
    function = getattr(rnn_cell, kind)
    return function(model, "x", lengths, None, INPUT, widths, "rnn", **options)[part]


def make_cell(kind, input_size, name=None):
    return getattr(rnn_cell, f"{kind}Cell")(input_size, WIDTH, 0.5, False, name=name)


def residual_stack(model, kind):
    cells = [make_cell(kind, size) for size in (INPUT, WIDTH, WIDTH)]
    stack = rnn_cell.MultiRNNCell(cells, [1, 2], name="rnn")
    return stack.apply_over_sequence(model, "x", "lengths")[:1]


def attending(model, attention, lengths, encoder_lengths, part, **options):
    return rnn_cell.LSTMWithAttention(
        *(model, "x", lengths, None, None, None),
        *(ENCODER_WIDTH, "encoded", encoder_lengths, INPUT, WIDTH, "rnn", attention),
        **options,
    )[part]


def decoder(model, kind):
    cell = rnn_cell.AttentionCell(
        *(ENCODER_WIDTH, "encoded", "encoder_lengths", make_cell(kind, INPUT, "decoder"), WIDTH),
        *(AttentionType.Regular, None, False),
        name="rnn",
    )
    cell = rnn_cell.DropoutCell(cell, 0.5, is_test=True, name="dropout")
    _, results = cell.apply_over_sequence(model, "x", "lengths")
    return results[::2]


def scanned(model, step):
    shapes = {"w": [INPUT, 4 * WIDTH], "u": [WIDTH, 4 * WIDTH], "b": [4 * WIDTH], "p": [WIDTH]}
    for name, shape in shapes.items():
        model.create_param(name, shape, Initializer("ConstantFill"))
    return scan(model, step, "x", [WIDTH, WIDTH], model.params)


def peephole(x, h, c, w, u, b, p):
    i, f, o, g = split(x @ w + h @ u + b, 4)
    c = sigmoid(f + p * c) * c + sigmoid(i + p * c) * tanh(g)
    return sigmoid(o + p * c) * tanh(c), c


def every_function(x, h, c, w, u, b, p):
    f = functions
    one, two, rest = split((w.T @ x.T).T + h @ u - b, [WIDTH, WIDTH, 2 * WIDTH])
    h = f.softmax(f.maximum(one, 0.25) * f.mean(rest)) / f.sqrt(1 + f.sum(two**2))
    c = f.minimum(f.relu(-c), f.exp(two)) + f.log(abs(p) ** 1.5 + 2) * f.stop_gradient(h)
    return split(f.concat(h, c), 2)


def custom_lstm(model):
    v = model.create_param("v", [WIDTH, 4 * WIDTH], Initializer("ConstantFill"))
    options = {"gate_function": lambda h, s: (s @ v, s + h), "own_states": {"s": WIDTH}}
    cell = rnn_cell.CustomLSTMCell(INPUT, WIDTH, 0.5, False, **options)
    return cell.apply_over_sequence(model, "x")[1]


def cases() -> Iterator[tuple[str, Build]]:
    losses = {"all steps": slice(0, None, 2), "last step": slice(1, None, 2), "both": slice(None)}
    for kind in KINDS:
        of_kind = partial(layer, kind=kind, lengths="lengths", widths=WIDTH, part=slice(None))
        for loss, part in losses.items():
            yield f"{kind}, loss on {loss}", partial(of_kind, part=part)
        yield f"{kind}, no lengths", partial(of_kind, lengths=None)
        yield f"{kind}, drop_states", partial(of_kind, drop_states=True)
        yield f"{kind}, memory_optimization", partial(of_kind, memory_optimization=True)
        yield f"{kind}, two layers", partial(of_kind, widths=[WIDTH, 3])
        yield f"{kind}, unrolled", partial(of_kind, static_rnn_unroll_size=STEPS)
        yield f"{kind}, residual stack", partial(residual_stack, kind=kind)
        yield f"{kind}, as a decoder", partial(decoder, kind=kind)
    plain = partial(layer, lengths="lengths", widths=WIDTH, part=slice(None))
    yield "GRU, linear_before_reset", partial(plain, kind="GRU", linear_before_reset=True)
    yield "BasicRNN, relu", partial(plain, kind="BasicRNN", activation="relu")
    yield "scan, peephole LSTM", partial(scanned, step=peephole)
    yield "scan, every function", partial(scanned, step=every_function)
    yield "CustomLSTM", custom_lstm
    for attention in AttentionType:
        name = f"{attention.name} attention"
        of_type = partial(
            attending,
            attention=attention,
            lengths="lengths",
            encoder_lengths="encoder_lengths",
            part=slice(None),
        )
        for loss, part in losses.items():
            yield f"{name}, loss on {loss}", partial(of_type, part=part)
        yield f"{name}, no lengths", partial(of_type, lengths=None, encoder_lengths=None)
        yield f"{name}, unrolled", partial(of_type, static_rnn_unroll_size=STEPS)
        yield (
            f"{name}, memory_optimization",
            partial(of_type, lstm_memory_optimization=True, attention_memory_optimization=True),
        )


def run_in_netrt(build: Build, folder: Path) -> dict[str, np.ndarray]:
    """Build and run a case, leave what Caffe2 needs in `folder`, and return the results."""
    model, workspace, random = ModelHelper("case"), Workspace(), np.random.default_rng(0)
    outputs = build(model)
    workspace.run(model.param_init_net)
    made = (name for op in model.InitProto().op for name in op.output)
    inputs = {name: workspace.fetch(name) for name in made}

    def feed(name, value):
        inputs[name] = value
        workspace.feed(name, value)

    def feed_random(name, *shape):
        feed(name, (0.5 * random.normal(size=shape)).astype(np.float32))

    for param in map(str, model.GetAllParams()):
        feed_random(param, *inputs[param].shape)
    feed_random("x", STEPS, ROWS, INPUT)
    feed_random("encoded", ENCODER_STEPS, ROWS, ENCODER_WIDTH)
    feed("lengths", np.array([STEPS, 0, 2], np.int32))
    feed("encoder_lengths", np.array([1, ENCODER_STEPS, 4], np.int32))  # Caffe2 gives NaN for 0
    workspace.run(model.net)

    terms = []
    for index, output in enumerate(outputs):
        feed_random(f"loss_weight_{index}", *workspace.fetch(output).shape)
        terms.append(model.net.SumElements(model.net.Mul([output, f"loss_weight_{index}"])))
    gradients = model.AddGradientOperators([model.net.Sum(terms, "loss")])
    workspace.run(model.net)
    sources = ["x", *model.params, *(["encoded"] if model.net.UsesBlob("encoded") else [])]
    wanted = [str(blob) for blob in (*outputs, *(gradients[source] for source in sources))]

    folder.mkdir()
    (folder / "net.pb").write_bytes(model.Proto().SerializeToString())
    (folder / "wanted.json").write_text(json.dumps(wanted))
    np.savez(folder / "inputs.npz", **inputs)
    return {name: workspace.fetch(name) for name in wanted}


def difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape or not np.isfinite([ours, theirs]).all():
        return np.inf
    return float(np.abs(ours - theirs).max() / max(1, np.abs(theirs).max()))


def compare(ours: dict[str, np.ndarray], folder: Path) -> tuple[bool, str]:
    """Whether Caffe2's results agree, and the words to say so."""
    if (folder / "error.txt").exists():
        return False, "Caffe2: " + (folder / "error.txt").read_text().splitlines()[0]
    if not (folder / "results.npz").exists():
        return False, "Caffe2 gave no results"
    with np.load(folder / "results.npz") as theirs:
        worst, name = max((difference(value, theirs[name]), name) for name, value in ours.items())
    return worst <= TOLERANCE, f"{len(ours):2} blobs, largest difference {worst:.1e} in {name}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="a Python interpreter that can import caffe2")
    parser.add_argument("-k", default="", metavar="WORD", help="only cases with this in their name")
    arguments = parser.parse_args()
    chosen = [(name, build) for name, build in cases() if arguments.k in name]
    if not chosen:
        parser.error(f"no case has {arguments.k!r} in its name")

    with tempfile.TemporaryDirectory() as temporary:
        folders = [Path(temporary, str(index)) for index in range(len(chosen))]
        ours = [run_in_netrt(build, f) for (_, build), f in zip(chosen, folders, strict=True)]
        command = [arguments.python, "-c", IN_CAFFE2, temporary, *(f.name for f in folders)]
        try:
            caffe2 = subprocess.run(command, capture_output=True, text=True)
        except OSError as error:
            parser.error(f"cannot run {arguments.python}: {error.strerror}")
        verdicts = [compare(*case) for case in zip(ours, folders, strict=True)]

    for (name, _), (agrees, words) in zip(chosen, verdicts, strict=True):
        print(f"{'ok  ' if agrees else 'FAIL'} {name:46} {words}")
    if caffe2.returncode:
        print(f"Caffe2 exited with {caffe2.returncode}:\n{caffe2.stderr[-1000:]}", file=sys.stderr)
    agreeing = sum(agrees for agrees, _ in verdicts)
    print(f"{agreeing} of {len(chosen)} cases agree within {TOLERANCE}")
    return int(agreeing < len(chosen))


if __name__ == "__main__":
    sys.exit(main())

"""Runs a model in float64 with random parameters, and checks its gradients."""

import numpy as np

from netrt import ModelHelper, rnn_cell
from netrt.runtime import Workspace
from tests.models import cell_reference as reference

STEPS, ROWS, INPUT, WIDTH = 3, 4, 2, 3
ENCODER_STEPS, ENCODER_WIDTH = 5, 2
LENGTHS = np.array([3, 0, 2, 7], np.int32)
KINDS = list(reference.STATE_COUNTS)


class Trial:
    """Build on `model`, with blobs from `given`; then `start`, then check."""

    def __init__(self):
        self.model = ModelHelper("trial")
        self.workspace = Workspace()
        self.random = np.random.default_rng(0)
        self.values = {}

    def given(self, name, value):
        """A blob with this array, or with random values of this shape. None stays None."""
        if value is None:
            return None
        self.values[name] = self.random.normal(size=value) if isinstance(value, tuple) else value
        return name

    def states(self, kind, widths=(WIDTH,), leading=(1, ROWS)):
        sizes = np.repeat(widths, reference.STATE_COUNTS[kind])
        return [self.given(f"state_{i}", (*leading, size)) for i, size in enumerate(sizes)]

    def start(self):
        self.workspace.run(self.model.param_init_net)
        for name in sorted(map(str, self.model.GetAllParams())):
            self.values[name] = 0.7 * self.random.normal(size=self.workspace.fetch(name).shape)
        for name, value in self.values.items():
            self.workspace.feed(name, value)
        self.workspace.run(self.model.net)

    def fetch(self, blobs):
        return [self.workspace.fetch(blob) for blob in blobs]

    def of(self, names):
        return [self.values[name] for name in names]

    def params(self, scope):
        return reference.within(self.values, scope)

    def check_values(self, blobs, expected):
        for blob, actual, wanted in zip(blobs, self.fetch(blobs), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, 1e-9, 1e-10, err_msg=str(blob), strict=True)

    def add_loss(self, outputs):
        """A random linear function of the outputs. Returns the forward net and the gradients."""
        net, terms = self.model.net, []
        for index, (blob, value) in enumerate(zip(outputs, self.fetch(outputs), strict=True)):
            self.workspace.feed(f"loss_weight_{index}", self.random.normal(size=value.shape))
            terms.append(net.SumElements(net.Mul([blob, f"loss_weight_{index}"])))
        net.Sum(terms, "loss")
        forward = net.Clone("forward")
        blobs = self.model.AddGradientOperators(["loss"])
        self.workspace.run(net)
        floats = (name for name, value in self.values.items() if value.dtype.kind == "f")
        return forward, {
            name: self.workspace.fetch(blobs[name]) if name in blobs else 0 * self.values[name]
            for name in floats
        }

    def check_gradients(self, outputs):
        """Compare each input's and parameter's gradient with a difference in one direction."""
        forward, gradients = self.add_loss(outputs)
        forward = self.workspace.create_net(forward)

        def loss_at(name, value):
            self.workspace.feed(name, value)
            forward.run()
            self.workspace.feed(name, self.values[name])
            return self.workspace.fetch("loss")

        for name, gradient in gradients.items():
            value = self.values[name]
            assert gradient.shape == value.shape, name
            nudge = 1e-6 * self.random.normal(size=value.shape)
            difference = (loss_at(name, value + nudge) - loss_at(name, value - nudge)) / 2
            np.testing.assert_allclose(
                np.vdot(gradient, nudge), difference, 1e-5, 1e-13, False, name
            )
        assert any(gradient.any() for gradient in gradients.values())
        return gradients


def make_cell(kind, input_size=INPUT, name=None, **options):
    return getattr(rnn_cell, f"{kind}Cell")(input_size, WIDTH, 0.0, False, name=name, **options)


def attention_trial(kind, attention, lengths, encoder_lengths, width=ENCODER_WIDTH, wrap=None):
    """A started trial of an AttentionCell that equals the reference; its output and results."""
    trial = Trial()
    cell = rnn_cell.AttentionCell(
        width,
        trial.given("encoded", (ENCODER_STEPS, ROWS, width)),
        trial.given("encoder_lengths", encoder_lengths),
        make_cell(kind, name="rnn/decoder"),
        WIDTH,
        attention,
        None,
        False,
        name="rnn",
    )
    states = [*trial.states(kind), trial.given("context", (1, ROWS, width))]
    covers = attention.name == "SoftCoverage"
    coverage = [cell.build_initial_coverage(trial.model)] if covers else []
    output, results = (wrap(cell) if wrap else cell).apply_over_sequence(
        trial.model,
        trial.given("x", (STEPS, ROWS, INPUT)),
        trial.given("lengths", lengths),
        states + coverage,
    )
    trial.start()
    x, encoded = trial.of(["x", "encoded"])
    p, initial = trial.params("rnn/"), trial.of(states)
    expected = reference.attending(
        kind, attention.name, p, x, lengths, initial, encoded, encoder_lengths
    )
    context = expected[2 * reference.STATE_COUNTS[kind]]
    trial.check_values([output, *results], [np.concatenate([expected[0], context], 2), *expected])
    return trial, output, results

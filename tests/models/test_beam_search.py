import itertools
from functools import partial

import numpy as np
import pytest
from scipy.special import log_softmax

from netrt import Error, ModelHelper, brew, rnn_cell
from netrt.models.attention import AttentionType
from netrt.models.beam_search import beam_search
from netrt.models.initializers import Initializer
from netrt.runtime import Workspace
from tests.operators.sample import normal

VOCABULARY, WIDTH, ENCODED = 4, 3, 5
END = 0
LENGTHS, START = np.array([4, 2]), np.array([END, 2])
CUSTOM_LSTM = partial(
    rnn_cell.CustomLSTMCell,
    gate_function=lambda h, trace: (trace, trace * 0.5 + 1.0),
    own_states={"trace": 4 * WIDTH},
)


def lstm(name="lstm", kind=rnn_cell.LSTMCell):
    return kind(WIDTH, WIDTH, 0.0, False, name=name)


def attending(decoder, kind=AttentionType.Regular, weighted=None):
    return rnn_cell.AttentionCell(
        ENCODED, "encoded", "lengths", decoder, WIDTH, kind, weighted, False, name="attention"
    )


CELLS = {
    **{kind.name: lambda kind=kind: attending(lstm(), kind) for kind in AttentionType},
    "weighted": lambda: attending(lstm(), weighted="encoded"),
    "gru": lambda: attending(lstm("gru", rnn_cell.GRUCell)),
    "tanh": lambda: attending(lstm("tanh", partial(rnn_cell.BasicRNNCell, activation="tanh"))),
    "multiplicative": lambda: attending(lstm("mi", rnn_cell.MILSTMCell), AttentionType.Recurrent),
    "custom": lambda: attending(lstm("custom", CUSTOM_LSTM), AttentionType.Dot),
    "stack": lambda: attending(rnn_cell.MultiRNNCell([lstm("a"), lstm("b")], name="stack")),
    "wrapped": lambda: rnn_cell.DropoutCell(attending(lstm()), 0.5, is_test=True, name="drop"),
    "plain": lambda: lstm("norm", rnn_cell.LayerNormLSTMCell),
}


class Decoder:
    """A cell with random parameters. Its training net scores whole prefixes, one source alone."""

    def __init__(self, kind):
        self.cell = CELLS[kind]()
        self.model = model = ModelHelper("training")
        outputs, _ = self.cell.apply_over_sequence(model, self.embed(model, "prefix"))
        self.predict(model, outputs)
        self.blobs = {
            name: normal(*model.get_param_info(name).shape, seed=name)
            for name in map(str, model.params)
        }
        self.blobs["attention/attention_logits_b"] = np.zeros(1)
        self.encoded = normal(LENGTHS.max(), len(LENGTHS), ENCODED)
        self.workspace = self.fed("never")
        self.net = self.workspace.create_net(model.net)

    def embed(self, model, tokens):
        table = model.create_param("table", [VOCABULARY, WIDTH], Initializer("GaussianFill"))
        return model.net.Gather([table, tokens], "embedded")

    def predict(self, model, output):
        return brew.fc(model, output, "logits", self.cell.get_output_dim(), VOCABULARY, axis=2)

    def fed(self, jit, **options):
        workspace = Workspace(jit=jit, **options)
        given = {"encoded": self.encoded, "lengths": LENGTHS, "start": START}
        for name, value in (self.blobs | given).items():
            workspace.feed(name, value)
        return workspace

    def log_probabilities(self, source, tokens):
        """Of every token, after each prefix of these."""
        self.workspace.feed("encoded", self.encoded[:, [source]])
        self.workspace.feed("lengths", LENGTHS[[source]])
        self.workspace.feed("prefix", np.array([[START[source], *tokens]]).T)
        self.net.run()
        return log_softmax(self.workspace.fetch("logits")[:, 0], axis=1)

    def build(self, *states, **options):
        model = ModelHelper("decoding", init_params=False)
        beams = beam_search(model, self.cell, self.embed, self.predict, "start", *states, **options)
        return model, beams

    def search(self, workspace, *states, **options):
        model, beams = self.build(*states, **options)
        workspace.run(model.net)
        return beams.hypotheses(workspace)


def plain_search(decoder, source, size, steps, end):
    beam = [(0.0, [])]
    for _ in range(steps):
        candidates = []
        for score, tokens in beam:
            if tokens[-1:] == [end]:
                candidates.append((score, tokens))
                continue
            gains = decoder.log_probabilities(source, tokens)[-1]
            candidates += [(score + gain, [*tokens, word]) for word, gain in enumerate(gains)]
        beam = sorted(candidates, reverse=True)[:size]
    return beam


def assert_same(found, expected):
    assert [hypothesis.tokens for hypothesis in found] == [tokens for _, tokens in expected]
    np.testing.assert_allclose([h.score for h in found], [s for s, _ in expected], rtol=1e-9)


@pytest.mark.parametrize("kind", CELLS)
def test_it_equals_a_plain_beam_search_interpreted_and_compiled(kind):
    decoder = Decoder(kind)
    expected = [plain_search(decoder, source, 3, 5, END) for source in range(2)]
    for jit in ("never", "always"):
        found = decoder.search(decoder.fed(jit), beam_size=3, max_length=5, end_token=END)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)


@pytest.mark.parametrize("size", [1, 6])
def test_a_search_without_an_end_token_for_as_long_as_a_blob_says(size):
    decoder = Decoder("Dot")
    workspace = decoder.fed("never", check_finite=True)
    workspace.feed("steps", 3)
    found = decoder.search(workspace, beam_size=size, max_length="steps")
    for source in range(2):
        assert_same(found[source], plain_search(decoder, source, size, 3, None))


def test_a_beam_as_wide_as_the_search_space_finds_every_sequence():
    decoder, steps = Decoder("SoftCoverage"), 3
    found = decoder.search(
        decoder.fed("never"), beam_size=VOCABULARY**steps, max_length=steps, end_token=END
    )
    sequences = {
        words[: words.index(END) + 1] if END in words else words
        for words in itertools.product(range(VOCABULARY), repeat=steps)
    }
    for source in range(2):
        scored = [
            (decoder.log_probabilities(source, words)[range(len(words)), words].sum(), [*words])
            for words in sequences
        ]
        assert_same(found[source], sorted(scored, reverse=True))
        assert np.exp([h.score for h in found[source]]).sum() == pytest.approx(1)


def test_each_hypothesis_has_the_attention_that_its_tokens_lead_to():
    decoder = Decoder("SoftCoverage")
    found = decoder.search(decoder.fed("never"), beam_size=4, max_length=4, end_token=END)
    [coverage] = [name for name in decoder.model.Proto().op[-3].output if "coverage_t_all" in name]
    for source, beam in enumerate(found):
        for hypothesis in beam:
            decoder.log_probabilities(source, hypothesis.tokens[:-1])
            so_far = decoder.workspace.fetch(coverage)[:, 0]
            np.testing.assert_allclose(hypothesis.attention.cumsum(0), so_far, atol=1e-12)
            assert not hypothesis.attention[:, LENGTHS[source] :].any()


@pytest.mark.parametrize("shape", [(2, WIDTH), (1, 2, WIDTH)])
def test_each_source_starts_from_its_own_states(shape):
    decoder, hidden = Decoder("plain"), normal(2, WIDTH)
    workspace = decoder.fed("never")
    workspace.feed("hidden", hidden.reshape(shape))
    states = ["hidden", "norm/initial_cell_state"]
    found = decoder.search(workspace, states, beam_size=2, max_length=3)
    for source in range(2):
        decoder.workspace.feed("norm/initial_hidden_state", hidden[source])
        assert_same(found[source], plain_search(decoder, source, 2, 3, None))
        assert found[source][0].attention is None


def test_a_length_penalty_ranks_by_the_mean():
    decoder = Decoder("plain")
    model, beams = decoder.build(beam_size=20, max_length=3, end_token=END)
    workspace = decoder.fed("never")
    workspace.run(model.net)
    by_sum, by_mean = (beams.hypotheses(workspace, penalty)[0] for penalty in (0, 1))
    assert by_mean != by_sum
    assert by_mean == sorted(by_sum, key=lambda h: -h.score / len(h.tokens))


def test_an_empty_beam_is_refused():
    with pytest.raises(Error, match="expected a beam_size of at least 1, got 0"):
        Decoder("plain").build(beam_size=0, max_length=3)

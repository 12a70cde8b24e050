import numpy as np
import pytest
from scipy.special import log_softmax

from netrt import ModelHelper
from netrt.compat.beam_search import BeamSearchForwardOnly
from netrt.runtime import Workspace
from tests.operators.sample import normal

SIZE, STEPS, GO, END, PENALTY = 3, 5, 1, 2, -0.5
TABLE, START, REWARDS = (normal(*shape).astype(np.float32) for shape in [(5, 5), (5,), (5, 1)])


def plain_search():
    """For each step and row: the score, token, parent and state. A state is also the logits."""
    beams = [[(0.0, GO, 0, START)]]
    for _ in range(STEPS):
        candidates = []
        for row, (score, token, _, state) in enumerate(beams[-1]):
            state = np.tanh(state + TABLE[token])
            gains = log_softmax(state) + (PENALTY if token == END else 0)
            for word in np.argsort(-gains)[:SIZE]:
                candidates.append((score + gains[word] + REWARDS[word, 0], word, row, state))
        beams.append(sorted(candidates, key=lambda candidate: -candidate[0])[:SIZE])
    return [[[entry[i] for entry in beam] for beam in beams[1:]] for i in range(4)]


@pytest.mark.parametrize("jit", ["never", "always"])
def test_it_equals_a_plain_search(jit):
    model = ModelHelper("search")
    search = BeamSearchForwardOnly(SIZE, model, END, GO, post_eos_penalty=PENALTY)
    step = search.get_step_model().net
    state = step.Tanh(step.Add(["before", step.Gather(["table", search.get_previous_tokens()])]))
    log_probs = step.Log(step.Softmax(step.Squeeze(state, dims=[0])))
    config = search.StateConfig(
        "start", search.LinkConfig("before", 0, 1), search.LinkConfig(state, 1, 1)
    )
    results = search.apply("start", "length", log_probs, state, [config], [], "rewards")
    workspace = Workspace(jit=jit)
    blobs = {"table": TABLE, "start": START, "length": [STEPS], "rewards": REWARDS[:, 0]}
    for name, value in blobs.items():
        workspace.feed(name, value)
    workspace.run(model.net)
    tokens, parents, scores, attention = (workspace.fetch(blob)[1:] for blob in results)
    assert END in tokens[:-1]
    for actual, expected in zip((scores, tokens, parents, attention), plain_search(), strict=True):
        np.testing.assert_allclose(actual.squeeze(), expected, rtol=1e-4, atol=1e-6)

import numpy as np
from hypothesis import given

from netrt.runtime import Workspace
from tests.compiler.harness import assert_same, seeded
from tests.compiler.step_nets import random_loops


def results(loop, jit):
    workspace = Workspace(jit=jit)
    for name, value in loop.feeds.items():
        workspace.feed(name, value)
    workspace.run(loop.net)
    return {name: workspace.fetch(name) for name in workspace.blobs}


@seeded(40)
@given(random_loops())
def test_compiled_equals_interpreted_forward_and_backward(loop):
    compiled, interpreted = results(loop, "always"), results(loop, "never")
    assert compiled.keys() == interpreted.keys() >= {"loss", "state0_start_grad"}
    for name, expected in interpreted.items():
        if isinstance(expected, np.ndarray):
            assert_same(compiled[name], expected, name)

"""Every traceable operator and its gradient compile, and give what the interpreter gives."""

import logging

import numpy as np
import pytest

from netrt.operators.registry import find_operator
from netrt.runtime import Workspace
from tests.compiler.harness import assert_same, normal
from tests.operators.table import SAMPLES

TRACEABLE = [sample for sample in SAMPLES if find_operator(sample.op.type).traceable]


def results(ops, feeds, jit):
    workspace = Workspace(jit=jit)
    for name, value in feeds.items():
        workspace.feed(name, value)
    workspace.run(ops)
    return {name: workspace.fetch(name) for op in ops for name in op.output}


@pytest.mark.parametrize("sample", TRACEABLE, ids=str)
def test_compiled_equals_interpreted(sample, caplog):
    ops, feeds = [sample.op], dict(zip(sample.op.input, sample.inputs_as(np.float32), strict=True))
    if sample.wrt:
        for name, y in results(ops, feeds, "never").items():
            feeds[f"{name}_grad"] = normal(*y.shape, dtype=y.dtype)
        ops += sample.backward().emitted
    with caplog.at_level(logging.INFO, "netrt.runtime"):
        compiled = results(ops, feeds, "all")
    # A shape that depends on the data is the one thing that may keep an operator interpreted.
    for message in caplog.messages:
        assert "not compiled" not in message or "a shape depends on computed values" in message
    for name, expected in results(ops, feeds, "never").items():
        assert_same(compiled[name], expected, name)

import importlib.util
import re
from pathlib import Path

import pytest

from netrt.cli import timing

ONNX_FILE = Path(__file__).parent.parent / "fixtures" / "rnn_v1.onnx"


@pytest.fixture(autouse=True)
def few_runs(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_RUNS", 3)


@pytest.mark.parametrize("arguments", [("lstm", "--input", "in.npz"), (ONNX_FILE,)])
def test_it_times_both_and_compares_the_results(netrt, arguments):
    pytest.importorskip("onnxruntime")
    out = netrt("bench", *arguments)
    assert "times the speed of ONNX Runtime" in out
    errors = re.findall(r"(\S+) *$", out.partition("relative error\n")[2].strip(), re.MULTILINE)
    assert errors and all(float(error) < 1e-5 for error in errors)


def test_without_onnx_runtime_it_times_netrt_and_says_so(netrt, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: x != "onnxruntime" and find(x))
    out = netrt("bench", "lstm", "--input", "in.npz")
    assert "onnxruntime is not installed" in out and re.search(r"netrt +[\d.]+ ms", out)

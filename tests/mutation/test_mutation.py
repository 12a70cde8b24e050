"""A short run of what tools/mutate.py does at length, and whether that would notice a fault."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.mutation import doors, subjects, trial
from tests.mutation.workers import SOUND, run_seeds


@pytest.mark.posix("timers and mprotect")
def test_a_mutant_gives_a_result_or_an_error():
    reports = list(run_seeds(range(300), compile_every=10))
    assert [report.seed for report in reports] == list(range(300))
    assert [report for report in reports if report.verdict not in SOUND] == []
    verdicts = Counter(report.verdict for report in reports)
    assert verdicts["result"] > 60 and verdicts["error"] > 60
    for door in doors.DOORS:
        assert any(f": {door.__name__}; " in report.case for report in reports)


@pytest.mark.posix("timers and mprotect")
def test_a_crash_is_pinned_to_its_seed_and_the_run_goes_on(tmp_path, monkeypatch):
    """The stand-in for compiled code reads one byte past a guarded block."""
    (tmp_path / "sitecustomize.py").write_text(
        f"""import ctypes, sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.mutation import guards, trial
def try_seed(seed, *_):
    block = guards.guarded(guards.np.zeros(100, "u1"), at_end=True)
    ctypes.string_at(block.ctypes.data, 101 if seed == 1 else 100)
    return "result"
trial.try_seed = try_seed
"""
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert [report.verdict for report in run_seeds(range(3))] == ["result", "crash", "result"]


@pytest.mark.parametrize(
    ("compiled", "message"),
    [
        ("an error", "only compiled it is refused"),
        ({}, "the blobs differ"),
        ({"y": np.ones(3)}, "the types differ"),
        ({"y": np.array([1.0, 1.1])}, "the values differ"),
        ({"y": np.array([1.0, np.nan])}, "the values differ"),
    ],
)
def test_a_disagreement_is_a_fault(compiled, message):
    with pytest.raises(trial.Fault, match=message):
        trial.compare({"y": np.ones(2)}, compiled, extreme=False)


@pytest.mark.posix("timers")
def test_an_endless_while_is_told_from_a_hang():
    subject = subjects.control_flow()
    blobs = subject.weights | subject.inputs | {"end": np.int32([2**31 - 1])}
    with pytest.raises(trial.LongLoop), trial.leaving_long_loops():
        doors.run_in(doors.fed(blobs, "never"), subject.net, [])

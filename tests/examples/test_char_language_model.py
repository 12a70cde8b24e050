import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "char_language_model.py"
TINY = ["--steps", "80", "--width", "16", "--batch", "4", "--length", "8"]


def run(folder, text, **environment):
    command = [sys.executable, "-X", "utf8", SCRIPT, text, "--output", folder / "nets", *TINY]
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=120, env=os.environ | environment
    )


def test_it_learns_a_repeating_text(tmp_path):
    (tmp_path / "text").write_text("naïve cafés " * 100, "utf-8")
    result = run(tmp_path, tmp_path / "text")
    assert result.returncode == 0, result.stderr
    held_out, unigram = map(float, re.findall(r"([\d.]+) bits per character", result.stdout))
    assert unigram == pytest.approx(3.25)  # two characters with 1/6, eight with 1/12
    assert held_out < unigram / 2
    assert "cafés" in result.stdout
    assert re.search(r"ms compiled, [\d.]+ ms interpreted", result.stdout)
    assert {path.name for path in (tmp_path / "nets").iterdir()} == {
        "init_net.pb",
        "predict_net.pb",
    }


def test_split_accents_are_joined_and_any_terminal_will_do(tmp_path):
    (tmp_path / "text").write_text("cafe\u0301 " * 100, "utf-8")
    result = run(tmp_path, tmp_path / "text", PYTHONIOENCODING="ascii")
    assert result.returncode == 0, result.stderr
    assert "500 characters of 5 kinds" in result.stdout
    assert "caf? " in result.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot read"), (b"\xff\xfe" * 100, "not UTF-8"), (b"brief", "too short")],
    ids=["missing", "binary", "short"],
)
def test_a_bad_file_gets_one_line(tmp_path, content, message):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    result = run(tmp_path, tmp_path / "text")
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert message in line

import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples" / "attention_seq2seq.py"
TINY = ["--steps", "200", "--width", "8", "--batch", "8", "--beam", "2"]


def run(*arguments):
    command = [sys.executable, SCRIPT, *TINY, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_it_learns_the_form_of_a_date_and_plots(tmp_path):
    result = run("3 May 1996", "--plot", tmp_path / "attention.png")
    assert result.returncode == 0, result.stderr
    assert re.search(r"3 May 1996:(,? \d{4}-\d\d-\d\d \([\d.]+%\)){2}\n", result.stdout)
    assert (tmp_path / "attention.png").read_bytes().startswith(b"\x89PNG")


def test_a_date_in_another_alphabet_is_refused():
    result = run("3 août 1996")
    assert result.returncode == 2
    assert "expected a date in English letters" in result.stderr

import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples" / "slstm.py"


def test_it_learns_parity_beyond_the_lengths_that_it_saw():
    result = subprocess.run([sys.executable, SCRIPT], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert int(re.search(r"(\d+)% correct", result.stdout)[1]) >= 90

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models.launch import launch

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits.py"


@pytest.mark.parametrize("ranks", [1, 2])
def test_both_models_read_over_95_percent_of_the_held_out_digits(ranks):
    if ranks == 1:
        finished = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True)
    else:
        finished = launch(ranks, EXAMPLE)
    assert finished.returncode == 0, finished.stderr
    results = re.findall(r"(\w+): ([\d.]+)%", finished.stdout)
    assert [name for name, _ in results] == ["mlp", "conv"]
    assert all(float(percent) > 95 for _, percent in results), results

"""The table of laws: for each use of a built-in operator, a name and a strategy of its cases.

Each file of `samples/` has a generator `samples`. The file is run anew for each draw, so all that
it derives from `normal` and `extent`, its references included, follows the values drawn.
"""

import functools
import runpy
from pathlib import Path

from hypothesis import strategies as st

from tests.operators.sample import DRAW


@functools.lru_cache(maxsize=256)
def drawn(path, draw):
    token = DRAW.set(draw)
    try:
        return list(runpy.run_path(str(path))["samples"]())
    finally:
        DRAW.reset(token)


def draws_of(path, index):
    return st.integers(0, 2**16).map(lambda draw: drawn(path, draw)[index])


FILES = sorted(Path(__file__).with_name("samples").rglob("*.py"))
SAMPLES = [sample for path in FILES for sample in drawn(path, 0)]
OPERATOR_TABLE = [
    (str(sample), draws_of(path, index))
    for path in FILES
    for index, sample in enumerate(drawn(path, 0))
]

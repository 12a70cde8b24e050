"""Seven laws that hold for every operator and cell, and `check`, which tests all of them."""

import importlib.util

if importlib.util.find_spec("hypothesis") is None:
    raise ImportError(
        f"{__name__} needs hypothesis: pip install 'netrt[testing]'", name="hypothesis"
    )

from netrt.testing.properties.cases import Case, CellCase
from netrt.testing.properties.suite import Violation, check

__all__ = ["Case", "CellCase", "Violation", "check"]

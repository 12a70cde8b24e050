"""Seven laws that hold for every operator and cell, and `check`, which tests all of them."""

from netrt.testing.laws.cases import Case, CellCase
from netrt.testing.laws.suite import Violation, check

__all__ = ["Case", "CellCase", "Violation", "check"]

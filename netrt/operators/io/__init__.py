"""Operators that reach outside the net: files, the console and Python."""

from netrt.operators.io import checkpoints, inspection, python  # noqa: F401

"""Operators that reach outside the net: files, queues, the console and Python."""

from netrt.operators.io import checkpoints, datasets, inspection, python, queues  # noqa: F401

"""Run programs that were written for Caffe2: `install()`, or `python -m netrt.compat script.py`."""

from netrt.compat.aliases import install

__all__ = ["install"]

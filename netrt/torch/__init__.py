"""Whole PyTorch models made fast, netrt's loop as a layer, and PyTorch's layers as netrt's."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ImportError("netrt.torch needs PyTorch: pip install 'netrt[torch]'")

from netrt.torch.compiled import compile
from netrt.torch.explanation import explain
from netrt.torch.layer import Recurrent
from netrt.torch.stock import import_rnn

__all__ = ["Recurrent", "compile", "explain", "import_rnn"]

"""The line of the user's cell that an operation or an error comes from."""

import functools
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import nn

_LIBRARIES = tuple(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, __file__))


@functools.lru_cache(4096)
def is_library(file: str) -> bool:
    """Whether code is Python's, NumPy's, PyTorch's or netrt's own."""
    packages = (Path(np.__file__).parent, Path(torch.__file__).parent, Path(__file__).parents[1])
    if file.startswith(("<frozen", *(f"{folder}{os.sep}" for folder in packages))):
        return True
    return file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file


@functools.lru_cache(4096)
def is_library_module(name: str) -> bool:
    top = name.partition(".")[0]
    return top in sys.stdlib_module_names or top in ("numpy", "torch", "netrt")


def call_cell(cell: nn.Module, x_t: torch.Tensor, state: Any) -> Any:
    """The search for a place ends at this frame."""
    return cell(x_t, state)


def current_place() -> str:
    return _place(traceback.walk_stack(inspect.currentframe()))


def place_of(error: Exception) -> str:
    return _place(reversed(list(traceback.walk_tb(error.__traceback__))))


def is_the_users(frame: FrameType | None) -> bool:
    return frame is not None and not frame.f_code.co_filename.startswith(_LIBRARIES)


def _place(innermost_first: Iterable[tuple[FrameType, int]]) -> str:
    for frame, line in innermost_first:
        if frame.f_code is call_cell.__code__:
            return f"{type(frame.f_locals['cell']).__name__}.forward"
        if is_the_users(frame):
            return f"{frame.f_code.co_filename}, line {line}"
    return "the cell"

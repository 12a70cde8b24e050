"""Layers: functions that add operators to a model, and their parameters to its init net.

Each takes the model first. A new family of layers is a module of `@helper` functions, listed here.
"""

from collections.abc import Callable
from typing import Any

from netrt.errors import Error
from netrt.models.brew.activations import dropout, relu, softmax, tanh
from netrt.models.brew.defaults import arg_scope, helper, is_helper
from netrt.models.brew.normalization import layer_norm
from netrt.models.brew.products import batch_mat_mul, fc, mat_mul
from netrt.models.brew.tensors import concat, depth_concat, sum, transpose
from netrt.models.brew.training import iter

__all__ = [
    "Register",
    "arg_scope",
    "batch_mat_mul",
    "concat",
    "depth_concat",
    "dropout",
    "fc",
    "has_helper",
    "iter",
    "layer_norm",
    "mat_mul",
    "relu",
    "softmax",
    "sum",
    "tanh",
    "transpose",
]


def Register(function: Callable[..., Any]) -> None:
    """Offer your own layer as `brew.<its name>`, with defaults from `arg_scope`."""
    if function.__name__ in globals():
        raise Error(f"brew.{function.__name__} exists already: give your helper another name")
    globals()[function.__name__] = helper(function)


def has_helper(helper_or_helper_name: Callable[..., Any] | str) -> bool:
    """Whether brew has a layer of this name."""
    name = getattr(helper_or_helper_name, "__name__", helper_or_helper_name)
    return is_helper(globals().get(str(name)))

"""Layers: functions that add operators to a model, and their parameters to its init net.

Each takes the model first. A new family of layers is a module of `@helper` functions, listed here.
"""

from collections.abc import Callable
from typing import Any

from netrt.errors import Error
from netrt.models.brew.activations import dropout, prelu, relu, softmax, tanh
from netrt.models.brew.blocks import affine, conv_block
from netrt.models.brew.control import cond, loop
from netrt.models.brew.defaults import arg_scope, helper, is_helper
from netrt.models.brew.images import (
    average_pool,
    conv,
    conv_nd,
    conv_transpose,
    group_conv,
    max_pool,
)
from netrt.models.brew.normalization import instance_norm, layer_norm, lrn, spatial_bn
from netrt.models.brew.products import batch_mat_mul, elementwise_linear, fc, mat_mul
from netrt.models.brew.tensors import (
    arg_min,
    concat,
    depth_concat,
    merge,
    reduce_sum,
    sub,
    sum,
    transpose,
)
from netrt.models.brew.training import (
    accuracy,
    add_weight_decay,
    binary_cross_entropy,
    db_input,
    iter,
)

__all__ = [
    "Register",
    "accuracy",
    "add_weight_decay",
    "affine",
    "arg_min",
    "arg_scope",
    "average_pool",
    "batch_mat_mul",
    "binary_cross_entropy",
    "concat",
    "cond",
    "conv",
    "conv_block",
    "conv_nd",
    "conv_transpose",
    "db_input",
    "depth_concat",
    "dropout",
    "elementwise_linear",
    "fc",
    "group_conv",
    "has_helper",
    "instance_norm",
    "iter",
    "layer_norm",
    "loop",
    "lrn",
    "mat_mul",
    "max_pool",
    "merge",
    "prelu",
    "reduce_sum",
    "relu",
    "softmax",
    "spatial_bn",
    "sub",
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

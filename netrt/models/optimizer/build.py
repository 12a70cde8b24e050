"""Applying an optimizer to all of a model's parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, GradientSlice
from netrt.graph.net import Net
from netrt.graph.operator_def import DataType, DeviceOption
from netrt.graph.scope import DeviceScope, NameScope
from netrt.models.gradient_rows import Gradient, Mentions, beside, elements, values_of
from netrt.models.model_helper import ModelHelper
from netrt.models.optimizer.base import Optimizer, constant
from netrt.models.optimizer.rules import (
    AdagradOptimizer,
    AdamOptimizer,
    RmsPropOptimizer,
    SgdOptimizer,
)
from netrt.models.parameters import ParameterInfo
from netrt.proto import CPU
from netrt.runtime.current import current_workspace

_LR_INJECTION = BlobReference("lr_injection")


def build_sgd(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> SgdOptimizer:
    """Update the parameters with an `SgdOptimizer`, to which further keywords go.

    Args:
        max_gradient_norm: where the norm of all gradients together, dense and sparse, exceeds
            this, the step shrinks by their ratio.
        allow_lr_injection: also scale the step by the blob `lr_injection`, which starts at 1.
    """
    optimizer = SgdOptimizer(base_learning_rate, **kwargs)
    _add_updates(model, optimizer, max_gradient_norm, allow_lr_injection)
    return optimizer


def build_adagrad(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Sequence[Blob] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> AdagradOptimizer:
    """Like `build_sgd`, with an `AdagradOptimizer`. `parameters` is accepted and has no effect."""
    optimizer = AdagradOptimizer(base_learning_rate, **kwargs)
    _add_updates(model, optimizer, max_gradient_norm, allow_lr_injection)
    return optimizer


def build_adam(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> AdamOptimizer:
    """Like `build_sgd`, with an `AdamOptimizer`."""
    optimizer = AdamOptimizer(base_learning_rate, **kwargs)
    _add_updates(model, optimizer, max_gradient_norm, allow_lr_injection)
    return optimizer


def build_rms_prop(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> RmsPropOptimizer:
    """Like `build_sgd`, with an `RmsPropOptimizer`."""
    optimizer = RmsPropOptimizer(base_learning_rate, **kwargs)
    _add_updates(model, optimizer, max_gradient_norm, allow_lr_injection)
    return optimizer


def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Add this multiple of each of `model.weights` to its gradient. Call it before an optimizer.

    A sparse gradient's weight decays in the rows that it mentions, once each.
    """
    if not weight_decay >= 0:
        raise Error(f"expected a weight_decay of 0 or more, got {weight_decay}")
    net, init = model.net, model.param_init_net
    for param, gradient in _gradients(model):
        if weight_decay and param.blob in model.weights:
            with beside(net, gradient):
                values, weight = values_of(gradient), param.blob
                if isinstance(gradient, GradientSlice):
                    weight = Mentions(net, gradient).share(net.Gather([weight, gradient.indices]))
                terms = [values, constant(init, 1), weight, constant(init, weight_decay)]
                net.WeightedSum(terms, values)


def get_lr_injection() -> Any:
    """The factor of `allow_lr_injection` in the current workspace."""
    return current_workspace().fetch(_LR_INJECTION)


def set_lr_injection(lr_injection_value: float) -> None:
    """Set the factor of `allow_lr_injection` in the current workspace."""
    current_workspace().feed(_LR_INJECTION, np.array([lr_injection_value], np.float32))


def _gradients(model: ModelHelper) -> list[tuple[ParameterInfo, Gradient]]:
    """The dense ones come first: their operators then compile along with the backward pass."""
    if not model.gradient_ops_added:
        raise Error(f"the model {model.name!r} has no gradients: call AddGradientOperators first")
    pairs = [(param, param.grad) for param in model.GetOptimizationParamInfo() if param.grad]
    return sorted(pairs, key=lambda pair: isinstance(pair[1], GradientSlice))


def _add_updates(
    model: ModelHelper, optimizer: Optimizer, max_norm: float | None, allow_lr_injection: bool
) -> None:
    if max_norm is not None and not max_norm > 0:
        raise Error(f"expected a max_gradient_norm above 0, got {max_norm}")
    pairs = _gradients(model)
    gradients = [gradient for _, gradient in pairs]
    multiplier = _clipping_ratio(model.net, gradients, max_norm) if max_norm and pairs else None
    if allow_lr_injection:
        with DeviceScope(DeviceOption(CPU)):
            injected = _LR_INJECTION
            model.param_init_net.ConstantFill([], injected, shape=[1], value=1.0)
            if multiplier is not None:
                injected = model.net.Mul([injected, multiplier], "lr_multiplier", broadcast=1)
        multiplier = injected
    for param, gradient in pairs:
        chosen = param.optimizer or optimizer
        chosen.add_lr_multiplier(multiplier)
        with beside(model.net, gradient):
            chosen(model.net, model.param_init_net, param)


def _clipping_ratio(net: Net, gradients: Sequence[Gradient], max_norm: float) -> BlobReference:
    """min(1, max_norm / the norm of all gradients together), on the CPU."""
    with NameScope("norm_clipped_grad_update"):
        squares = []
        for index, gradient in enumerate(gradients):
            with beside(net, gradient):
                square = net.SumSqrElements(elements(net, gradient), f"grad_{index}_squared_sum")
                square = net.Cast(square, square + "_float", to=DataType.FLOAT)  # as the rate is
                squares.append(net.EnsureCPUOutput(square, square + "_cpu"))
        with DeviceScope(DeviceOption(CPU)):
            total = net.Sum(squares, "grad_squared_full_sum")
            norm = net.Pow(total, "global_norm", exponent=0.5)
            limit = net.ConstantFill(norm, "clip_norm", value=float(max_norm))
            ratio: BlobReference = net.Div(
                [limit, net.Max([norm, limit], "max_norm")], "norm_ratio"
            )
    return ratio

"""Applying an optimizer to all of a model's parameters."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, GradientSlice, ScopedBlobReference
from netrt.graph.operator_def import DataType, DeviceOption
from netrt.graph.scope import DeviceScope, NameScope
from netrt.models.model_helper import ModelHelper
from netrt.models.optimizer.base import Optimizer
from netrt.models.optimizer.rules import AdagradOptimizer, AdamOptimizer, SgdOptimizer
from netrt.models.parameters import ParameterInfo
from netrt.proto import CPU

__all__: list[str] = []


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


def _add_updates(
    model: ModelHelper, optimizer: Optimizer, max_norm: float | None, allow_lr_injection: bool
) -> None:
    if not model.gradient_ops_added:
        raise Error(f"the model {model.name!r} has no gradients: call AddGradientOperators first")
    if max_norm is not None and not max_norm > 0:
        raise Error(f"expected a max_gradient_norm above 0, got {max_norm}")
    params = model.GetOptimizationParamInfo()
    multiplier = _clipping_ratio(model, params, max_norm) if max_norm and params else None
    if allow_lr_injection:
        with DeviceScope(DeviceOption(CPU)):
            injected = BlobReference("lr_injection")
            model.param_init_net.ConstantFill([], injected, shape=[1], value=1.0)
            if multiplier is not None:
                injected = model.net.Mul([injected, multiplier], "lr_multiplier", broadcast=1)
        multiplier = injected
    for param in params:
        chosen = param.optimizer or optimizer
        chosen.add_lr_multiplier(multiplier)
        with _beside_gradient(model, param):
            chosen(model.net, model.param_init_net, param)


def _clipping_ratio(
    model: ModelHelper, params: Sequence[ParameterInfo], max_norm: float
) -> BlobReference:
    """min(1, max_norm / the norm of all gradients together), on the CPU."""
    net = model.net
    with NameScope("norm_clipped_grad_update"):
        squares = []
        for index, param in enumerate(params):
            with _beside_gradient(model, param):
                square = _squared_norm(model, param, f"grad_{index}_squared_sum")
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


def _squared_norm(model: ModelHelper, param: ParameterInfo, name: str) -> BlobReference:
    net, init, grad = model.net, model.param_init_net, param.grad
    result = ScopedBlobReference(name, net)
    if not isinstance(grad, GradientSlice):
        net.SumSqrElements(grad, result)
        return result
    # A row may come many times, and what counts is its sum. The table of sums is kept between
    # runs, and the weight 0 clears only the rows at hand, so that a run costs only those rows.
    sums = init.ConstantFill(param.blob, f"{name}_rows", value=0.0)
    zero, one = init.Const([0.0], f"{name}_zero"), init.Const([1.0], f"{name}_one")
    net.ScatterWeightedSum([sums, zero, grad.indices, grad.values, one], sums)
    products = net.Mul([net.Gather([sums, grad.indices]), grad.values])
    net.Relu(net.SumElements(products), result)  # rounding may take it below zero
    return result


def _beside_gradient(model: ModelHelper, param: ParameterInfo) -> AbstractContextManager[None]:
    """The device scope of the operator that makes a parameter's gradient."""
    gradient = str(param.grad.values if isinstance(param.grad, GradientSlice) else param.grad)
    for op in reversed(model.net.Proto().op):
        if gradient in op.output and op.HasField("device_option"):
            return DeviceScope(
                DeviceOption(op.device_option.device_type, op.device_option.device_id)
            )
    return nullcontext()

"""Whole layers in one call: a product, then a bias or batch norm, then an activation."""

from collections.abc import Callable, Sequence
from typing import Any

from netrt.errors import Error, did_you_mean
from netrt.graph.blobs import Blob, BlobReference
from netrt.models.brew.defaults import helper
from netrt.models.brew.images import Kernel, conv, conv_nd
from netrt.models.brew.normalization import spatial_bn
from netrt.models.brew.parameters import weight_parameter
from netrt.models.brew.products import fc
from netrt.models.initializers import Fill
from netrt.models.model_helper import ModelHelper
from netrt.operators.registry import OPERATORS

Layer = Callable[[ModelHelper, Blob, Blob], BlobReference]


@helper
def affine(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob,
    dim_in: int,
    dim_out: int,
    *,
    bias: bool = True,
    batch_norm: bool = False,
    activation: str | Layer | None = None,
    is_test: bool = False,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    axis: int = 1,
) -> BlobReference:
    """X·Wᵀ, then a bias or batch norm, then an activation.

    The parameters are `<blob_out>_w`, and `<blob_out>_b` or those of `spatial_bn` for
    `<blob_out>_bn`. Batch norm brings its own shift, so it replaces the bias.

    Args:
        activation: an operator's name in any case, such as "relu", or a layer such as `brew.prelu`.
        is_test: batch norm uses its running statistics.
        axis: where X's features start: 2 for a sequence. MatMul would join the axes before them,
            so there a product without bias is an FC whose bias stays zero.
    """
    activate = activation_layer(activation, axis)
    result = blob_out + "_linear" if batch_norm or activate else blob_out
    bias = bias and not batch_norm
    if bias or axis != 1:
        fills = weight_init, bias_init if bias else None
        options: dict[str, Any] = {"freeze_bias": not bias, "param_prefix": blob_out, "axis": axis}
        product = fc(model, blob_in, result, dim_in, dim_out, *fills, **options)
    else:
        weight = weight_parameter(model, blob_out, [dim_out, dim_in], weight_init)
        product = model.net.MatMul([blob_in, weight], result, trans_b=1)
    norm = {"dim_in": dim_out, "order": "NHWC", "is_test": is_test} if batch_norm else None
    return _finish(model, product, blob_out, norm, activate)


@helper
def conv_block(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob,
    dim_in: int,
    dim_out: int,
    kernel: Kernel,
    *,
    bias: bool = True,
    batch_norm: bool = False,
    activation: str | Layer | None = None,
    is_test: bool = False,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """`affine` with a convolution, to which further keywords go: `stride`, `pad`, `group`, ...

    One number as `kernel` is a square; a list has an extent for each spatial axis.
    """
    activate = activation_layer(activation, axis=1)
    result = blob_out + "_linear" if batch_norm or activate else blob_out
    convolve = conv_nd if isinstance(kernel, Sequence) else conv
    kwargs.update(order=order, no_bias=batch_norm or not bias, param_prefix=blob_out)
    product = convolve(
        model, blob_in, result, dim_in, dim_out, kernel, weight_init, bias_init, **kwargs
    )
    norm = {"dim_in": dim_out, "order": order, "is_test": is_test} if batch_norm else None
    return _finish(model, product, blob_out, norm, activate)


def _finish(
    model: ModelHelper,
    product: BlobReference,
    blob_out: Blob,
    norm: dict[str, Any] | None,
    activate: Layer | None,
) -> BlobReference:
    if norm:
        prefix = blob_out + "_bn"
        result = prefix if activate else blob_out
        product = spatial_bn(model, product, result, param_prefix=prefix, **norm)
    return activate(model, product, blob_out) if activate else product


def activation_layer(activation: str | Layer | None, axis: int) -> Layer | None:
    if not isinstance(activation, str):
        return activation
    names = {name.lower(): name for name, record in OPERATORS.items() if 1 in record.inputs}
    op_type = {**names, "logistic": "Sigmoid"}.get(activation.lower().replace("_", ""))
    if op_type is None:
        raise Error(f"unknown activation {activation!r}{did_you_mean(activation, names)}")
    options = {"axis": axis} if op_type == "Softmax" else {}
    return lambda model, x, y: getattr(model.net, op_type)(x, y, **options)

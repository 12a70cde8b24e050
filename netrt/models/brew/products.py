"""Layers that multiply matrices."""

from typing import Any

from netrt.graph.blobs import Blob, BlobReference, Blobs
from netrt.models.brew.defaults import helper
from netrt.models.brew.parameters import bias_parameter, weight_parameter
from netrt.models.initializers import Fill, Initializer
from netrt.models.model_helper import ModelHelper
from netrt.models.parameters import ParameterTags


@helper
def fc(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int,
    dim_out: int,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: type[Initializer] | None = None,
    BiasInitializer: type[Initializer] | None = None,
    enable_tensor_core: bool = False,
    float16_compute: bool = False,
    *,
    freeze_bias: bool = False,
    param_prefix: Blob | None = None,
    **kwargs: Any,
) -> BlobReference:
    """A fully connected layer with the parameters `<blob_out>_w` and `<blob_out>_b`.

    The weight starts from `XavierFill` and the bias from zero. A frozen bias is not trained.
    `param_prefix` replaces `blob_out` in their names; layers with the same one share them.
    """
    blob_out = blob_out or model.net.NextName()
    prefix = param_prefix or blob_out
    bias_tag = ParameterTags.COMPUTED_PARAM if freeze_bias else ParameterTags.BIAS
    weight = weight_parameter(model, prefix, [dim_out, dim_in], weight_init, WeightInitializer)
    bias = bias_parameter(model, prefix, dim_out, bias_init, BiasInitializer, bias_tag)
    result: BlobReference = model.net.FC([blob_in, weight, bias], blob_out, **kwargs)
    return result


@helper
def elementwise_linear(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim: int,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    **kwargs: Any,
) -> BlobReference:
    """Scales each feature by `<blob_out>_w`, which starts from one, and adds `<blob_out>_b`."""
    blob_out = blob_out or model.net.NextName()
    weight_init = weight_init or ("ConstantFill", {"value": 1.0})
    weight = weight_parameter(model, blob_out, [dim], weight_init)
    bias = bias_parameter(model, blob_out, dim, bias_init)
    result: BlobReference = model.net.ElementwiseLinear([blob_in, weight, bias], blob_out, **kwargs)
    return result


@helper
def mat_mul(model: ModelHelper, blob_in: Blobs, blob_out: Blob, **kwargs: Any) -> BlobReference:
    """The product of two matrices."""
    result: BlobReference = model.net.MatMul(blob_in, blob_out, **kwargs)
    return result


@helper
def batch_mat_mul(
    model: ModelHelper,
    blob_in: Blobs,
    blob_out: Blob,
    enable_tensor_core: bool = False,
    **kwargs: Any,
) -> BlobReference:
    """The products of two stacks of matrices."""
    result: BlobReference = model.net.BatchMatMul(blob_in, blob_out, **kwargs)
    return result

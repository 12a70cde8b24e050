"""Layers that normalize."""

from collections.abc import Sequence
from typing import Any

from netrt.graph.blobs import Blob, BlobReference, scoped_blob
from netrt.models.brew.defaults import helper
from netrt.models.brew.parameters import parameter
from netrt.models.brew.tensors import side_output
from netrt.models.initializers import Initializer
from netrt.models.model_helper import ModelHelper
from netrt.models.parameters import ParameterTags


@helper
def layer_norm(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob,
    dim_in: int | Sequence[int],
    axis: int = 1,
    epsilon: float = 1e-4,
    initial_scale: float = 1.0,
    initial_bias: float = 0.0,
) -> tuple[BlobReference, BlobReference, BlobReference]:
    """Normalizes over the axes from `axis` on, whose shape is `dim_in`, then scales and shifts.

    The parameters are `<blob_out>_scale` and `<blob_out>_bias`. Returns the result, the mean and
    the standard deviation.
    """
    shape = list(dim_in) if isinstance(dim_in, Sequence) else [dim_in]
    scale_fill, bias_fill = _constant(initial_scale), _constant(initial_bias)
    scale = parameter(model, blob_out + "_scale", shape, scale_fill, ParameterTags.WEIGHT)
    bias = parameter(model, blob_out + "_bias", shape, bias_fill, ParameterTags.BIAS)
    result, mean, std = model.net.LayerNorm(
        [blob_in, scale, bias],
        [blob_out, blob_out + "_mean", blob_out + "_std"],
        axis=axis,
        epsilon=float(epsilon),
        elementwise_affine=True,
    )
    return result, mean, std


@helper
def spatial_bn(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    ScaleInitializer: Initializer | None = None,
    BiasInitializer: Initializer | None = None,
    RunningMeanInitializer: Initializer | None = None,
    RunningVarianceInitializer: Initializer | None = None,
    order: str = "NCHW",
    *,
    is_test: bool = False,
    param_prefix: Blob | None = None,
    **kwargs: Any,
) -> BlobReference:
    """Batch normalization of `dim_in` channels, with the parameters `<blob_out>_s` and `_b`.

    Training keeps a running mean and variance in the computed parameters `_rm` and `_riv`, which
    `is_test` uses in place of the batch's.
    """
    blob_out = blob_out or model.net.NextName()
    prefix = param_prefix or blob_out
    fills = ScaleInitializer or _constant(init_scale), BiasInitializer or _constant(init_bias)
    inputs = [blob_in, *_scale_and_bias(model, prefix, dim_in, *fills)]
    statistics = {
        "_rm": RunningMeanInitializer or _constant(0),
        "_riv": RunningVarianceInitializer or _constant(1),
    }
    running = [
        parameter(model, prefix + suffix, [dim_in], fill, ParameterTags.COMPUTED_PARAM)
        for suffix, fill in statistics.items()
    ]
    outputs = [blob_out] if is_test else [blob_out, *running, blob_out + "_sm", blob_out + "_siv"]
    model.net.SpatialBN([*inputs, *running], outputs, order=order, is_test=is_test, **kwargs)
    return scoped_blob(blob_out, model.net)


@helper
def instance_norm(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int,
    order: str = "NCHW",
    *,
    is_test: bool = False,
    **kwargs: Any,
) -> BlobReference:
    """Normalizes each channel of each image, with the parameters `<blob_out>_s` and `_b`."""
    blob_out = blob_out or model.net.NextName()
    inputs = [blob_in, *_scale_and_bias(model, blob_out, dim_in, _constant(1), _constant(0))]
    outputs = [blob_out] if is_test else [blob_out, blob_out + "_sm", blob_out + "_siv"]
    model.net.InstanceNorm(inputs, outputs, order=order, **kwargs)
    return scoped_blob(blob_out, model.net)


@helper
def lrn(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob,
    order: str = "NCHW",
    use_cudnn: bool = False,
    **kwargs: Any,
) -> BlobReference:
    """Local response normalization over `size` neighbouring channels."""
    outputs = [blob_out, side_output(blob_out, "scale")]
    result: BlobReference = model.net.LRN(blob_in, outputs, order=order, **kwargs)[0]
    return result


def _constant(value: float) -> Initializer:
    return Initializer("ConstantFill", value=float(value))


def _scale_and_bias(
    model: ModelHelper, prefix: Blob, size: int, scale: Initializer, bias: Initializer
) -> list[BlobReference]:
    return [
        parameter(model, prefix + "_s", [size], scale, ParameterTags.WEIGHT),
        parameter(model, prefix + "_b", [size], bias, ParameterTags.BIAS),
    ]

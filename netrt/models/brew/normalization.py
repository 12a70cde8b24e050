"""Layers that normalize."""

from collections.abc import Sequence

from netrt.graph.blobs import Blob, BlobReference
from netrt.models.brew.defaults import helper
from netrt.models.brew.parameters import parameter
from netrt.models.initializers import Initializer
from netrt.models.model_helper import ModelHelper
from netrt.models.parameters import ParameterTags

__all__: list[str] = []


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
    scale_fill = Initializer("ConstantFill", value=float(initial_scale))
    bias_fill = Initializer("ConstantFill", value=float(initial_bias))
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

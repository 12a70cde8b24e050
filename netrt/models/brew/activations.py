"""Layers that keep their input's shape.

`use_cudnn` and `order` are accepted for old programs and change nothing.
"""

from typing import Any

from netrt.graph.blobs import Blob, BlobReference
from netrt.models.brew.defaults import helper
from netrt.models.brew.parameters import parameter
from netrt.models.brew.tensors import side_output
from netrt.models.initializers import Fill, update_initializer
from netrt.models.model_helper import ModelHelper


@helper
def relu(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob,
    use_cudnn: bool = False,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """max(x, 0)."""
    result: BlobReference = model.net.Relu(blob_in, blob_out, **kwargs)
    return result


@helper
def prelu(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob,
    num_channels: int = 1,
    slope_init: Fill | None = None,
    *,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """`relu` with a learned slope below zero, `<blob_out>_slope`: one, or one for each channel."""
    fill = update_initializer(None, slope_init, ("ConstantFill", {"value": 0.25}))
    slope = parameter(model, blob_out + "_slope", [num_channels], fill)
    result: BlobReference = model.net.PRelu([blob_in, slope], blob_out, order=order, **kwargs)
    return result


@helper
def tanh(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob,
    use_cudnn: bool = False,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """The hyperbolic tangent."""
    result: BlobReference = model.net.Tanh(blob_in, blob_out, **kwargs)
    return result


@helper
def softmax(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None = None,
    use_cudnn: bool = False,
    **kwargs: Any,
) -> BlobReference:
    """Probabilities over the axes from `axis` on."""
    result: BlobReference = model.net.Softmax(blob_in, blob_out, **kwargs)
    return result


@helper
def dropout(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob,
    use_cudnn: bool = False,
    *,
    is_test: bool = False,
    ratio: float | None = None,
    **kwargs: Any,
) -> BlobReference:
    """Zeroes the share `ratio` of the elements and scales up the rest, unless `is_test`."""
    outputs = [blob_out, side_output(blob_out, "mask")]
    ratio = None if ratio is None else float(ratio)
    results: tuple[BlobReference, ...] = model.net.Dropout(
        blob_in, outputs, ratio=ratio, is_test=is_test, **kwargs
    )
    return results[0]

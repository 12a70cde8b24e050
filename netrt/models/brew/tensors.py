"""Layers that join and rearrange blobs."""

from typing import Any

from netrt.graph.blobs import Blob, BlobReference, Blobs
from netrt.models.brew.defaults import helper
from netrt.models.model_helper import ModelHelper

__all__: list[str] = []


def side_output(blob_out: Blob, role: str) -> Blob:
    """The name for an output that only the gradient reads."""
    return "_" + blob_out + f"_{role}"


@helper
def concat(
    model: ModelHelper,
    blobs_in: Blobs,
    blob_out: Blob,
    *,
    axis: int | None = None,
    order: str | None = None,
    **kwargs: Any,
) -> BlobReference:
    """Joins blobs along `axis`, or else along the channels of `order`."""
    outputs = [blob_out, side_output(blob_out, "concat_dims")]
    along = {"order": order} if axis is None else {"axis": axis}
    result: BlobReference = model.net.Concat(blobs_in, outputs, **along, **kwargs)[0]
    return result


@helper
def depth_concat(
    model: ModelHelper, blobs_in: Blobs, blob_out: Blob, **kwargs: Any
) -> BlobReference:
    """An older name of `concat`."""
    return concat(model, blobs_in, blob_out, **kwargs)


@helper
def sum(model: ModelHelper, blob_in: Blobs, blob_out: Blob, **kwargs: Any) -> BlobReference:
    """The element-wise sum of blobs of one shape."""
    result: BlobReference = model.net.Sum(blob_in, blob_out, **kwargs)
    return result


@helper
def transpose(
    model: ModelHelper, blob_in: Blob, blob_out: Blob, use_cudnn: bool = False, **kwargs: Any
) -> BlobReference:
    """Permutes the axes as `axes` says; by default, reverses them."""
    result: BlobReference = model.net.Transpose(blob_in, blob_out, **kwargs)
    return result

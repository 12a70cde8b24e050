"""Layers that join and rearrange blobs."""

from collections.abc import Sequence
from typing import Any, Literal

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, Blobs
from netrt.models.brew.defaults import helper
from netrt.models.model_helper import ModelHelper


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
def merge(
    model: ModelHelper,
    blobs_in: Sequence[Blob],
    mode: Literal["stack", "depth", "time", "sum"],
    blob_out: Blob | None = None,
    *,
    order: str = "NCHW",
    flatten: bool = False,
) -> BlobReference:
    """Joins branches: their features (the last axis), their channels, their steps, or by a sum.

    With `flatten` each first becomes `[N, features]`, so that images of any size can be stacked.
    """
    axes = {"stack": -1, "depth": 1 if order == "NCHW" else -1, "time": 0}
    if mode not in (*axes, "sum"):
        raise Error(f"merge: expected the mode 'stack', 'depth', 'time' or 'sum', got {mode!r}")
    if isinstance(blobs_in, Blob) or not blobs_in:
        raise Error(f"merge: expected a list of one or more blobs, got {blobs_in!r}")
    blob_out = blob_out or model.net.NextName("merge")
    if flatten:
        blobs_in = [model.net.Flatten(blob) for blob in blobs_in]
    if mode == "sum":
        return sum(model, blobs_in, blob_out)
    return concat(model, blobs_in, blob_out, axis=axes[mode])


@helper
def sum(model: ModelHelper, blob_in: Blobs, blob_out: Blob, **kwargs: Any) -> BlobReference:
    """The element-wise sum of blobs of one shape."""
    result: BlobReference = model.net.Sum(blob_in, blob_out, **kwargs)
    return result


@helper
def sub(model: ModelHelper, blob_in: Blobs, blob_out: Blob, **kwargs: Any) -> BlobReference:
    """The first blob less the second."""
    result: BlobReference = model.net.Sub(blob_in, blob_out, **kwargs)
    return result


@helper
def reduce_sum(model: ModelHelper, blob_in: Blob, blob_out: Blob, **kwargs: Any) -> BlobReference:
    """The sum over `axes`."""
    result: BlobReference = model.net.ReduceSum(blob_in, blob_out, **kwargs)
    return result


@helper
def arg_min(model: ModelHelper, blob_in: Blob, blob_out: Blob, **kwargs: Any) -> BlobReference:
    """Where along `axis` the least element is."""
    result: BlobReference = model.net.ArgMin(blob_in, blob_out, **kwargs)
    return result


@helper
def transpose(
    model: ModelHelper, blob_in: Blob, blob_out: Blob, use_cudnn: bool = False, **kwargs: Any
) -> BlobReference:
    """Permutes the axes as `axes` says; by default, reverses them."""
    result: BlobReference = model.net.Transpose(blob_in, blob_out, **kwargs)
    return result

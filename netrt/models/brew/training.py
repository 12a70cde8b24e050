"""Layers that feed, measure and steer the training."""

from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, Blobs, scoped_blob
from netrt.graph.operator_def import DataType, DeviceOption
from netrt.models import optimizer
from netrt.models.brew.defaults import helper
from netrt.models.model_helper import ModelHelper
from netrt.proto import CPU


@helper
def db_input(model: ModelHelper, blobs_out: Blobs, batch_size: int, db: str, db_type: str) -> Any:
    """At each run, the next batch of the "minidb" or "lmdb" `db`: a blob for each field."""
    return model.TensorProtosDBInput([], blobs_out, batch_size, db, db_type)


@helper
def iter(model: ModelHelper, blob_out: Blob, **kwargs: Any) -> BlobReference:
    """An int64 counter of the net's runs. It lives on the CPU, whatever the device scope."""
    kwargs["device_option"] = DeviceOption(CPU)
    model.param_init_net.ConstantFill(
        [], blob_out, shape=[1], value=0, dtype=DataType.INT64, **kwargs
    )
    counter: BlobReference = model.net.Iter(blob_out, blob_out, **kwargs)
    return counter


@helper
def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """`optimizer.add_weight_decay`."""
    optimizer.add_weight_decay(model, weight_decay)


@helper
def accuracy(model: ModelHelper, blob_in: Blobs, blob_out: Blob, **kwargs: Any) -> BlobReference:
    """From scores and labels, the share of rows whose label is among the `top_k` best."""
    result: BlobReference = model.net.Accuracy(blob_in, blob_out, **kwargs)
    return result


@helper
def binary_cross_entropy(
    model: ModelHelper, probabilities: Blob, targets: Blob, blob_out: Blob
) -> BlobReference:
    """The loss of a Sigmoid's output y against targets t, summed over the last axis.

    It is computed from that Sigmoid's input, whose gradient is then y - t, finite at any logit.
    """
    net = model.net
    logits = _logits(model, scoped_blob(probabilities))
    # The operator averages over the last axis, so it is given one of extent 1.
    columns = [net.Reshape(blob, 2, shape=[-1, 1])[0] for blob in (logits, targets)]
    losses = net.ResizeLike([net.SigmoidCrossEntropyWithLogits(columns), logits])
    result: BlobReference = net.ReduceBackSum(losses, blob_out)
    return result


def _logits(model: ModelHelper, probabilities: BlobReference) -> BlobReference:
    overwritten: set[str] = set()
    for op in reversed(model.Proto().op):
        overwritten.update(op.output)
        if str(probabilities) in op.output:
            if op.type == "Sigmoid" and op.input[0] not in overwritten:
                return BlobReference(op.input[0], model.net)
            break
    raise Error(
        f"binary_cross_entropy: expected {str(probabilities)!r} as the output of a Sigmoid "
        "whose input is not overwritten"
    )

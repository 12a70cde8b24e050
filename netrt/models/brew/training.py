"""Layers that follow the training."""

from typing import Any

from netrt.graph.blobs import Blob, BlobReference
from netrt.graph.operator_def import DataType, DeviceOption
from netrt.models.brew.defaults import helper
from netrt.models.model_helper import ModelHelper
from netrt.proto import CPU

__all__: list[str] = []


@helper
def iter(model: ModelHelper, blob_out: Blob, **kwargs: Any) -> BlobReference:
    """An int64 counter of the net's runs. It lives on the CPU, whatever the device scope."""
    kwargs["device_option"] = DeviceOption(CPU)
    model.param_init_net.ConstantFill(
        [], blob_out, shape=[1], value=0, dtype=DataType.INT64, **kwargs
    )
    counter: BlobReference = model.net.Iter(blob_out, blob_out, **kwargs)
    return counter

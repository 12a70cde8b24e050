"""Everything that builds a net, under Caffe2's names."""

from netrt.graph.blobs import BlobReference, GradientSlice, ScopedBlobReference, ScopedName
from netrt.graph.gradients import GradientRegistry
from netrt.graph.net import Net
from netrt.graph.operator_def import (
    CreateOperator,
    DataType,
    DeviceOption,
    IsGPUDeviceType,
    IsOperator,
)
from netrt.graph.python import CreatePythonOperator
from netrt.graph.scope import DeviceScope, NameScope

__all__ = [
    "BlobReference",
    "CreateOperator",
    "CreatePythonOperator",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "GradientRegistry",
    "GradientSlice",
    "IsGPUDeviceType",
    "IsOperator",
    "NameScope",
    "Net",
    "ScopedBlobReference",
    "ScopedName",
]

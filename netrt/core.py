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
from netrt.graph.plans import (
    ExecutionStep,
    Plan,
    execution_step,
    scoped_execution_step,
    to_execution_step,
)
from netrt.graph.python import CreatePythonOperator
from netrt.graph.scope import DeviceScope, NameScope
from netrt.graph.ssa import get_ssa
from netrt.runtime.current import GlobalInit

__all__ = [
    "BlobReference",
    "CreateOperator",
    "CreatePythonOperator",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "ExecutionStep",
    "GlobalInit",
    "GradientRegistry",
    "GradientSlice",
    "IsGPUDeviceType",
    "IsOperator",
    "NameScope",
    "Net",
    "Plan",
    "ScopedBlobReference",
    "ScopedName",
    "execution_step",
    "get_ssa",
    "scoped_execution_step",
    "to_execution_step",
]

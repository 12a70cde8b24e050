"""`workspace.C`: the part of Caffe2's extension module that programs reached into."""

from typing import Any

from netrt import runtime, workspace
from netrt.compat.db import Mode, create_db
from netrt.formats.databases import DB_TYPES
from netrt.graph.plans import ExecutionStep, Plan
from netrt.operators.registry import OPERATORS
from netrt.proto.caffe2_pb2 import PlanDef
from netrt.runtime.plans import run_plan
from netrt.workspace import Predictor

__all__ = [
    "Mode",
    "Predictor",
    "Workspace",
    "benchmark_net",
    "create_db",
    "cudnn_convolution_bwd_data_algo_count",
    "cudnn_convolution_bwd_filter_algo_count",
    "cudnn_convolution_fwd_algo_count",
    "has_mkldnn",
    "memonger_compute_blob_recycling_for_dag",
    "memonger_optimize_inference_net",
    "registered_dbs",
    "registered_operators",
    "use_mkldnn",
]


class _Current:
    """The current workspace, as the class that this is an attribute of."""

    def __get__(self, instance: object, owner: type["Workspace"]) -> "Workspace":
        view = owner.__new__(owner)
        view.__dict__ = vars(workspace.current())
        return view


class Workspace(runtime.Workspace):
    """A workspace, with the longer names of its methods. It also runs plans."""

    current = _Current()
    feed_blob = runtime.Workspace.feed
    fetch_blob = runtime.Workspace.fetch
    has_blob = runtime.Workspace.__contains__

    def run(self, work: Any) -> None:
        if isinstance(work, Plan | ExecutionStep | PlanDef):
            run_plan(self, work)
        else:
            super().run(work)


benchmark_net = workspace.BenchmarkNet
has_mkldnn = use_mkldnn = False

# The ranges of Conv's arguments `force_algo_*`, which change nothing here.
cudnn_convolution_bwd_data_algo_count = 6
cudnn_convolution_bwd_filter_algo_count = 7
cudnn_convolution_fwd_algo_count = 8


def registered_dbs() -> list[str]:
    return list(DB_TYPES)


def registered_operators() -> list[str]:
    return sorted(OPERATORS)


def memonger_optimize_inference_net(net: bytes, *options: object) -> bytes:
    """The net as it is. It gives the same results, and no blob's memory is shared."""
    return net


memonger_compute_blob_recycling_for_dag = memonger_optimize_inference_net

"""`caffe2.python.predictor.predictor_py_utils`: reading and filling a MetaNetDef."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from netrt.compat.predictor.source import workspace_of
from netrt.deploy.caffe2 import signature
from netrt.errors import Error, did_you_mean
from netrt.formats.arguments import find_argument, make_argument
from netrt.formats.tensors import data_type_of
from netrt.graph import rewrite
from netrt.ir.pytree import is_array
from netrt.proto import Argument, NetDef
from netrt.proto.caffe2_pb2 import PlanDef
from netrt.proto.metanet_pb2 import MetaNetDef

__all__ = [
    "AddBlobs",
    "AddNet",
    "AddPlan",
    "GetApplicationSpecificInfo",
    "GetApplicationSpecificInfoDict",
    "GetArgumentByName",
    "GetBlobs",
    "GetBlobsByTypePrefix",
    "GetBlobsOrder",
    "GetNet",
    "GetNetOriginal",
    "GetPlan",
    "GetPlanOriginal",
    "ReplaceBlobs",
    "SetBlobsOrder",
    "SetPreLoadBlobs",
    "SetRequestOnlyEmbeddings",
    "create_predict_init_net",
    "create_predict_net",
    "get_comp_name",
    "to_first_match_dict",
]


def create_predict_net(predictor_export_meta: Any) -> NetDef:
    """A copy of the predict net that lists its inputs, then its parameters, and its outputs."""
    meta = predictor_export_meta
    rewrite.drop_padding_fills(net := rewrite.clone(meta.predict_net))
    net.name = net.name or "predict"
    net.external_input[:] = [*meta.inputs, *meta.parameters]
    net.external_output[:] = meta.outputs
    signature.undeclare(net)
    if meta.net_type is not None:
        net.type = meta.net_type
    if meta.num_workers is not None:
        net.num_workers = meta.num_workers
    return net


def create_predict_init_net(ws: object, predictor_export_meta: Any) -> NetDef:
    """A net that fills the inputs and outputs with zeros, and then runs `extra_init_net`.

    Their shapes are those of `shapes`, or else those in the workspace, or else empty.
    """
    meta, source = predictor_export_meta, workspace_of(ws)
    net = NetDef(name="predict-init", external_input=dict.fromkeys([*meta.inputs, *meta.outputs]))
    for name in net.external_input:
        value: Any = source._store.get(name)
        shape = meta.shapes.get(name, value.shape if is_array(value) else [0])
        zero: dict[str, Any] = {"value": 0.0}
        if is_array(value) and value.dtype.name in ("int32", "int64"):
            zero = {"value": 0, "dtype": data_type_of(value.dtype)}
        arguments = [make_argument(key, x) for key, x in {"shape": shape, **zero}.items()]
        net.op.add(type="ConstantFill", output=[name], arg=arguments)
    if meta.extra_init_net is not None:
        net.op.extend(meta.extra_init_net.op)
    return net


def get_comp_name(string: str, name: str) -> str:
    """A key of a MetaNetDef, for the model with this name."""
    return f"{string}_{name}" if name else string


def to_first_match_dict(kv_list: Iterable[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in kv_list:
        found.setdefault(entry.key, entry.value)
    return found


def GetNet(meta_net_def: MetaNetDef, key: str) -> NetDef | None:
    """The net itself, not a copy; None if there is none."""
    return to_first_match_dict(meta_net_def.nets).get(key)


def GetPlan(meta_net_def: MetaNetDef, key: str) -> PlanDef | None:
    return to_first_match_dict(meta_net_def.plans).get(key)


GetNetOriginal, GetPlanOriginal = GetNet, GetPlan


def GetBlobs(meta_net_def: MetaNetDef, key: str) -> Any:
    return to_first_match_dict(meta_net_def.blobs).get(key, [])


def GetBlobsByTypePrefix(meta_net_def: MetaNetDef, blob_type_prefix: str) -> list[str]:
    lists = (entry.value for entry in meta_net_def.blobs if entry.key.startswith(blob_type_prefix))
    return list(dict.fromkeys(name for names in lists for name in names))


def GetApplicationSpecificInfo(meta_net_def: MetaNetDef, key: str) -> str | None:
    return GetApplicationSpecificInfoDict(meta_net_def).get(key)


def GetApplicationSpecificInfoDict(meta_net_def: MetaNetDef) -> dict[str, str]:
    return to_first_match_dict(meta_net_def.applicationSpecificInfo)


def GetBlobsOrder(meta_net_def: MetaNetDef) -> Any:
    return meta_net_def.blobsOrder


def GetArgumentByName(net_def: NetDef, arg_name: str) -> Argument | None:
    return find_argument(net_def, arg_name)


def AddBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[object]) -> None:
    if blob_name not in to_first_match_dict(meta_net_def.blobs):
        meta_net_def.blobs.add(key=blob_name)
    GetBlobs(meta_net_def, blob_name).extend(map(str, blob_def))


def ReplaceBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[object]) -> None:
    lists = to_first_match_dict(meta_net_def.blobs)
    if blob_name not in lists:
        raise Error(f"there is no list of blobs {blob_name!r}{did_you_mean(blob_name, lists)}")
    lists[blob_name][:] = [str(blob) for blob in blob_def]


def AddNet(meta_net_def: MetaNetDef, net_name: str, net_def: NetDef) -> None:
    meta_net_def.nets.add(key=net_name, value=net_def)


def AddPlan(meta_net_def: MetaNetDef, plan_name: str, plan_def: PlanDef) -> None:
    meta_net_def.plans.add(key=plan_name, value=plan_def)


def SetBlobsOrder(meta_net_def: MetaNetDef, blobs_order: Iterable[object]) -> None:
    meta_net_def.blobsOrder.extend(map(str, blobs_order))


def SetPreLoadBlobs(meta_net_def: MetaNetDef, pre_load_blobs: Iterable[object]) -> None:
    meta_net_def.preLoadBlobs.extend(map(str, pre_load_blobs))


def SetRequestOnlyEmbeddings(
    meta_net_def: MetaNetDef, request_only_embeddings: Iterable[object]
) -> None:
    meta_net_def.requestOnlyEmbeddings.extend(map(str, request_only_embeddings))

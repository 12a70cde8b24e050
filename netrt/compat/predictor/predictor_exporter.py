"""`caffe2.python.predictor.predictor_exporter`: a predict net and its parameters in one minidb."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from netrt import workspace
from netrt.compat.predictor import predictor_py_utils as utils
from netrt.compat.predictor.source import values_of, workspace_of
from netrt.deploy.caffe2.minidb import CONSTANTS, confine_loads, parts_of, read_meta
from netrt.deploy.effects import refuse_effects
from netrt.errors import Error
from netrt.formats.arguments import make_argument
from netrt.formats.atomic import PathLike
from netrt.formats.blob_files import write_blobs
from netrt.formats.minidb import check_db_type
from netrt.formats.net_files import read_net
from netrt.graph import rewrite
from netrt.graph.net import Net
from netrt.graph.scope import CurrentDeviceScope
from netrt.operators.io.checkpoints import to_stored
from netrt.proto import DeviceOption, NetDef, OperatorDef
from netrt.proto.metanet_pb2 import MetaNetDef

__all__ = [
    "PredictorExportMeta",
    "get_meta_net_def",
    "get_predictor_exporter_helper",
    "load_from_db",
    "prepare_prediction_net",
    "save_to_db",
    "set_model_info",
]


class _Fields(NamedTuple):
    predict_net: NetDef
    parameters: list[str]
    inputs: list[str]
    outputs: list[str]
    shapes: dict[str, Sequence[int]]
    name: str
    extra_init_net: NetDef | None
    global_init_net: NetDef | None
    net_type: str | None
    num_workers: int | None
    trainer_prefix: str | None


class PredictorExportMeta(_Fields):
    """What to export. `global_init_net` runs after the parameters are loaded, and
    `extra_init_net` after the inputs and outputs are filled with zeros of their `shapes`."""

    def __new__(
        cls,
        predict_net: Any,
        parameters: Iterable[object],
        inputs: Iterable[object],
        outputs: Iterable[object],
        shapes: Mapping[Any, Sequence[int]] | None = None,
        name: str = "",
        extra_init_net: Any = None,
        global_init_net: Any = None,
        net_type: str | None = None,
        num_workers: int | None = None,
        trainer_prefix: str | None = None,
    ) -> Self:
        stored, fed, fetched = (list(map(str, names)) for names in (parameters, inputs, outputs))
        if len(set(fed)) < len(fed):
            raise Error(f"expected inputs that differ, got {fed}")
        if both := [blob for blob in (*fed, *fetched) if blob in stored]:
            raise Error(f"the parameter {both[0]!r} cannot also be an input or an output")
        return super().__new__(
            cls,
            read_net(predict_net),
            list(dict.fromkeys(stored)),
            fed,
            fetched,
            {str(blob): shape for blob, shape in (shapes or {}).items()},
            name,
            None if extra_init_net is None else read_net(extra_init_net),
            None if global_init_net is None else read_net(global_init_net),
            net_type,
            num_workers,
            trainer_prefix,
        )

    def inputs_name(self) -> str:
        return utils.get_comp_name(CONSTANTS.INPUTS_BLOB_TYPE, self.name)

    def outputs_name(self) -> str:
        return utils.get_comp_name(CONSTANTS.OUTPUTS_BLOB_TYPE, self.name)

    def parameters_name(self) -> str:
        return utils.get_comp_name(CONSTANTS.PARAMETERS_BLOB_TYPE, self.name)

    def global_init_name(self) -> str:
        return utils.get_comp_name(CONSTANTS.GLOBAL_INIT_NET_TYPE, self.name)

    def predict_init_name(self) -> str:
        return utils.get_comp_name(CONSTANTS.PREDICT_INIT_NET_TYPE, self.name)

    def predict_net_name(self) -> str:
        return utils.get_comp_name(CONSTANTS.PREDICT_NET_TYPE, self.name)

    def train_init_plan_name(self) -> str:
        return self._plan_name(CONSTANTS.TRAIN_INIT_PLAN_TYPE)

    def train_plan_name(self) -> str:
        return self._plan_name(CONSTANTS.TRAIN_PLAN_TYPE)

    def _plan_name(self, kind: str) -> str:
        key = utils.get_comp_name(kind, self.name)
        return f"{self.trainer_prefix}_{key}" if self.trainer_prefix else key


def get_predictor_exporter_helper(submodelNetName: str) -> PredictorExportMeta:
    """An empty record, for the keys of the model with this name."""
    return PredictorExportMeta(NetDef(name=submodelNetName), [], [], [], name=submodelNetName)


def get_meta_net_def(
    predictor_export_meta: PredictorExportMeta, ws: object = None, db_type: str | None = None
) -> MetaNetDef:
    """Whatever else the nets read, such as batch-norm statistics, counts as a parameter too."""
    meta = predictor_export_meta._replace(parameters=_all_parameters(predictor_export_meta))
    reader = CONSTANTS.PREDICTOR_DBREADER
    global_init = NetDef(
        name="global-init", external_input=[reader], external_output=meta.parameters
    )
    global_init.op.append(OperatorDef(type="Load", input=[reader], output=meta.parameters))
    global_init.op.extend(meta.global_init_net.op if meta.global_init_net else ())

    result = MetaNetDef()
    utils.AddBlobs(result, meta.parameters_name(), meta.parameters)
    utils.AddBlobs(result, meta.inputs_name(), meta.inputs)
    utils.AddBlobs(result, meta.outputs_name(), meta.outputs)
    utils.AddNet(result, meta.predict_init_name(), utils.create_predict_init_net(ws, meta))
    utils.AddNet(result, meta.global_init_name(), global_init)
    utils.AddNet(result, meta.predict_net_name(), utils.create_predict_net(meta))
    return result


def set_model_info(
    meta_net_def: MetaNetDef, project_str: str, model_class_str: str, version: str
) -> None:
    info = meta_net_def.modelInfo
    info.project, info.modelClass, info.version = project_str, model_class_str, version


def save_to_db(
    db_type: str,
    db_destination: PathLike,
    predictor_export_meta: PredictorExportMeta,
    use_ideep: bool = False,
) -> None:
    """Write the nets, and their parameters from the current workspace. `use_ideep` is not read."""
    check_db_type(db_type)
    meta = get_meta_net_def(predictor_export_meta)
    names = list(utils.GetBlobs(meta, predictor_export_meta.parameters_name()))
    advice = "; run the init net first, or list what is fed among the inputs"
    blobs = values_of(workspace_of(None), names, advice)
    stored = {name: to_stored(name, value) for name, value in blobs.items()}
    write_blobs(db_destination, {CONSTANTS.META_NET_DEF: meta.SerializeToString(), **stored})


def load_from_db(
    filename: PathLike, db_type: str, device_option: DeviceOption | None = None
) -> MetaNetDef:
    """The file's nets, on this device or the `DeviceScope`'s. The current workspace gets the reader
    that the global init net loads from."""
    check_db_type(db_type)
    meta = read_meta(filename)
    reader = OperatorDef(type="CreateDB", output=[CONSTANTS.PREDICTOR_DBREADER])
    reader.arg.extend([make_argument("db", os.fspath(filename)), make_argument("db_type", db_type)])
    workspace.RunOperatorOnce(reader)
    workspace.current().feed(CONSTANTS.META_NET_DEF, meta.SerializeToString())
    if (device := device_option or CurrentDeviceScope()) is not None:
        for entry in meta.nets:
            rewrite.place(entry.value, device)
    return meta


def prepare_prediction_net(
    filename: PathLike,
    db_type: str,
    device_option: DeviceOption | None = None,
    *,
    allow_effects: bool = False,
) -> Net:
    """Load a file's parameters into the current workspace, and create its predict net there.

    Args:
        allow_effects: let its nets hold operators that touch other files or call Python.
    """
    global_init, predict_init, predict, _, _ = parts_of(
        load_from_db(filename, db_type, device_option)
    )
    trusted = confine_loads(global_init.op, filename)
    if not allow_effects:
        refuse_effects(global_init, "init net", trusted)
        refuse_effects(predict_init, "init net")
        refuse_effects(predict, "predict net")
    workspace.RunNetOnce(global_init)
    workspace.RunNetOnce(predict_init)
    net = Net(predict)
    workspace.CreateNet(net, overwrite=True)
    return net


def _all_parameters(meta: PredictorExportMeta) -> list[str]:
    nets = [meta.global_init_net, meta.extra_init_net, meta.predict_net]
    read = rewrite.free_blobs(op for net in nets if net is not None for op in net.op)
    given = {*meta.inputs, *meta.outputs, CONSTANTS.PREDICTOR_DBREADER}
    return list(dict.fromkeys([*meta.parameters, *(name for name in read if name not in given)]))

"""Caffe2's module-level functions, as thin calls on the current `Workspace`."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from netrt.deploy.caffe2.predictor import Predictor
from netrt.devices.cuda import gpu_count
from netrt.errors import Error, did_you_mean
from netrt.formats.atomic import PathLike
from netrt.formats.wire import decode
from netrt.graph.scope import CurrentDeviceScope, CurrentNameScope
from netrt.proto import DeviceOption, NetDef, OperatorDef
from netrt.runtime import checkpoints
from netrt.runtime.benchmark import benchmark
from netrt.runtime.blobs import blob_name
from netrt.runtime.current import WORKSPACES, GlobalInit
from netrt.runtime.plans import PlanLike, run_plan
from netrt.runtime.workspace import CreatedNet, NetLike, Workspace

__all__ = [
    "BenchmarkNet",
    "Blobs",
    "CreateBlob",
    "CreateNet",
    "CurrentWorkspace",
    "DeserializeBlob",
    "FeedBlob",
    "FetchBlob",
    "FetchBlobs",
    "GetNameScope",
    "GlobalInit",
    "HasBlob",
    "InferShapesAndTypes",
    "Nets",
    "NumCudaDevices",
    "Predictor",
    "ResetWorkspace",
    "RootFolder",
    "RunNet",
    "RunNetOnce",
    "RunOperatorOnce",
    "RunOperatorsOnce",
    "RunPlan",
    "SerializeBlob",
    "SwitchWorkspace",
    "Workspace",
    "WorkspaceGuard",
    "Workspaces",
    "blobs",
    "current",
    "load",
    "save",
]


def current() -> Workspace:
    return WORKSPACES.current


def FeedBlob(name: object, arr: object, device_option: DeviceOption | None = None) -> bool:
    """Store a copy of `arr`, on the given device or else that of the `DeviceScope`."""
    WORKSPACES.current.feed(name, arr, device_option or CurrentDeviceScope())
    return True


def FetchBlob(name: object) -> Any:
    return WORKSPACES.current.fetch(name)


def FetchBlobs(names: Iterable[object]) -> list[Any]:
    return [FetchBlob(name) for name in names]


def SerializeBlob(name: object) -> bytes:
    """The bytes of a BlobProto."""
    return checkpoints.serialize_blob(current()._store, blob_name(name))


def DeserializeBlob(name: object, serialized: bytes) -> None:
    checkpoints.deserialize_blob(current()._store, blob_name(name), serialized)


def save(path: PathLike, blobs: Iterable[object] | None = None) -> None:
    """Write a checkpoint: these blobs, or all that can be saved, and the random state."""
    current().save(path, blobs)


def load(path: PathLike) -> None:
    """Take over a checkpoint's blobs and random state. If it fails, nothing has changed."""
    current().load(path)


def CreateBlob(name: object) -> bool:
    current().create_blob(name)
    return True


def HasBlob(name: object) -> bool:
    return name in current()


def Blobs() -> list[str]:
    return sorted(current().blobs)


def RunOperatorOnce(operator: OperatorDef | bytes) -> bool:
    current().run(decode(OperatorDef, operator) if isinstance(operator, bytes) else operator)
    return True


def RunOperatorsOnce(operators: Iterable[OperatorDef]) -> bool:
    current().run(list(operators))
    return True


def RunNetOnce(net: NetLike) -> bool:
    current().run(net)
    return True


def CreateNet(
    net: NetLike, overwrite: bool = False, input_blobs: Iterable[object] | None = None
) -> bool:
    for name in input_blobs or ():
        CreateBlob(name)
    current().create_net(net, overwrite)
    return True


def RunNet(name: object, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """Run a created net, given as itself or its name. With `allow_fail`, an error returns False."""
    net = _created(name)
    try:
        for _ in range(num_iter):
            net.run()
    except Error:
        if allow_fail:
            return False
        raise
    return True


def _created(name: object) -> CreatedNet:
    if not isinstance(name, str):
        definition = name.Proto() if hasattr(name, "Proto") else name
        name = definition.name if isinstance(definition, NetDef) else str(name)
    nets = WORKSPACES.current.nets
    if name not in nets:
        raise Error(f"no net {name!r} was created with CreateNet{did_you_mean(name, nets)}")
    return nets[name]


def BenchmarkNet(
    name: object, warmup_runs: int, main_runs: int, run_individual: bool = False
) -> list[float]:
    """Print and return the mean milliseconds of a run of a created net.

    With `run_individual` it runs as often again, for those of each operator or compiled region.
    """
    return benchmark(_created(name), warmup_runs, main_runs, run_individual)


def RunPlan(plan_or_step: PlanLike) -> bool:
    """Run a `core.Plan`, or one step. Its nets are created in the workspace, and stay."""
    run_plan(current(), plan_or_step)
    return True


def Nets() -> list[str]:
    return sorted(current().nets)


def InferShapesAndTypes(
    nets: Iterable[NetLike],
    blob_dimensions: Mapping[Any, Sequence[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[Any, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Each blob's shape and `TensorProto.DataType` after the nets, which are not run.

    They start from the current workspace or else from `blob_dimensions`, which are float32 unless
    in `blob_types`. Blobs that cannot be inferred are left out. Nets may be NetDefs in any case.
    """
    from netrt.runtime.inference import infer_types  # it loads the tracer

    return infer_types(current(), nets, blob_dimensions, blob_types)


def ResetWorkspace(root_folder: str | None = None) -> bool:
    """Empty the current workspace. From now on, Save and Load look under `root_folder`."""
    if root_folder is not None:
        current()._store.root_folder = str(root_folder)
    current().clear()
    return True


def RootFolder() -> str:
    return current()._store.root_folder


def SwitchWorkspace(name: str, create_if_missing: bool = False) -> None:
    WORKSPACES.switch(name, create_if_missing)


def CurrentWorkspace() -> str:
    return WORKSPACES.name


def Workspaces() -> list[str]:
    return sorted(WORKSPACES.named)


def WorkspaceGuard(workspace_name: Workspace | str) -> AbstractContextManager[None]:
    """Make a workspace, or the one with this name, current inside a `with` block."""
    return WORKSPACES.using(workspace_name)


def GetNameScope() -> str:
    """The prefix that blob names get: empty, or ending in a slash."""
    return CurrentNameScope()


def NumCudaDevices() -> int:
    return gpu_count()


def __getattr__(name: str) -> bool:
    if name == "has_gpu_support":  # on demand, since finding out imports CuPy
        return gpu_count() > 0
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class _BlobValues(MutableMapping[Any, Any]):
    """The current workspace as a dictionary of arrays."""

    def __getitem__(self, name: object) -> Any:
        return current().blobs[blob_name(name)].fetch()

    def __setitem__(self, name: object, value: object) -> None:
        FeedBlob(name, value)

    def __delitem__(self, name: object) -> None:
        current().remove_blob(name)

    def __contains__(self, name: object) -> bool:
        return HasBlob(name)

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(current().blobs)


blobs = _BlobValues()

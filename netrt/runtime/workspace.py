"""The workspace: named blobs, and the nets that run on them."""

import functools
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from netrt.devices.device import HOST, Device, device_from_option
from netrt.errors import Error
from netrt.formats.atomic import PathLike
from netrt.formats.net_files import check_net, read_net
from netrt.formats.wire import check_complete, decode
from netrt.graph.rewrite import all_operators
from netrt.operators.random import run_key
from netrt.proto import DeviceOption, NetDef, OperatorDef
from netrt.runtime import checkpoints
from netrt.runtime.blobs import blob_name, device_of_blob, from_blob, to_blob
from netrt.runtime.executor import Executor
from netrt.runtime.random_state import RandomState, Runs, Seeds
from netrt.runtime.segments import Compilable
from netrt.runtime.settings import JitMode, checks_finite, jit_mode

# A net that is run without being created is remembered, so that it too can come to be compiled.
_REMEMBERED_NETS = 64
_REMEMBERED_NET_BYTES = 1 << 20


class HasProto(Protocol):
    def Proto(self) -> NetDef: ...


NetLike: TypeAlias = HasProto | NetDef | bytes


class Workspace:
    """Blobs and nets. A child reads its parent's blobs, and keeps what it writes to itself.

    Args:
        jit: when nets are compiled. By default the parent's choice, or else NETRT_JIT's.
        seed: for the random operators that have no `random_seed`.
        check_finite: interpret every net, and raise at the first operator that makes NaN or
            infinity. By default the parent's choice, or else NETRT_CHECK_FINITE's.
    """

    def __init__(
        self,
        parent: "Workspace | None" = None,
        *,
        jit: JitMode | None = None,
        seed: int = 0,
        check_finite: bool | None = None,
    ) -> None:
        seeds = (
            parent._store.random.seeds if parent and not seed else Seeds(int(seed), 0, seed != 0)
        )
        self._store: checkpoints.WorkspaceStore = checkpoints.WorkspaceStore(
            parent._store if parent else None, RandomState(seeds)
        )
        self._jit: str | None = jit or (parent._jit if parent else None)
        self._check_finite: bool | None = (
            parent._check_finite if parent and check_finite is None else check_finite
        )
        self._remembered = functools.lru_cache(_REMEMBERED_NETS)(_executor)
        self.nets: dict[str, CreatedNet] = {}

    def __contains__(self, name: object) -> bool:
        return blob_name(name) in self._store

    @property
    def blobs(self) -> Mapping[str, "Blob"]:
        return _Blobs(self)

    @property
    def jit(self) -> str:
        """The mode that a net created now would get."""
        return jit_mode(self._jit)

    def child(self) -> "Workspace":
        return Workspace(self)

    def create_blob(self, name: object) -> "Blob":
        """The blob with this name; a new one has no value yet."""
        if name not in self:
            self._store[blob_name(name)] = None
        return Blob(self, blob_name(name))

    def remove_blob(self, name: object) -> None:
        self._store.pop(blob_name(name), None)

    def feed(self, name: object, value: object, device_option: DeviceOption | None = None) -> None:
        """Store a copy of an array, or of anything that converts to one, or a string."""
        name = name if type(name) is str else blob_name(name)
        device = HOST if device_option is None else device_from_option(device_option)
        self._store[name] = to_blob(name, value, device)

    def fetch(self, name: object) -> Any:
        """A NumPy copy of a blob; for an opaque blob, a description."""
        name = blob_name(name)
        return from_blob(name, self._value(name))

    def create_net(self, net: NetLike, overwrite: bool = False) -> "CreatedNet":
        """Check a net and keep it under its name. Later changes to `net` do not reach it."""
        definition = _net(_serialized(net))
        if definition.name in self.nets and not overwrite:
            raise Error(f"a net {definition.name!r} exists; pass overwrite=True to replace it")
        executor = Executor(definition, self.jit, checks_finite(self._check_finite))
        segments = [segment for segment in executor.segments if isinstance(segment, Compilable)]
        runs = Runs(definition.name, _digest(definition), segments)
        self._store.random.track(runs)
        self.nets[definition.name] = CreatedNet(self, executor, runs)
        return self.nets[definition.name]

    def run(self, work: NetLike | OperatorDef | Sequence[OperatorDef]) -> None:
        """Run a net or some operators once."""
        if isinstance(work, OperatorDef):
            work = [work]
        if isinstance(work, Sequence) and not isinstance(work, str | bytes):
            work = NetDef(op=work)
        serialized = _serialized(work)
        make = self._remembered if len(serialized) < _REMEMBERED_NET_BYTES else _executor
        CreatedNet(self, make(serialized, self.jit, checks_finite(self._check_finite))).run()

    def save(self, path: PathLike, blobs: Iterable[object] | None = None) -> None:
        """Write a checkpoint: these blobs, or all that can be saved, and the random state."""
        if isinstance(blobs, str | bytes) or not isinstance(blobs, Iterable | None):
            raise Error(f"expected a list of blobs, got {blobs!r}")
        checkpoints.save(self._store, path, None if blobs is None else map(blob_name, blobs))

    def load(self, path: PathLike) -> None:
        """Take over a checkpoint's blobs and random state. If it fails, nothing has changed."""
        checkpoints.load(self._store, path)

    def clear(self) -> None:
        """Drop all of this workspace's own blobs and nets."""
        self._store.clear()
        self._remembered.cache_clear()
        self.nets.clear()

    def _value(self, name: str) -> Any:
        return self._store.value(name)


class CreatedNet:
    """A net in its workspace."""

    def __init__(self, workspace: Workspace, executor: Executor, runs: Runs | None = None) -> None:
        self._store, self._executor, self._runs = workspace._store, executor, runs

    def run(self) -> None:
        key = None
        if self._executor.random:
            key = run_key(*self._store.random.draw(self._runs or Runs("", "")))
        self._executor.run(self._store, key)


class Blob:
    """A name in a workspace."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace, self.name = workspace, name

    @property
    def device(self) -> Device:
        return device_of_blob(self._workspace._value(self.name)) or HOST

    def __dlpack__(self, **options: Any) -> Any:
        """The present value without a copy, for `from_dlpack`. It must only be read."""
        x = self._lent()
        # Before version 1, DLPack cannot say that, and NumPy then refuses a read-only array.
        is_refused = isinstance(x, np.ndarray) and options.get("max_version") is None
        with self.device.current():  # CuPy has the taker wait for the current device's stream
            return (x.copy() if is_refused else x).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, index = self._lent().__dlpack_device__()
        return kind, index

    def _lent(self) -> Any:
        self._workspace._value(self.name)  # for its error
        return self._workspace._store.lend(self.name)

    def feed(self, value: object, device_option: DeviceOption | None = None) -> None:
        self._workspace.feed(self.name, value, device_option)

    def fetch(self) -> Any:
        return self._workspace.fetch(self.name)


class _Blobs(Mapping[str, Blob]):
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def __getitem__(self, name: object) -> Blob:
        if name not in self._workspace:
            raise KeyError(name)
        return Blob(self._workspace, blob_name(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._workspace._store)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _serialized(net: object) -> bytes:
    definition = net.Proto() if hasattr(net, "Proto") else net
    if isinstance(definition, NetDef):
        check_complete(definition)
        return definition.SerializeToString()
    if isinstance(definition, bytes):
        return definition and read_net(definition).SerializeToString()
    raise Error(f"expected a Net, a NetDef or its bytes, got {type(net).__name__}")


def _net(serialized: bytes) -> NetDef:
    net = decode(NetDef, serialized)
    check_net(net)
    return net


def _digest(net: NetDef) -> str:
    described = [(op.type, op.device_option.random_seed) for op in all_operators(net.op)]
    return hashlib.sha256(repr([net.device_option.random_seed, described]).encode()).hexdigest()[
        :16
    ]


def _executor(serialized: bytes, jit: str, check_finite: bool) -> Executor:
    return Executor(_net(serialized), jit, check_finite)

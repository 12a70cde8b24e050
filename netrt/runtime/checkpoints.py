"""A workspace's blobs and random state, to and from files and bytes."""

import json
from collections.abc import Iterable
from typing import Any

from netrt.devices.device import device_from_option, device_of, moved
from netrt.errors import Error, did_you_mean
from netrt.formats.atomic import PathLike
from netrt.formats.blob_files import read_blobs, write_blobs
from netrt.formats.blob_protos import Assembly, Encoding, blob_to_protos
from netrt.formats.wire import decode
from netrt.ir.pytree import is_array
from netrt.operators.io.checkpoints import can_be_saved, from_stored, to_stored
from netrt.proto import BlobProto, DeviceOption
from netrt.runtime.blobs import BlobStore
from netrt.runtime.random_state import RandomState


class WorkspaceStore(BlobStore):
    """A workspace's blobs, with what else the operators on files need of it."""

    def __init__(self, parent: "WorkspaceStore | None", random: RandomState) -> None:
        super().__init__(parent)
        self.random = random
        self.root_folder: str = parent.root_folder if parent else "."
        self._offered: set[str] = set()

    def value(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise Error(f"there is no blob {name!r}{did_you_mean(name, self)}") from None

    def random_state(self) -> object:
        saved = self.random.saved()
        return saved if saved["drawn"] or saved["nets"] else None

    def offer_random_state(self, state: object) -> None:
        """Only once: a file of data that is loaded at every step must not freeze the numbers."""
        if (text := json.dumps(state)) not in self._offered:
            self.random.restore(state)
            self._offered.add(text)

    def clear(self) -> None:
        super().clear()
        self.random.forget_nets()
        self._offered.clear()


def save(store: WorkspaceStore, path: PathLike, names: Iterable[str] | None) -> None:
    if names is None:
        names = [name for name in store if can_be_saved(store[name])]
    blobs = {name: to_stored(name, store.value(name)) for name in sorted(names)}
    write_blobs(path, blobs, random=store.random.saved())


def load(store: WorkspaceStore, path: PathLike) -> None:
    file = read_blobs(path)
    blobs = {
        name: _placed(x, store.get(name), file.devices[name]) for name, x in file.values.items()
    }
    if file.random:
        store.random.restore(file.random)
    store.update(blobs)


def serialize_blob(store: WorkspaceStore, name: str) -> bytes:
    first, *rest = blob_to_protos(name, to_stored(name, store.value(name)), Encoding(chunk_size=0))
    if rest:
        raise Error(f"the blob {name!r} is stored in several pieces; save it to a file")
    return first.SerializeToString()


def deserialize_blob(store: WorkspaceStore, name: str, data: bytes) -> None:
    blob = Assembly()
    try:
        blob.add(decode(BlobProto, data))
        store[name] = _placed(blob.value(), None, blob.device)
    except Error as error:
        raise Error(f"the blob {name!r}: {error}") from None


def _placed(value: Any, present: object, saved_from: DeviceOption) -> Any:
    """On the device of the blob that it replaces, or else where it was if that is here."""
    if not is_array(value) or value.dtype.hasobject:
        return from_stored(value)
    if is_array(present):
        return moved(value, device_of(present))
    try:
        device = device_from_option(saved_from)
        device.arrays  # noqa: B018
    except Error:
        return value
    return moved(value, device)

"""Named blobs in a minidb file, as Caffe2's Save writes them and its Load reads them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from netrt.errors import Error
from netrt.formats.atomic import PathLike
from netrt.formats.blob_protos import TENSOR, Assembly, Encoding, blob_to_protos, count_protos
from netrt.formats.identify import reading
from netrt.formats.minidb import read_records, write_records
from netrt.formats.wire import decode
from netrt.proto import BlobProto, DeviceOption

NOTE_VERSION = 1
_CHUNK_NUMBER = re.compile(r"#%\d+\Z")


class BlobFile(NamedTuple):
    values: dict[str, Any]  # of the blobs that were asked for: host arrays, bytes or Foreign
    devices: dict[str, DeviceOption]  # where those were
    names: list[str]  # of all its blobs
    random: Any  # the random state as it was handed to `write_blobs`, or None


def write_blobs(
    path: PathLike,
    blobs: Mapping[str, Any],
    layout: Callable[[str], Encoding] = lambda name: Encoding(),
    random: object = None,
) -> None:
    """`random` is anything that JSON can hold."""
    if not blobs:
        raise Error("there is no blob to save")
    layouts = {name: layout(name) for name in blobs}
    # With the count, a file that is cut between two records is told from a whole one.
    records = sum(count_protos(value, layouts[name]) for name, value in blobs.items())
    note = {"version": NOTE_VERSION, "records": records, "random": random}
    write_records(path, _records(blobs, layouts, json.dumps(note).encode()))


def read_blobs(path: PathLike, wanted: Callable[[str], bool] = lambda name: True) -> BlobFile:
    names: dict[str, bool] = {}
    blobs: dict[str, Assembly] = {}
    note: dict[str, Any] = {}
    with reading(path) as file:
        count = 0
        for count, (key, value) in enumerate(read_records(file), start=1):
            name = _blob_name(key)
            if name not in names:
                names[name] = wanted(name)
            if names[name] or count == 1:
                try:
                    proto = decode(BlobProto, value)
                    note = note or _take_note(proto)
                    if names[name]:
                        blobs.setdefault(name, Assembly()).add(proto)
                except Error as error:
                    raise Error(f"the blob {name!r}: {error}") from None
        if count < note.get("records", 0):
            raise Error(f"it is cut short: it has {count} of its {note['records']} records")
        values = {name: _value(name, blob) for name, blob in blobs.items()}
    devices = {name: blob.device for name, blob in blobs.items()}
    return BlobFile(values, devices, list(names), note.get("random"))


def _records(
    blobs: Mapping[str, Any], layouts: Mapping[str, Encoding], note: bytes
) -> Iterator[tuple[bytes, bytes]]:
    for name, value in blobs.items():
        for index, proto in enumerate(blob_to_protos(name, value, layouts[name])):
            if note:
                proto.netrt_note, note = note, b""
            numbered = proto.type == TENSOR or proto.content_num_chunks > 1
            plain = name and not numbered and not _CHUNK_NUMBER.search(name)
            yield (name if plain else f"{name}#%{index}").encode(), proto.SerializeToString()


def _blob_name(key: bytes) -> str:
    try:
        return _CHUNK_NUMBER.sub("", key.decode())
    except UnicodeDecodeError:
        raise Error(f"it is corrupt: the name {key[:60]!r} is not UTF-8") from None


def _take_note(proto: BlobProto) -> dict[str, Any]:
    if not proto.netrt_note:
        return {}
    try:
        note: dict[str, Any] = json.loads(proto.netrt_note)
        version = note["version"]
        is_whole = version != NOTE_VERSION or isinstance(note["records"], int)
    except (ValueError, TypeError, KeyError, RecursionError):
        is_whole = False
    if not is_whole:
        raise Error("it is corrupt: netrt's note in it cannot be read")
    if version != NOTE_VERSION:
        raise Error(f"expected format version {NOTE_VERSION}, got {version!r}: upgrade netrt")
    proto.ClearField("netrt_note")
    return note


def _value(name: str, blob: Assembly) -> Any:
    try:
        return blob.value()
    except Error as error:
        raise Error(f"the blob {name!r}: {error}") from None

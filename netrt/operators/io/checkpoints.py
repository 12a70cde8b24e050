"""Operators that save blobs to files and load them."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.device import device_from_option, device_of, moved
from netrt.errors import Error, did_you_mean
from netrt.formats.blob_files import BlobFile, read_blobs, write_blobs
from netrt.formats.blob_protos import Encoding, Foreign
from netrt.formats.databases import DB_TYPES
from netrt.formats.minidb import check_db_type
from netrt.formats.tensors import tensor_to_proto
from netrt.formats.wire import decode
from netrt.ir.pytree import is_array
from netrt.operators.context import Context
from netrt.operators.io.datasets import Reader
from netrt.operators.io.queues import Counter
from netrt.operators.registry import MANY, no_gradient, operator
from netrt.operators.training.counters import Mutex, iteration_count
from netrt.proto import BlobProto
from netrt.proto.caffe2_pb2 import BlobSerializationOptions, DBReaderProto, SerializationOptions

_COUNTER = "std::unique_ptr<Counter<int64_t>>"
_MUTEX, _READER = "std::unique_ptr<std::mutex>", "DBReader"
_TRAITS: dict[str, Any] = {
    "traceable": False,
    "effectful": True,
    "mixed_floats": True,
    "any_device": range(MANY),
}


@runtime_checkable
class WorkspaceBlobs(Protocol):
    """What `context.blobs` also is, where it is a workspace's own."""

    root_folder: str

    def random_state(self) -> object: ...

    def offer_random_state(self, state: object) -> None: ...


def root_folder(context: Context) -> str:
    return context.blobs.root_folder if isinstance(context.blobs, WorkspaceBlobs) else "."


@dataclass(frozen=True)
class Database:
    """A name is under the workspace's root folder, unless `absolute_path` is set."""

    db_type: str = ""
    absolute_path: bool = False

    def path(self, name: str, context: Context) -> str:
        check_db_type(self.db_type)
        if not name:
            raise Error("expected the name of a file, got none")
        return name if self.absolute_path else f"{root_folder(context)}/{name}"


def can_be_saved(value: object) -> bool:
    return is_array(value) or isinstance(value, bytes | Counter | Foreign | Mutex | Reader)


def to_stored(name: str, value: object) -> Any:
    """A blob's value as `write_blobs` takes it."""
    if not can_be_saved(value):
        fault = "has no value yet" if value is None else f"is {value}"
        raise Error(f"the blob {name!r} cannot be saved: it {fault}")
    if isinstance(value, Mutex):
        return Foreign((BlobProto(type=_MUTEX, content=b""),))
    if isinstance(value, Counter):
        count = tensor_to_proto(np.array([value.count], np.int64))
        return Foreign((BlobProto(type=_COUNTER, tensor=count),))
    if isinstance(value, Reader):
        reader = DBReaderProto(name=name, source=value.path, db_type=value.db_type)
        if value.db_type == "lmdb" and value.key:  # Caffe2 refuses a place in a minidb
            reader.MergeFromString(_key_field(value.key))
        return Foreign((BlobProto(type=_READER, content=reader.SerializeToString()),))
    return value


def from_stored(value: object) -> Any:
    if isinstance(value, Foreign) and value.protos[0].type == _MUTEX:
        return Mutex()
    if isinstance(value, Foreign) and value.protos[0].type == _COUNTER:
        return Counter(sum(value.protos[0].tensor.int64_data))
    if isinstance(value, Foreign) and value.protos[0].type == _READER:
        reader = decode(DBReaderProto, value.protos[0].content)
        if isinstance(reader.source, str) and reader.db_type.lower() in DB_TYPES:
            key = reader.key if isinstance(reader.key, bytes) else reader.key.encode()
            return Reader(reader.source, reader.db_type.lower(), key)
    return value


def _key_field(key: bytes) -> bytes:
    """DBReaderProto's `key` is declared as text, but may be any bytes. `content` has its number."""
    return BlobProto(content=key).SerializeToString()


@operator("Save", inputs=(1, MANY), outputs=0, ignores=("db_options",), **_TRAITS)
def save(
    xp: Arrays,
    *values: Any,
    db: str = "",
    database: Database,
    strip_prefix: str = "",
    blob_name_overrides: tuple[str, ...] = (),
    chunk_size: int = -1,
    options: bytes = b"",
    context: Context,
) -> tuple[()]:
    """Write the inputs, and the workspace's random state, to the file `db`.

    They keep their names, less everything up to the end of `strip_prefix`, or else get those of
    `blob_name_overrides`. A record holds `chunk_size` elements: 0 for all, -1 for a million.
    `options`, a SerializationOptions, sets that or bfloat16 for the names that match a pattern.
    """
    if blob_name_overrides and strip_prefix:
        raise Error("expected either `blob_name_overrides` or `strip_prefix`, got both")
    names = blob_name_overrides or [_stripped(name, strip_prefix) for name in context.op.input]
    if len(names) != len(values):
        raise Error(f"expected {len(values)} blob_name_overrides, got {len(names)}")
    _write(database.path(db, context), names, values, _layouts(options, chunk_size), context)
    return ()


@operator("Checkpoint", outputs=0, **_TRAITS)
def checkpoint(
    xp: Arrays,
    counter: Array,
    *values: Any,
    db: str = "",
    database: Database,
    every: int = 1,
    context: Context,
) -> tuple[()]:
    """Save all inputs when the first is a multiple of `every`. It fills the `%d` in `db`."""
    if every < 1:
        raise Error(f"expected `every` to be positive, got {every}")
    iteration = int(device_of(counter).arrays.to_host(iteration_count(counter)).item())
    name = re.sub(r"%(\d{0,2})l{0,2}[diu]", lambda match: f"{iteration:{match[1]}d}", db)
    path = database.path(name, context)
    if iteration % every == 0:
        _write(path, context.op.input, (counter, *values), lambda name: Encoding(), context)
    return ()


@operator("Load", outputs=(0, MANY), ignores=("db_options",), **_TRAITS)
def load(
    xp: Arrays,
    *readers: Any,
    db: str = "",
    dbs: tuple[str, ...] = (),
    database: Database,
    load_all: bool = False,
    allow_incomplete: bool = False,
    source_blob_names: tuple[str, ...] = (),
    strip_prefix: str = "",
    add_prefix: str = "",
    keep_device: bool = False,
    context: Context,
) -> tuple[Any, ...]:
    """The outputs, or with `load_all` every blob, from `db`, `dbs` or the files of CreateDB.

    A stored name loses everything up to the end of `strip_prefix` and gains `add_prefix`. It is
    then matched with the outputs, or with `source_blob_names`. With `keep_device` a tensor goes to
    where it was saved from. Loading the whole of a file also restores the random state in it.
    """
    if not all(isinstance(reader, Reader) for reader in readers):
        raise Error("expected the outputs of CreateDB as inputs")
    for reader in readers:
        check_db_type(reader.db_type)
    paths = [r.path for r in readers] or [database.path(name, context) for name in dbs or [db]]
    outputs = list(context.op.output)
    sources = _sources(outputs, source_blob_names, load_all)
    wanted = set(sources)

    def renamed(name: str) -> str:
        return add_prefix + _stripped(name, strip_prefix)

    files = [read_blobs(path, lambda name: load_all or renamed(name) in wanted) for path in paths]
    found = _gathered(files, renamed, lambda x: xp.constant(x, x.dtype), keep_device)
    if not allow_incomplete and (missing := [name for name in sources if name not in found]):
        hint = did_you_mean(missing[0], (renamed(name) for file in files for name in file.names))
        raise Error(f"there is no blob {missing[0]!r} in {' or '.join(map(repr, paths))}{hint}")
    # From here on the workspace changes. Only a corrupt random state can still fail, at first.
    whole = [file.random for file in files if len(file.values) == len(file.names) and file.random]
    if whole and isinstance(context.blobs, WorkspaceBlobs):
        context.blobs.offer_random_state(whole[-1])
    if load_all:
        context.blobs.update(found)
    return tuple(found.get(s, context.blobs.get(o)) for s, o in zip(sources, outputs, strict=True))


@operator("DBExists", **_TRAITS)
def db_exists(xp: Arrays, *, db_name: str = "", database: Database, context: Context) -> Array:
    """Whether there is a file `db_name`, as a bool scalar."""
    try:
        exists = Path(database.path(db_name, context)).is_file()
    except OSError:
        exists = False
    return xp.full((), exists, np.bool_)


no_gradient("Checkpoint", "DBExists", "Load", "Save")


def _stripped(name: str, prefix: str) -> str:
    return name.partition(prefix)[2] if prefix and prefix in name else name


def _expect_distinct(what: str, names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise Error(f"expected {what} to differ, got {name!r} twice")
        seen.add(name)


def _write(
    path: str,
    names: Sequence[str],
    values: Sequence[Any],
    layouts: Callable[[str], Encoding],
    context: Context,
) -> None:
    _expect_distinct("the names to save under", names)
    blobs = {name: to_stored(name, value) for name, value in zip(names, values, strict=True)}
    random = None
    if isinstance(context.blobs, WorkspaceBlobs):
        random = context.blobs.random_state()
        if path.startswith(f"{context.blobs.root_folder}/"):
            with suppress(OSError, ValueError):  # the write then says what is wrong
                Path(context.blobs.root_folder).mkdir(parents=True, exist_ok=True)
    write_blobs(path, blobs, layouts, random)


def _layouts(options: bytes, chunk_size: int) -> Callable[[str], Encoding]:
    usual = Encoding() if chunk_size < 0 else Encoding(chunk_size)
    rules = decode(SerializationOptions, options).options

    def layout(name: str) -> Encoding:
        try:
            rule = next(r for r in rules if re.fullmatch(r.blob_name_regex or "(?s).*", name))
        except StopIteration:
            return usual
        except re.error as error:
            raise Error(f"expected a regular expression, got {error.pattern!r}") from None
        # Here 0 stands for the usual size, and -1 for one chunk.
        size = max(rule.chunk_size, 0) if rule.chunk_size else usual.chunk_size
        return Encoding(size, rule.float_format == BlobSerializationOptions.FLOAT_BFLOAT16)

    return layout


def _sources(outputs: list[str], given: Sequence[str], load_all: bool) -> Sequence[str]:
    if given and load_all:
        raise Error("expected either `source_blob_names` or `load_all`, got both")
    if given and len(given) != len(outputs):
        raise Error(f"expected {len(outputs)} source_blob_names, got {len(given)}")
    _expect_distinct("the outputs", outputs)
    return given or outputs


def _gathered(
    files: Sequence[BlobFile],
    renamed: Callable[[str], str],
    placed: Callable[[Any], Any],
    keep_device: bool,
) -> Mapping[str, Any]:
    _expect_distinct("the stored names", [renamed(name) for file in files for name in file.values])
    found = {}
    for file in files:
        for name, value in file.values.items():
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                saved_from = file.devices[name]
                value = (
                    moved(value, device_from_option(saved_from)) if keep_device else placed(value)
                )
            found[renamed(name)] = from_stored(value)
    return found

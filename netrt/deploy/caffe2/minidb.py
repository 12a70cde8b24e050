"""The minidb of Caffe2's predictor_exporter: a MetaNetDef, and the parameters beside it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from netrt.errors import Error
from netrt.formats.arguments import find_argument, make_argument
from netrt.formats.atomic import PathLike
from netrt.formats.blob_files import read_blobs
from netrt.formats.net_files import check_net
from netrt.formats.wire import decode
from netrt.proto import NetDef, OperatorDef
from netrt.proto.metanet_pb2 import MetaNetDef, PredictorConsts

CONSTANTS = PredictorConsts()
_WHICH_FILE = ("absolute_path", "db", "db_type", "dbs", "keep_device")


def read_meta(path: PathLike) -> MetaNetDef:
    stored: Any = read_blobs(path, CONSTANTS.META_NET_DEF.__eq__).values.get(CONSTANTS.META_NET_DEF)
    try:
        if stored is None:
            raise Error(
                "expected a predictor's minidb, got a checkpoint, which holds blobs and no net"
            )
        if getattr(stored, "size", 0) == 1:  # older exporters store a tensor of one string
            stored = stored.item()
        if not isinstance(stored, bytes):
            raise Error(f"it is corrupt: {CONSTANTS.META_NET_DEF!r} is no string")
        meta = decode(MetaNetDef, stored)
        for entry in meta.nets:
            check_net(entry.value)
        if not all(isinstance(name, str) for entry in meta.blobs for name in entry.value):
            raise Error("it is corrupt: the name of a blob is not UTF-8")
    except Error as error:
        raise Error(f"cannot read {os.fspath(path)!r}: {error}") from None
    return meta


def parts_of(meta: MetaNetDef) -> tuple[NetDef, NetDef, NetDef, list[str], list[str]]:
    """The global init net, the predict init net, the predict net, the inputs and the outputs."""
    nets = {entry.key: entry.value for entry in reversed(meta.nets)}
    blobs = {entry.key: list(entry.value) for entry in reversed(meta.blobs)}
    # A model with a name has it at the end of every key.
    kind = CONSTANTS.PREDICT_NET_TYPE
    names = [key[len(kind) :] for key in nets if isinstance(key, str) and key.startswith(kind)]
    if "" not in names and len(names) != 1:
        raise Error(f"expected one predict net in it, got {len(names)}")
    name = "" if "" in names else names[0]
    return (
        nets.get(CONSTANTS.GLOBAL_INIT_NET_TYPE + name, NetDef()),
        nets.get(CONSTANTS.PREDICT_INIT_NET_TYPE + name, NetDef()),
        nets[kind + name],
        blobs.get(CONSTANTS.INPUTS_BLOB_TYPE + name, []),
        blobs.get(CONSTANTS.OUTPUTS_BLOB_TYPE + name, []),
    )


def confine_loads(ops: Sequence[OperatorDef], path: PathLike) -> list[OperatorDef]:
    """The Load operators that mean the file at `path`, edited so that they can read no other."""
    loads = [op for op in ops if op.type == "Load" and _means(op, path)]
    for op in loads:
        kept = [argument for argument in op.arg if argument.name not in _WHICH_FILE]
        which = {"db": os.fsencode(path), "db_type": "minidb", "absolute_path": 1}
        del op.input[:], op.arg[:]
        op.arg.extend([*kept, *(make_argument(name, value) for name, value in which.items())])
    return loads


def _means(op: OperatorDef, path: PathLike) -> bool:
    if op.input:
        return list(op.input) == [CONSTANTS.PREDICTOR_DBREADER]
    db = find_argument(op, "db")
    if db is None or find_argument(op, "dbs") or b"\0" in db.s:
        return False
    return os.path.realpath(os.fsdecode(db.s)) == str(Path(path).resolve())

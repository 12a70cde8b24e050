"""Reading a NetDef, binary or text, from wherever a user has it."""

import json
import os
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from netrt.errors import Error
from netrt.formats.arguments import STEP_NETS, nested_nets, net_from_text
from netrt.formats.identify import HEAD_BYTES, FileKind, identify, reading
from netrt.formats.wire import MOST_BYTES, check_complete, decode
from netrt.proto import NetDef, OperatorDef

MAX_NESTING = 16
_NET_KINDS = (FileKind.BINARY_NET, FileKind.TEXT_NET, FileKind.TEXT)


def read_net(source: Any) -> NetDef:
    """The net in a file, in bytes, in a Net or in a message. A NetDef is not copied."""
    if isinstance(source, str | os.PathLike):
        with reading(source) as file:
            _expect_net(identify(file.read(HEAD_BYTES)))
            if (size := file.seek(0, os.SEEK_END)) > MOST_BYTES:
                raise Error(f"expected a NetDef, which holds at most 2 GB, got {size:,} bytes")
            file.seek(0)
            return _from_bytes(file.read())
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(bytes(source))
    net = source.Proto() if hasattr(source, "Proto") else source
    if isinstance(net, NetDef):
        check_complete(net)
        check_net(net)
        return net
    if isinstance(net, Message) and net.DESCRIPTOR.full_name == NetDef.DESCRIPTOR.full_name:
        return read_net(decode(NetDef, net.SerializeToString()))  # another package's class
    raise Error(f"expected a net as a path, bytes, a Net or a NetDef, got {type(source).__name__}")


def check_net(net: NetDef, depth: int = 0) -> None:
    """Refuse what the code that walks a net cannot cope with, whatever its operators are."""
    if depth > MAX_NESTING:
        raise Error(f"the net {net.name!r} is nested more than {MAX_NESTING} deep")
    _check_names(net.name, *net.external_input, *net.external_output, *(a.name for a in net.arg))
    for position, op in enumerate(net.op):
        _check_names(op.type, op.name, op.engine, op.debug_info, *(a.name for a in op.arg))
        _check_names(*op.input, *op.output, *op.control_input)
        if not op.type:
            raise Error(f"the net {net.name!r} is cut or corrupt: operator {position} has no type")
        for nested in _held_nets(op):
            check_net(nested, depth + 1)


def _expect_net(kind: FileKind) -> None:
    if kind not in _NET_KINDS:
        raise Error(f"expected a NetDef, got {kind}")


def _from_bytes(data: bytes) -> NetDef:
    kind = identify(data)
    _expect_net(kind)
    if kind is FileKind.BINARY_NET:
        net = decode(NetDef, data)
    else:
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            raise Error(f"expected a net's text as UTF-8, or with a BOM: {error}") from None
        net = net_from_text(text)
    if not net.ListFields():
        raise Error("expected a NetDef, got a file with none of its fields")
    check_net(net)
    return net


def _check_names(*names: object) -> None:
    for name in names:
        if not isinstance(name, str):  # protobuf hands over the bytes that it cannot decode
            raise Error(f"the net is corrupt: the name {repr(name)[:60]} is not UTF-8")


def _held_nets(op: OperatorDef) -> Iterator[NetDef]:
    yield from nested_nets(op)
    yield from (net_from_text(a.s) for a in op.arg if a.name in STEP_NETS and a.s)

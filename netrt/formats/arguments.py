"""Python values to and from Argument."""

import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import Message

from netrt.errors import Error
from netrt.proto import Argument, NetDef, OperatorDef, TensorProto

__all__: list[str] = []

_SINGLE_FIELDS = ("f", "i", "s", "n", "t")
_LIST_FIELDS = {"f": "floats", "i": "ints", "s": "strings", "n": "nets", "t": "tensors"}


def make_argument(name: str, value: object) -> Argument:
    """An Argument that holds a number, a string, a message, or a list of one of those."""
    if isinstance(value, np.ndarray):
        value = value.ravel().tolist() if value.ndim else value.item()
    fields: dict[str, Any]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        items = [_stored(name, item) for item in value]
        kinds = {kind for kind, _ in items}
        if kinds == {"i", "f"}:
            kinds = {"f"}
        if len(kinds) > 1:
            raise Error(f"argument {name!r}: expected values of one kind, got {value!r}")
        fields = {_LIST_FIELDS[kind]: [item for _, item in items] for kind in kinds}
    else:
        fields = dict([_stored(name, value)])
    try:
        return Argument(name=name, **fields)
    except ValueError as error:
        raise Error(f"argument {name!r}: {error}") from None


def _stored(name: str, value: object) -> tuple[str, object]:
    """The field for one value, and the value as protobuf takes it."""
    match value:
        case numbers.Integral() | np.bool_():
            return "i", int(value)
        case numbers.Real():
            return "f", float(value)
        case str():
            return "s", value.encode()
        case bytes():
            return "s", value
        case NetDef():
            return "n", value
        case TensorProto():
            return "t", value
        case Message():
            return "s", value.SerializeToString()
    raise Error(f"argument {name!r}: expected numbers, strings or nets, got {type(value).__name__}")


def argument_value(argument: Argument) -> Any:
    """The value that an Argument holds. Strings are bytes; with no value it is an empty list."""
    for field in _SINGLE_FIELDS:
        if argument.HasField(field):
            return getattr(argument, field)
    return [item for field in _LIST_FIELDS.values() for item in getattr(argument, field)]


def find_argument(op: OperatorDef, name: str) -> Argument | None:
    return next((argument for argument in op.arg if argument.name == name), None)


def set_argument(op: OperatorDef, name: str, value: object) -> None:
    argument = make_argument(name, value)
    (find_argument(op, name) or op.arg.add()).CopyFrom(argument)


def net_from_text(text: bytes) -> NetDef:
    """A nested net as older files hold it: its text format, in a string argument."""
    try:
        return text_format.Parse(text, NetDef())
    except (text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise Error(f"expected a net in text format: {error}") from None


def nested_nets(op: OperatorDef) -> Iterator[NetDef]:
    """The nets that an operator holds as messages. Editing them edits the operator."""
    for argument in op.arg:
        if argument.HasField("n"):
            yield argument.n
        yield from argument.nets

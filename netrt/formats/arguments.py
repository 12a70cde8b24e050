"""Python values to and from Argument."""

import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import Message
from numpy.typing import NDArray

from netrt.errors import Error
from netrt.formats.wire import check_complete, extend_repeated, read_repeated
from netrt.proto import Argument, NetDef, OperatorDef, TensorProto

STEP_NETS = ("step_net", "backward_step_net")  # older files hold them in text format

_SINGLE_FIELDS = ("f", "i", "s", "n", "t")
_LIST_FIELDS = {"f": "floats", "i": "ints", "s": "strings", "n": "nets", "t": "tensors"}
# A string, a comment, or else the name that DeviceOption.device_id once had.
_OLD_FIELD = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|#.*|\b(cuda_gpu_id)\b""")


def make_argument(name: str, value: object) -> Argument:
    """An Argument that holds a number, a string, a message, or a list of one of those."""
    if isinstance(value, np.ndarray) and value.ndim and value.dtype == np.float32:
        argument = Argument(name=name)
        extend_repeated(argument, "floats", value.ravel())
        return argument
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
    lists = (getattr(argument, field) for field in _LIST_FIELDS.values())
    return [item for items in lists if items for item in items[:]]


def argument_array(argument: Argument) -> NDArray[Any]:
    """`argument_value` as a vector: float32, int64 or objects. It is quick for a long list."""
    fields = [field.name for field, _ in argument.ListFields() if field.name != "name"]
    if fields == ["floats"]:
        return read_repeated(argument.floats, np.float32)
    if fields in (["ints"], []):
        return read_repeated(argument.ints, np.int64)
    value = argument_value(argument)
    listed = value if isinstance(value, list) else [value]
    return np.array(listed, None if fields in (["f"], ["i"]) else object)


def find_argument(holder: OperatorDef | NetDef, name: str) -> Argument | None:
    return next((argument for argument in holder.arg if argument.name == name), None)


def set_argument(op: OperatorDef, name: str, value: object) -> None:
    argument = make_argument(name, value)
    (find_argument(op, name) or op.arg.add()).CopyFrom(argument)


def net_from_text(text: bytes | str) -> NetDef:
    """A net in text format, as a file holds it or, in older files, a string argument."""
    try:
        text = text if isinstance(text, str) else text.decode()
        text = re.sub(r"\r\n?", "\n", text)  # the parser ends a comment only at a line feed
        if "cuda_gpu_id" in text:
            text = _OLD_FIELD.sub(lambda match: "device_id" if match[1] else match[0], text)
        check_complete(net := text_format.Parse(text, NetDef()))
        return net
    except RecursionError:
        raise Error("expected a net in text format, but it is nested too deep") from None
    # An unknown escape is a warning of Python's, which a program may have made an exception.
    except (text_format.ParseError, ValueError, OverflowError, DeprecationWarning) as error:
        # The parser quotes the whole line, which may be the whole net.
        said = " ".join(str(error).split())
        said = said if len(said) < 240 else f"{said[:80]} ... {said[-150:]}"
        raise Error(f"expected a net in text format, but it is cut or corrupt: {said}") from None


def nested_nets(op: OperatorDef) -> Iterator[NetDef]:
    """The nets that an operator holds as messages. Editing them edits the operator."""
    for argument in op.arg:
        if argument.HasField("n"):
            yield argument.n
        if nets := argument.nets:  # iterating over an empty field is slow
            yield from nets

"""Protobuf's binary format: decoding with clear errors, and arrays in repeated fields."""

from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import DTypeLike, NDArray

from netrt.errors import Error

MOST_BYTES = 2**31 - 1  # of one message
_PIECE = 1 << 20  # elements that are converted at a time
_DELIMITED = 2  # the wire type of a field with a length

_Message = TypeVar("_Message", bound=Message)


def decode(kind: type[_Message], data: bytes) -> _Message:
    try:
        message = kind.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        if "depth" in str(error).lower() or "nest" in str(error).lower():
            fault = "they are nested too deep"
        else:
            fault = "they are cut short or corrupt"
        article = "an" if kind.__name__[0] in "AEIOU" else "a"
        raise Error(f"expected the bytes of {article} {kind.__name__}, but {fault}") from None
    check_complete(message)
    return message


def check_complete(message: Message) -> None:
    """Protobuf reads a message that lacks a required field, but will not write it again."""
    if not message.IsInitialized():
        missing = message.FindInitializationErrors()[0]  # type: ignore[attr-defined]
        raise Error(f"the {type(message).__name__} is corrupt: it lacks the field {missing}")


def read_repeated(values: Any, dtype: DTypeLike) -> NDArray[Any]:
    """A repeated field of numbers as an array, without a Python object for each element."""
    if hasattr(values, "__array__"):  # only in recent versions of protobuf
        return np.asarray(values).astype(dtype, copy=False)
    return np.fromiter(values, dtype, len(values))


def extend_repeated(message: Message, field: str, elements: NDArray[Any]) -> None:
    """Append a vector to a repeated field. Floats must have the field's own width."""
    for start in range(0, len(elements), _PIECE):
        piece = elements[start : start + _PIECE]
        if piece.dtype.kind == "f":  # packed floats are the array's own bytes
            data = piece.astype(piece.dtype.newbyteorder("<"), copy=False).tobytes()
            message.MergeFromString(field_header(message, field, len(data)) + data)
        else:
            piece = piece.view(np.uint8) if piece.dtype == np.bool_ else piece
            getattr(message, field).extend(piece.tolist())


def field_header(message: Message, field: str, length: int) -> bytes:
    """What comes before the `length` bytes of a nested message or of packed numbers."""
    number = message.DESCRIPTOR.fields_by_name[field].number
    return _varint(number << 3 | _DELIMITED) + _varint(length)


def _varint(number: int) -> bytes:
    data = bytearray()
    while number >= 0x80:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*data, number])

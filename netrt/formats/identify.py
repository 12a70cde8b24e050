"""What a file looks like, so that an error can say what came in place of what was expected."""

import json
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import BinaryIO

from netrt.errors import Error
from netrt.formats.atomic import PathLike
from netrt.proto import NetDef

HEAD_BYTES = 4096


class FileKind(StrEnum):
    """Each reads as the end of "expected ..., got ..."."""

    EMPTY = "an empty file"
    LFS_POINTER = "a Git LFS pointer (`git lfs pull` fetches the file itself)"
    ONNX = "an ONNX file"
    PICKLE = "a pickle file"
    ZIP = "a zip archive, such as a PyTorch checkpoint or an .npz file"
    COMPRESSED = "a compressed file, which must be unpacked first"
    NPY = "a NumPy .npy file"
    HDF5 = "an HDF5 file"
    HTML = "a web page"
    SAFETENSORS = "a safetensors file"
    MINIDB = "a minidb file"
    BINARY_NET = "a NetDef"
    TEXT_NET = "a NetDef in text format"
    TEXT = "a text file"
    UNKNOWN = "a file that is corrupt, or of an unknown format"


_SIGNATURES = {
    FileKind.ZIP: rb"PK\x03\x04",
    FileKind.NPY: rb"\x93NUMPY",
    FileKind.HDF5: rb"\x89HDF",
    FileKind.COMPRESSED: rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    FileKind.SAFETENSORS: rb'....\0\0\0\0\{\s*["}]',
    FileKind.PICKLE: rb"\x80[\x02-\x05]|\([dl]p\d+\n|c[\w.]+\n\w+\n|[}\]]q[\0\x01]",
    # The IR version, which no NetDef has, and then the producer, the graph or the like.
    FileKind.ONNX: rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]",
}
_NET_FIELDS = "|".join(NetDef.DESCRIPTOR.fields_by_name)
_TEXT_SIGNATURES = {
    FileKind.LFS_POINTER: r"version https://\S*(git-lfs|hawser)",
    FileKind.HTML: r"(?i)\s*<(!doctype html|html)",
    FileKind.TEXT_NET: rf"(?:\s|#[^\r\n]*+)*+(?:{_NET_FIELDS})\s*[:{{<]",
    FileKind.TEXT: r"[\t\n\r -~][^\0-\x08\x0b\x0c\x0e-\x1f]*\Z",
}
_NET_TAGS = b"\x0a\x12\x1a\x20\x2a\x32\x3a\x42\x4a"


def identify(head: bytes) -> FileKind:
    """The kind of a file that starts with these bytes. `HEAD_BYTES` of them are enough."""
    head = head[:HEAD_BYTES]
    if not head:
        return FileKind.EMPTY
    if _starts_with_a_record(head):
        return FileKind.MINIDB
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    if head[0] == 0x0A and head[1:2] and len(head) == head[1] + 2:  # a net with only a name
        return FileKind.BINARY_NET
    text = head.decode(json.detect_encoding(head), errors="replace")
    for kind, pattern in _TEXT_SIGNATURES.items():
        if re.match(pattern, text):
            return kind
    return FileKind.BINARY_NET if head[0] in _NET_TAGS else FileKind.UNKNOWN


def identify_file(path: PathLike) -> FileKind:
    with reading(path) as file:
        return identify(file.read(HEAD_BYTES))


@contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    """An open regular file. An error inside the block is given the file's name."""
    try:
        if not Path(path).is_file():
            if not Path(path).exists():
                raise Error("there is no such file")
            raise Error(f"expected a file, got {'a folder' if Path(path).is_dir() else 'a device'}")
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise Error(f"cannot read {os.fspath(path)!r}: {error.strerror or error}") from None
    except Error as error:
        raise Error(f"cannot read {os.fspath(path)!r}: {error}") from None


def _starts_with_a_record(head: bytes) -> bool:
    """Whether two lengths come first, then a key, then the tag of a BlobProto's name."""
    if len(head) < 8:
        return False
    key, value = struct.unpack_from("<ii", head)
    return 0 < key < HEAD_BYTES and value > 0 and head[8 + key : 9 + key] == b"\x0a"

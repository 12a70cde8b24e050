"""One object file as a static library. Linkers need the index of its symbols."""

import struct
from collections.abc import Sequence

_MAGIC, _HEADER_BYTES = b"!<arch>\n", 60


def archive(code: bytes, symbols: Sequence[str], is_apple: bool) -> bytes:
    names = [b"_" * is_apple + symbol.encode() + b"\0" for symbol in symbols]
    member, index = (_apple_member, _apple_index) if is_apple else (_member, _index)
    start = len(_MAGIC) + len(index(names, 0))
    return _MAGIC + index(names, start) + member("model.o" + "/" * (not is_apple), code)


def _member(name: str, data: bytes) -> bytes:
    """Without a time or an owner, so that equal code gives equal bytes."""
    header = f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n"
    return header.encode() + data + b"\n" * (len(data) % 2)


def _index(names: Sequence[bytes], start: int) -> bytes:
    numbers = struct.pack(f">{1 + len(names)}I", len(names), *[start] * len(names))
    return _member("/", numbers + b"".join(names))


def _apple_member(name: str, data: bytes) -> bytes:
    """Its name comes before the data, padded so that the data is aligned to 8 bytes."""
    padded = name.encode().ljust(len(name) + -(_HEADER_BYTES + len(name)) % 8, b"\0")
    return _member(f"#1/{len(padded)}", padded + data + bytes(-len(data) % 8))


def _apple_index(names: Sequence[bytes], start: int) -> bytes:
    entries = b"".join(
        struct.pack("<2I", sum(map(len, names[:number])), start) for number in range(len(names))
    )
    text = b"".join(names)
    parts = entries, text + bytes(-len(text) % 8)
    return _apple_member("__.SYMDEF", b"".join(struct.pack("<I", len(x)) + x for x in parts))

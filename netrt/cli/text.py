"""Text for people. A name from a file is never allowed to steer a terminal or break a line."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any


def printable(text: str) -> str:
    """Control characters, line breaks and invisible marks are written as Python escapes them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def columns_of(text: str) -> int:
    """Its width in a monospaced font."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def table(rows: Iterable[Sequence[str]], indent: str = "  ") -> list[str]:
    """Lines with aligned columns. All rows are equally long."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(columns_of, column)) for column in zip(*cells, strict=True)]
    padded = (
        [cell + " " * (width - columns_of(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in cells
    )
    return [(indent + "  ".join(row)).rstrip() for row in padded]


def type_of(value: Any) -> str:
    """As in `float32[5, 2]`, for anything that has a shape and a dtype; otherwise empty."""
    if isinstance(value, bytes):
        return "string"
    if not hasattr(value, "shape"):
        return ""
    return f"{'string' if value.dtype.hasobject else value.dtype}{list(value.shape)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} GB"


def first_line(problem: object) -> str:
    """A message of the library, with the command's flag in place of the Python argument."""
    line = str(problem).partition("\n")[0]
    return printable(line.replace("pass allow_effects=True", "pass --allow-effects"))

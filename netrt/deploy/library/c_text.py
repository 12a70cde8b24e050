"""Names and values as C. A model's own names appear only in string literals."""

import re
import textwrap
from collections.abc import Iterable

from netrt.ir.primitives import DType

MARK = "/* Written by netrt compile. */"


def identifiers(prefix: str, names: Iterable[str]) -> dict[str, str]:
    """In lower case, and all different. The prefix keeps them off keywords and macros."""
    made: dict[str, str] = {}
    for name in names:
        words = re.findall("[a-z0-9]+", name.lower(), re.ASCII)
        word = stem = "_".join([prefix, *words])[:48].rstrip("_")
        for number in range(2, len(made) + 2):
            word = f"{stem}_{number}" if word in made.values() else word
        made[name] = word
    return made


def string_literal(text: str) -> str:
    """Nothing in it can end the literal, make a trigraph, or look like a comment's end."""
    data = text.encode(errors="backslashreplace")
    escaped = re.sub(rb'[^ -~]|["\\?*]', lambda match: b"\\%03o" % ord(match[0]), data)
    return f'"{escaped.decode()}"'


def c_type(dtype: DType) -> str:
    """A float16 is passed as its bits, and a bool as 0 or 1."""
    own = {"float32": "float", "float64": "double", "float16": "uint16_t", "bool": "uint8_t"}
    return own.get(dtype.name, f"{dtype.name}_t")


def comment(*paragraphs: str) -> str:
    """They must hold no text of a model's."""
    lines = [line for text in paragraphs for line in (*textwrap.wrap(text, 94), "")][:-1]
    return "/* " + "\n".join(f" * {line}".rstrip() for line in lines)[3:] + " */"
